"""Pictures of one part are found, and do not vouch for each other."""

import numpy as np
from scipy import ndimage

from dlmsvdd import Config
from dlmsvdd.data.samples import Dataset, Sample
from dlmsvdd.progress import silent
from dlmsvdd.service.demo.cells import all_cells
from dlmsvdd.training import pipeline
from tests.parts import codes, defect, encoded, fit, frames, plate, scores

SIZE = 128, 128
FRESH = [frames(plate(seed, SIZE), 1, seed)[0] for seed in range(1000, 1040)]


def bursts(parts, count):
    return [frame for seed in range(parts) for frame in frames(plate(seed, SIZE), count, seed)]


def false_alarms(detector):
    return np.mean(scores(detector, FRESH) > detector.threshold)


def warned(detector):
    return " ".join(detector.record.warnings)


def test_bursts_keep_the_false_alarm_rate_only_when_they_are_found():
    found, apart = (fit(bursts(20, 3), image_size=128, groups=groups) for groups in ("auto", "off"))
    assert (found.record.parts.good, apart.record.parts.good) == (20, 60)
    assert false_alarms(found) <= 0.15 and false_alarms(apart) > 0.5
    assert "60 good images seem to show about 20 separate parts" in warned(found)
    assert "separate" not in warned(apart)
    assert sorted(found.record.groups) == sorted(sorted(f"image {3 * n + i}" for i in range(3)) for n in range(20))


def test_flipped_and_relit_copies_are_one_part():
    def copies(seed):
        pixels = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SIZE), 3) * 300 + 120
        each = pixels, pixels[:, ::-1] * 1.1, pixels[::-1] * 0.9, np.rot90(pixels)
        return [encoded(x.clip(0, 255).astype(np.uint8), "JPEG", quality=90) for x in each]

    assert fit([each for seed in range(20) for each in copies(seed)], image_size=128).record.parts.good == 20


def test_a_part_under_other_light_and_a_little_moved_is_one_part():
    def retake(seed, number):
        window = plate(seed, (136, 136))[number : number + 128, 2 * number : 2 * number + 128]
        return frames(window * (1 + number / 20), 1, 10 * seed + number)[0]

    assert fit([retake(seed, n) for seed in range(15) for n in range(3)], image_size=128).record.parts.good == 15


def test_few_parts_say_what_they_can_promise():
    detector = fit(bursts(5, 4), image_size=128)
    assert "needs 19 separate good parts to calibrate on, and there are 5" in warned(detector)
    assert "separate good parts" not in warned(detector.with_rates(false_alarm_rate=0.2))


def test_images_past_the_memory_bound_join_their_parts(recipe):
    recipe(**{"cells.in_memory": 40 * 64})
    detector = fit(bursts(20, 4), image_size=128, false_alarm_rate=0.5)
    assert detector.record.parts.good <= 30  # a part with no picture in memory cannot be recognised
    assert false_alarms(detector) <= 0.8


def test_a_few_large_sets_of_like_pictures_are_variants_and_not_parts():
    assert fit(bursts(2, 12), image_size=128).record.parts.good == 24


def test_many_textures_are_not_taken_for_parts():
    def cloth(kind, seed):
        style = np.random.default_rng(kind)
        grain = ndimage.gaussian_filter(np.random.default_rng([kind, seed]).normal(size=SIZE), style.uniform(0.5, 4, 2))
        return (style.uniform(70, 180, 3) + 25 * (grain / grain.std())[..., None]).clip(0, 255).astype(np.uint8)

    assert fit([cloth(kind, seed) for kind in range(14) for seed in range(4)], image_size=128).record.parts.good == 56


def test_real_solar_cells_that_only_look_alike_are_separate_parts():
    cells, config = Dataset([Sample(file, file.name) for file in all_cells().good[:400]]), Config(preset="fast")
    data = pipeline.prepare(cells, config, silent)
    assert data.count_parts(data.good) >= 0.95 * len(cells.samples)


def test_separate_parts_are_left_as_they_are():
    found, apart = (fit(bursts(24, 1), image_size=128, groups=groups) for groups in ("auto", "off"))
    assert (found.record.parts.good, found.threshold, codes(found)) == (24, apart.threshold, [])


def test_several_cloths_are_not_taken_for_a_few_parts(inspection):
    samples = [Sample(file, file.name) for file in (inspection / "fabric/train/good").iterdir()]
    data = pipeline.prepare(Dataset(samples), Config(preset="fast"), silent)
    assert data.count_parts(data.good) >= 190


def test_a_few_parts_leave_the_network_frozen():
    spots = [defect(seed, SIZE)[0] for seed in range(4)]
    detector = fit({"good": bursts(10, 6), "spot": spots}, epochs="auto", image_size=64)
    assert not detector.record.epochs and "too few good parts" in " ".join(detector.record.choices)


def test_yaml_may_spell_off_bare():
    assert Config.parse({"groups": False}).groups == "off"
