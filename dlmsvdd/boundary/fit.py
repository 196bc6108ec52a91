"""From points and settings to a fitted boundary."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Generator, Tensor

from dlmsvdd.boundary.dual import Dual, dual_problem
from dlmsvdd.boundary.frank_wolfe import MAX_STEPS, solve
from dlmsvdd.errors import ConfigError
from dlmsvdd.functions.protocol import Centre
from dlmsvdd.kernels.auto import Kernel, prepare_gram
from dlmsvdd.kernels.lowrank import LowRankGram
from dlmsvdd.kernels.protocol import Approximation, Gram

CLASS_COST = 100.0  # an automatic c is this over the size of the class
PILOT_GAP, MIN_IMPORTANCE = 1e-3, 0.01


@dataclass(frozen=True)
class Settings:
    gamma: float
    nu: float = 1.0
    p: float = 2.0
    c1: float | None = None
    c2: float | None = None
    kernel: Kernel = field(default_factory=Kernel)
    tol: float = 1e-6
    max_steps: int = MAX_STEPS
    seed: int = 0
    class_cost: float = CLASS_COST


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
    rank: int | None  # None for the exact kernel
    residual: float  # the mean of 1 - |z|^2
    settings: Settings | None = None  # with the slack costs that were used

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
    points = (normal if anomalous is None or not len(anomalous) else torch.cat([normal, anomalous])).detach().double()
    if len(points) > len(normal):
        check_margin_weight(settings.nu)
    known = torch.arange(len(points), device=points.device) >= len(normal)

    def importance(wanted: Approximation) -> Tensor:
        """A few points carry the boundary, and landmarks should explain those. A rough solve finds them."""
        rough = replace(settings.kernel, backend="nystrom", landmarks="uniform", refine=False)
        pilot = replace(settings, kernel=replace(rough, rank=max(2, wanted.rank // 4)), tol=PILOT_GAP * settings.nu)
        alpha = fit_boundary(normal, anomalous, pilot).alpha
        return alpha + MIN_IMPORTANCE * alpha.mean()

    generator = seeded(settings.seed)
    prepared = prepare_gram(
        points, known.long(), settings.gamma, settings.kernel, generator, importance if known.any() else None
    )
    gram, rows, anomalies = prepared.gram, prepared.rows, int(known[prepared.rows].sum())
    dual = pose(gram, len(rows) - anomalies, anomalies, settings, points.device)
    solution = solve(dual, tol=settings.tol, max_steps=settings.max_steps, start=None if start is None else start[rows])
    return Boundary(
        gram.centre(solution.alpha * dual.signs),
        *dual.sphere(solution.alpha, solution.pull),
        alpha=points.new_zeros(len(points)).index_copy_(0, rows, solution.alpha),
        objective=-dual.value(solution.alpha, solution.pull),
        gap=solution.gap,
        steps=solution.steps,
        backend=prepared.backend,
        rank=gram.factor.shape[1] if isinstance(gram, LowRankGram) else None,
        residual=float(gram.residual.mean()) if isinstance(gram, LowRankGram) else 0.0,
        settings=replace(settings, c1=dual.classes[0].cost, c2=dual.classes[-1].cost),
    )


def pose(gram: Gram, normals: int, anomalies: int, settings: Settings, device: torch.device) -> Dual:
    """The dual for a Gram matrix whose normal points come first."""
    c1, c2 = settings.c1 or settings.class_cost / normals, settings.c2 or settings.class_cost / max(1, anomalies)
    dual = dual_problem(gram, normals, anomalies, p=settings.p, nu=settings.nu, c1=c1, c2=c2, device=device)
    for c in dual.classes:
        if math.log(c.mass / (settings.p * c.cost)) / (settings.p - 1) > 600:
            raise ConfigError(f"p = {settings.p:g} is too near 1 for a slack cost of {c.cost:.3g}: raise p, c1 or c2")
    return dual
