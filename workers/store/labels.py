"""The labels of a dataset's images. A new label is a new row and a new snapshot, so earlier ones stay as they were."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from dlmsvdd.client.replies import DatasetReply, ImageReply, LabelSource, PageReply
from dlmsvdd.data.labels import NORMAL_NAMES, fold, looks_normal, names_no_kind
from dlmsvdd.errors import DataError
from dlmsvdd.workers.store.database import Database, Now, read_page, storable
from dlmsvdd.workers.store.datasets import count_samples, find_dataset, in_snapshot, pin_snapshot, publish_snapshot
from dlmsvdd.workers.store.errors import NotFoundError
from dlmsvdd.workers.store.schema import samples, scores

NORMAL, ANOMALOUS = "normal", "anomalous"

_LABEL = func.coalesce(samples.c.kind, NORMAL)
_IMAGES = select(samples, samples.c.position.label("number"), _LABEL.label("label")).order_by(samples.c.position)


class Labels:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(
        self,
        dataset: str,
        limit: int,
        offset: int,
        *,
        snapshot: int | None = None,
        label: str | None = None,
        name: str | None = None,
    ) -> PageReply[ImageReply]:
        """List a snapshot's images in the order of upload. The label `anomalous` finds every kind of defect."""
        with self._database.read() as connection:
            query = _IMAGES.where(in_snapshot(dataset, pin_snapshot(connection, dataset, snapshot, lock=False)[0]))
            if label is not None:
                matches = samples.c.kind.is_not(None) if label == ANOMALOUS else _LABEL.in_([storable(label)])
                query = query.where(matches)
            if name is not None:
                query = query.where(samples.c.name == storable(name))
            return read_page(connection, query, ImageReply, limit, offset)

    def from_review_queue(self, dataset: str, snapshot: int) -> set[int]:
        """Return the numbers of the images that were labelled from the review queue."""
        query = select(samples.c.position).where(in_snapshot(dataset, snapshot), samples.c.source == "queue")
        return {row.position for row in self._database.rows(query)}

    def image(self, dataset: str, number: int) -> str:
        """Return the digest of an image's blob."""
        with self._database.read() as connection:
            return _digests(connection, find_dataset(connection, dataset), [number])[0]

    def correct(self, dataset: str, numbers: Collection[int], label: str, key_name: str | None) -> DatasetReply:
        """Relabel images in a new snapshot. Their copies, and reviewed results that show them, take the label too."""
        with self._database.write() as connection:
            before = find_dataset(connection, dataset, lock=True)
            digests, kind = _digests(connection, before, numbers), _kind(connection, before, label)
            _relabel(connection, before, samples.c.image.in_(digests), kind, "correction", key_name)
            reviewed = scores.c.image.in_(digests), scores.c.label.is_not(None)
            connection.execute(update(scores).where(*reviewed).values(label=kind or NORMAL))
            return find_dataset(connection, dataset)


def add_labelled_image(
    connection: Connection, dataset: str, image: dict[str, Any], label: str, source: LabelSource, key_name: str | None
) -> str:
    """Add a reviewed image, given by its `name`, `image` and `group`, or relabel it. Returns the label as stored."""
    before = find_dataset(connection, dataset, lock=True)
    kind, which = _kind(connection, before, label), samples.c.image == image["image"]
    held = connection.execute(select(samples.c.kind).where(in_snapshot(dataset, before.snapshot), which)).first()
    if held is None:
        place = {"dataset": dataset, "position": count_samples(connection, dataset, before.snapshot)[0]}
        origin = {"source": source, "key_name": key_name, "labelled_at": Now()}
        connection.execute(insert(samples).values(**image, **place, **origin, kind=kind, snapshot=before.snapshot + 1))
        publish_snapshot(connection, before)
    elif kind is not None and held.kind is not None and names_no_kind([kind]):  # the old label agrees, and may say more
        kind = held.kind
    else:
        _relabel(connection, before, which, kind, source, key_name)
    return kind or NORMAL


def _kind(connection: Connection, dataset: DatasetReply, label: str) -> str | None:
    """Turn a label into a kind of defect, spelled as the dataset already spells it, or into None for a good image."""
    label = " ".join(label.split())
    if fold(label) in (*NORMAL_NAMES, "0"):
        return None
    query = select(samples.c.kind).where(in_snapshot(dataset.id, dataset.snapshot), samples.c.kind.is_not(None))
    kinds: list[str] = list(connection.scalars(query.distinct()))
    if fold(label) in (ANOMALOUS, "1"):
        # Beside another label, a word such as `bad` would start to count as a kind.
        return min(names_no_kind(kinds), default=ANOMALOUS)
    if known := [kind for kind in kinds if fold(kind) == fold(label)]:
        return min(known)
    if not label or not label.isprintable():
        raise DataError(f"the label {label!r} is empty or holds control characters")
    if looks_normal(label):
        raise DataError(f"the label {label!r} is ambiguous: it would be a kind of defect. For a good image, say normal")
    return label


def _digests(connection: Connection, dataset: DatasetReply, numbers: Collection[int]) -> list[str]:
    query = select(samples.c.position, samples.c.image).where(in_snapshot(dataset.id, dataset.snapshot))
    found = dict(connection.execute(query.where(samples.c.position.in_(numbers))).all())
    if missing := set(numbers) - found.keys():
        raise NotFoundError(f"dataset {dataset.id} has no image {min(missing)}")
    return list(found.values())


def _relabel(
    connection: Connection,
    before: DatasetReply,
    which: ColumnElement[bool],
    kind: str | None,
    source: LabelSource,
    key_name: str | None,
) -> None:
    changing = in_snapshot(before.id, before.snapshot), which, samples.c.kind.is_distinct_from(kind)
    snapshot = before.snapshot + 1
    rows = connection.execute(update(samples).where(*changing).values(until=snapshot).returning(samples)).mappings()
    news = {"snapshot": snapshot, "until": None, "kind": kind, "source": source, "key_name": key_name}
    if replacements := [{name: value for name, value in row.items() if name != "labelled_at"} | news for row in rows]:
        connection.execute(insert(samples).values(labelled_at=Now()), replacements)
        publish_snapshot(connection, before)
