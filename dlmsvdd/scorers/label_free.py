"""The label-free scorer: a narrow lp-SVDD boundary around a memory bank of good cells. It needs no known defect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.arrays.named import Tensors
from dlmsvdd.boundary.fit import Settings, fit_boundary, seeded
from dlmsvdd.boundary.selection import usual_settings
from dlmsvdd.config import Config
from dlmsvdd.features.views import View
from dlmsvdd.functions.bank_distance import BankDistance
from dlmsvdd.functions.projection import Projection
from dlmsvdd.kernels.gaussian import sample_rows
from dlmsvdd.scorers.bank import SAMPLED_CELLS, memory_bank, neighbour_distance, sample_cells
from dlmsvdd.scorers.pose import place_share
from dlmsvdd.scorers.projection import principal_axes
from dlmsvdd.scorers.protocol import Fit
from dlmsvdd.scorers.settings import settings_to_try

PATCH_SETTINGS = 32.0, 1.0  # gamma, as a multiple of the median heuristic, and nu
DIMENSIONS = 512
POSITION_SPAN = 0.35  # a patch that is usual in one place can be a fault in another
PLACE_SHARES = 0.4, 0.7  # at which position starts to count, and counts in full
SPACING_NEIGHBOURS, MIN_SPACING = 5, 0.1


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
        return BankDistance.load(tensors)
