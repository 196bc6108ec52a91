"""Fitting a recogniser: the boundaries of all classes, and the scaling that makes them comparable."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from dlmsvdd.boundary.classes import fit_classes
from dlmsvdd.boundary.fit import Settings
from dlmsvdd.functions.recogniser import TINY, Recogniser, Scaling, log_distances

GAMMA, NU = 0.7, 30.0  # gamma as a multiple of the median heuristic
PRIOR_POINTS = 4.0  # a class's spreads start from those of all classes, with the weight of this many points
SLOPE_PRIOR, BIAS_PRIOR = 20.0, 2.0  # ridge penalties on a class's own calibration, against one point's likelihood
LOG_SLOPES = -7.0, 3.0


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
        remoteness[held] = log_distances(points[held], _means(points[~held], targets[~held], classes))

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
