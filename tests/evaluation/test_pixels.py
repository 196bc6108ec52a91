import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from dlmsvdd.evaluation.pixels import PixelTally
from tests.evaluation.oracles import exact_figures


def examples(seed, size=(24, 30)):
    """Maps and masks: one good image, then masks from a few specks to a maze that reaches every border."""
    rng = np.random.default_rng(seed)
    masks = [rng.random(size) < share for share in (0, 0.02, 0.3, 0.45)]
    return [rng.normal(size=size) + rng.uniform(0.5, 2) * mask for mask in masks], masks


def tallied(maps, masks):
    tally = PixelTally()
    for values, mask in zip(maps, masks, strict=True):
        tally.add(values, mask if mask.any() else None)
    return astuple(tally.figures())


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_are_exact_for_scores_with_few_digits_and_many_ties(seed):
    maps, masks = examples(seed)
    maps = [np.round(4 * values) / 4 for values in maps]  # with both 0.0 and -0.0
    assert tallied(maps, masks) == pytest.approx(exact_figures(maps, masks), abs=1e-12)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e12, 0), (0.05, 0.5), (1, -10)])
def test_the_bins_cost_little_accuracy_at_any_scale(scale, offset):
    maps, masks = examples(0)
    maps = [scale * values + offset for values in maps]
    assert tallied(maps, masks) == pytest.approx(exact_figures(maps, masks), abs=5e-4)


def test_a_flat_map_scores_as_chance():
    assert tallied([np.zeros((10, 10), np.uint8)], [np.eye(10)]) == pytest.approx((0.5, 0.15, 0.1))


def test_pixels_that_touch_at_a_corner_are_one_region_and_each_region_weighs_the_same():
    mask = np.eye(20, dtype=bool)
    mask[0, 19] = True
    values = np.eye(20) - mask / 2  # the diagonal is found first, and the lone pixel last
    assert tallied([values], [mask])[:2] == pytest.approx((20 / 21, 1 / 2))


@pytest.mark.parametrize("size", [(8, 10), (24, 10), (72, 90)])
def test_each_pixel_of_a_mask_takes_the_score_of_the_cell_under_its_centre(size):
    masks = examples(1)[1][1:]
    maps = np.random.default_rng(2).integers(0, 50, (len(masks), *size))
    rows, columns = (
        ((np.arange(24) + 0.5) * size[0] / 24).astype(int),
        ((np.arange(30) + 0.5) * size[1] / 30).astype(int),
    )
    assert tallied(maps, masks) == pytest.approx(exact_figures(maps[:, rows][:, :, columns], masks), abs=1e-12)


def test_every_image_weighs_the_same_whatever_its_size():
    (small, small_masks), (large, large_masks) = examples(3, (12, 15)), examples(4)
    maps, masks = [np.round(4 * values) for values in small + large], small_masks + large_masks
    truth, values = (np.concatenate(each, axis=None) for each in (masks, maps))
    weights = np.concatenate([np.full(mask.size, 1 / mask.size) for mask in masks])
    expected = [figure(truth, values, sample_weight=weights) for figure in (roc_auc_score, average_precision_score)]
    assert tallied(maps, masks)[::2] == pytest.approx(expected)


def test_there_are_no_figures_without_both_good_and_faulty_pixels():
    assert PixelTally().figures() is None
    for mask in None, np.ones((4, 4)):
        tally = PixelTally()
        tally.add(np.eye(4), mask)
        assert tally.figures() is None


@pytest.mark.parametrize(
    ("values", "mask", "message"),
    [
        (np.eye(4), np.zeros((4, 4)), "mark a defect"),
        (np.eye(4), np.ones((4, 4, 3)), "mask.*2-D"),
        (np.ones((1, 4, 4)), None, "map.*2-D"),
        (np.full((4, 4), np.nan), None, "NaN"),
    ],
)
def test_unusable_arrays_are_refused(values, mask, message):
    with pytest.raises(ValueError, match=message):
        PixelTally().add(values, mask)


def test_memory_does_not_grow_with_the_number_of_images():
    tally, rng = PixelTally(), np.random.default_rng(5)
    tracemalloc.start()
    for _ in range(50):
        tally.add(rng.normal(size=(128, 128)), np.eye(128))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000  # less than one map
