"""Classifying an image: the kind of a defect, or the variant of a product. It works on the host."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlmsvdd.arrays import fetch, in_numpy
from dlmsvdd.features.branches import Branch, FeatureMaps
from dlmsvdd.functions.projection import cells_of
from dlmsvdd.functions.recogniser import Recogniser


@dataclass(frozen=True)
class Classifier:
    names: list[str]  # of the classes
    branches: list[Branch]
    scales: np.ndarray  # (width,): they give each branch's part of an embedding the same variance
    recogniser: Recogniser  # a boundary for each class

    def __call__(self, features: FeatureMaps, anomaly_map: np.ndarray | None) -> np.ndarray | None:
        """Each class's probability, or None for an image that is like none of the classes."""
        embedding = np.concatenate(embed(features, self.branches, anomaly_map)) * self.scales
        probabilities, known = self.recogniser(embedding[None])
        return probabilities[0] if known[0] else None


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
