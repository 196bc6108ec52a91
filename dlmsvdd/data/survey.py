"""One pass over the training images: which can be used, which belong together, and how bright they can be."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlmsvdd.data.samples import Dataset, Sample, Skipped
from dlmsvdd.errors import DataError, ImageError
from dlmsvdd.images.decode import decode, decode_mask
from dlmsvdd.images.intensity import IntensityScale, value_range
from dlmsvdd.progress import Progress, track

MIN_GOOD = 5


@dataclass(frozen=True)
class Survey:
    """The usable samples, in an order that depends on their pixels and not on their names."""

    samples: list[Sample]
    sizes: np.ndarray  # (n, 2): height, width
    groups: np.ndarray  # equal for samples that must stay on one side of a split
    anomalous: np.ndarray
    intensity: IntensityScale
    skipped: list[Skipped]
    data_hash: str


@dataclass(frozen=True)
class _Seen:
    sample: Sample
    digest: str
    size: tuple[int, int]
    values: tuple[str, float, float]
    mask_digest: str


def survey(dataset: Dataset, progress: Progress, each: Callable[..., Iterable[Any]] = map) -> Survey:
    """`each` maps a function over the samples, in order."""
    copies: dict[str, list[_Seen]] = defaultdict(list)
    skipped = list(dataset.skipped)
    for seen, left_out in track(each(_look, dataset.samples), len(dataset.samples), "reading", progress):
        skipped += left_out
        if seen is not None:
            copies[seen.digest].append(seen)

    used: list[_Seen] = []
    whole = hashlib.sha256()
    for digest, same in sorted(copies.items()):
        first, *others = sorted(same, key=lambda seen: seen.sample.mask is None)
        if any(other.sample.anomalous != first.sample.anomalous for other in others):
            skipped += [
                Skipped(seen.sample.name, "the same picture is labelled both good and defective") for seen in same
            ]
            continue
        skipped += [Skipped(other.sample.name, f"a copy of {first.sample.name}") for other in others]
        used.append(first)
        whole.update(repr((digest, first.sample.kind, first.mask_digest, first.sample.group)).encode())
        whole.update((first.sample.variant or "").encode(errors="replace"))

    samples = [seen.sample for seen in used]
    firsts: dict[str, int] = {}
    groups = np.array([i if s.group is None else firsts.setdefault(s.group, i) for i, s in enumerate(samples)])
    anomalous = np.array([sample.anomalous for sample in samples], dtype=bool)
    _check_enough(groups[~anomalous], skipped)
    intensity = IntensityScale.fit(seen.values for seen in used)
    sizes = np.array([seen.size for seen in used])
    return Survey(samples, sizes, groups, anomalous, intensity, skipped, whole.hexdigest())


def _look(sample: Sample) -> tuple[_Seen | None, list[Skipped]]:
    try:
        pixels = decode(sample.source)
    except ImageError as error:
        return None, [Skipped(sample.name, str(error))]
    size, mask_digest, skipped = (pixels.shape[0], pixels.shape[1]), "", []
    if sample.mask is not None:
        try:
            mask_digest = _digest(decode_mask(sample.mask, size))
        except ImageError as error:
            skipped.append(Skipped(f"the mask of {sample.name}", f"{error}; the image is used without it"))
            sample = replace(sample, mask=None)
    return _Seen(sample, _digest(pixels), size, value_range(pixels), mask_digest), skipped


def _digest(pixels: np.ndarray) -> str:
    if pixels.ndim == 3 and all(np.array_equal(pixels[..., 0], plane) for plane in np.moveaxis(pixels, 2, 0)[1:]):
        pixels = pixels[..., :1]  # grey, however it was saved
    digest = hashlib.sha256(repr((pixels.shape, pixels.dtype.name)).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()


def _check_enough(good_groups: np.ndarray, skipped: list[Skipped]) -> None:
    if len(good_groups) < MIN_GOOD:
        examples = "; ".join(f"{item.file} ({item.reason})" for item in skipped[:3])
        raise DataError(
            f"training needs at least {MIN_GOOD} different good images, and the data has {len(good_groups)}"
            + (f". {len(skipped)} skipped, such as: {examples}" if skipped else "")
        )
    if len(set(good_groups)) < 2:
        raise DataError(
            "every good image has the same `group`, so none can be held out to set the threshold. "
            "Give each physical part its own group, or leave the column out"
        )
