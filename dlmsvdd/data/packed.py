"""A dataset as a ZIP whose labels are read back exactly. The client sends this form, and the service exports it.

Images lie in a folder for each class, with their masks beside them. `labels.json` lists them, and it decides.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import PurePosixPath
from typing import IO, Literal

from pydantic import BaseModel, ValidationError

from dlmsvdd.data import dataset_limits as limits
from dlmsvdd.data.encodings import decode_text
from dlmsvdd.data.labelling import Labelling, kind_of
from dlmsvdd.data.listing import IMAGE_SUFFIXES, Entry, reason_to_ignore
from dlmsvdd.data.samples import Dataset, Sample, Skipped
from dlmsvdd.data.vocabulary import NORMAL, check_kind, fold
from dlmsvdd.errors import DataError, ImageError
from dlmsvdd.images.decode import ImageSource, file_content

INDEX, MARK = "labels.json", "dlmsvdd_dataset"
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"\\|?*/]|^[. ~]|[. ]$')


class _Image(BaseModel):
    path: str
    name: str
    kind: str | None
    mask: str | None = None
    group: str | None = None
    variant: str | None = None
    origin: str = ""


class _Index(BaseModel):
    dlmsvdd_dataset: Literal[1]
    images: list[_Image]
    masks: list[_Image] = []
    skipped: list[Skipped] = []
    readings: list[str] = []


def write_packed(dataset: Dataset, target: IO[bytes]) -> None:
    """Write a dataset of files. The same dataset gives the same bytes."""
    index = _Index(dlmsvdd_dataset=1, images=[], skipped=dataset.skipped, readings=dataset.readings)
    taken: dict[str, Iterator[int]] = defaultdict(count)

    def write(path: str, source: ImageSource) -> str:
        archive.writestr(zipfile.ZipInfo(path), file_content(source) or b"")
        return path

    with zipfile.ZipFile(target, "w") as archive:
        for sample, rows in [*((s, index.images) for s in dataset.samples), *((s, index.masks) for s in dataset.masks)]:
            stem, suffix = _place(sample, "masks" if rows is index.masks else sample.kind or "good")
            while number := next(taken[fold(stem)]):
                stem = f"{stem}-{number + 1}"
            about = {name: getattr(sample, name) for name in ("name", "kind", "group", "variant", "origin")}
            try:
                rows.append(row := _Image(path=write(stem + suffix, sample.source), **about))
            except ImageError as error:
                index.skipped.append(Skipped(sample.name, str(error)))
                continue
            try:
                row.mask = None if sample.mask is None else write(f"{stem}_mask.png", sample.mask)
            except ImageError as error:
                index.skipped.append(Skipped(f"the mask of {sample.name}", f"{error}; the image is used without it"))
        archive.writestr(zipfile.ZipInfo(INDEX), index.model_dump_json(indent=1, exclude_defaults=True))


def _place(sample: Sample, folder: str) -> tuple[str, str]:
    """A path that any system can write, as a stem and a suffix."""
    name = PurePosixPath(sample.name)
    suffix = name.suffix if name.suffix.lower() in IMAGE_SUFFIXES else ""
    folder, stem = (_UNSAFE.sub("_", each[:50]) or "_" for each in (folder, name.name.removesuffix(suffix)))
    stem += "_" * fold(stem).endswith("_mask")
    return (f"_{folder}/_{stem}_" if reason_to_ignore([folder, stem + suffix]) else f"{folder}/{stem}"), suffix


def read_packed(entries: Sequence[Entry], labelling: Labelling) -> Dataset | None:
    """Read the entries by their `labels.json`. Returns None if they have no such file."""
    files = {entry.name: entry for entry in entries if not entry.problem}
    if INDEX not in files or files[INDEX].path.stat().st_size > limits.MAX_ANNOTATION_BYTES:
        return None
    if f'"{MARK}"' not in (text := decode_text(files[INDEX].path.read_bytes())[0]):
        return None
    try:
        index = _Index.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        raise DataError(f"{INDEX} cannot be read: {'.'.join(map(str, fault['loc']))} {fault['msg']}") from None

    dataset, classes, order = Dataset([], index.skipped), defaultdict(list), dict[object, int]()
    for row in index.images:
        if row.path not in files:
            dataset.skipped.append(Skipped(row.path, f"it is listed in {INDEX}, and is missing"))
            continue
        if row.mask and row.mask not in files:
            dataset.skipped.append(Skipped(row.mask, "the mask is missing, so its image is used without one"))
        mask = files[row.mask].path if row.mask in files else None
        kind = None if row.kind is None else check_kind(row.kind)
        classes[kind, row.origin].append(Sample(files[row.path].path, row.name, kind, mask, row.group, row.variant))
        order[files[row.path].path] = len(order)
    labelling.check_names_exist({kind or NORMAL for kind, _ in classes}, "label")
    for (kind, origin), members in classes.items():
        role = labelling.given(kind or NORMAL) or ("anomalous" if kind and not labelling.all_normal else "normal")
        kind_now = kind if kind and role == "anomalous" else kind_of(kind or NORMAL, role)
        title = origin or f"{INDEX}, label '{kind or NORMAL}'"
        dataset.add_class(kind or NORMAL, title, role, [replace(each, kind=kind_now) for each in members])
    dataset.samples.sort(key=lambda sample: order[sample.source])
    dataset.masks.extend(Sample(files[row.path].path, row.name) for row in index.masks if row.path in files)
    listed = {INDEX, *(path for row in index.images + index.masks for path in (row.path, row.mask))}
    dataset.skipped.extend(entry.skip(f"not listed in {INDEX}") for entry in entries if entry.name not in listed)
    return replace(dataset, readings=index.readings or dataset.readings)
