"""Many points under a narrow kernel."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from dlmsvdd import LpSVDD
from dlmsvdd.boundary.fit import seeded
from dlmsvdd.kernels.gaussian import mean_kernel
from dlmsvdd.kernels.packed import STRIP, packed


@pytest.mark.parametrize("count", [3, STRIP, 2 * STRIP + 1])
def test_the_packed_matrix_is_the_kernel_even_far_from_the_origin(count):
    X, weights = make_blobs(count, 8, random_state=0)[0] + 1000, np.random.default_rng(0).random(count)
    gram, expected = packed(torch.tensor(X), 0.3), np.exp(-0.3 * cdist(X, X, "sqeuclidean"))
    matrix = torch.stack([gram.row(index) for index in range(count)]).numpy()
    assert np.allclose(matrix, expected, rtol=1e-5, atol=1e-14) and (matrix.diagonal() == 1).all()
    assert gram.product(torch.tensor(weights)).numpy() == pytest.approx(expected @ weights, rel=1e-5)


def test_auto_packs_keeps_the_rate_and_scores_as_the_exact_kernel_does(monkeypatch):
    monkeypatch.setattr("dlmsvdd.kernels.auto.EXACT_POINTS", 300)
    monkeypatch.setattr("dlmsvdd.boundary.estimator.EXACT_POINTS", 300)
    monkeypatch.setattr("dlmsvdd.boundary.estimator.HELD_OUT", 1)
    monkeypatch.setattr("dlmsvdd.boundary.estimator.HELD_OUT_ALARMS", 40)
    X, new = np.split(np.random.default_rng(0).normal(size=(2500, 10)), [1500])
    with torch.device("meta"):
        ours = LpSVDD(false_alarm_rate=0.2, rank=50, device="cpu", random_state=0).fit(X)
    exact = LpSVDD(backend="exact", random_state=0).fit(X)
    assert (ours.backend_, ours.rank_) == ("packed", None)
    assert ours.alpha_ == pytest.approx(exact.alpha_, abs=0.01 * exact.alpha_.max())
    assert 0.1 < np.mean(ours.predict(new) == -1) < 0.27


@pytest.mark.parametrize("count", [40, 3000])
def test_the_mean_kernel_entry(count):
    X = np.random.default_rng(0).normal(size=(count, 5))
    expected = np.exp(-cdist(X, X, "sqeuclidean")).mean()
    assert mean_kernel(torch.tensor(X), 1, seeded(0)) == pytest.approx(expected, rel=0.1)
