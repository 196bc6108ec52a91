"""Images as Python callers give them: one or many, named or not, labelled or not."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

import numpy as np
from PIL import Image

from dlmsvdd.data.dataset import Dataset, Sample, find_images, open_dataset
from dlmsvdd.data.decode import ImageSource
from dlmsvdd.data.labels import Labelling
from dlmsvdd.data.listing import printable
from dlmsvdd.data.samples import reading
from dlmsvdd.errors import DataError

Images = ImageSource | Iterable[ImageSource]
Data = str | os.PathLike | Iterable[ImageSource] | Mapping[str, Images] | Dataset


def name_images(images: Images, names: Sequence[str] | None = None) -> list[tuple[str, ImageSource]]:
    """Each image with its name: the one given, else its path, else its position. A folder stands for its images."""
    sources = _listed(images)
    if names is not None:
        if len(names) != len(sources):
            raise DataError(f"there are {len(sources)} images and {len(names)} names")
        return list(zip(names, sources, strict=True))
    named: list[tuple[str, ImageSource]] = []
    for position, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            named += [(printable(path), path) for path in find_images([source])[0]]
        else:
            named.append((f"image {position}", source))
    return named


@contextmanager
def open_data(
    data: Data, split: Literal["train", "test"], normal: Sequence[str] = (), all_normal: bool = False
) -> Iterator[Dataset]:
    """A path is read as DATA, a list as good images, and a mapping as class folders are."""
    if isinstance(data, Dataset):
        yield data
    elif isinstance(data, str | os.PathLike):
        with open_dataset(data, split=split, normal=normal, all_normal=all_normal) as dataset:
            yield dataset
    elif isinstance(data, Mapping):
        yield _labelled(data, Labelling((normal,) if isinstance(normal, str) else tuple(normal), all_normal))
    else:
        yield Dataset([Sample(source, name) for name, source in name_images(data)])


def _labelled(classes: Mapping[str, Images], labelling: Labelling) -> Dataset:
    labels = [str(label) for label in classes]
    labelling.check_classes(labels, "label")
    kinds = {label: None if labelling.is_normal(label) else label for label in labels}
    samples, readings = [], []
    for label, images in classes.items():
        members = [
            Sample(source, name if isinstance(source, os.PathLike) else f"{label}/{name}", kinds[str(label)])
            for name, source in name_images(images)
        ]
        samples += members
        readings += [reading(str(label), members)] if members else []
    return Dataset(samples, readings=readings)


def _listed(images: Images) -> list[ImageSource]:
    if isinstance(images, np.ndarray):
        # Grey frames stacked on a first axis cannot be mistaken for one image, unless they are as few as channels.
        stacked = images.ndim == 4 or (images.ndim == 3 and images.shape[0] > 4 and images.shape[2] > 4)
        return list(images) if stacked else [images]
    if isinstance(images, bytearray | memoryview):
        return [bytes(images)]
    if isinstance(images, str | os.PathLike | bytes | Image.Image):
        return [images]
    if not isinstance(images, Iterable) or hasattr(images, "read") or hasattr(images, "shape"):
        raise DataError(f"expected paths, bytes, Pillow images or NumPy arrays, not {type(images).__name__}")
    return list(images)
