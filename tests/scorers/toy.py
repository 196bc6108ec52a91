"""A whole scorer with a view of its own, as an example: how far a cell's first level lies from the mean good one."""

from dataclasses import dataclass

import torch

from dlmsvdd.arrays import namespace
from dlmsvdd.backbones.views import View
from dlmsvdd.scorers.protocol import Fit


def pool(levels, grid):
    xp = namespace(levels[0])
    return xp.transpose(xp.average(levels[0], grid), (0, 2, 3, 1))


@dataclass(frozen=True)
class MeanDistance:
    mean: torch.Tensor

    def __call__(self, features):
        return ((features - self.mean) ** 2).sum(2) ** 0.5

    def tensors(self):
        return {"mean": self.mean}


class ToyScorer:
    view = View("texture", "patch", lambda taps: taps.patch[:1], pool)
    labelled = specialist = False

    def candidates(self, config, good, defects):
        return [None]

    def fit(self, good, faults, bank_size, candidates):
        return [Fit(MeanDistance(torch.cat([features.flatten(0, 1) for features in good]).mean(0)))]

    def load(self, tensors):
        return MeanDistance(**tensors)
