"""Classifying an image: the kind of a defect, or the variant of a product. It works on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dlmsvdd.arrays import fetch, in_numpy
from dlmsvdd.backbones.branches import Branch, FeatureMaps
from dlmsvdd.functions.recogniser import Recogniser
from dlmsvdd.scorers.cells import cells_of


class Guess(NamedTuple):
    """The likeliest class. It has no name where that is not likely to be right."""

    number: int
    name: str | None
    probability: float | None


@dataclass(frozen=True)
class Classifier:
    names: list[str]  # of the classes
    branches: list[Branch]
    scales: np.ndarray  # (width,): they give each branch's part of an embedding the same variance
    recogniser: Recogniser  # a boundary for each class
    least: list[float]  # for each class, the probability from which it is named

    def __call__(self, features: FeatureMaps, anomaly_map: np.ndarray | None) -> Guess:
        embedding = np.concatenate(embed(features, self.branches, anomaly_map)) * self.scales
        (probabilities,), (known,) = self.recogniser(embedding[None])
        number, probability = int(probabilities.argmax()), float(probabilities.max())
        named = known and probability >= self.least[number]
        return Guess(number, self.names[number], probability) if named else Guess(number, None, None)


def embed(features: FeatureMaps, branches: Sequence[Branch], anomaly_map: np.ndarray | None) -> list[np.ndarray]:
    """A unit vector for each branch. For patches it is how the most anomalous cells differ from the average cell."""
    parts = []
    for branch, grid in zip(branches, fetch([features[branch] for branch in branches]), strict=True):
        cells = cells_of(grid)
        if branch.view.scope == "patch" and anomaly_map is not None:
            scores = in_numpy.average(anomaly_map[None, None], grid.shape[:2]).ravel()  # it may be finer
            weights = np.exp((scores - scores.max()) / max(scores.std(), 1e-6))
            parts.append(in_numpy.unit(weights @ cells / weights.sum() - cells.mean(0), 0, least=1e-4))
        else:
            parts.append(cells.mean(0))
    return parts
