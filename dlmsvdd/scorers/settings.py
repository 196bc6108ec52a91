"""The solver's settings for a boundary, from the config."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dlmsvdd.boundary.fit import Settings, seeded
from dlmsvdd.boundary.selection import candidates
from dlmsvdd.config import Config, ViewScope
from dlmsvdd.kernels.auto import Kernel
from dlmsvdd.kernels.gaussian import median_gamma


def settings_to_try(
    config: Config, scope: ViewScope, good: Sequence[Tensor], usual: tuple[float, float]
) -> list[Settings]:
    """The `usual` settings, then their neighbours. A setting that the config gives is not varied.

    `usual` is gamma, as a multiple of the median heuristic, and nu. `good` has the good images' features.
    """
    given, shared, own = config.boundary, config.kernel, getattr(config.views, scope)
    median = 1.0  # patches are scaled to a median squared distance of 1
    if scope == "image":
        median = min(1e6, median_gamma(torch.stack([each.flatten() for each in good]), seeded(config.seed)))
    backend, rank = own.kernel.backend or shared.backend, own.kernel.rank or shared.rank
    kernel = Kernel(
        backend, None if rank == "auto" else rank, shared.landmarks, shared.residual, shared.memory_mb, shared.refine
    )
    c1, c2 = (None if isinstance(cost, str) else cost for cost in (given.c1, given.c2))
    base = Settings(median, 1.0, given.p, c1, c2, kernel, given.tol, seed=config.seed)
    return candidates(base, usual, given.gamma, given.margin_weight)
