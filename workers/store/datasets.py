"""Labelled images, stored by content. A snapshot never changes, so an id and its number pin what a job reads."""

import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, delete, func, insert, null, select, update

from dlmsvdd.client.replies import UNFINISHED, DatasetReply, DatasetSummaryReply, PageReply, SkippedReply
from dlmsvdd.data.dataset import Dataset, Sample, Skipped
from dlmsvdd.errors import DataError, ImageError
from dlmsvdd.images.decode import ImageSource, decode
from dlmsvdd.progress import Progress, silent, track
from dlmsvdd.workers.store.blobs import Blobs
from dlmsvdd.workers.store.database import Database, Now, new_id, read_page, storable
from dlmsvdd.workers.store.errors import ConflictError, NotFoundError
from dlmsvdd.workers.store.schema import datasets, gates, jobs, samples


@dataclass(frozen=True)
class StoredSample:
    name: str
    image: str
    mask: str | None
    kind: str | None
    group: str | None
    variant: str | None


@dataclass(frozen=True)
class Listing:
    """A snapshot, or a part of one, as digests and labels. `fetch` copies it out of the blob store."""

    samples: list[StoredSample]
    skipped: list[Skipped]
    readings: list[str]

    def fetch(self, blobs: Blobs, folder: Path, progress: Progress = silent) -> Dataset:
        """Copy the images into `folder`. Files are named by digest, so a user's name is never used as a path."""
        folder.mkdir(parents=True, exist_ok=True)

        def copy(digest: str, name: str) -> Path:
            if not (folder / digest).exists():
                blobs.fetch(digest, folder / digest, name)
            return folder / digest

        fetched = [
            Sample(
                copy(s.image, s.name), s.name, s.kind, s.mask and copy(s.mask, f"mask of {s.name}"), s.group, s.variant
            )
            for s in track(self.samples, len(self.samples), "fetching images", progress)
        ]
        return Dataset(fetched, self.skipped, self.readings)


_EMPTY = {"counts": {"normal": 0, "anomalous": 0, "skipped": 0}, "readings": [], "skipped": [], "snapshot": 0}
_EXISTS = datasets.c.deleted_at.is_(None)
# An image keeps its mask through corrections, and has no use for it while it is called good.
_MASK = case((samples.c.kind.is_(None) & (samples.c.source != "upload"), null()), else_=samples.c.mask)
_SAMPLES = select(
    *(_MASK if field.name == "mask" else samples.c[field.name] for field in fields(StoredSample))
).order_by(samples.c.position)


class Datasets:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def add(
        self, dataset: Dataset, to: str | None = None, *, name: str | None = None, key_name: str | None = None
    ) -> DatasetReply:
        """Store each image that decodes, as it came, in a new dataset or as the next snapshot of `to`."""
        if to is not None:
            self.get(to)
        stored, skipped = self._put_all(dataset)
        with self._database.write() as connection:
            if to is None:
                row = {"id": (to := new_id()), "name": name and storable(name), "created_at": Now()}
                connection.execute(insert(datasets).values(row | _EMPTY))
            before = find_dataset(connection, to, lock=True)
            held = _samples(connection, to, before.snapshot)
            new, clashing = _new_samples(stored, held)
            notes = [SkippedReply(file=storable(s.file), reason=storable(s.reason)) for s in skipped + clashing]
            before.skipped += [note for note in notes if note not in before.skipped]
            if not new:
                return before
            rows = [{"position": position, **asdict(sample)} for position, sample in enumerate(new, len(held))]
            common = {"dataset": to, "snapshot": before.snapshot + 1, "key_name": key_name, "labelled_at": Now()}
            connection.execute(insert(samples).values(**common), rows)
            before.readings += map(storable, dataset.readings)
            publish_snapshot(connection, before, **before.model_dump(include={"readings", "skipped"}))
            return find_dataset(connection, to)

    def get(self, dataset_id: str) -> DatasetReply:
        with self._database.read() as connection:
            return find_dataset(connection, dataset_id)

    def page(self, limit: int, offset: int) -> PageReply[DatasetSummaryReply]:
        """List the datasets, newest first."""
        query = select(*(datasets.c[name] for name in DatasetSummaryReply.model_fields))
        query = query.order_by(datasets.c.created_at.desc(), datasets.c.id.desc())
        with self._database.read() as connection:
            return read_page(connection, query.where(_EXISTS), DatasetSummaryReply, limit, offset)

    def listing(self, dataset_id: str, snapshot: int, first: int | None = None, size: int | None = None) -> Listing:
        """List a snapshot's samples, or `size` of them from position `first`."""
        with self._database.read() as connection:
            stored = find_dataset(connection, dataset_id)
            chosen = _samples(connection, dataset_id, snapshot, first, size)
        return Listing(chosen, [Skipped(skip.file, skip.reason) for skip in stored.skipped], stored.readings)

    def delete(self, dataset_id: str) -> None:
        """Delete a dataset, but not its models. The next clean-up deletes the images that no other dataset holds."""
        with self._database.write() as connection:
            find_dataset(connection, dataset_id, lock=True)
            waiting = select(jobs.c.id).where(jobs.c.dataset == dataset_id, jobs.c.state.in_(UNFINISHED))
            if job := connection.scalar(waiting.where(jobs.c.parent.is_(None))):
                raise ConflictError(f"job {job} has yet to finish with dataset {dataset_id}; wait for it or cancel it")
            if model := connection.scalar(select(gates.c.model).where(gates.c.dataset == dataset_id)):
                raise ConflictError(f"dataset {dataset_id} is the gate of model {model!r}; remove the gate first")
            connection.execute(delete(samples).where(samples.c.dataset == dataset_id))
            connection.execute(update(datasets).where(datasets.c.id == dataset_id).values(deleted_at=Now()))

    def _put_all(self, dataset: Dataset) -> tuple[list[StoredSample], list[Skipped]]:
        stored, skipped = [], list(dataset.skipped)
        for sample in dataset.samples:
            try:
                decode(sample.source)
            except ImageError as error:
                skipped.append(Skipped(sample.name, str(error)))
                continue
            image = self._blobs.put(_file(sample.source))
            mask = None if sample.mask is None else self._blobs.put(_file(sample.mask))
            labels = (text and storable(text) for text in (sample.kind, sample.group, sample.variant))
            stored.append(StoredSample(storable(sample.name), image, mask, *labels))
        if not stored:
            reasons = "".join(f"; {storable(skip.file)!r}: {skip.reason}" for skip in skipped[:3])
            raise DataError(f"the dataset has no readable image ({len(skipped)} skipped{reasons})")
        return stored, skipped


def find_dataset(connection: Connection, dataset_id: str, *, lock: bool = False) -> DatasetReply:
    """Read a dataset. With `lock`, it can neither grow nor be deleted until the transaction ends."""
    query = select(datasets).where(datasets.c.id == storable(dataset_id), _EXISTS)
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    if row is None:
        raise NotFoundError(f"there is no dataset {dataset_id!r}")
    return DatasetReply.model_validate(row)


def pin_snapshot(
    connection: Connection, dataset_id: str, snapshot: int | None, *, lock: bool = True
) -> tuple[int, int, int]:
    """Lock a dataset. Return the snapshot (the latest by default), its size, and its count of anomalous samples."""
    latest = find_dataset(connection, dataset_id, lock=lock).snapshot
    if (snapshot := snapshot or latest) > latest:
        raise NotFoundError(f"dataset {dataset_id} has no snapshot {snapshot}; its latest is {latest}")
    return snapshot, *count_samples(connection, dataset_id, snapshot)


def in_snapshot(dataset_id: str, snapshot: int) -> ColumnElement[bool]:
    """The SQL condition for the samples of a snapshot. It matches one row for each position."""
    current = samples.c.until.is_(None) | (samples.c.until > snapshot)
    return (samples.c.dataset == dataset_id) & (samples.c.snapshot <= snapshot) & current


def count_samples(connection: Connection, dataset_id: str, snapshot: int) -> tuple[int, int]:
    """Count all the samples of a snapshot, and the anomalous ones."""
    counts = select(func.count(), func.count(samples.c.kind)).where(in_snapshot(dataset_id, snapshot))
    total, anomalous = connection.execute(counts).one()
    return total, anomalous


def publish_snapshot(connection: Connection, before: DatasetReply, **changes: Any) -> None:
    """Advance a locked dataset to its next snapshot, once that snapshot's rows are written."""
    total, anomalous = count_samples(connection, before.id, before.snapshot + 1)
    counts = {"normal": total - anomalous, "anomalous": anomalous, "skipped": len(before.skipped)}
    values = {"counts": counts, "snapshot": before.snapshot + 1, **changes}
    connection.execute(update(datasets).where(datasets.c.id == before.id).values(values))


def _samples(
    connection: Connection, dataset_id: str, snapshot: int, first: int | None = None, size: int | None = None
) -> list[StoredSample]:
    query = _SAMPLES.where(in_snapshot(dataset_id, snapshot), samples.c.position >= (first or 0)).limit(size)
    return [StoredSample(*row) for row in connection.execute(query)]


def _new_samples(given: list[StoredSample], held: list[StoredSample]) -> tuple[list[StoredSample], list[Skipped]]:
    """Return the samples that are new, and those skipped because the dataset has their file under another label."""
    known, kinds = set(held), {sample.image: sample.kind for sample in held}
    new, clashing = [], []
    for sample in given:
        if (kind := kinds.get(sample.image, sample.kind)) != sample.kind:
            clashing.append(Skipped(sample.name, f"the dataset holds this file already, as {kind or 'normal'}"))
        elif sample not in known:
            new.append(sample)
    return new, clashing


def _file(source: ImageSource) -> Path | bytes:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, bytes):
        return source
    raise TypeError(f"a stored image is a path or a file's bytes, not {type(source).__name__}")
