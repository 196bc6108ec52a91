"""Models: numbered versions that never change, and aliases that move between them."""

import re
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, insert, select

from dlmsvdd.store.blobs import Blobs
from dlmsvdd.store.database import Database, Now, Page, read_page, upsert
from dlmsvdd.store.errors import NotFoundError
from dlmsvdd.store.schema import aliases, jobs, models, versions

DEFAULT_ALIAS = "production"


@dataclass(frozen=True)
class SavedModel:
    """A model whose files are in the blob store. `files` maps each file's name to its digest."""

    files: dict[str, str]
    config: dict[str, Any]
    threshold: float
    record: dict[str, Any]


@dataclass(frozen=True)
class Version(SavedModel):
    model: str
    version: int
    job: str | None
    dataset: str | None
    created_at: float


@dataclass(frozen=True)
class Model:
    name: str
    latest_version: int
    aliases: dict[str, int]
    created_at: float


_VERSIONS = select(versions, jobs.c.dataset).outerjoin(jobs, jobs.c.id == versions.c.job)


class Registry:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def page(self, limit: int, offset: int) -> Page[Model]:
        """In order of name."""
        with self._database.read() as connection:
            query = select(models).order_by(models.c.name)
            return read_page(connection, query, partial(_with_aliases, connection), limit, offset)

    def get(self, name: str) -> Model:
        with self._database.read() as connection:
            return _model(connection, name)

    def versions(self, name: str, limit: int, offset: int) -> Page[Version]:
        """Newest first."""
        with self._database.read() as connection:
            _model(connection, name)
            query = _VERSIONS.where(versions.c.model == name).order_by(versions.c.version.desc())
            return read_page(connection, query, Version, limit, offset)

    def version(self, name: str, number: int) -> Version:
        with self._database.read() as connection:
            return _version(connection, _model(connection, name), number)

    def resolve(self, ref: str) -> Version:
        """The version meant by `name`, `name@3` or `name@alias`."""
        name, at, tag = ref.partition("@")
        with self._database.read() as connection:
            model = _model(connection, name)
            if re.fullmatch(r"[0-9]{1,20}", tag):
                return _version(connection, model, int(tag))
            alias = tag if at else DEFAULT_ALIAS
            if alias not in model.aliases:
                raise NotFoundError(f"model {name!r} has no alias {alias!r}; it has {', '.join(model.aliases)}")
            return _version(connection, model, model.aliases[alias])

    def set_alias(self, name: str, alias: str, number: int) -> None:
        with self._database.write() as connection:
            _version(connection, _model(connection, name), number)
            connection.execute(
                upsert(connection, aliases)
                .values(model=name, alias=alias, version=number)
                .on_conflict_do_update(index_elements=["model", "alias"], set_={"version": number})
            )

    def put_files(self, folder: Path) -> dict[str, str]:
        """Store the files of a saved model. Nothing refers to them until a version is registered."""
        return {file.name: self._blobs.put(file) for file in sorted(folder.iterdir())}

    def fetch(self, saved: SavedModel, folder: Path) -> None:
        """Write the saved model into an existing folder."""
        for name, digest in saved.files.items():
            self._blobs.fetch(digest, folder / name, name)


def register(connection: Connection, name: str, saved: SavedModel, job_id: str | None) -> int:
    """Add the next version of a model, inside the caller's transaction."""
    number: int = connection.execute(
        upsert(connection, models)
        .values(name=name, latest_version=1, created_at=Now())
        .on_conflict_do_update(index_elements=["name"], set_={"latest_version": models.c.latest_version + 1})
        .returning(models.c.latest_version)
    ).scalar_one()
    connection.execute(
        insert(versions).values(model=name, version=number, job=job_id, created_at=Now(), **asdict(saved))
    )
    if number == 1:
        connection.execute(insert(aliases).values(model=name, alias=DEFAULT_ALIAS, version=number))
    return number


def _model(connection: Connection, name: str) -> Model:
    row = connection.execute(select(models).where(models.c.name == name)).mappings().first()
    if row is None:
        raise NotFoundError(f"there is no model {name!r}; a model exists once a job for it has succeeded")
    return _with_aliases(connection, **row)


def _with_aliases(connection: Connection, name: str, latest_version: int, created_at: float) -> Model:
    query = select(aliases.c.alias, aliases.c.version).where(aliases.c.model == name).order_by(aliases.c.alias)
    return Model(name, latest_version, dict(connection.execute(query).all()), created_at)


def _version(connection: Connection, model: Model, number: int) -> Version:
    query = _VERSIONS.where(versions.c.model == model.name, versions.c.version == number)
    # The range check keeps a number too large for an SQL integer out of the query.
    row = connection.execute(query).mappings().first() if 0 < number <= model.latest_version else None
    if row is None:
        raise NotFoundError(f"model {model.name!r} has no version {number}; its latest is {model.latest_version}")
    return Version(**row)
