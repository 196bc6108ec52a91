"""From points and settings to a fitted boundary."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from dlmsvdd.boundary.dual import dual_problem
from dlmsvdd.boundary.frank_wolfe import MAX_STEPS, solve
from dlmsvdd.errors import ConfigError
from dlmsvdd.kernels import BACKENDS
from dlmsvdd.kernels.gaussian import sample_rows
from dlmsvdd.kernels.protocol import Centre, Gram
from dlmsvdd.kernels.rpcholesky import rpcholesky

CLASS_COST = 100.0  # an automatic c is this over the size of the class
EXACT_POINTS = 6000  # the most points that `auto` solves on the exact kernel
MAX_RESIDUAL = 0.25  # the mean of 1 - |z|^2 above which `auto` distrusts a low-rank kernel


@dataclass(frozen=True)
class Settings:
    gamma: float
    nu: float = 1.0
    p: float = 2.0
    c1: float | None = None
    c2: float | None = None
    backend: str = "auto"
    rank: int = 512
    tol: float = 1e-6
    max_steps: int = MAX_STEPS
    seed: int = 0


@dataclass(frozen=True)
class Boundary:
    centre: Centre
    norm2: float  # |C|^2
    radius2: float
    margin2: float
    alpha: Tensor  # the normal points' weights, then the anomalies'
    objective: float  # the primal's value, -f
    gap: float
    steps: int
    backend: str

    def distance2(self, x: Tensor) -> Tensor:
        """|phi(x) - C|^2, with the true k(x, x) = 1 whatever the backend."""
        return 1 - 2 * self.centre(x) + self.norm2


def seeded(seed: int) -> Generator:
    return Generator("cpu").manual_seed(seed)


def check_margin_weight(nu: float) -> None:
    if nu <= 1:
        raise ConfigError(f"margin_weight must be above 1 when there are known anomalies, and is {nu:g}")


def fit_boundary(normal: Tensor, anomalous: Tensor | None, settings: Settings, start: Tensor | None = None) -> Boundary:
    """Solve on the points' device. `start` is an earlier `alpha` for the same rows."""
    points = (normal if anomalous is None else torch.cat([normal, anomalous])).detach().double()
    if len(points) > len(normal):
        check_margin_weight(settings.nu)
    gram, rows, backend = _prepare(points, len(normal), settings)
    normals = int((rows < len(normal)).sum())
    anomalies = len(rows) - normals
    c1, c2 = settings.c1 or CLASS_COST / normals, settings.c2 or CLASS_COST / max(1, anomalies)
    dual = dual_problem(gram, normals, anomalies, p=settings.p, nu=settings.nu, c1=c1, c2=c2, device=points.device)
    for c in dual.classes:
        if math.log(c.mass / (settings.p * c.cost)) / (settings.p - 1) > 600:
            raise ConfigError(f"p = {settings.p:g} is too near 1 for a slack cost of {c.cost:.3g}: raise p, c1 or c2")

    solution = solve(dual, tol=settings.tol, max_steps=settings.max_steps, start=None if start is None else start[rows])
    return Boundary(
        gram.centre(solution.alpha * dual.signs),
        *dual.sphere(solution.alpha, solution.pull),
        alpha=points.new_zeros(len(points)).index_copy_(0, rows, solution.alpha),
        objective=-dual.value(solution.alpha, solution.pull),
        gap=solution.gap,
        steps=solution.steps,
        backend=backend,
    )


def _prepare(points: Tensor, normals: int, settings: Settings) -> tuple[Gram, Tensor, str]:
    """The Gram matrix, the rows of `points` that it covers, and the backend's name."""
    generator, backend = seeded(settings.seed), settings.backend
    rows = torch.arange(len(points), device=points.device)
    if backend == "auto" and len(points) <= EXACT_POINTS:
        backend = "exact"
    elif backend == "auto":
        trial = rpcholesky(sample_rows(points, EXACT_POINTS, generator), settings.gamma, settings.rank, generator)
        if trial.residual.mean() <= MAX_RESIDUAL:
            backend = "rpcholesky"
        else:  # a narrow kernel is nearly full rank
            anomalies = sample_rows(rows[normals:], EXACT_POINTS // 2, generator)
            rows = torch.cat([sample_rows(rows[:normals], EXACT_POINTS - len(anomalies), generator), anomalies])
            backend, points = "exact", points[rows]
    return BACKENDS[backend](points, settings.gamma, settings.rank, generator), rows, backend
