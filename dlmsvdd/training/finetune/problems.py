"""The two things that the alternation trains a network for: a boundary against defects, and one for each class."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.boundary.classes import fit_classes
from dlmsvdd.boundary.fit import Settings
from dlmsvdd.config import Config
from dlmsvdd.functions.recogniser import ClassBoundaries
from dlmsvdd.scorers.labelled import LabelledBoundary, LabelledFit
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.crossfit import CrossFit, background_of
from dlmsvdd.training.finetune.activations import Item
from dlmsvdd.training.finetune.alternation import Solved
from dlmsvdd.training.mining import Fault
from dlmsvdd.training.training_set import TrainingSet


class AgainstDefects:
    """Trains the features of a labelled scorer, with the settings that won on the frozen network."""

    def __init__(
        self,
        data: TrainingSet,
        config: Config,
        frozen: CrossFit,
        good: Sequence[int],
        faults: Sequence[Fault],
        validation: Sequence[int],
    ) -> None:
        self.data, self.config, self.scorer, self.settings = (
            data,
            config,
            LabelledBoundary(frozen.scorer.view),
            frozen.settings,
        )
        self.good, self.faults, self.truth = len(good), faults, data.anomalous[list(validation)]
        self.training: list[Item] = [*((index, ()) for index in good), *((each.image, each.flip) for each in faults)]
        self.validation: list[Item] = [(index, ()) for index in validation]

    def solve(
        self, training: Sequence[Tensor], validation: Sequence[Tensor], earlier: LabelledFit | None
    ) -> Solved[LabelledFit]:
        normal, defective = training[: self.good], training[self.good :]
        faulty = [features.flatten(0, 1)[fault.cells] for features, fault in zip(defective, self.faults, strict=True)]
        bank_size = getattr(self.config.views, self.scorer.view.scope).bank_size
        (fit,) = self.scorer.fit(normal, faulty, bank_size, [self.settings], earlier)
        scores = np.array([self.data.score(fit.function, features) for features in validation])
        return Solved(fit, scores, auroc(scores, self.truth), _spread(normal), background_of(fit.function, normal))

    def terms(self, boundary: LabelledFit, positions: Sequence[int], maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """w * softplus(y (d - R) + M), where w balances the classes and d is that of the image's worst cells."""
        sphere, losses, embeddings = boundary.boundary, [], []
        for position, features in zip(positions, maps, strict=True):
            cells, good = features.flatten(0, 1), position < self.good
            if not good:
                cells = cells[self.faults[position - self.good].cells]
            distances = sphere.distance2(boundary.function.projection(cells))
            worst = distances.topk(int(self.data.pooling.peak_count(distances)) if good else len(cells))
            excess = (1 if good else -1) * (worst.values.mean() - sphere.radius2) + sphere.margin2
            weight = len(self.training) / (2 * (self.good if good else len(self.faults)))
            losses.append(weight * F.softplus(excess, beta=1 / self.config.training.temperature))
            embeddings.append(cells[worst.indices].mean(0))
        return torch.stack(losses), F.normalize(torch.stack(embeddings))


class AmongClasses:
    """Trains the whole-image view to tell classes apart. Its AUROC is the mean of each class against the rest."""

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
        self, boundary: ClassBoundaries, positions: Sequence[int], maps: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The mean over boundaries of w * softplus(y (d - R) + M). w balances the classes, and the two sides."""
        points, labels = _vectors(maps), self.labels[list(positions)]
        own = F.one_hot(labels, self.classes).to(points)
        excess = (2 * own - 1) * boundary.excess(points.double()) + boundary.margins
        sides = (own + (1 - own) / (self.classes - 1)) / 2
        weights = (len(self.labels) / self.classes / self.labels.bincount()[labels]).to(points)
        return weights * (sides * F.softplus(excess, beta=1 / self.config.training.temperature)).sum(1), points


def _vectors(maps: Sequence[Tensor]) -> Tensor:
    return torch.stack([features.flatten() for features in maps])


def _spread(maps: Sequence[Tensor]) -> float:
    mean = torch.stack([features.double().mean((0, 1)) for features in maps]).mean(0)
    return max(1e-12, 1 - float(mean.square().sum()))  # the vectors have unit length
