"""Classifying an image: the kind of a defect, or the variant of a product."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.boundary.recogniser import Recogniser
from dlmsvdd.features.backbone import Branch, FeatureMaps


@dataclass(frozen=True)
class Classifier:
    names: list[str]  # of the classes
    branches: list[Branch]
    scales: Tensor  # (width,): they give each branch's part of an embedding the same variance
    recogniser: Recogniser  # a boundary for each class

    def __call__(self, features: FeatureMaps, anomaly_map: Tensor | None) -> np.ndarray | None:
        """Each class's probability, or None for an image that is like none of the classes."""
        embedding = torch.cat(embed(features, self.branches, anomaly_map)) * self.scales
        probabilities, known = self.recogniser(embedding[None])
        return probabilities[0].cpu().numpy() if known[0] else None


def embed(features: FeatureMaps, branches: Sequence[Branch], anomaly_map: Tensor | None) -> list[Tensor]:
    """A unit vector for each branch. For patches it is how the most anomalous cells differ from the average cell."""
    parts = []
    for branch in branches:
        cells = features[branch].flatten(0, 1)
        if branch.view.scope == "patch" and anomaly_map is not None:
            rows, columns, _ = features[branch].shape
            scores = F.adaptive_avg_pool2d(anomaly_map[None], (rows, columns)).flatten()  # it may be finer
            weights = (scores / scores.std(correction=0).clamp_min(1e-6)).softmax(0).to(cells)
            parts.append(F.normalize(weights @ cells - cells.mean(0), dim=0, eps=1e-4))
        else:
            parts.append(cells.mean(0))
    return parts
