import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.overrides import TorchFunctionMode

from dlmsvdd import LpSVDD
from dlmsvdd.boundary.fit import Settings, fit_boundary, seeded
from dlmsvdd.kernels import BACKENDS

LOW_RANK = sorted(set(BACKENDS) - {"exact"})
GAMMA = 0.1


def cloud(count, seed=0, width=6):
    return torch.tensor(np.random.default_rng(seed).normal(size=(count, width)))


def kernel_error(backend, rank):
    points = cloud(300)
    gram = BACKENDS[backend](points, GAMMA, rank, seeded(0))
    matrix = torch.stack([gram.row(index) for index in range(300)])
    weights = cloud(300, seed=1)[:, 0]
    assert gram.product(weights) == pytest.approx(matrix @ weights, abs=1e-9)
    assert matrix.diagonal() == pytest.approx(1)
    return np.abs(matrix.numpy() - np.exp(-GAMMA * cdist(points, points, "sqeuclidean"))).mean()


@pytest.mark.parametrize("stored_bytes", [0, 2**30])
def test_the_exact_kernel_is_exact_whether_stored_or_recomputed(stored_bytes, monkeypatch):
    monkeypatch.setitem(BACKENDS["exact"].__globals__, "STORED_BYTES", stored_bytes)
    assert kernel_error("exact", 1) < 1e-12


@pytest.mark.parametrize("backend", LOW_RANK)
def test_the_kernels_error_falls_as_the_rank_grows(backend):
    small, medium, large = (kernel_error(backend, rank) for rank in (8, 48, 288))
    assert small > 1.5 * medium > 1.5**2 * large


@pytest.mark.parametrize("backend", LOW_RANK)
def test_the_boundarys_error_on_new_points_falls_as_the_rank_grows(backend):
    def distances(**options):
        return fit_boundary(cloud(300), cloud(20, 1) + 1, Settings(GAMMA, 2, **options)).distance2(cloud(100, 2))

    exact = distances(backend="exact")
    small, medium, large = ((distances(backend=backend, rank=rank) - exact).abs().mean() for rank in (8, 64, 2048))
    assert small > medium > large
    assert large < 0.03


@pytest.mark.filterwarnings("ignore:About .* of normal points")
@pytest.mark.parametrize("margin_weight", [None, "auto", 4, 30], ids=lambda nu: f"nu={nu}")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_far_outlier_is_anomalous(backend, margin_weight):
    known = 5 if margin_weight else 0
    X, y = np.vstack([cloud(150), cloud(known, 1) + 2]), np.r_[np.ones(150), -np.ones(known)]
    model = LpSVDD(backend=backend, rank=64, margin_weight=margin_weight or "auto", random_state=0).fit(X, y)
    directions = cloud(50, 2).numpy()
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert (model.predict(np.vstack([directions * 30, directions * 1e6])) == -1).all()
    assert (model.predict(cloud(200, 3).numpy() / 2) == 1).mean() > 0.5


class LargestTensor(TorchFunctionMode):
    entries = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.entries = max(self.entries, result.numel())
        return result


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_the_exact_backend_forms_a_square_matrix(backend):
    with LargestTensor() as largest:
        fit_boundary(cloud(1000), None, Settings(GAMMA, backend=backend, rank=32, tol=1e-4))
    assert largest.entries == (1000 * 1000 if backend == "exact" else 1000 * 32)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_distance_is_differentiable(backend):
    boundary = fit_boundary(cloud(40), cloud(5, 1) + 1, Settings(GAMMA, 2, backend=backend, rank=16))
    assert torch.autograd.gradcheck(boundary.distance2, cloud(3, 2).requires_grad_())


@pytest.mark.parametrize(("gamma", "chosen"), [(0.02, "rpcholesky"), (5.0, "exact")])
def test_auto_uses_a_low_rank_only_where_it_explains_the_kernel(gamma, chosen, monkeypatch):
    monkeypatch.setattr("dlmsvdd.boundary.fit.EXACT_POINTS", 200)
    boundary = fit_boundary(cloud(600), None, Settings(gamma, rank=32))
    assert boundary.backend == chosen
    assert len(boundary.alpha) == 600
    assert float(boundary.alpha.sum()) == pytest.approx(1)
