"""The two things that the alternation trains a network for: a boundary against defects, and one for each class."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.boundary.classes import ClassBoundaries, fit_classes
from dlmsvdd.boundary.fit import Settings
from dlmsvdd.config import Config
from dlmsvdd.features.backbone import Source
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.finetune.activations import Item
from dlmsvdd.training.finetune.alternation import Solved
from dlmsvdd.training.heads import Fitted, fit_labelled, view_config
from dlmsvdd.training.mining import Fault
from dlmsvdd.training.training_set import Corpus


class AgainstDefects:
    def __init__(
        self,
        corpus: Corpus,
        config: Config,
        source: Source,
        settings: Settings,
        good: Sequence[int],
        faults: Sequence[Fault],
        validation: Sequence[int],
    ) -> None:
        self.corpus, self.config, self.source, self.settings = corpus, config, source, settings
        self.good, self.faults, self.truth = len(good), faults, corpus.anomalous[list(validation)]
        self.training: list[Item] = [*((index, ()) for index in good), *((each.image, each.flip) for each in faults)]
        self.validation: list[Item] = [(index, ()) for index in validation]

    def solve(self, training: Sequence[Tensor], validation: Sequence[Tensor], earlier: Fitted | None) -> Solved[Fitted]:
        normal, defective = training[: self.good], training[self.good :]
        faulty = [grid.flatten(0, 1)[fault.cells] for grid, fault in zip(defective, self.faults, strict=True)]
        bank_size = view_config(self.config, self.source.view).bank_size
        (fitted,) = fit_labelled(self.source, normal, faulty, bank_size, [self.settings], earlier)
        scores = np.array([self.corpus.score(fitted.head, grid) for grid in validation])
        return Solved(fitted, scores, auroc(scores, self.truth), _spread(normal))

    def terms(self, boundary: Fitted, positions: Sequence[int], grids: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """w * softplus(y (d - R) + M), where w balances the classes and d is that of the image's worst cells."""
        sphere, losses, embeddings = boundary.boundary, [], []
        for position, grid in zip(positions, grids, strict=True):
            cells, good = grid.flatten(0, 1), position < self.good
            if not good:
                cells = cells[self.faults[position - self.good].cells]
            distances = sphere.distance2(boundary.head.projection(cells))
            worst = distances.topk(self.corpus.pooling.peak_cells(len(cells)) if good else len(cells))
            excess = (1 if good else -1) * (worst.values.mean() - sphere.radius2) + sphere.margin2
            weight = len(self.training) / (2 * (self.good if good else len(self.faults)))
            losses.append(weight * F.softplus(excess, beta=1 / self.config.training.temperature))
            embeddings.append(cells[worst.indices].mean(0))
        return torch.stack(losses), F.normalize(torch.stack(embeddings))


class AmongClasses:
    """On the whole-image view. Its AUROC is the mean over the classes of each against the rest."""

    def __init__(
        self, config: Config, settings: Settings, images: np.ndarray, labels: np.ndarray, validates: np.ndarray
    ) -> None:
        self.config, self.settings, self.classes = config, settings, int(labels.max()) + 1
        self.labels, self.truth = torch.from_numpy(labels[~validates]), labels[validates]
        self.training: list[Item] = [(index, ()) for index in images[~validates].tolist()]
        self.validation: list[Item] = [(index, ()) for index in images[validates].tolist()]

    def solve(
        self, training: Sequence[Tensor], validation: Sequence[Tensor], earlier: ClassBoundaries | None
    ) -> Solved[ClassBoundaries]:
        points = _vectors(training)
        boundaries = fit_classes(points, self.labels.to(points.device), self.classes, self.settings)
        excess = boundaries.excess(_vectors(validation).double()).cpu().numpy()
        area = np.mean([auroc(excess[:, label], self.truth != label) for label in np.unique(self.truth)])
        return Solved(boundaries, excess, float(area), _spread(training))

    def terms(
        self, boundary: ClassBoundaries, positions: Sequence[int], grids: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The mean over boundaries of w * softplus(y (d - R) + M). w balances the classes, and the two sides."""
        points, labels = _vectors(grids), self.labels[list(positions)]
        own = F.one_hot(labels, self.classes).to(points)
        excess = (2 * own - 1) * boundary.excess(points.double()) + boundary.margins
        sides = (own + (1 - own) / (self.classes - 1)) / 2
        weights = (len(self.labels) / self.classes / self.labels.bincount()[labels]).to(points)
        return weights * (sides * F.softplus(excess, beta=1 / self.config.training.temperature)).sum(1), points


def _vectors(grids: Sequence[Tensor]) -> Tensor:
    return torch.stack([grid.flatten() for grid in grids])


def _spread(grids: Sequence[Tensor]) -> float:
    mean = torch.stack([grid.double().mean((0, 1)) for grid in grids]).mean(0)
    return max(1e-12, 1 - float(mean.square().sum()))  # the vectors have unit length
