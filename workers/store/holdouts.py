"""Choosing the holdout: the images that a job leaves out of training, and compares versions on."""

from collections.abc import Sequence

from sqlalchemy import Connection, Row, select

from dlmsvdd.evaluation.review_queue import Candidate, draw_holdout
from dlmsvdd.workers.store.datasets import in_snapshot
from dlmsvdd.workers.store.registry import Version
from dlmsvdd.workers.store.schema import jobs, samples

_ROWS = select(samples.c.position, samples.c.image, samples.c.group, samples.c.kind, samples.c.source)


def choose_holdout(
    connection: Connection, dataset: str, snapshot: int, share: float, versions: Sequence[Version]
) -> list[int]:
    """Return the positions to hold out: `share` of the images new to all `versions`, and those they held out.

    An image is not new if its content or its group was trained on, in any dataset.
    """
    rows = connection.execute(_ROWS.where(in_snapshot(dataset, snapshot))).all()
    trained: set[str] = set()
    held: set[str] = set()
    for version in versions:
        for row, was_held in _job_images(connection, version):
            (held if was_held else trained).update(_identities(row))
    # A copy without a group goes with the one that has it.
    groups = {row.image: _identities(row)[-1] for row in rows if row.group is not None}
    units = [_identities(row)[-1] if row.group is not None else groups.get(row.image, row.image) for row in rows]
    known = {unit for row, unit in zip(rows, units, strict=True) if not trained.isdisjoint(_identities(row))}
    new = [(row, unit) for row, unit in zip(rows, units, strict=True) if unit not in known]
    candidates = [Candidate(unit, row.kind is not None, row.source == "queue", row.image in held) for row, unit in new]
    return sorted(new[index][0].position for index in draw_holdout(candidates, share))


def _job_images(connection: Connection, version: Version) -> list[tuple[Row, bool]]:
    """List the images of a version's job, and whether each was held out. Empty for an import or a deleted dataset."""
    if version.dataset is None or version.snapshot is None:
        return []
    held = set(connection.scalar(select(jobs.c.holdout).where(jobs.c.id == version.trained_by)) or ())
    rows = connection.execute(_ROWS.where(in_snapshot(version.dataset, version.snapshot)))
    return [(row, row.position in held) for row in rows]


def _identities(row: Row) -> list[str]:
    return [row.image] if row.group is None else [row.image, f"group {row.group}"]
