import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from benchmarks.harness import features_shared
from dlmsvdd import Config, Detector
from dlmsvdd.data.samples import Dataset, Sample
from dlmsvdd.model.fusion import Fusion, Scale
from dlmsvdd.progress import silent
from dlmsvdd.training import pipeline
from dlmsvdd.training.crops import tuning
from dlmsvdd.training.crops.defects import KnownDefect, move_defect
from dlmsvdd.training.crops.evidence import Evidence, weigh
from dlmsvdd.training.crops.pixels import Places, busy_places, window
from dlmsvdd.training.crops.sampling import CropSampler, GoodImage
from dlmsvdd.training.crops.synthetic import add_defect
from dlmsvdd.boundary.checkpoint import Checkpoints
from tests.parts import defect, fit, holds, plate, scores, write

SIDE = 64
QUICK = {"image_size": SIDE, "epochs": 1, "training.batch_size": 2, "views.patch.bank_size": 100, "turns": "none"}
PATCHES_ONLY = {"image_size": SIDE, "views.image.weight": 0, "views.patch.bank_size": 100}


def board(seed, faulty=False):
    """Bars that never repeat, which a memory bank cannot cover. The fault is a speck, at the place returned."""
    rng = np.random.default_rng(seed)
    pixels = np.full((SIDE, SIDE), 200, np.uint8)
    for start, width, across in rng.integers((0, 3, 0), (SIDE, 9, 2), (5, 3)):
        (pixels if across else pixels.T)[start : start + width] = 20
    row, column = rng.integers(6, SIDE - 10, 2)
    if faulty:
        pixels[row : row + 4, column : column + 4] = 220 - pixels[row, column]
    return pixels, (row, column)


GOOD = [board(seed)[0] for seed in range(80)]
FRESH = [board(seed, seed % 2)[0] for seed in range(1000, 1200)]
PLATES = [Sample(plate(seed, (SIDE, SIDE)), f"good {seed}") for seed in range(20)]
SPOTS = [
    Sample(picture, f"spot {seed}", "spot", mask if seed % 2 else None)
    for seed in range(50, 60)
    for picture, mask in [defect(seed, (SIDE, SIDE))]
]


def trained_weight(detector):
    return sum(each.weight for each in detector.record.boundaries if each.tuned)


@pytest.fixture(scope="module")
def by_default():
    return fit(GOOD, epochs="auto", **PATCHES_ONLY)


@pytest.fixture
def runs(monkeypatch):
    found, start = [], tuning._Run
    monkeypatch.setattr(tuning, "_Run", lambda *arguments: found.append(start(*arguments)) or found[-1])
    return found


def test_with_no_known_defect_it_finds_specks_that_the_frozen_network_misses(by_default):
    frozen = fit(GOOD, **PATCHES_ONLY)
    before, after = (roc_auc_score(np.arange(200) % 2, scores(each, FRESH)) for each in (frozen, by_default))
    assert 1 - after < 0.5 * (1 - before)
    epochs = by_default.record.epochs
    assert [each.epoch for each in epochs] == list(range(6)) and epochs[-1].auroc > 0.9
    assert min(each.spread for each in epochs) > 0.1
    assert by_default.record.counts["calibration"] in (31, 32)
    assert np.mean(scores(by_default, FRESH[::2]) > by_default.threshold) < 0.2


def test_a_result_names_the_trained_scorer_and_shows_the_speck(by_default):
    """Boards that are rejected even without their speck say nothing of it."""
    quiet = scores(by_default, [board(seed)[0] for seed in range(2000, 2080)]) <= by_default.threshold
    boards = [board(2000 + number, True) for number in np.flatnonzero(quiet)]
    results = by_default.score([pixels for pixels, _ in boards], heatmaps=True)
    found = [(result, place) for result, (_, place) in zip(results, boards, strict=True) if result.regions]
    assert len(found) >= 10 and np.shape(results[0].heatmap.values) == (8, 8)
    assert np.mean([holds(result.regions[0], *place, 4) for result, place in found]) > 0.8
    assert np.mean([result.scorer == "surface_trained" for result, _ in found]) > 0.5


def test_it_survives_saving(by_default, tmp_path):
    loaded = Detector.load(by_default.save(tmp_path / "model") and tmp_path / "model")
    assert scores(loaded, FRESH[:8]) == pytest.approx(scores(by_default, FRESH[:8]), abs=1e-4)


@pytest.mark.parametrize("settings", [{}, {"false_alarm_rate": 0.011}], ids=["few images", "low rate"])
def test_by_default_it_never_costs_the_false_alarm_promise(settings):
    images = [plate(seed, (32, 32)) for seed in range(95 if settings else 30)]
    record = fit(images, image_size=32, epochs="auto", **settings).record
    assert not record.epochs and "too few good images" in record.choices[-1]
    assert record.counts["calibration"] >= len(images) - 1


def test_a_lower_rate_holds_out_more_images():
    images = [plate(seed, (32, 32)) for seed in range(70)]
    record = fit(images, **QUICK | {"image_size": 32, "false_alarm_rate": 0.025, "fit_suspects": True}).record
    assert "crops of 28 good images" in record.choices[-1] and record.counts["calibration"] == 42


def test_the_network_sees_nothing_of_the_parts_that_calibrate(runs):
    samples = [Sample(each.source, each.name, each.kind, each.mask, group=f"part {i}") for i, each in enumerate(PLATES)]
    samples += [Sample(each.source, each.name, "spot", each.mask, group=f"part {i}") for i, each in enumerate(SPOTS)]
    detector = fit(Dataset(samples), **QUICK | {"epochs": 2})
    (run,) = runs
    listed = run.data.survey.samples
    calibrating = {listed[index].group for index in run.unseen}
    assert len(calibrating) >= 6 and run.defects
    assert not calibrating & {listed[each.image].group for each in run.defects}
    seen = [image.pixels[0] * 255 for image in run.sampler.good]
    assert {s.group for s in samples[:20] if any(np.abs(s.source - each).max() < 1 for each in seen)}.isdisjoint(
        calibrating
    )
    assert len(seen) + len(calibrating) == 20 and trained_weight(detector) > 0


def test_defects_are_tried_before_they_train(runs):
    seen = {}

    def note(phase, done, total):
        if runs:
            seen[phase] = {each.image for each in runs[0].sampler.defects}

    detector = fit(Dataset(PLATES + SPOTS), progress=note, **QUICK | {"epochs": 2, "boundary.label_free_weight": 0.3})
    tried = set(runs[0].tried)
    assert len(tried) == 4 and not tried & (seen["epoch 1: training"] | seen["trying known defects"])
    assert len(seen["epoch 2: training"]) == 10 and np.isfinite(runs[0].trial).sum() == 4
    assert "held-out synthetic defects" in detector.record.choices[-1]  # four are too few to judge the scorer by
    assert sum(each.weight for each in detector.record.boundaries if not each.labelled) == pytest.approx(0.3)


def test_enough_held_out_defects_judge_the_scorer():
    spots = [Sample(defect(seed, (SIDE, SIDE))[0], f"spot {seed}", "spot") for seed in range(50, 75)]
    assert "10 held-out known defects" in fit(Dataset(PLATES + spots), **QUICK).record.choices[-1]


def test_a_scorer_that_does_not_help_weighs_nothing_and_costs_no_calibration_images(monkeypatch):
    def labels_swapped(self, count, rng, batch=CropSampler.batch):
        crops = batch(self, count, rng)
        return [each._replace(pixels=other.pixels) for each, other in zip(crops, crops[::-1], strict=True)]

    monkeypatch.setattr(CropSampler, "batch", labels_swapped)
    detector, frozen = fit(GOOD, **QUICK | PATCHES_ONLY), fit(GOOD, **PATCHES_ONLY)
    assert "did not help" in detector.record.choices[-1] and len(detector.record.epochs) == 2
    assert detector.threshold == pytest.approx(frozen.threshold)
    assert scores(detector, FRESH[:4]) == pytest.approx(scores(frozen, FRESH[:4]))


def test_tiles_train_too():
    detector = fit(Dataset(PLATES + SPOTS), **QUICK | {"image_size": 32, "tiles": 2, "epochs": 3})
    picture, mask = defect(900, (SIDE, SIDE))
    (result,) = detector.score([picture], heatmaps=True)
    assert trained_weight(detector) > 0 and np.shape(result.heatmap.values) == (8, 8)
    assert holds(result.regions[0], *np.argwhere(mask)[0], 12)


def test_a_resumed_run_ends_where_an_unbroken_one_does():
    config, data, saved, phases = Config.parse(QUICK | {"epochs": 4}), Dataset(PLATES + SPOTS), [], set()
    unbroken = pipeline.train(data, config, silent, Checkpoints(None, saved.append))
    resumed = pipeline.train(data, config, lambda phase, *_: phases.add(phase), Checkpoints(saved[2], saved.append))
    assert [phase for phase in phases if "training" in phase] == ["epoch 4: training"]
    assert resumed.decision.record().choices == unbroken.decision.record().choices
    assert resumed.decision.defect_scores == pytest.approx(unbroken.decision.defect_scores, rel=1e-2)
    assert resumed.decision.threshold == pytest.approx(unbroken.decision.threshold, abs=1e-2)


def test_a_device_that_runs_out_of_memory_takes_smaller_parts(monkeypatch):
    def scarce(self, crops, cells=tuning.CropAlternation._cells):
        if torch.is_grad_enabled() and len(crops) > 2:
            raise torch.OutOfMemoryError
        return cells(self, crops)

    monkeypatch.setattr(tuning.CropAlternation, "_cells", scarce)
    assert trained_weight(fit(Dataset(PLATES + SPOTS), **QUICK | {"training.batch_size": 4})) > 0


@pytest.mark.parametrize("view", ["patch", "image"])
def test_a_loss_that_becomes_nan_is_a_warning(view, monkeypatch):
    def spoil(self, *arguments, step=torch.optim.Adam.step):
        step(self, *arguments)
        self.param_groups[0]["params"][0].data.fill_(torch.nan)

    monkeypatch.setattr(torch.optim.Adam, "step", spoil)
    whole_images = {"image_size": SIDE, "epochs": 1, "training.batch_size": 2, "views.patch.weight": 0}
    detector = fit(Dataset(PLATES + SPOTS), **QUICK if view == "patch" else whole_images)
    assert any("loss became NaN" in each for each in detector.record.warnings)
    assert np.isfinite(scores(detector, FRESH[:2])).all()


def test_synthetic_defects_fall_on_a_small_dark_part():
    rng, pixels = np.random.default_rng(0), np.full((3, 256, 256), 0.02, np.float32)
    pixels[:, 100:150, 30:80] += rng.random((50, 50)) * 0.1  # a twenty-fifth of the frame
    rows, columns = np.array([busy_places(pixels).draw(rng) for _ in range(200)]).T
    assert np.mean((abs(rows - 125) < 32) & (abs(columns - 55) < 32)) > 0.6


def test_a_mask_marks_only_what_changed_and_stands_out():
    rng, shown = np.random.default_rng(0), []
    for noise in 0.01, 0.2:
        crop, donor = rng.normal(0.5, noise, (2, 1, 64, 64)).astype(np.float32).repeat(3, 1)
        found = [each for _ in range(60) if (each := add_defect(crop, (20, 40), donor, rng))]
        shown.append(len(found))
        for pixels, mask in found:
            assert not mask[~ndimage.binary_dilation(pixels[0] != crop[0], np.ones((7, 7)))].any()
    assert shown[0] > 20 and shown[1] < 0.75 * shown[0]


def test_a_moved_defect_takes_its_hosts_brightness():
    crop, mask = np.full((3, 48, 48), 0.8, np.float32), np.zeros((48, 48), np.float32)
    crop[:, 20:28, 20:28], mask[20:28, 20:28] = 0.2, 1
    pixels, moved = move_defect(crop, mask, [crop * 0 + 0.1, crop * 0 + 0.5], np.random.default_rng(0))
    assert pixels[:, mask == 0] == pytest.approx(0.5, abs=0.02) and pixels[:, mask > 0].max() < 0.35
    assert np.array_equal(moved, mask)


def test_flips_keep_a_mask_on_its_defect_and_thin_images_are_padded():
    flat = np.full((3, 20, 200), 0.5, np.float16)
    assert window(flat, (5, 199), 32)[0].shape == (3, 32, 32)
    crops = CropSampler([GoodImage(flat)], 32).batch(20, np.random.default_rng(0))
    for pixels, mask, _ in crops[:20]:
        change = np.abs(pixels[0] - np.median(pixels[0]))
        assert mask.mean() > 0.4 or change[mask > 0].mean() > 3 * change[mask == 0].mean()
    assert not any(crop.mask.any() or crop.pixels.std() > 1e-6 for crop in crops[20:])


def test_blur_does_not_tell_a_defect_without_a_mask_from_a_good_crop():
    rng = np.random.default_rng(0)
    noise, fault = rng.uniform(0.3, 0.7, (3, 128, 128)), np.zeros((1, 128, 128))
    fault[:, 56:72, 56:72] = 1
    unmasked = KnownDefect(0, np.concatenate([noise, fault]), Places(fault[0]), masked=False)
    crops = CropSampler([GoodImage(noise)], 32, [unmasked]).batch(200, rng)
    sharpness = np.array([np.diff(crop.pixels).std() / crop.pixels.std() for crop in crops])
    cut_from_it = np.array([not crop.rest_is_good for crop in crops])
    compared = cut_from_it | (np.arange(400) >= 200)
    assert roc_auc_score(cut_from_it[compared], -sharpness[compared]) < 0.75


def test_a_wide_defect_trains_by_its_oddest_cells_and_gives_most_turns_to_synthetic_ones(runs):
    (stained, spot), (other, mask) = defect(50), defect(51)
    samples = [Sample(plate(seed), f"good {seed}") for seed in range(20)]
    samples += [Sample(stained, "stain", "stain", np.ones_like(spot)), Sample(other, "spot", "spot", mask)]
    fit(Dataset(samples), **QUICK | {"image_size": 96})
    (run,) = runs
    narrow, wide = sorted(run.defects, key=lambda each: each.wide)
    assert (narrow.wide, narrow.masked, wide.wide, wide.masked) == (False, True, True, False)
    assert np.array_equal(narrow.layers[3] > 0, mask > 0)
    assert wide.layers[3][spot > 0].all() and wide.layers[3].mean() == pytest.approx(16 / 36, abs=0.01)

    def share_in_place(defect):
        crops = CropSampler(run.sampler.good, 32, [defect]).batch(300, np.random.default_rng(0))[:300]
        return np.mean([not crop.rest_is_good for crop in crops])

    assert share_in_place(replace(wide, wide=False)) == pytest.approx(0.42, abs=0.08)
    assert share_in_place(wide) == pytest.approx(0.3 * 0.42, abs=0.05)


def weighed(frozen, trained, anomalous, known):
    """The trained scorer's portion on synthetic defects, and the AUROC that the record says the model gains by it."""
    fits = [
        SimpleNamespace(scores=each, scale=lambda _: Scale(middle=0, spread=1)) for each in (frozen, frozen, trained)
    ]
    fusion = Fusion(scales=[fits[0].scale(0)] * 2, weights=[0.5, 0.5], labelled=[False, known], specialist=[False] * 2)
    portion, figures = weigh(Evidence(fits, anomalous, synthetic=True), fusion, [0, 1])
    _, after, before = map(float, re.findall(r"\d\.\d+", figures))
    return portion, after - before


@pytest.mark.parametrize(("frozen_lead", "expected"), [(0, 0.35), (2, 0.2), (5, 0.1)])
def test_a_scorer_of_synthetic_defects_weighs_little_where_the_frozen_ones_find_them_too(frozen_lead, expected):
    rng, anomalous = np.random.default_rng(1), np.arange(2000) >= 1000
    frozen, trained = (rng.normal(size=2000) + lead * anomalous for lead in (frozen_lead, 5))
    assert weighed(frozen, trained, anomalous, known=False)[0] == pytest.approx(expected, abs=0.04)
    assert weighed(frozen, trained, anomalous, known=True)[0] == 0.5


@pytest.mark.parametrize("known", [False, True])
def test_a_slight_loss_on_synthetic_defects_drops_only_a_scorer_that_saw_no_others(known):
    rng, anomalous = np.random.default_rng(1), np.arange(100) >= 80
    frozen = rng.normal(size=100) + 1.5 * anomalous
    portion, gain = weighed(frozen, frozen - 0.1 * anomalous, anomalous, known)
    assert gain < 0 and bool(portion) == known


def test_training_leaves_the_images_that_benchmarks_share_as_they_were(tmp_path):
    files = [write(tmp_path / f"{number}.png", each.source) for number, each in enumerate(PLATES)]
    with features_shared():
        before = fit(files, **PATCHES_ONLY).threshold
        assert "synthetic defects" in fit(files, **QUICK | PATCHES_ONLY).record.choices[-1]
        assert fit(files, **PATCHES_ONLY).threshold == before
