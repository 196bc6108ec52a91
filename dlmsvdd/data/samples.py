"""Samples, skipped files, and the dataset that holds them."""

from dataclasses import dataclass, field

from dlmsvdd.images.decode import ImageSource


@dataclass(frozen=True)
class Sample:
    """One labelled image, not yet decoded."""

    source: ImageSource
    name: str  # POSIX path relative to the data root
    kind: str | None = None  # of anomaly; None is normal
    mask: ImageSource | None = None
    group: str | None = None
    variant: str | None = None

    @property
    def anomalous(self) -> bool:
        return self.kind is not None


@dataclass(frozen=True)
class Skipped:
    """A file or manifest row that was supplied and is not used."""

    file: str
    reason: str


@dataclass(frozen=True)
class Dataset:
    """Samples in a fixed order, what was left out, and a line on how each folder or label was read."""

    samples: list[Sample]
    skipped: list[Skipped] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)


def reading(title: str, samples: list[Sample]) -> str:
    """Write a summary line such as ``crack/: 10 anomalous, 8 with masks`` for samples of one class."""
    masks = sum(sample.mask is not None for sample in samples)
    line = f"{title}: {len(samples)} {'anomalous' if samples[0].anomalous else 'normal'}"
    return f"{line}, {masks} with {'a mask' if masks == 1 else 'masks'}" if masks else line
