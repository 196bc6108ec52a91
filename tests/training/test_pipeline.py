import numpy as np
import pytest

from dlmsvdd import ConfigError, DataError, Detector, TrainingWarning
from dlmsvdd.data.samples import Dataset, Sample
from dlmsvdd.data.splits import assign_folds
from dlmsvdd.recipe import RECIPES
from tests.parts import codes, defect, encoded, fit, holds, plate, scores, spotted, write

BOTH_VIEWS = {"views.patch.weight": 0.8, "views.image.weight": 0.2}
PLATES = [plate(seed) for seed in range(20)]
DEFECTS = [defect(seed)[0] for seed in range(100, 104)]


def separates(detector):
    good, bad = [plate(seed) for seed in range(900, 905)], [defect(seed)[0] for seed in range(910, 915)]
    return scores(detector, good).max() < scores(detector, bad).min()


def test_the_record_says_what_was_chosen_and_on_what_evidence(labelled, good_only):
    record = labelled.record
    assert record.counts == {"normal": 24, "anomalous": 4, "skipped": 0, "calibration": 24}
    assert [(each.scorer, each.labelled) for each in record.boundaries] == [("surface", False), ("margin", True)]
    assert [each.weight for each in record.boundaries] == pytest.approx([3 / 8, 1 / 2])  # the layout has the rest
    assert [each.weight for each in good_only.record.boundaries] == pytest.approx([3 / 5, 1 / 5])
    assert record.choices == [each.message for each in record.findings if each.severity == "info"]
    assert good_only.record.metrics == {"auroc": None, "recall": None}


def test_the_default_has_two_networks_with_fixed_weights_and_saves_its_recipe(tmp_path):
    data = {"good": PLATES, "spot": DEFECTS}
    alone, known = (Detector({"image_size": 96}).fit(each) for each in (PLATES, data))
    assert [each.weight for each in alone.record.boundaries] == pytest.approx([1 / 6, 4 / 6])
    assert [each.weight for each in known.record.boundaries] == pytest.approx([1 / 12, 4 / 12, 1 / 2])
    known.save(tmp_path)
    assert Detector.load(tmp_path)._model.recipe == RECIPES["accurate"] and separates(alone) and separates(known)


def test_ten_good_images_give_a_model_and_the_number_needed():
    with pytest.warns(TrainingWarning, match="5% needs 19 good examples.*add 9 more"):
        detector = Detector({"preset": "fast", "image_size": 96}).fit(PLATES[:10])
    assert separates(detector) and [each.severity for each in detector.record.findings[:1]] == ["blocking"]
    assert "too_few_good_parts" not in codes(detector.with_rates(false_alarm_rate=0.1))


@pytest.mark.parametrize("defects", [1, 2])
def test_a_single_defect_or_two_can_be_used(defects):
    detector = fit({"OK": PLATES[:10], "spot": DEFECTS[:defects]})
    assert sum(each.weight for each in detector.record.boundaries if each.labelled) > 0.1
    assert separates(detector)


def test_data_with_no_good_image_is_refused():
    with pytest.raises(DataError, match="good image"):
        fit([])


@pytest.mark.parametrize(("images", "good"), [(PLATES[:1], 1), (PLATES[:1] * 30, 1), (PLATES[:2], 2), (PLATES[:4], 4)])
@pytest.mark.parametrize("defects", [0, 1])
def test_one_good_image_is_enough_to_train_with_a_blocking_finding(images, good, defects, tmp_path):
    fit({"good": images} | ({"spot": DEFECTS[:1]} if defects else {})).save(tmp_path)
    detector = Detector.load(tmp_path)
    record = detector.record
    assert (record.counts["normal"], record.parts.good, record.parts.calibration) == (good, good, good)
    assert ("too_few_good_parts", "blocking") in [(each.code, each.severity) for each in record.findings]
    assert separates(detector) and len(detector.score(PLATES[5], why=10)[0].nearest) == good


def test_pictures_that_are_all_of_one_part_train_and_promise_nothing():
    record = fit(Dataset([Sample(each, str(i), group="one") for i, each in enumerate(PLATES)])).record
    assert record.parts.calibration == 1 and "there is 1: add 18 more" in record.warnings[0]


def test_images_that_differ_by_one_pixel_give_a_usable_model():
    images = [np.full((64, 64), 128, np.uint8) for _ in range(12)]
    for number, image in enumerate(images):
        image[0, number] += 1
    flat, marked = scores(fit(images[:11]), [images[11], defect(0)[0]])
    assert -np.inf < flat < marked < np.inf


def test_every_supplied_file_is_used_or_skipped_and_copies_change_nothing(tmp_path):
    for seed, picture in enumerate(PLATES):
        write(tmp_path / f"{seed}.PNG", picture)
    write(tmp_path / "renamed.bmp", encoded(PLATES[0], "BMP"))
    write(tmp_path / "cut.jpg", encoded(plate(50), "JPEG")[:700])
    write(tmp_path / "notes.txt", b"lot 7")
    detector, clean = fit(tmp_path), fit(PLATES[::-1])
    assert {item.file for item in detector.record.skipped} == {"renamed.bmp", "cut.jpg", "notes.txt"}
    assert detector.record.counts["normal"] == 20
    assert (detector.record.data_hash, detector.threshold) == (clean.record.data_hash, clean.threshold)


def test_no_image_is_scored_by_a_fit_that_saw_its_part():
    """Each part has a mark of its own, which its other picture would vouch for."""
    marked = [spotted(plate(seed), 6 + seed // 2 * 7, 8, 10, 25 * (seed // 2)) for seed in range(20)]

    def usual_held_out_score(group):
        samples = [Sample(each, str(i), group=group(i)) for i, each in enumerate(marked)]
        return fit(Dataset(samples), fit_suspects=True)._model.scoring.fusion.terms[0].middles[0]

    assert usual_held_out_score(lambda i: f"part {i // 2}") > 1.05 * usual_held_out_score(str)


def test_folds_keep_groups_together_and_spread_the_defects():
    rng = np.random.default_rng(0)
    for seed in range(50):
        groups = rng.integers(0, 30, 80)
        folds = assign_folds(groups, groups < 10, seed)
        assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
        assert len(set(folds[groups < 10])) == len(set(folds[groups >= 10])) == 5


def test_mislabelled_training_images_are_listed():
    detector = fit({"good": [*(plate(seed) for seed in range(40)), defect(200)[0]], "spot": DEFECTS})
    assert detector.record.suspects[0].file == "good/image 40"
    assert any("mislabelled" in warning and "'good/image 40'" in warning for warning in detector.record.warnings)


def test_a_hidden_defect_neither_hides_its_kind_nor_sets_the_threshold_unless_suspects_are_fitted():
    data = [*(plate(seed) for seed in range(30)), spotted(plate(200), 20, 20)]
    wary, trusting = fit(data), fit(data, fit_suspects=True)
    assert [(each.file, each.fitted) for each in wary.record.suspects] == [("image 30", False)]
    assert (codes(wary), codes(trusting)) == (["outliers"], [])
    assert [detector.record.counts["calibration"] for detector in (wary, trusting)] == [30, 31]
    alike = spotted(plate(900), 20, 20)
    assert [detector.score(alike)[0].verdict for detector in (wary, trusting)] == ["anomalous", "normal"]


def test_images_past_the_memory_bound_calibrate_and_do_not_grow_the_boundary(recipe):
    recipe(**{"cells.in_memory": 20 * 36})
    few, many = fit(PLATES, **BOTH_VIEWS), fit([plate(seed) for seed in range(200)], **BOTH_VIEWS)
    assert many.record.counts["calibration"] == 200
    for detector in (few, many):
        patches, layout, images = (head.function for head in detector._model.scoring.heads[:3])
        assert len(patches.bank) <= 400 and len(layout.basis) <= 20 and len(images.bank) <= 20
    assert np.mean(scores(many, [plate(seed) for seed in range(1000, 1200)]) > many.threshold) < 0.12
    assert separates(many)


def test_given_settings_are_used_as_they_are():
    boundary = {"p": 3, "gamma": 2.0, "margin_weight": 5.0, "label_free_weight": 0.2}
    record = fit({"good": PLATES[:10], "spot": DEFECTS}, boundary=boundary, **{"views.image.weight": 0.25}).record
    assert [each.weight for each in record.boundaries] == pytest.approx([0.15 * 3 / 4, 0.05, 0.6, 0.2])
    assert [(each.gamma, each.margin_weight) for each in record.boundaries] == [(2, 1), (2, 1), (2, 5), (2, 5)]


def test_settings_that_need_defects_say_so_when_there_are_none():
    warnings = " ".join(fit(PLATES, epochs=3, **{"boundary.c2": 1, "views.patch.weight": 0}).record.warnings)
    assert "'epochs' had no effect" in warnings and "'boundary.c2' had no effect" in warnings
    record = fit({"good": PLATES, "spot": DEFECTS}, **{"kernel.rank": 8, "training.stages": 2}).record
    assert sum(f"'{key}' had no effect" in " ".join(record.warnings) for key in ("kernel.rank", "training.stages")) == 2


def test_folders_given_in_python_lose_nothing_and_hide_no_labels(root, tmp_path):
    with pytest.raises(DataError, match="subfolders"):
        fit([root / "train"])
    write(tmp_path / "notes.txt", b"lot 7")
    record = fit({0: [*PLATES[:10], write(tmp_path / "a.png", PLATES[10]).parent], 1: DEFECTS}).record
    assert (record.counts["normal"], record.counts["anomalous"]) == (11, 4)
    assert [item.file for item in record.skipped] == [str(tmp_path / "notes.txt")]


def test_a_rare_declared_variant_is_not_suspected(tmp_path):
    pictures = [(plate(seed), "usual") for seed in range(30)] + [(spotted(plate(30), 9, 9, 20), "marked")]
    lines = [f"{write(tmp_path / f'{i}.png', picture).name},good,{kind}" for i, (picture, kind) in enumerate(pictures)]
    assert fit(tmp_path).record.suspects[0].file == "30.png"
    write(tmp_path / "manifest.csv", "\n".join(["path,label,variant", *lines]).encode())
    assert "30.png" not in [suspect.file for suspect in fit(tmp_path).record.suspects]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"boundary.margin_weight": 1}, "margin_weight must be above 1"),
        ({"backbone": "resnet19"}, "resnet19"),
        ({"weights": "missing.safetensors"}, "missing.safetensors"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"min_defect_area": 10**6}, "min_defect_area"),
        ({"image_size": 2048, "tiles": 3}, "limit"),
    ],
)
def test_impossible_settings_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        fit({"good": PLATES[:6], "spot": DEFECTS}, **settings)


def test_every_phase_reports_to_its_end_and_a_cancelled_fit_keeps_the_old_model():
    data, ends = {"good": PLATES[:10], "spot": DEFECTS}, {}
    detector = fit(data, lambda phase, done, total: ends.update({phase: done == total}), epochs=1, image_size=64)
    assert len(ends) > 8 and all(ends.values())
    before = detector.threshold
    for cancelled in "reading", "fitting the good images", "epoch 1: training":

        def cancel(phase, done, total, cancelled=cancelled):
            if phase == cancelled and done:
                raise InterruptedError

        with pytest.raises(InterruptedError):
            detector.fit({"good": PLATES[10:], "spot": DEFECTS}, progress=cancel)
    assert detector.threshold == before


@pytest.mark.parametrize(("good", "hidden"), [(10, 1), (18, 1), (28, 2)])
def test_hidden_defects_are_named_and_set_no_threshold_at_any_number_of_images(good, hidden):
    outliers = [defect(100, side=30)[0], defect(101, side=30, shade=0)[0]][:hidden]
    detector = fit([plate(seed) for seed in range(good)] + outliers)
    (warning,) = [each for each in detector.record.warnings if "mislabelled" in each]
    assert all(f"'image {good + number}'" in warning for number in range(hidden))
    assert {each.verdict for each in detector.score([defect(seed)[0] for seed in range(200, 206)])} == {"anomalous"}


def test_the_size_follows_the_originals_unless_it_is_given():
    def side(original, **settings):
        detector = fit([plate(seed, (original, original)) for seed in range(2)], **{"image_size": "auto"} | settings)
        size = detector._model.extractor.preprocessing.formats[0].size
        assert f"image_size is {size} " in " ".join(detector.record.choices)
        return size

    assert [side(100), side(330), side(900), side(900, image_size=64)] == [256, 320, 384, 64]


def test_the_size_follows_the_known_defects():
    def speck(seed):
        picture, mask = defect(seed, (600, 800), side=5)
        return Sample(picture, f"speck {seed}", "speck", mask)

    good = [Sample(plate(seed, (600, 800)), f"good {seed}") for seed in range(20)]
    detector = fit(Dataset([*good, *map(speck, range(100, 104))]), image_size=128)
    assert detector._model.extractor.preprocessing.tiles == 4
    for sample in map(speck, range(200, 205)):
        (result,) = detector.score(sample.source)
        assert result.verdict == "anomalous" and holds(result.regions[0], *np.argwhere(sample.mask)[0], 5)


def test_defects_from_another_camera_are_a_finding(labelled):
    noise = np.random.default_rng(0).normal(0, 6, (6, 96, 96))
    darker = [(0.8 * defect(seed)[0] + noise[seed]).clip(0, 255).astype(np.uint8) for seed in range(6)]
    assert "other_camera" in codes(fit({"good": PLATES, "spot": darker}))
    assert "other_camera" not in codes(fit({"good": PLATES, "spot": [defect(seed, side=6)[0] for seed in range(6)]}))


def test_train_prints_a_few_lines_and_the_rest_when_asked(root, call, tmp_path):
    command = "train", root, "--out", tmp_path, "--preset", "edge", "--set", "image_size=64"
    short, long = call(*command)[1], call(*command, "--verbose")[1]
    assert len(short.splitlines()) == 4 and "weight" not in short and "of the known defects" in short
    assert set(short.splitlines()) < set(long.splitlines()) and "weight" in long
