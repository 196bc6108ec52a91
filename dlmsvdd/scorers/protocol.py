"""What a way to score must provide. Training holds images out, standardises the scores and weighs the scorers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from dlmsvdd.boundary.fit import Boundary
from dlmsvdd.config import Config
from dlmsvdd.features.views import View
from dlmsvdd.runtimes.tensors import Tensors

SPECIALIST_PORTION = 0.35  # of a usual weight, so it decides only where it leads by about a standard deviation


class ScoreFunction(Protocol):
    """What a scorer learned from the training images."""

    def __call__(self, features: Tensor) -> Tensor:
        """Score each cell of a feature map: (rows, columns, width) -> (rows, columns). Higher is more anomalous.

        An export traces this, so it uses tensor operations only.
        """

    def tensors(self) -> Tensors:
        """All that `Scorer.load` needs to rebuild it. A score must not depend on a constant that is not in here."""


@runtime_checkable
class Teachable(Protocol):
    """A score function that can take in one more good image. An update pardons cells for those that cannot."""

    def with_good(self, features: Tensor, cells: Tensor) -> ScoreFunction:
        """`cells` has the positions, in the flattened feature map, of those that score highest."""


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
