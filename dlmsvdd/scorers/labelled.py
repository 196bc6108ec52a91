"""The labelled scorer: a wide large-margin lp-SVDD boundary between good cells and known faulty ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from dlmsvdd.arrays.named import Tensors
from dlmsvdd.boundary.fit import Boundary, Settings, fit_boundary, seeded
from dlmsvdd.boundary.selection import usual_settings
from dlmsvdd.config import Config
from dlmsvdd.features.views import View
from dlmsvdd.functions.centre_distance import CentreDistance
from dlmsvdd.functions.centres import load_centre
from dlmsvdd.functions.projection import Projection
from dlmsvdd.functions.protocol import Centre
from dlmsvdd.kernels.gaussian import sample_rows
from dlmsvdd.scorers.bank import SAMPLED_CELLS, sample_cells
from dlmsvdd.scorers.projection import principal_axes
from dlmsvdd.scorers.protocol import Fit
from dlmsvdd.scorers.settings import settings_to_try

PATCH_SETTINGS = 0.5, 60.0  # gamma, as a multiple of the median heuristic, and nu
DIMENSIONS = 512
MINING_ROUNDS = 2


@dataclass(frozen=True)
class LabelledFit(Fit):
    function: CentreDistance
    boundary: Boundary
    start: Tensor | None = None  # the weights of the first solve, which a later fit on the same images starts from


@dataclass(frozen=True)
class LabelledBoundary:
    view: View
    labelled: ClassVar[bool] = True
    specialist: ClassVar[bool] = False

    def candidates(self, config: Config, good: Sequence[Tensor], defects: int) -> list[Settings]:
        usual = PATCH_SETTINGS if self.view.scope == "patch" else usual_settings(defects)
        return settings_to_try(config, self.view.scope, good, usual)

    def fit(
        self,
        good: Sequence[Tensor],
        faults: Sequence[Tensor],
        bank_size: int,
        candidates: Sequence[Settings],
        earlier: LabelledFit | None = None,
    ) -> list[LabelledFit]:
        """As `Scorer.fit`. Fine-tuning passes the `earlier` epoch's fit, to keep its projection and start from it."""
        usual, patches = candidates[0], self.view.scope == "patch"
        generator = seeded(usual.seed)
        vectors = sample_cells(good, SAMPLED_CELLS, generator)
        # Drawn apart from the projection, so that every fit on these images samples the same rows.
        order = torch.randperm(len(vectors), generator=generator, device="cpu").to(vectors.device)
        faulty = sample_rows(torch.cat(list(faults)), bank_size // 2, generator)
        if earlier is not None:
            projection = earlier.function.projection
        elif patches:
            projection = principal_axes(vectors, DIMENSIONS, generator, whiten=True)
        else:
            projection = Projection(vectors.double().mean(0))
        points, anomalous = projection(vectors), projection(faulty)

        chosen = order[: bank_size // 4 if patches else bank_size]
        boundary = fit_boundary(points[chosen], anomalous, usual, earlier.start if earlier else None)
        start = boundary.alpha
        for _ in range(MINING_ROUNDS if patches and len(chosen) < len(points) else 0):
            # An image is judged by its worst cells, so the good cells that look most like faults join the bank.
            hardest = boundary.centre(points).index_fill_(0, chosen, torch.inf).argsort()
            chosen = torch.cat([chosen, hardest[: min(bank_size // 8, len(points) - len(chosen))]])
            boundary = fit_boundary(points[chosen], anomalous, usual)
        others = [fit_boundary(points[chosen], anomalous, settings, boundary.alpha) for settings in candidates[1:]]
        return [
            LabelledFit(CentreDistance(projection, centre_as(each, points.dtype)), each, start=start)
            for each in (boundary, *others)
        ]

    def load(self, tensors: Tensors) -> CentreDistance:
        return CentreDistance.load(tensors)


def centre_as(boundary: Boundary, dtype: torch.dtype) -> Centre:
    """Cast an exact centre. A low-rank one has large weights that cancel, so it stays in double precision."""
    if boundary.backend != "exact":
        return boundary.centre
    return load_centre({name: tensor.to(dtype) for name, tensor in boundary.centre.tensors().items()})
