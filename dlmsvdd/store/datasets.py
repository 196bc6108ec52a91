"""Labelled images, stored by content. A dataset never changes, so its id pins what a job trains on."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import insert, select

from dlmsvdd.data.dataset import Dataset, Sample, Skipped
from dlmsvdd.data.decode import ImageSource, decode
from dlmsvdd.errors import DataError, ImageError
from dlmsvdd.progress import Progress, silent, track
from dlmsvdd.store.blobs import Blobs
from dlmsvdd.store.database import Database, Now, Page, new_id, read_page
from dlmsvdd.store.errors import NotFoundError
from dlmsvdd.store.schema import datasets, samples


@dataclass(frozen=True)
class DatasetSummary:
    id: str
    counts: dict[str, int]
    created_at: float


@dataclass(frozen=True)
class StoredDataset(DatasetSummary):
    readings: list[str]
    skipped: list[dict[str, str]]


class Datasets:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def add(self, dataset: Dataset) -> StoredDataset:
        """Store each image that decodes, as it came. The others join the list of skipped files."""
        dataset_id, skipped = new_id(), list(dataset.skipped)
        rows: list[dict[str, Any]] = []
        for sample in dataset.samples:
            try:
                rows.append({"dataset": dataset_id, "position": len(rows), **self._put(sample)})
            except ImageError as error:
                skipped.append(Skipped(sample.name, str(error)))
        if not rows:
            reasons = "".join(f"; {_text(skip.file)!r}: {skip.reason}" for skip in skipped[:3])
            raise DataError(f"the dataset has no readable image ({len(skipped)} skipped{reasons})")
        normal = sum(row["kind"] is None for row in rows)
        with self._database.write() as connection:
            connection.execute(
                insert(datasets).values(
                    id=dataset_id,
                    counts={"normal": normal, "anomalous": len(rows) - normal, "skipped": len(skipped)},
                    readings=[_text(reading) for reading in dataset.readings],
                    skipped=[{"file": _text(skip.file), "reason": _text(skip.reason)} for skip in skipped],
                    created_at=Now(),
                )
            )
            connection.execute(insert(samples), rows)
        return self.get(dataset_id)

    def get(self, dataset_id: str) -> StoredDataset:
        with self._database.read() as connection:
            row = connection.execute(select(datasets).where(datasets.c.id == dataset_id)).mappings().first()
        if row is None:
            raise NotFoundError(f"there is no dataset {dataset_id!r}")
        return StoredDataset(**row)

    def page(self, limit: int, offset: int) -> Page[DatasetSummary]:
        """Newest first."""
        query = select(datasets.c.id, datasets.c.counts, datasets.c.created_at)
        with self._database.read() as connection:
            query = query.order_by(datasets.c.created_at.desc(), datasets.c.id.desc())
            return read_page(connection, query, DatasetSummary, limit, offset)

    def fetch(self, dataset_id: str, folder: Path, progress: Progress = silent) -> Dataset:
        """Copy a dataset's files into `folder`. They are named by digest: a user's name is never a path."""
        stored = self.get(dataset_id)
        with self._database.read() as connection:
            rows = connection.execute(
                select(samples).where(samples.c.dataset == dataset_id).order_by(samples.c.position)
            ).all()
        folder.mkdir(parents=True, exist_ok=True)

        def copy(digest: str, name: str) -> Path:
            if not (folder / digest).exists():
                self._blobs.fetch(digest, folder / digest, name)
            return folder / digest

        fetched = [
            Sample(
                source=copy(row.image, row.name),
                name=row.name,
                kind=row.kind,
                mask=copy(row.mask, f"mask of {row.name}") if row.mask else None,
                group=row.group,
                variant=row.variant,
            )
            for row in track(rows, len(rows), "fetching images", progress)
        ]
        return Dataset(fetched, [Skipped(**skip) for skip in stored.skipped], stored.readings)

    def _put(self, sample: Sample) -> dict[str, Any]:
        decode(sample.source)
        labels = {"name": sample.name, "kind": sample.kind, "group": sample.group, "variant": sample.variant}
        return {
            "image": self._blobs.put(_file(sample.source)),
            "mask": None if sample.mask is None else self._blobs.put(_file(sample.mask)),
            **{column: None if value is None else _text(value) for column, value in labels.items()},
        }


def _file(source: ImageSource) -> Path | bytes:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, bytes):
        return source
    raise TypeError(f"a stored image is a path or a file's bytes, not {type(source).__name__}")


def _text(value: str) -> str:
    """Escape what SQL cannot hold: NUL, and the surrogates that stand for a file name's undecodable bytes."""
    return value.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
