"""What a way to score must provide. Training holds images out, standardises the scores and weighs the scorers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from dlmsvdd.arrays.named import Tensors
from dlmsvdd.boundary.fit import Boundary
from dlmsvdd.config import Config
from dlmsvdd.features.views import View
from dlmsvdd.functions.protocol import ScoreFunction

SPECIALIST_PORTION = 0.35  # of a usual weight, so it decides only where it leads by about a standard deviation


@dataclass(frozen=True)
class Fit:
    function: ScoreFunction
    boundary: Boundary | None = None  # the lp-SVDD solution behind it, if there is one, for the record
    note: str | None = None  # what it chose from the data and why, for the record


class Scorer(Protocol):
    @property
    def view(self) -> View:
        """The features that it reads."""

    @property
    def labelled(self) -> bool:
        """Whether it needs known defects. Such a scorer is left out when there are none."""

    @property
    def specialist(self) -> bool:
        """Whether it finds only some faults. It then has a small weight, and is not averaged with the others."""

    def candidates(self, config: Config, good: Sequence[Tensor], defects: int) -> Sequence[Any]:
        """Its settings: the usual ones first, then any rivals for held-out trial. An empty list leaves it out."""

    def fit(
        self, good: Sequence[Tensor], faults: Sequence[Tensor], bank_size: int, candidates: Sequence[Any]
    ) -> Sequence[Fit]:
        """Fit once for each candidate, keeping at most `bank_size` good cells.

        `good` has each good image's feature map, and `faults` each defect's faulty cells, (cells, width).
        """

    def load(self, tensors: Tensors) -> ScoreFunction:
        """Rebuild a score function from what its `tensors()` gave."""
