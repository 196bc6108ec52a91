import numpy as np
import pytest

from dlmsvdd import Config, ConfigError, DataError, Detector, TrainingWarning
from dlmsvdd.data.splits import assign_folds
from dlmsvdd.model.strays import calibrate_without_strays
from dlmsvdd.scorers.label_free import LabelFreeBoundary
from dlmsvdd.scorers.layout import Layout
from dlmsvdd.calibration.conformal import without_stray
from dlmsvdd.training import training_set
from tests.parts import defect, encoded, fit, plate, scores, spotted, write

BOTH_VIEWS = {"views.patch.weight": 0.8, "views.image.weight": 0.2}
PLATES = [plate(seed) for seed in range(20)]
DEFECTS = [defect(seed)[0] for seed in range(100, 104)]


def separates(detector):
    good, bad = [plate(seed) for seed in range(900, 905)], [defect(seed)[0] for seed in range(910, 915)]
    return scores(detector, good).max() < scores(detector, bad).min()


def test_the_record_says_what_was_chosen_and_on_what_evidence(labelled, good_only):
    record = labelled.record
    assert record.counts == {"normal": 24, "anomalous": 4, "skipped": 0, "calibration": 24}
    assert {(each.view, each.labelled) for each in record.boundaries} == {
        (view, known) for view in ("patch", "image") for known in (False, True)
    }
    assert sum(each.weight for each in record.boundaries) == pytest.approx(1)
    for each in record.boundaries:
        assert (each.gamma, each.margin_weight, each.auroc) in [tuple(dict(trial).values()) for trial in each.trials]
        assert (len(each.trials) > 1) == each.labelled
    assert "median squared distance" in good_only.record.choices[0]
    assert good_only.record.metrics == {"auroc": None, "recall": None}


def test_ten_good_images_give_a_model_and_the_number_needed():
    with pytest.warns(TrainingWarning, match="5% needs 19 good examples.*add 9 more"):
        detector = Detector({"image_size": 96}).fit(PLATES[:10])
    assert separates(detector)


@pytest.mark.parametrize("defects", [1, 2])
def test_a_single_defect_or_two_can_be_used(defects):
    detector = fit({"OK": PLATES[:10], "spot": DEFECTS[:defects]})
    assert sum(each.weight for each in detector.record.boundaries if each.labelled) > 0.1
    assert separates(detector)


@pytest.mark.parametrize(("images", "cause"), [([], "has 0"), (PLATES[:1], "has 1"), (PLATES[:1] * 30, "a copy of")])
def test_too_few_different_images_are_refused(images, cause):
    with pytest.raises(DataError, match=cause):
        fit(images)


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


def test_no_image_is_scored_by_a_boundary_that_was_fitted_on_its_part(tmp_path, monkeypatch):
    lines = [f"{write(tmp_path / f'{i}.png', picture).name},good,part{i // 2}" for i, picture in enumerate(PLATES)]
    write(tmp_path / "manifest.csv", "\n".join(["path,label,group", *lines]).encode())
    fitted_on, checked = {}, []
    score = training_set.TrainingSet.cell_scores

    def noting(fit_scorer):
        def noted(self, good, *rest):
            (fitted,) = fit_scorer(self, good, *rest)
            fitted_on[id(fitted.function)] = fitted, {features.data_ptr() for features in good}
            return [fitted]

        return noted

    def checking(self, function, scored):
        maps = {i: {each.data_ptr() for each in image.features.values()} for i, image in self.extracted.items()}
        samples, seen = self.survey.samples, fitted_on[id(function)][1]
        for features in scored:
            (index,) = (i for i in maps if features.data_ptr() in maps[i])
            part = [i for i, sample in enumerate(samples) if sample.group == samples[index].group]
            checked.append((len(seen), len(part), any(maps[i] & seen for i in part)))
        return score(self, function, scored)

    for scorer in LabelFreeBoundary, Layout:
        monkeypatch.setattr(scorer, "fit", noting(scorer.fit))
    monkeypatch.setattr(training_set.TrainingSet, "cell_scores", checking)
    fit(tmp_path, **BOTH_VIEWS)
    assert checked == [(16, 2, False)] * 100  # two scorers check the labels, and three are fitted


def test_folds_keep_groups_together_and_spread_the_defects():
    rng = np.random.default_rng(0)
    for seed in range(50):
        groups = rng.integers(0, 30, 80)
        folds = assign_folds(groups, groups < 10, seed)
        assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
        assert len(set(folds[groups < 10])) == len(set(folds[groups >= 10])) == 5


def test_the_only_two_good_images_of_a_kind_do_not_set_the_threshold():
    pair = [spotted(plate(seed), 20, 20, 30) for seed in (200, 201)]
    for seed in range(3):
        assert fit(PLATES + pair, seed=seed, fit_suspects=True).score(defect(900)[0])[0].verdict == "anomalous"


def test_an_exponential_tail_loses_its_highest_score_as_often_as_stated():
    samples = np.random.default_rng(0).exponential(size=(4000, 40))
    assert np.mean([len(without_stray(each, 0.05)) == 39 for each in samples]) == pytest.approx(0.15, abs=0.02)
    assert len(without_stray(np.append(np.arange(98.0), 1e6), 0.01)) == 99


def test_mislabelled_training_images_are_listed():
    detector = fit({"good": [*(plate(seed) for seed in range(40)), defect(200)[0]], "spot": DEFECTS})
    assert detector.record.suspects[0].file == "good/image 40"
    assert any("mislabelled" in warning and "'good/image 40'" in warning for warning in detector.record.warnings)


def test_a_hidden_defect_neither_hides_its_kind_nor_sets_the_threshold_unless_suspects_are_fitted():
    data = [*(plate(seed) for seed in range(30)), spotted(plate(200), 20, 20)]
    wary, trusting = fit(data), fit(data, fit_suspects=True)
    assert [detector.record.suspects[0].fitted for detector in (wary, trusting)] == [False, True]
    assert [detector.record.counts["calibration"] for detector in (wary, trusting)] == [30, 31]
    alike = spotted(plate(900), 20, 20)
    assert [detector.score(alike)[0].verdict for detector in (wary, trusting)] == ["anomalous", "normal"]


def test_images_past_the_memory_bound_calibrate_and_do_not_grow_the_boundary(monkeypatch):
    monkeypatch.setattr(training_set, "MAX_CELLS", 20 * 36)
    few, many = fit(PLATES, **BOTH_VIEWS), fit([plate(seed) for seed in range(200)], **BOTH_VIEWS)
    assert many.record.counts["calibration"] == 200
    assert "20 images were kept for fitting" in " ".join(many.record.choices)
    for detector in (few, many):
        functions = {head.scorer: head.function for head in detector._model.scoring.heads}
        assert len(functions["surface"].points) <= 400 and len(functions["image_label_free"].points) <= 20
        assert len(functions["layout"].basis) <= 20
    assert np.mean(scores(many, [plate(seed) for seed in range(1000, 1200)]) > many.threshold) < 0.12
    assert separates(many)


def test_given_settings_are_used_as_they_are():
    boundary = {"p": 3, "gamma": 2.0, "margin_weight": 5.0, "label_free_weight": 0.2}
    record = fit({"good": PLATES[:10], "spot": DEFECTS}, boundary=boundary, **{"views.image.weight": 0.25}).record
    assert [each.weight for each in record.boundaries] == pytest.approx([0.15, 0.05, 0.6, 0.2])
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
    pictures = [(plate(seed), "usual") for seed in range(30)] + [(plate(30).T, "turned")]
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
    for cancelled in "reading", "fitting the patch view", "epoch 1: training":

        def cancel(phase, done, total, cancelled=cancelled):
            if phase == cancelled and done:
                raise InterruptedError

        with pytest.raises(InterruptedError):
            detector.fit({"good": PLATES[10:], "spot": DEFECTS}, progress=cancel)
    assert detector.threshold == before


@pytest.mark.parametrize(("good", "hidden"), [(10, 1), (18, 1), (28, 2)])
def test_hidden_defects_are_named_and_set_no_threshold_at_any_number_of_images(good, hidden):
    strays = [defect(100, side=30)[0], defect(101, side=30, shade=0)[0]][:hidden]
    detector = fit([plate(seed) for seed in range(good)] + strays)
    (warning,) = [each for each in detector.record.warnings if "threshold leaves out" in each]
    assert all(f"'image {good + number}'" in warning for number in range(hidden))
    assert {each.verdict for each in detector.score([defect(seed)[0] for seed in range(200, 206)])} == {"anomalous"}


def test_strays_are_kept_if_they_are_near_or_many_or_do_not_set_the_threshold():
    def calibrated(count, *high, defects=()):
        scores = np.r_[np.linspace(-1.5, 1.5, count), high]
        calibration, warnings = calibrate_without_strays(
            [f"{each:g}" for each in scores], range(len(scores)), scores, np.array(defects), Config()
        )
        return calibration.threshold(0.05), " ".join(warnings)

    assert calibrated(20) == (1.5, "") and calibrated(200, 20, 21)[1] == ""
    assert calibrated(22, 3.9)[0] == 3.9 and "It is held there by '3.9'" in calibrated(22, 3.9)[1]
    assert calibrated(22, 4.1)[0] == 1.5 and calibrated(10, 20, 21)[0] == 21
    assert [calibrated(28, 3.95, 4.4, defects=[lowest, 9, 9])[0] for lowest in (3, 5)] == [1.5, 4.4]


def test_two_strays_among_few_images_are_named_though_they_widen_the_spread():
    def warnings(*high):
        scores = np.r_[np.linspace(-0.5, 0.5, 9), high]
        return calibrate_without_strays(list(map(str, scores)), range(11), scores, np.array([]), Config())[1]

    assert "held there by '2.4', '2.0'." in warnings(2.0, 2.4)[0]
    assert not warnings(1.0, 1.4)


def test_a_part_that_holds_the_threshold_is_named_however_many_pictures_it_has():
    scores = np.r_[np.linspace(-1.5, 1.5, 50), np.linspace(4.1, 4.5, 5)]
    one_part, five_parts = (
        calibrate_without_strays(list("g" * 50 + "abcde"), parts, scores, np.array([]), Config())[1]
        for parts in (np.arange(55).clip(max=50), range(55))
    )
    assert "It is held there by 'e', 'd', 'c'" in one_part[0] and not five_parts


def test_a_stray_part_is_left_out_with_all_of_its_pictures():
    parts = np.arange(20).repeat(6)
    scores = np.r_[np.linspace(-1.5, 1.5, 19), 9][parts] + np.tile(np.linspace(0, 0.01, 6), 20)
    calibration, (warning,) = calibrate_without_strays(list(map(str, parts)), parts, scores, np.array([]), Config())
    assert calibration.threshold(0.05) == pytest.approx(1.5, abs=0.01) and "leaves out '19'" in warning


@pytest.mark.parametrize("parts", [np.zeros(40, int), np.arange(2).repeat(20)])
def test_half_of_the_pictures_are_never_strays_however_few_parts_they_show(parts):
    scores = np.r_[np.linspace(-2, -1.5, 20), np.linspace(1.5, 2, 20)]
    calibration, _ = calibrate_without_strays(list(map(str, parts)), parts, scores, np.array([]), Config())
    assert len(calibration.scores) == 40


def test_few_known_defects_leave_the_label_free_scorers_most_of_the_weight(labelled):
    free, known = (sum(b.weight for b in labelled.record.boundaries if b.labelled == side) for side in (False, True))
    assert free / (free + known) == pytest.approx(0.65)
