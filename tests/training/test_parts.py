"""Pictures of one part are found, and do not vouch for each other."""

import numpy as np
import pytest
from scipy import ndimage

from dlmsvdd import Config
from dlmsvdd.data.samples import Dataset, Sample
from dlmsvdd.progress import silent
from dlmsvdd.service.demo.cells import choose_cells
from dlmsvdd.training import training_set
from dlmsvdd.training.inputs import read_inputs
from tests.parts import fit, frames, plate, scores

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


def test_a_part_under_other_light_and_a_little_moved_is_one_part():
    def retake(seed, number):
        window = plate(seed, (136, 136))[number : number + 128, 2 * number : 2 * number + 128]
        return frames(window * (1 + number / 20), 1, 10 * seed + number)[0]

    assert fit([retake(seed, n) for seed in range(15) for n in range(3)], image_size=128).record.parts.good == 15


def test_few_parts_say_what_they_can_promise():
    detector = fit(bursts(5, 4), image_size=128)
    assert "needs 19 separate good parts to calibrate on, and there are 5" in warned(detector)
    assert "separate good parts" not in warned(detector.with_rates(false_alarm_rate=0.2))


def test_images_past_the_memory_bound_join_their_twins(monkeypatch):
    monkeypatch.setattr(training_set, "MAX_CELLS", 40 * 64)
    detector = fit(bursts(20, 4), image_size=128, false_alarm_rate=0.5)
    assert "40 images were kept" in " ".join(detector.record.choices)
    assert detector.record.parts.good <= 30  # a part with no picture in memory cannot be recognised
    assert false_alarms(detector) <= 0.8


def test_a_few_sets_of_like_pictures_may_be_variants_and_only_warn():
    detector = fit(bursts(3, 8), image_size=128)
    assert detector.record.parts.good == 24 and "3 sets of nearly identical pictures" in warned(detector)
    declared = [Sample(each, str(i), variant=str(i // 8)) for i, each in enumerate(bursts(3, 8))]
    assert "nearly identical" not in warned(fit(Dataset(declared), image_size=128))


def test_many_textures_are_not_taken_for_parts():
    def cloth(kind, seed):
        style = np.random.default_rng(kind)
        grain = ndimage.gaussian_filter(np.random.default_rng([kind, seed]).normal(size=SIZE), style.uniform(0.5, 4, 2))
        return (style.uniform(70, 180, 3) + 25 * (grain / grain.std())[..., None]).clip(0, 255).astype(np.uint8)

    assert fit([cloth(kind, seed) for kind in range(14) for seed in range(4)], image_size=128).record.parts.good == 56


def test_real_solar_cells_that_only_look_alike_are_separate_parts():
    cells, config = Dataset([Sample(file, file.name) for file in choose_cells()[0].good]), Config()
    data = training_set.extract_training_set(*read_inputs(cells, config, silent, None), config, silent)
    assert data.count_parts() == 400


@pytest.mark.parametrize("repeats", [0, 1])
def test_separate_parts_and_one_stray_pair_are_left_as_they_are(repeats):
    images = bursts(24, 1) + frames(plate(0, SIZE), repeats, seed=99)
    found, apart = (fit(images, image_size=128, groups=groups) for groups in ("auto", "off"))
    assert (found.record.parts.good, found.threshold) == (len(images), apart.threshold)


def test_a_few_parts_leave_the_network_frozen_and_all_calibrate_one_that_is_trained():
    settings = {"image_size": 64, "training.batch_size": 2}
    assert "too few separate good parts" in fit(bursts(10, 6), epochs="auto", **settings).record.choices[-1]
    record = fit(bursts(20, 4), epochs=1, **settings).record
    assert "trained on crops of" in record.choices[-1]
    assert (record.parts.good, record.parts.calibration) == (20, 20)


def test_yaml_may_spell_off_bare():
    assert Config.parse({"groups": False}).groups == "off"
