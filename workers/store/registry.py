"""Models, and their numbered versions, which never change."""

import re
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, insert, select

from dlmsvdd.replies import UNFINISHED, ModelSummaryReply, PageReply
from dlmsvdd.workers.store.database import Database, Now, read_page, storable, upsert
from dlmsvdd.workers.store.errors import ConflictError, NotFoundError
from dlmsvdd.workers.store.schema import alias_moves, aliases, datasets, jobs, models, versions

DEFAULT_ALIAS = "production"


@dataclass(frozen=True)
class SavedModel:
    """A model whose files are in the blob store. `files` maps each file's name to its digest."""

    files: dict[str, str]
    config: dict[str, Any]
    threshold: float
    record: dict[str, Any]

    @property
    def blocking_codes(self) -> list[str]:
        return [each["code"] for each in self.record.get("findings", ()) if each["severity"] == "blocking"]


@dataclass(frozen=True)
class Version(SavedModel):
    model: str
    version: int
    job: str | None
    trained_by: str | None
    based_on: int | None
    dataset: str | None
    snapshot: int | None
    created_at: float


_VERSIONS = select(versions, jobs.c.dataset, jobs.c.snapshot).outerjoin(jobs, jobs.c.id == versions.c.trained_by)
_ALIAS = select(aliases.c.version).where(aliases.c.model == bindparam("name"), aliases.c.alias == bindparam("alias"))


class Registry:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, limit: int, offset: int) -> PageReply[ModelSummaryReply]:
        """List the models that have a version, by name."""
        with self._database.read() as connection:
            query = select(models).where(exists().where(versions.c.model == models.c.name)).order_by(models.c.name)
            return read_page(connection, query, partial(_with_aliases, connection), limit, offset)

    def get(self, name: str) -> ModelSummaryReply:
        with self._database.read() as connection:
            return find_model(connection, name)

    def versions(self, name: str, limit: int, offset: int) -> PageReply[Version]:
        """List a model's versions, newest first."""
        with self._database.read() as connection:
            find_model(connection, name)
            query = _VERSIONS.where(versions.c.model == name).order_by(versions.c.version.desc())
            return read_page(connection, query, Version, limit, offset)

    def version(self, name: str, number: int) -> Version:
        with self._database.read() as connection:
            return find_version(connection, find_model(connection, name), number)

    def resolve(self, ref: str) -> Version:
        with self._database.read() as connection:
            return resolve(connection, ref)

    def alias_points_at(self, ref: str, version: Version) -> bool:
        """Whether `ref` is an alias of this version: one small query, where `resolve` takes three."""
        with self._database.read() as connection:
            alias = storable(ref.partition("@")[2] or DEFAULT_ALIAS)
            return bool(connection.scalar(_ALIAS, {"name": version.model, "alias": alias}) == version.version)

    def default_dataset(self, name: str) -> str:
        with self._database.read() as connection:
            return default_dataset(connection, find_model(connection, name))

    def add(self, name: str, saved: SavedModel, based_on: Version | None = None) -> Version:
        """Register a model that was trained elsewhere, or that is another version with a new threshold or an update."""
        with self._database.write() as connection:
            number = register(connection, name, saved, None, based_on)
            return find_version(connection, find_model(connection, name), number)

    def delete(self, name: str, number: int) -> None:
        """Delete a version. Its number is never reused, and the next clean-up deletes its files."""
        with self._database.write() as connection:
            model = find_model(connection, name, lock=True)
            find_version(connection, model, number)
            if pointing := [alias for alias, version in model.aliases.items() if version == number]:
                raise ConflictError(f"{name}@{number} is the alias {pointing[0]!r}; move or delete the alias first")
            using = jobs.c.model == name, (jobs.c.version == number) | (jobs.c.against == number)
            waiting = select(jobs.c.id).where(jobs.c.parent.is_(None), jobs.c.state.in_(UNFINISHED))
            if job := connection.scalar(waiting.where(*using)):
                raise ConflictError(
                    f"job {job} has yet to finish scoring with {name}@{number}; wait for it or cancel it"
                )
            connection.execute(delete(versions).where(versions.c.model == name, versions.c.version == number))


def register(
    connection: Connection, name: str, saved: SavedModel, job_id: str | None, based_on: Version | None = None
) -> int:
    """Add a model's next version, inside the caller's transaction. The first serves, unless a finding blocks it."""
    number: int = connection.execute(
        upsert(connection, models)
        .values(name=name, latest_version=1, created_at=Now())
        .on_conflict_do_update(index_elements=["name"], set_={"latest_version": models.c.latest_version + 1})
        .returning(models.c.latest_version)
    ).scalar_one()
    origin = {"trained_by": based_on.trained_by, "based_on": based_on.version} if based_on else {"trained_by": job_id}
    connection.execute(
        insert(versions).values(model=name, version=number, job=job_id, created_at=Now(), **origin, **asdict(saved))
    )
    if number == 1 and not saved.blocking_codes:
        alias = {"model": name, "alias": DEFAULT_ALIAS, "version": number}
        connection.execute(insert(aliases).values(alias))
        connection.execute(insert(alias_moves).values(**alias, action="first", created_at=Now()))
    return number


def resolve(connection: Connection, ref: str, *, lock: bool = False) -> Version:
    """Find the version that `name`, `name@3` or `name@alias` means."""
    name, at, tag = ref.partition("@")
    model = find_model(connection, name, lock=lock)
    if re.fullmatch(r"[0-9]{1,20}", tag):
        return find_version(connection, model, int(tag))
    return find_version(connection, model, find_alias(model, tag if at else DEFAULT_ALIAS))


def default_dataset(connection: Connection, model: ModelSummaryReply) -> str:
    """Find the dataset for reviews and retraining: production's, or else that of the newest version with one."""
    query = _VERSIONS.with_only_columns(jobs.c.dataset).join(datasets, datasets.c.id == jobs.c.dataset)
    query = query.where(versions.c.model == model.name, datasets.c.deleted_at.is_(None))
    serving = versions.c.version == model.aliases.get(DEFAULT_ALIAS, 0)
    found: str | None = connection.scalar(query.order_by(serving.desc(), versions.c.version.desc()).limit(1))
    if found is None:
        raise ConflictError(
            f"model {model.name!r} has no dataset, as it was imported or its dataset was deleted. Upload its training "
            "images, and name that `dataset` or train a version on it"
        )
    return found


def find_model(connection: Connection, name: str, *, lock: bool = False) -> ModelSummaryReply:
    """Read a model. With `lock`, its versions and aliases cannot change until the transaction ends."""
    query = select(models).where(models.c.name == storable(name))
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).mappings().first()
    if row is None:
        raise NotFoundError(f"there is no model {name!r}; a model exists once a job for it has succeeded")
    return _with_aliases(connection, **row)


def find_alias(model: ModelSummaryReply, alias: str) -> int:
    if alias not in model.aliases:
        others = ", ".join(model.aliases) or "none. Read a version's findings, and then promote it"
        raise NotFoundError(f"model {model.name!r} has no alias {alias!r}; it has {others}")
    return model.aliases[alias]


def find_version(connection: Connection, model: ModelSummaryReply, number: int) -> Version:
    query = _VERSIONS.where(versions.c.model == model.name, versions.c.version == number)
    # The range check keeps a number too large for an SQL integer out of the query.
    row = connection.execute(query).mappings().first() if 0 < number < 2**31 else None
    if row is None:
        raise NotFoundError(f"model {model.name!r} has no version {number}; its latest is {model.latest_version}")
    return Version(**row)


def _with_aliases(connection: Connection, name: str, **columns: Any) -> ModelSummaryReply:
    query = select(aliases.c.alias, aliases.c.version).where(aliases.c.model == name).order_by(aliases.c.alias)
    return ModelSummaryReply(name=name, aliases=dict(connection.execute(query).all()), **columns)
