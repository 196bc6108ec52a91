"""The benchmark protocols: which images a run trains on, and how its results are measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dlmsvdd.benchmark.sources import Classified
from dlmsvdd.data.samples import Dataset, Sample
from dlmsvdd.errors import ConfigError, DataError
from dlmsvdd.results import Result
from dlmsvdd.stats.ranking import auroc

Protocol = Literal["one-vs-rest", "long-tailed"]

# Under the user's own settings. Neither protocol has a use for what these turn off.
DEFAULTS: dict[Protocol, dict[str, Any]] = {
    "one-vs-rest": {"recognition.enabled": False, "views.patch.weight": 0},
    "long-tailed": {"recognition.unknown_rate": 0, "recognition.bank_size": 20_000, "views.patch.weight": 0}
    | {"fit_suspects": True},  # the protocol says how many images each class has
}


@dataclass(frozen=True)
class Run:
    protocol: Protocol
    level: float  # known anomalies over normal images, or the largest class over the smallest
    seed: int
    normal: int | None = None  # the one class of one-vs-rest

    def chosen(self, data: Classified) -> np.ndarray:
        """Return the indices of this run's images in the training split."""
        train, rng = data.train, np.random.default_rng([self.seed, self.normal or 0])
        if self.normal is None:
            counts = long_tail(np.bincount(train.labels), self.level)
            return np.concatenate([rng.permutation(train.members(k))[:count] for k, count in enumerate(counts)])
        good, others = train.members(self.normal), np.flatnonzero(train.labels != self.normal)
        if (count := round(self.level * len(good))) > len(others):
            raise ConfigError(f"a ratio of {self.level:g} needs {count} anomalies, and the data has {len(others)}")
        return np.concatenate([good, rng.permutation(others)[:count]])

    def training_set(self, data: Classified) -> Dataset:
        samples = []
        for index in self.chosen(data).tolist():
            label, image = data.train.labels[index], data.train.images[index]
            kind = None if self.normal in (None, label) else _tag(label)
            samples.append(Sample(image, str(index), kind, variant=_tag(label) if self.normal is None else None))
        return Dataset(samples)

    def figures(self, data: Classified, results: Sequence[Result]) -> dict[str, float]:
        """Measure the test results, by class name: the normal class's AUROC, or every class's recall."""
        if failed := [index for index, result in enumerate(results) if result.error]:
            raise DataError(
                f"{len(failed)} test images cannot be read, such as '{data.test.images[failed[0]]}': "
                f"{results[failed[0]].error}"
            )
        if self.normal is not None:
            scores = np.array([result.score for result in results])
            return {data.classes[self.normal]: auroc(scores, data.test.labels != self.normal)}
        named = np.array([result.variant for result in results])
        return {name: float(np.mean(named[data.test.members(k)] == _tag(k))) for k, name in enumerate(data.classes)}


def long_tail(available: np.ndarray, rho: float) -> np.ndarray:
    """Count the images to keep of class k: n_max * rho^(-k / (K - 1)), or all it has. A rho of 1 keeps all."""
    wanted = available.max() * rho ** -np.linspace(0, 1, len(available))
    if (counts := np.minimum(available, (wanted + 1e-9).astype(int))).min() < 2:
        raise ConfigError(f"at a rho of {rho:g} the rarest class has {counts.min()} images, and it needs 2")
    return np.asarray(counts)


def _tag(label: int) -> str:
    """Name a class by its number, because its own name could read as a label, such as `good`."""
    return f"class-{label}"
