"""Inspection sets: a folder of MVTec-style roots whose `train/` holds good images and a few defects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness import trained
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
    """The named sets, or all."""
    for root in [folder / name for name in names] if names else sorted(filter(Path.is_dir, folder.iterdir())):
        yield InspectionSet.read(root)


def saved_model(data: InspectionSet, preset: str, results: Path) -> Path:
    """The folder of a model of the good images. It is trained only if `results` lacks it."""
    if not (folder := results / f"{data.name} {preset}").exists():
        trained(Dataset(data.good), preset=preset).save(folder)
    return folder


def spread_over(samples: list[Sample], most: int) -> list[Sample]:
    return samples[:: -(-len(samples) // most)]


def files(samples: Sequence[Sample]) -> list[Path]:
    return [sample.source for sample in samples if isinstance(sample.source, Path)]


def shuffled(samples: Sequence[Sample], seed: int) -> list[Sample]:
    return [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]
