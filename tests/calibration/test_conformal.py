"""The threshold keeps its promise on simulated scores, after the rule for outliers has had its turn."""

import numpy as np
import pytest
from scipy.stats import lognorm, norm

from dlmsvdd.calibration.conformal import calibrate
from dlmsvdd.calibration.outliers import find_outliers
from dlmsvdd.recipe import Outliers


def outliers(scores, parts=None):
    return find_outliers(scores, range(len(scores)) if parts is None else parts, Outliers())


@pytest.mark.parametrize("shape", [norm(), lognorm(0.5), lognorm(1)], ids=["normal", "log-normal", "heavy log-normal"])
@pytest.mark.parametrize(("count", "rate"), [(19, 0.05), (25, 0.05), (100, 0.05), (100, 0.01)])
def test_the_true_rate_on_clean_scores_is_within_a_point_of_the_promise(shape, count, rate):
    true = []
    for scores in shape.rvs((3000, count), random_state=0):
        middle, high = np.quantile(scores, [0.5, 0.9])
        kept = scores[~outliers((scores - middle) * 1.28 / (high - middle))]
        true.append(shape.sf(calibrate(kept).threshold(rate)))
    promised = int(rate * (count + 1) + 1e-9) / (count + 1)
    assert promised <= rate + 1e-9 and np.mean(true) == pytest.approx(promised, abs=0.01)


def test_a_few_gross_outliers_are_marked_with_all_their_pictures():
    usual = np.linspace(-1.5, 2.5, 28)
    assert np.flatnonzero(outliers(np.r_[usual, 12, 11])).tolist() == [28, 29]
    assert not outliers(np.r_[usual, 5, 4]).any()
    assert not outliers(np.r_[usual, [12] * 5]).any()  # so many are another look of the product
    assert outliers(np.r_[usual, [12] * 5], [*range(28), *["one"] * 5]).sum() == 5


def test_each_part_weighs_one_however_many_pictures_it_has():
    scores, sizes = np.arange(39.0), np.random.default_rng(0).integers(1, 9, 39)
    once, repeated = calibrate(scores), calibrate(scores.repeat(sizes), np.arange(39).repeat(sizes).tolist())
    assert repeated.parts == 39
    for rate in 0.01, 0.05, 0.1, 0.5:
        assert repeated.threshold(rate) == once.threshold(rate)
    for score in -1, 3.5, 20, 99:
        assert repeated.p_value(score) == pytest.approx((1 + (scores >= score).sum()) / 40)
