"""Naming a point's class from the boundaries of all classes, or answering that it is none of them.

A rare class's boundary is tighter than a common one's, so their distances do not compare. Each is therefore put in
units of how it scores the other classes' held-out points, of which there are many however rare the class itself is.
Pickled estimators also find these classes in `dlmsvdd.boundary`, by the modules that import them.
"""

from dataclasses import dataclass

from dlmsvdd.arrays import Array, namespace
from dlmsvdd.functions.distances import squared_distances
from dlmsvdd.functions.protocol import Centre

TINY = 1e-12


@dataclass(frozen=True)
class ClassBoundaries:
    centres: Centre  # gives a column for each class
    offsets: Array  # 1 + |C|^2 - R
    margins: Array  # M

    def excess(self, x: Array) -> Array:
        """d(x) - R for each class: (m, d) -> (m, classes). Negative is inside."""
        return self.offsets - 2 * self.centres(x)


@dataclass(frozen=True)
class Scaling:
    """From a point's excesses and its distances to the class means, to evidence that compares across classes."""

    middle: Array  # (classes,): the mean excess of the other classes' points
    spread: Array  # and its standard deviation
    usual: Array  # (classes,): the mean log squared distance of a class's own points to its mean
    units: Array  # (2,): the spreads of the two terms of strangeness
    slopes: Array  # (classes,): with the biases, they turn evidence into logits
    biases: Array

    def evidence(self, excess: Array) -> Array:
        return (self.middle - excess) / self.spread

    def logits(self, excess: Array) -> Array:
        return self.slopes * self.evidence(excess) + self.biases

    def terms(self, excess: Array, remoteness: Array) -> Array:
        """(m, 2): how weakly the best class claims each point, and how far the point is from that class."""
        xp = namespace(excess)
        best = xp.arange(len(excess), device=excess.device), self.logits(excess).argmax(1)
        return xp.stack([-self.evidence(excess)[best], (remoteness - self.usual)[best]], 1)

    def strangeness(self, excess: Array, remoteness: Array) -> Array:
        return (self.terms(excess, remoteness) / self.units).sum(1)


@dataclass(frozen=True)
class Recogniser:
    boundaries: ClassBoundaries
    means: Array  # (classes, width)
    scaling: Scaling
    limit: float  # of strangeness, past which a point is none of the classes

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Each class's probability if all are equally likely, (m, classes), and whether each point is of any class."""
        xp = namespace(x)
        logits = self.scaling.logits(excess := self.boundaries.excess(x := xp.astype(x, xp.float64)))
        odds = xp.exp(logits - xp.amax(logits, 1)[:, None])
        known = self.scaling.strangeness(excess, log_distances(x, self.means)) <= self.limit
        return odds / odds.sum(1)[:, None], known


def log_distances(x: Array, means: Array) -> Array:
    """The remoteness of each point from each class: the logarithm of its squared distance from the class's mean."""
    middle = means.mean(0)  # far from the origin, the differences would be lost to rounding
    return namespace(x).log(squared_distances(x - middle, means - middle).clip(min=TINY))
