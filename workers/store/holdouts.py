"""Choosing the holdout: the images that a job leaves out of training, and compares versions on."""

from collections.abc import Sequence

from sqlalchemy import Connection, Row, select

from dlmsvdd.errors import DataError
from dlmsvdd.evaluation.review_queue import Candidate, draw_holdout
from dlmsvdd.replies import DatasetSummaryReply
from dlmsvdd.workers.store.datasets import in_snapshot
from dlmsvdd.workers.store.registry import Version
from dlmsvdd.workers.store.schema import jobs, samples

_ROWS = select(samples.c.image, samples.c.group, samples.c.kind, samples.c.source).order_by(samples.c.position)


def choose_holdout(
    connection: Connection, dataset: str, snapshot: int, share: float, versions: Sequence[Version]
) -> list[int]:
    """Return the indices to hold out: `share` of the images new to all `versions`, and those they held out.

    An image is not new if its content or its group was trained on, in any dataset.
    """
    return _drawn(
        connection.execute(_ROWS.where(in_snapshot(dataset, snapshot))).all(), share, *_known(connection, versions)
    )


def count_unseen(
    connection: Connection, datasets: Sequence[DatasetSummaryReply], versions: Sequence[Version]
) -> list[int]:
    """For each dataset, how many images of its latest snapshot the versions could be compared on."""
    known = _known(connection, versions)
    listings = (connection.execute(_ROWS.where(in_snapshot(each.id, each.snapshot))).all() for each in datasets)
    return [len(_drawn(rows, 1.0, *known)) for rows in listings]


def check_enough_is_left(connection: Connection, dataset: str, snapshot: int, held: Sequence[int]) -> None:
    good = {
        index
        for index, row in enumerate(connection.execute(_ROWS.where(in_snapshot(dataset, snapshot))))
        if row.kind is None
    }
    if good and good <= set(held):
        raise DataError("this holdout would leave no good image to train on. Add good images, or set holdout to 0")


def _known(connection: Connection, versions: Sequence[Version]) -> tuple[set[str], set[str]]:
    """The identities of the images that the versions were trained on, and of those that they held out."""
    trained: set[str] = set()
    held: set[str] = set()
    for version in versions:
        for row, was_held in _job_images(connection, version):
            (held if was_held else trained).update(_identities(row))
    return trained, held


def _drawn(rows: Sequence[Row], share: float, trained: set[str], held: set[str]) -> list[int]:
    # A copy without a group goes with the one that has it.
    groups = {row.image: _identities(row)[-1] for row in rows if row.group is not None}
    units = [_identities(row)[-1] if row.group is not None else groups.get(row.image, row.image) for row in rows]
    known = {unit for row, unit in zip(rows, units, strict=True) if not trained.isdisjoint(_identities(row))}
    new = {index: (row, unit) for index, (row, unit) in enumerate(zip(rows, units, strict=True)) if unit not in known}
    candidates = [
        Candidate(unit, row.kind is not None, row.source == "queue", row.image in held) for row, unit in new.values()
    ]
    indices = list(new)
    return [indices[each] for each in draw_holdout(candidates, share)]


def _job_images(connection: Connection, version: Version) -> list[tuple[Row, bool]]:
    """List the images of a version's job, and whether each was held out. Empty for an import or a deleted dataset."""
    if version.dataset is None or version.snapshot is None:
        return []
    held = set(connection.scalar(select(jobs.c.holdout).where(jobs.c.id == version.trained_by)) or ())
    rows = connection.execute(_ROWS.where(in_snapshot(version.dataset, version.snapshot)))
    return [(row, index in held) for index, row in enumerate(rows)]


def _identities(row: Row) -> list[str]:
    return [row.image] if row.group is None else [row.image, f"group {row.group}"]
