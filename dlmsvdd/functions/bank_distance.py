"""The label-free score: a cell's distance from a memory bank of good cells."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dlmsvdd.arrays import Array, by_blocks, namespace
from dlmsvdd.arrays.named import Tensors, flatten, group
from dlmsvdd.functions.distances import LOWEST_EXPONENT, squared_distances
from dlmsvdd.functions.projection import Projection, cell_positions, cells_of


@dataclass(frozen=True)
class BankDistance:
    """Scores a cell x by -log sum_i weights_i k(points_i, x), over the spacing of the bank's points near x.

    That orders cells as their distance from the boundary's centre does, but keeps growing where the kernel underflows.
    The spacing forgives a distance where good cells are far from each other too, and the allowance forgives
    it in the places where good images often score high.
    """

    projection: Projection
    points: Array  # (bank, dimensions)
    weights: Array  # (bank,)
    gamma: Array
    spacing: Array  # (bank,)
    allowance: Array | None = None  # (rows, columns), stretched over the image

    def __call__(self, features: Array) -> Array:
        xp, (gamma, bias) = namespace(features), self._gamma_and_bias

        def score(block: Array) -> Array:
            exponents = xp.add_product(bias, block, self.points.T, 2 * gamma)  # lacks -gamma |x|^2, added below
            exponents -= (top := xp.amax(exponents, 1))[:, None]
            terms = xp.exp_in_place(exponents, LOWEST_EXPONENT)
            total = terms.sum(1)
            return (gamma * (block * block).sum(1) - top - xp.log(total)) * total / (terms @ self.spacing)

        cells = self.projection(cells_of(features), cell_positions(features))
        scores = by_blocks(score, cells, len(self.points)).reshape(features.shape[:2])
        return scores if self.allowance is None else less_allowance(scores, self.allowance)

    def with_good(self, features: Array, cells: np.ndarray) -> Self:
        """Add cells to the bank, each with the spacing of its nearest point."""
        xp, new = namespace(features), self.projection(cells_of(features), cell_positions(features))[cells.tolist()]
        spacing = self.spacing[squared_distances(new, self.points).argmin(1)]
        return replace(
            self,
            points=xp.concatenate([self.points, new]),
            weights=xp.concatenate([self.weights, xp.broadcast_to(xp.median(self.weights), (len(new),))]),
            spacing=xp.concatenate([self.spacing, spacing]),
        )

    @property
    def appearances(self) -> Array:
        """The bank's points without their positions."""
        return self.points if self.projection.span is None else self.points[:, :-2]

    def tensors(self) -> Tensors:
        bank = {name: getattr(self, name) for name in ("points", "weights", "gamma", "spacing", "allowance")}
        return flatten({"projection": vars(self.projection), "function": bank})

    @classmethod
    def load(cls, tensors: Tensors) -> Self:
        return cls(Projection(**group(tensors, "projection")), **group(tensors, "function"))

    @cached_property
    def _gamma_and_bias(self) -> tuple[float, Array]:
        gamma = float(self.gamma)
        return gamma, namespace(self.weights).log(self.weights) - gamma * (self.points * self.points).sum(1)


def less_allowance(scores: Array, allowance: Array) -> Array:
    return scores - namespace(scores).resize(allowance[None, None], scores.shape, "bilinear")[0, 0]
