"""The label-free scorer: a narrow lp-SVDD boundary around a memory bank of good cells. It needs no known defect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.boundary.fit import Settings, fit_boundary, seeded
from dlmsvdd.boundary.selection import usual_settings
from dlmsvdd.config import Config
from dlmsvdd.features.views import View
from dlmsvdd.kernels.gaussian import LOWEST_EXPONENT, by_blocks, sample_rows, squared_distances
from dlmsvdd.runtimes.tensors import Tensors, flatten, group
from dlmsvdd.scorers.bank import SAMPLED_CELLS, memory_bank, neighbour_distance, sample_cells
from dlmsvdd.scorers.pose import place_share
from dlmsvdd.scorers.projection import Projection, cell_positions, principal_axes
from dlmsvdd.scorers.protocol import Fit
from dlmsvdd.scorers.settings import settings_to_try

PATCH_SETTINGS = 32.0, 1.0  # gamma, as a multiple of the median heuristic, and nu
DIMENSIONS = 512
POSITION_SPAN = 0.35  # a patch that is usual in one place can be a fault in another
PLACE_SHARES = 0.4, 0.7  # at which position starts to count, and counts in full
SPACING_NEIGHBOURS, MIN_SPACING = 5, 0.1


@dataclass(frozen=True)
class BankDistance:
    """Scores a cell x by -log sum_i weights_i k(points_i, x), over the spacing of the bank's points near x.

    That orders cells as their distance from the boundary's centre does, but keeps growing where the kernel underflows.
    The spacing forgives a distance where good cells are far from each other too.
    """

    projection: Projection
    points: Tensor  # (bank, dimensions)
    weights: Tensor  # (bank,)
    gamma: Tensor
    spacing: Tensor  # (bank,)

    def __call__(self, features: Tensor) -> Tensor:
        gamma, bias = self._gamma_and_bias

        def score(block: Tensor) -> Tensor:
            exponents = torch.addmm(bias, block, self.points.T, alpha=2 * gamma)  # lacks -gamma |x|^2, added below
            top = exponents.amax(1, keepdim=True)
            terms = exponents.sub_(top).clamp_min_(LOWEST_EXPONENT).exp_()
            total = terms.sum(1)
            return (gamma * block.square().sum(1) - top[:, 0] - total.log()) * total / (terms @ self.spacing)

        cells = self.projection(features.flatten(0, 1), cell_positions(features))
        return by_blocks(score, cells, len(self.points)).reshape(features.shape[:2])

    def with_good(self, features: Tensor, cells: Tensor) -> Self:
        """Add cells to the bank, each with the spacing of its nearest point."""
        new = self.projection(features.flatten(0, 1), cell_positions(features))[cells.to(features.device)]
        spacing = self.spacing[squared_distances(new, self.points).argmin(1)]
        points, weights = (
            torch.cat([self.points, new]),
            torch.cat([self.weights, self.weights.median().expand(len(new))]),
        )
        return replace(self, points=points, weights=weights, spacing=torch.cat([self.spacing, spacing]))

    @property
    def appearances(self) -> Tensor:
        """The bank's points without their positions."""
        return self.points if self.projection.span is None else self.points[:, :-2]

    def tensors(self) -> Tensors:
        bank = {name: getattr(self, name) for name in ("points", "weights", "gamma", "spacing")}
        return flatten({"projection": vars(self.projection), "function": bank})

    @cached_property
    def _gamma_and_bias(self) -> tuple[float, Tensor]:
        return float(self.gamma), self.weights.log() - float(self.gamma) * self.points.square().sum(1)


@dataclass(frozen=True)
class LabelFreeBoundary:
    view: View
    labelled: ClassVar[bool] = False
    specialist: ClassVar[bool] = False

    def candidates(self, config: Config, good: Sequence[Tensor], defects: int) -> list[Settings]:
        usual = PATCH_SETTINGS if self.view.scope == "patch" else usual_settings(0)
        return settings_to_try(config, self.view.scope, good, usual)

    def fit(
        self, good: Sequence[Tensor], faults: Sequence[Tensor], bank_size: int, candidates: Sequence[Settings]
    ) -> list[Fit]:
        (settings,) = candidates
        generator, note = seeded(settings.seed), None
        vectors = sample_cells(good, SAMPLED_CELLS, generator)
        if self.view.scope == "patch":
            weight = float(np.interp(share := place_share(good), PLACE_SHARES, (0, 1)))
            note = f"Place explains {share:.0%} of how good cells differ, so position has a weight of {weight:.2f}."
            projection = principal_axes(vectors, DIMENSIONS, generator, whiten=False)
            projection = replace(projection, span=vectors.new_tensor(weight * POSITION_SPAN))
            bank = memory_bank(good, projection, bank_size)
            spacing = neighbour_distance(bank, SPACING_NEIGHBOURS).clamp_min(MIN_SPACING).sqrt()
        else:
            projection = Projection(vectors.double().mean(0))
            bank = sample_rows(projection(vectors), bank_size, generator)
            spacing = torch.ones_like(bank[:, 0])
        boundary = fit_boundary(bank, None, settings)
        used = boundary.alpha > 1e-12
        weights = (boundary.alpha[used] * len(bank)).to(bank.dtype)
        function = BankDistance(projection, bank[used], weights, bank.new_tensor(settings.gamma), spacing[used])
        return [Fit(function, boundary, note)]

    def load(self, tensors: Tensors) -> BankDistance:
        return BankDistance(Projection(**group(tensors, "projection")), **group(tensors, "function"))
