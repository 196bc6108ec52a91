"""How well embeddings part their classes. Each takes arrays or tensors.

scikit-learn is imported on use, since every training imports this package and none needs it.
"""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from dlmsvdd.errors import DataError
from dlmsvdd.objectives.base import check_range

Values = ArrayLike | Tensor


def pair_trials(
    embeddings: Values, labels: Values, *, most: int = 2_000_000, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The cosine of each pair, and whether the two share a class. Past `most` pairs, those of a random sample."""
    points, classes = _labelled(embeddings, labels)
    kept = np.random.default_rng(seed).permutation(len(points))[: int(np.sqrt(2 * check_range("most", most, 2)))]
    unit, classes = _unit(points[kept]), classes[kept]
    first, second = np.triu_indices(len(kept), 1)
    return (unit @ unit.T)[first, second], classes[first] == classes[second]


def equal_error_rate(scores: Values, same: Values) -> float:
    """The rate at which as many trials of one class are rejected as trials of two are accepted. Lower is better."""
    accepted, missed = _error_rates(scores, same)
    return float(np.interp(0, accepted - missed, accepted))


def min_dcf(scores: Values, same: Values, *, prior: float = 0.01, miss_cost: float = 1, alarm_cost: float = 1) -> float:
    """The detection cost at the best threshold, over that of always giving one answer. `prior` is of a true match."""
    miss = check_range("miss_cost", miss_cost, 1e-12) * check_range("prior", prior, 1e-12, 1 - 1e-12)
    alarm = check_range("alarm_cost", alarm_cost, 1e-12) * (1 - prior)
    accepted, missed = _error_rates(scores, same)
    return float((miss * missed + alarm * accepted).min() / min(miss, alarm))


def angular_variance(embeddings: Values, labels: Values) -> float:
    """The mean over samples of 1 - cos between the mean direction of its class and of another. Higher is better."""
    points, classes = _labelled(embeddings, labels)
    counts = np.bincount(classes)
    sums = np.zeros((len(counts), points.shape[1]))
    np.add.at(sums, classes, _unit(points))
    apart = 1 - _unit(sums) @ _unit(sums).T
    np.fill_diagonal(apart, 0)
    return float(counts @ apart.sum(1) / len(points) / (len(counts) - 1))


def silhouette(embeddings: Values, labels: Values, *, most: int = 10_000, seed: int = 0) -> float:
    """From -1 to 1, by Euclidean distance, on `most` samples at most. A class's only sample counts as 0."""
    from sklearn.metrics import silhouette_score

    points, classes = _labelled(embeddings, labels)
    if len(set(classes)) == len(classes):
        return 0.0
    return float(silhouette_score(points, classes, sample_size=min(most, len(points)), random_state=seed))


def _error_rates(scores: Values, same: Values) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.metrics import roc_curve

    values, truth = _array(scores), _array(same).astype(bool)
    if values.ndim != 1 or values.shape != truth.shape or not np.isfinite(values).all():
        raise DataError(f"give a finite score and a truth for each trial, not {values.shape} and {truth.shape}")
    if truth.all() or not truth.any():
        raise DataError("error rates need both trials within a class and trials across classes")
    accepted, found, _ = roc_curve(truth, values)
    return accepted, 1 - found


def _labelled(embeddings: Values, labels: Values) -> tuple[np.ndarray, np.ndarray]:
    points, names = _array(embeddings).astype(float), _array(labels)
    if points.ndim != 2 or names.shape != points.shape[:1] or not np.isfinite(points).all():
        raise DataError(f"give finite (n, width) embeddings and n labels, not {points.shape} and {names.shape}")
    distinct, classes = np.unique(names, return_inverse=True)
    if len(distinct) < 2:
        raise DataError(f"this measure compares classes, so it needs 2, and the data has {len(distinct)}")
    return points, classes


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(np.finfo(float).tiny)


def _array(values: Values) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)
