"""The scoring history: each model's past results, how long they are kept, and the labels that reviews give them."""

import random
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row, Select, case, delete, func, select, update

from dlmsvdd.client.replies import LabelSource, PageReply, RetentionReply, ScoreOrder
from dlmsvdd.evaluation.review_queue import certainty
from dlmsvdd.results import Verdict
from dlmsvdd.workers.store.blobs import Blobs
from dlmsvdd.workers.store.database import Database, read_page, storable, upsert
from dlmsvdd.workers.store.errors import ConflictError, NotFoundError
from dlmsvdd.workers.store.labels import add_labelled_image
from dlmsvdd.workers.store.registry import default_dataset, find_model
from dlmsvdd.workers.store.schema import aliases, models, retention, scores

DAY = 86_400
PRUNED_AT_ONCE = 2000  # rows, so that no transaction is long
DEFAULT_RETENTION = RetentionReply(keep_images=False, max_results=10_000, max_days=30)


@dataclass(frozen=True)
class NewScore:
    model: str
    version: int
    file: str
    part_id: str | None
    metadata: dict[str, Any] | None
    score: float | None
    threshold: float | None
    p_value: float | None
    verdict: Verdict | None
    kind: str | None
    error: str | None
    image: str | None  # the digest of a kept image
    created_at: float
    conditions: dict[str, float] | None
    frame: str | None  # the id that a station gave it


@dataclass(frozen=True)
class StoredScore(NewScore):
    id: int
    label: str | None

    @property
    def has_image(self) -> bool:
        return self.image is not None

    @property
    def reviewed_name(self) -> str:
        """The image's name in a dataset."""
        return f"review/{self.id}/{self.file.rpartition('/')[2]}"


@dataclass(frozen=True)
class Search:
    part_id: str | None = None
    text: str | None = None
    version: int | None = None
    verdict: Verdict | None = None
    review_state: Literal["waiting", "done"] | None = None
    order: ScoreOrder = "newest"


_SCORES = select(*(scores.c[field.name] for field in fields(StoredScore)))
_ORDERS = {"newest": scores.c.id.desc(), "doubt": scores.c.certainty.asc().nulls_last(), "random": scores.c.luck.asc()}


class History:
    """Stores past results. Their images are in a separate blob store, `kept`, and are deleted with their rows."""

    def __init__(self, database: Database, blobs: Blobs, kept: Blobs) -> None:
        self._database, self._blobs, self.kept = database, blobs, kept

    def retention(self, model: str) -> RetentionReply:
        with self._database.read() as connection:
            return _retention(connection, find_model(connection, model).name)

    def set_retention(self, model: str, **changes: Any) -> RetentionReply:
        """Change a model's retention, and prune at once. Images already kept stay until their results are deleted."""
        with self._database.write() as connection:
            values = dict(_retention(connection, find_model(connection, model, lock=True).name)) | changes
            statement = upsert(connection, retention).values(model=model, **values)
            connection.execute(statement.on_conflict_do_update(index_elements=["model"], set_=values))
        self.prune([model])
        return RetentionReply(**values)

    def add(self, results: Sequence[NewScore]) -> None:
        with self._database.write() as connection:
            new = upsert(connection, scores).on_conflict_do_nothing(index_elements=["model", "frame"])
            connection.execute(new, [_row(result) for result in results])

    def prune(self, names: Collection[str] | None = None) -> None:
        """Delete the results that are past retention, for the named models or else for all."""
        for model in [row.name for row in self._database.rows(select(models))] if names is None else names:
            while self._prune_some(model):
                pass

    def page(self, model: str, search: Search, limit: int, offset: int) -> PageReply[StoredScore]:
        query = _matching(_SCORES.where(scores.c.model == model), search).order_by(_ORDERS[search.order], scores.c.id)
        with self._database.read() as connection:
            find_model(connection, model)
            return read_page(connection, query, StoredScore, limit, offset)

    def get(self, model: str, number: int) -> StoredScore:
        with self._database.read() as connection:
            row = connection.execute(
                _SCORES.where(scores.c.model == find_model(connection, model).name, scores.c.id == number)
            ).first()
        if row is None:
            raise NotFoundError(f"model {model!r} has no score {number}; its retention may have dropped it")
        return StoredScore(*row)

    def image(self, entry: StoredScore) -> bytes:
        if entry.image is None:
            raise ConflictError(f"the image of score {entry.id} was not kept; the model's retention has keep_images")
        return b"".join(self.kept.read(entry.image, entry.file))

    def label(
        self, model: str, number: int, label: str, dataset: str | None, source: LabelSource, key_name: str | None
    ) -> tuple[StoredScore, str]:
        """Label a kept image, and put it in a dataset: by default, the one that the model was trained on."""
        entry = self.get(model, number)
        digest = self._blobs.put(self.image(entry))
        image = {"name": entry.reviewed_name, "image": digest, "group": entry.part_id or None}
        with self._database.write() as connection:
            dataset = dataset or default_dataset(connection, find_model(connection, model))
            label = add_labelled_image(connection, dataset, image, label, source, key_name)
            connection.execute(
                update(scores).where(scores.c.model == model, scores.c.image == digest).values(label=label)
            )
        return replace(entry, label=label), dataset

    def trend(self, model: str, start: float, step: float) -> dict[int, dict[str, int]]:
        """Count results by verdict in periods of `step` seconds from `start`. Empty periods are left out."""
        period = func.floor((scores.c.created_at - start) / step).label("period")
        verdict = case((scores.c.verdict.is_(None), "unreadable"), else_=scores.c.verdict).label("outcome")
        rows = select(period, verdict).where(scores.c.model == model, scores.c.created_at >= start).subquery()
        counts: dict[int, dict[str, int]] = defaultdict(dict)
        with self._database.read() as connection:
            find_model(connection, model)
            query = select(rows.c.period, rows.c.outcome, func.count()).group_by(rows.c.period, rows.c.outcome)
            for index, outcome, count in connection.execute(query):
                counts[int(index)][outcome] = count
        return counts

    def stream(self, model: str, version: int, limit: int) -> list[Row]:
        """Return what the drift alarm needs of a version's newest results, oldest first."""
        query = select(scores.c.created_at, scores.c.p_value, scores.c.conditions, scores.c.luck).where(
            scores.c.model == model, scores.c.version == version, scores.c.p_value.is_not(None)
        )
        return list(reversed(self._database.rows(query.order_by(scores.c.id.desc()).limit(limit))))

    def mistakes(self, model: str, limit: int) -> list[StoredScore]:
        """Return the newest reviewed results whose label contradicts their verdict, one for each picture."""
        rejected = (scores.c.label == "normal") & (scores.c.verdict != "normal")
        missed = (scores.c.label != "normal") & (scores.c.verdict != "anomalous")
        newest = (
            select(func.max(scores.c.id)).where(scores.c.model == model, rejected | missed).group_by(scores.c.image)
        )
        query = _SCORES.where(scores.c.id.in_(newest)).order_by(scores.c.id.desc()).limit(limit)
        return [StoredScore(*row) for row in self._database.rows(query)]

    def versions_in_use(self) -> set[tuple[str, int]]:
        """Return each (model, version) that has an alias, or that gave its model's newest result."""
        newest = select(scores.c.version).where(scores.c.model == models.c.name).order_by(scores.c.id.desc()).limit(1)
        query = select(models.c.name, newest.scalar_subquery()).union(select(aliases.c.model, aliases.c.version))
        return {(model, version) for model, version in self._database.rows(query) if version is not None}

    def _prune_some(self, model: str) -> bool:
        started, own = datetime.now(UTC), select(scores.c.id).where(scores.c.model == model)
        with self._database.read() as connection:
            kept = _retention(connection, model)
            surplus = own.order_by(scores.c.id.desc()).offset(kept.max_results)
            stale = own.where(scores.c.created_at < time.time() - kept.max_days * DAY)
            expired = {each for query in (surplus, stale) for each in connection.scalars(query.limit(PRUNED_AT_ONCE))}
        if not expired:
            return False
        with self._database.write() as connection:
            images = set(connection.scalars(delete(scores).where(scores.c.id.in_(expired)).returning(scores.c.image)))
            images.discard(None)
            images.difference_update(connection.scalars(select(scores.c.image).where(scores.c.image.in_(images))))
        for digest in images:
            self.kept.delete(digest, unless_written_since=started)
        return True


def _retention(connection: Connection, model: str) -> RetentionReply:
    row = connection.execute(select(retention).where(retention.c.model == model)).first()
    return RetentionReply.model_validate(row or DEFAULT_RETENTION)


def _row(result: NewScore) -> dict[str, Any]:
    row = {name: storable(value) if isinstance(value, str) else value for name, value in vars(result).items()}
    distance = None if result.score is None or result.threshold is None else certainty(result.score, result.threshold)
    return row | {"certainty": distance, "luck": random.random()}


def _matching(query: Select, search: Search) -> Select:
    for name in ("part_id", "version", "verdict"):
        if (value := getattr(search, name)) is not None:
            query = query.where(scores.c[name] == (storable(value) if isinstance(value, str) else value))
    if search.text:
        text = storable(search.text)
        in_part_id, in_file = (column.icontains(text, autoescape=True) for column in (scores.c.part_id, scores.c.file))
        query = query.where(in_part_id | in_file)
    if search.review_state == "waiting":
        return query.where(scores.c.label.is_(None), scores.c.image.is_not(None))
    return query.where(scores.c.label.is_not(None)) if search.review_state == "done" else query
