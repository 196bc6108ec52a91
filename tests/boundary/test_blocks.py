"""Many points under a narrow kernel."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from dlmsvdd import LpSVDD
from dlmsvdd.boundary.fit import seeded
from dlmsvdd.kernels.blocks import blocks
from dlmsvdd.kernels.gaussian import mean_kernel
from dlmsvdd.kernels.protocol import Approximation


def test_blocks_hold_the_kernel_among_neighbours_and_nothing_else():
    X, cluster = make_blobs([50, 60, 70], 8, random_state=0)
    gram = blocks(torch.tensor(X), 0.3, Approximation(80), seeded(0))
    matrix = torch.stack([gram.row(index) for index in range(180)]).numpy()
    assert matrix == pytest.approx(np.exp(-0.3 * cdist(X, X, "sqeuclidean")) * (cluster[:, None] == cluster), abs=1e-12)
    assert gram.product(torch.tensor(X[:, 0])) == pytest.approx(matrix @ X[:, 0])


def test_copies_of_one_point_are_split_too():
    gram = blocks(torch.ones(100, 3, dtype=torch.float64), 1, Approximation(7), seeded(0))
    assert max(len(rows) for rows, _ in gram.blocks) <= 7
    assert torch.cat([rows for rows, _ in gram.blocks]).sort().values.tolist() == list(range(100))


def test_auto_takes_blocks_keeps_the_rate_and_scores_as_the_exact_kernel_does(monkeypatch):
    monkeypatch.setattr("dlmsvdd.kernels.auto.EXACT_POINTS", 300)
    monkeypatch.setattr("dlmsvdd.boundary.estimator.EXACT_POINTS", 300)
    monkeypatch.setattr("dlmsvdd.boundary.estimator.HELD_OUT", 1)
    monkeypatch.setattr("dlmsvdd.boundary.estimator.HELD_OUT_ALARMS", 40)
    X, new = np.split(np.random.default_rng(0).normal(size=(2500, 10)), [1500])
    with torch.device("meta"):
        ours = LpSVDD(false_alarm_rate=0.2, rank=50, device="cpu", random_state=0).fit(X)
    exact = LpSVDD(backend="exact", random_state=0).fit(X)
    assert (ours.backend_, ours.rank_) == ("blocks", None) and np.mean(ours.alpha_ > 0) > 0.9
    assert np.corrcoef(ours.score_samples(new), exact.score_samples(new))[0, 1] > 0.98
    assert 0.1 < np.mean(ours.predict(new) == -1) < 0.27


@pytest.mark.parametrize("count", [40, 3000])
def test_the_mean_kernel_entry(count):
    X = np.random.default_rng(0).normal(size=(count, 5))
    expected = np.exp(-cdist(X, X, "sqeuclidean")).mean()
    assert mean_kernel(torch.tensor(X), 1, seeded(0)) == pytest.approx(expected, rel=0.1)
