"""Naming an image's class: the kind of a defect, or the variant of a product."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.boundary.recogniser import Recogniser
from dlmsvdd.features.backbone import Source


@dataclass(frozen=True)
class Namer:
    names: list[str]
    sources: list[Source]
    scales: Tensor  # (width,): they give each source's part of a description the same variance
    recogniser: Recogniser

    def __call__(self, grids: Mapping[Source, Tensor], heat: np.ndarray | None) -> tuple[str | None, float | None]:
        """The class and its probability, or None twice for none of them."""
        probabilities, known = self.recogniser(torch.cat(describe(grids, self.sources, heat))[None] * self.scales)
        best = int(probabilities[0].argmax())
        return (self.names[best], float(probabilities[0, best])) if known[0] else (None, None)


def describe(grids: Mapping[Source, Tensor], sources: Sequence[Source], heat: np.ndarray | None) -> list[Tensor]:
    """A unit vector for each source. The patch view's is how the hottest cells differ from the image's average."""
    parts = []
    for source in sources:
        cells = grids[source].flatten(0, 1)
        if source.view == "patch" and heat is not None:
            weights = torch.from_numpy(heat.ravel() / max(heat.std(), 1e-6)).softmax(0).to(cells)
            parts.append(F.normalize(weights @ cells - cells.mean(0), dim=0, eps=1e-4))
        else:
            parts.append(cells.mean(0))
    return parts
