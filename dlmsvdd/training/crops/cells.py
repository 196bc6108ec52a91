"""A batch of crops as cells: which are faulty, their loss, and the few that the boundary is solved on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from dlmsvdd.kernels.gaussian import sample_rows
from dlmsvdd.training.crops.sampling import Crop
from dlmsvdd.training.mining import MIN_COVERAGE

HALO = 2  # cells this near a fault count as neither faulty nor good
FAULTY_KEPT, TYPICAL_KEPT, WORST_KEPT = 2, 2, 1  # for each faulty crop


@dataclass(frozen=True)
class Cells:
    features: Tensor  # (crops, rows, columns, width)
    faulty: Tensor  # (crops, rows, columns)
    good: Tensor  # likewise

    @classmethod
    def of(cls, crops: Sequence[Crop], features: Tensor) -> "Cells":
        masks = torch.from_numpy(np.stack([crop.mask for crop in crops])).to(features.device)
        coverage = F.adaptive_avg_pool2d(masks, (features.shape[1], features.shape[2]))
        faulty = (coverage >= MIN_COVERAGE * coverage.amax((1, 2), keepdim=True)) & (coverage > 0)
        known = torch.tensor([crop.rest_is_good for crop in crops], device=features.device)
        return cls(features, faulty, (F.max_pool2d(coverage, 2 * HALO + 1, 1, HALO) == 0) & known[:, None, None])

    def loss(self, excess: Tensor, margin: float, temperature: float, worst_share: float) -> Tensor:
        """The softplus loss, from each cell's squared distance less the squared radius. The classes weigh the same.

        An image is judged by its worst cells, so the good ones count by their mean and by their worst share.
        """
        good = F.softplus(margin + excess[self.good], 1 / temperature)
        loss = (good.mean() + good.topk(max(1, round(worst_share * len(good)))).values.mean()) / 2
        faults = [F.softplus(margin - each, 1 / temperature).mean() for each in self._cores(excess, excess)]
        return loss + torch.stack(faults).mean() if faults else loss

    def sample(self, excess: Tensor, worst_share: float, generator: Generator) -> tuple[Tensor, Tensor]:
        """A few good cells, typical and worst, and a few faulty cells of each crop: both (cells, width)."""
        features, count = self.features.detach(), len(self.features) // 2
        good = features[self.good]
        worst = good[excess[self.good].topk(max(1, round(worst_share * len(good)))).indices]
        chosen = [sample_rows(good, TYPICAL_KEPT * count, generator), sample_rows(worst, WORST_KEPT * count, generator)]
        faulty = [sample_rows(each, FAULTY_KEPT, generator) for each in self._cores(features, excess)]
        return torch.cat(chosen), torch.cat([good[:0], *faulty])

    def _cores(self, values: Tensor, excess: Tensor) -> list[Tensor]:
        """Each faulty crop's values at the higher-scoring half of its faulty cells. Masks are often drawn wide."""
        return [
            each[cells][scores[cells].topk((count + 1) // 2).indices]
            for each, scores, cells in zip(values, excess, self.faulty, strict=True)
            if (count := int(cells.sum()))
        ]
