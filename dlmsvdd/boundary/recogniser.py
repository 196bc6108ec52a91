"""Naming a point's class from the boundaries of all classes, or answering that it is none of them.

A rare class's boundary is tighter than a common one's, so their distances do not compare. Each is therefore put in
units of how it scores the other classes' held-out points, of which there are many however rare the class itself is.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from dlmsvdd.boundary.classes import ClassBoundaries, fit_classes
from dlmsvdd.boundary.fit import Settings

GAMMA, NU = 0.7, 30.0  # gamma as a multiple of the median heuristic
PRIOR_POINTS = 4.0  # a class's spreads start from those of all classes, with the weight of this many points
SLOPE_PRIOR, BIAS_PRIOR = 20.0, 2.0  # ridge penalties on a class's own calibration, against one point's likelihood
LOG_SLOPES = -7.0, 3.0
TINY = 1e-12


@dataclass(frozen=True)
class Scaling:
    """From a point's excesses and its distances to the class means, to evidence that compares across classes."""

    middle: Tensor  # (classes,): the mean excess of the other classes' points
    spread: Tensor  # and its standard deviation
    usual: Tensor  # (classes,): the mean log squared distance of a class's own points to its mean
    units: Tensor  # (2,): the spreads of the two terms of strangeness
    slopes: Tensor  # (classes,): with the biases, they turn evidence into logits
    biases: Tensor

    def evidence(self, excess: Tensor) -> Tensor:
        return (self.middle - excess) / self.spread

    def logits(self, excess: Tensor) -> Tensor:
        return self.slopes * self.evidence(excess) + self.biases

    def terms(self, excess: Tensor, remoteness: Tensor) -> Tensor:
        """(m, 2): how weakly the best class claims each point, and how far the point is from that class."""
        best = self.logits(excess).argmax(1, keepdim=True)
        return torch.cat([-self.evidence(excess).gather(1, best), (remoteness - self.usual).gather(1, best)], 1)

    def strangeness(self, excess: Tensor, remoteness: Tensor) -> Tensor:
        return (self.terms(excess, remoteness) / self.units).sum(1)


@dataclass(frozen=True)
class Recogniser:
    boundaries: ClassBoundaries
    means: Tensor  # (classes, width)
    scaling: Scaling
    limit: float  # of strangeness, past which a point is none of the classes

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's probability if all are equally likely, (m, classes), and whether each point is of any class."""
        excess, x = self.boundaries.excess(x.double()), x.double()
        known = self.scaling.strangeness(excess, _remoteness(x, self.means)) <= self.limit
        return self.scaling.logits(excess).softmax(1), known


def fit_recogniser(
    points: Tensor,
    labels: np.ndarray,
    folds: np.ndarray,
    settings: Settings,
    unknown_rate: float,
    *,
    unseen: np.ndarray | None = None,
    solved: Callable[[], None] = lambda: None,
) -> tuple[Recogniser, np.ndarray]:
    """The recogniser, and the class that each point was given when held out.

    Every class must be in two folds or more. If the points' features were trained, `unseen` marks those that had no
    part in that, and they alone set the limit and the probabilities.
    """
    points, classes = points.double(), int(labels.max()) + 1
    targets = torch.from_numpy(labels).long().to(points.device)
    excess, remoteness = points.new_empty(2, len(points), classes)
    for fold in np.unique(folds):
        held = torch.from_numpy(folds == fold).to(points.device)
        excess[held] = fit_classes(points[~held], targets[~held], classes, settings, solved).excess(points[held])
        remoteness[held] = _remoteness(points[held], _means(points[~held], targets[~held], classes))

    fair = torch.ones_like(targets, dtype=torch.bool) if unseen is None else torch.from_numpy(unseen).to(points.device)
    scaling = _scaling(excess, remoteness, targets, fair)
    limit = _limit(scaling.strangeness(excess[fair], remoteness[fair]), _balanced(targets[fair]), unknown_rate)
    boundaries = fit_classes(points, targets, classes, settings, solved)
    recogniser = Recogniser(boundaries, _means(points, targets, classes), scaling, limit)
    return recogniser, scaling.logits(excess).argmax(1).cpu().numpy()


def _scaling(excess: Tensor, remoteness: Tensor, labels: Tensor, fair: Tensor) -> Scaling:
    classes, weights = excess.shape[1], _balanced(labels)
    own = labels[:, None] == torch.arange(classes, device=labels.device)
    others = weights[:, None] * (~own if classes > 1 else own)
    others = others / others.sum(0)
    middle = (others * excess).sum(0)
    variance = _shrunk((others * (excess - middle).square()).sum(0), 1 / others.square().sum(0) - 1)
    spread = variance.clamp_min(TINY).sqrt()
    usual = _shrunk((own * remoteness).sum(0) / own.sum(0), own.sum(0))

    slopes, biases = _logistic(((middle - excess) / spread)[fair], labels[fair])
    scaling = Scaling(middle, spread, usual, middle.new_ones(2), slopes, biases)
    terms = scaling.terms(excess, remoteness)
    return replace(scaling, units=(weights @ (terms - weights @ terms).square()).clamp_min(0.1**2).sqrt())


def _shrunk(values: Tensor, counts: Tensor) -> Tensor:
    return (counts * values + PRIOR_POINTS * values.mean()) / (counts + PRIOR_POINTS)


def _logistic(evidence: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A slope and a bias for each class, drawn toward one shared slope and no bias, with classes counted equally.

    As in Platt's scaling the targets leave a doubt of 1 / (n + 2), or points that all fall right would give certainty.
    """
    values, truth, weights = (each.cpu().numpy() for each in (evidence, labels, _balanced(labels)))
    classes, doubt, ridge = values.shape[1], 1 / (len(truth) + 2), np.square(weights).sum()
    targets = (1 - doubt) * (truth[:, None] == np.arange(classes)) + doubt / classes
    priors = ridge * np.repeat([0, SLOPE_PRIOR, BIAS_PRIOR], [1, classes, classes])

    def unpack(guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp(guess[0] + guess[1 : classes + 1]), guess[classes + 1 :]

    def loss_and_gradient(guess: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, biases = unpack(guess)
        logs = log_softmax(slopes * values + biases, 1)
        errors = np.exp(logs) - targets
        by_slope = slopes * (weights @ (errors * values))
        gradient = np.concatenate([[by_slope.sum()], by_slope, weights @ errors]) + 2 * priors * guess
        return priors @ guess**2 - weights @ (targets * logs).sum(1), gradient

    bounds = [LOG_SLOPES] * (classes + 1) + [(None, None)] * classes
    slopes, biases = unpack(minimize(loss_and_gradient, np.zeros(len(priors)), jac=True, bounds=bounds).x)
    return evidence.new_tensor(slopes), evidence.new_tensor(biases)


def _limit(strangeness: Tensor, weights: Tensor, rate: float) -> float:
    """The level that `rate` of new points pass, counting classes equally. With few points it is the highest."""
    if rate == 0:
        return math.inf
    ordered, order = strangeness.sort(descending=True)
    allowed = (weights[order].cumsum(0) * len(weights) / (len(weights) + 1) <= rate).sum()
    return float(ordered[max(0, int(allowed) - 1)])


def _balanced(labels: Tensor) -> Tensor:
    """Weights that sum to 1, and to the same for each class."""
    weights = 1 / labels.bincount()[labels].double()
    return weights / weights.sum()


def _means(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    sums = points.new_zeros(classes, points.shape[1]).index_add_(0, labels, points)
    return sums / labels.bincount(minlength=classes)[:, None]


def _remoteness(x: Tensor, means: Tensor) -> Tensor:
    return torch.cdist(x, means).square().clamp_min(TINY).log()
