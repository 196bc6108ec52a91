"""Inspection sets: a folder of MVTec-style roots whose `train/` holds good images and a few defects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness import features_shared
from dlmsvdd.data.dataset import Dataset, Sample, open_dataset


@dataclass(frozen=True)
class InspectionSet:
    name: str
    good: list[Sample]
    defects: list[Sample]
    test: Dataset

    @classmethod
    def read(cls, root: Path) -> "InspectionSet":
        with open_dataset(root) as train, open_dataset(root, split="test") as test:
            good = [sample for sample in train.samples if not sample.anomalous]
            return cls(root.name, good, [sample for sample in train.samples if sample.anomalous], test)


def each_set(folder: Path, names: Sequence[str] | None = None) -> Iterator[InspectionSet]:
    """The named sets, or all. Features are shared among the runs on one set."""
    for root in [folder / name for name in names] if names else sorted(filter(Path.is_dir, folder.iterdir())):
        with features_shared():
            yield InspectionSet.read(root)


def files(samples: Sequence[Sample]) -> list[Path]:
    return [sample.source for sample in samples if isinstance(sample.source, Path)]


def shuffled(samples: Sequence[Sample], seed: int) -> list[Sample]:
    return [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]
