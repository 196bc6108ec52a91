"""Aliases such as `production`: moving them, rolling them back, and the gates that guard promotions."""

from contextlib import suppress

from sqlalchemy import Connection, delete, insert, select

from dlmsvdd.errors import DataError
from dlmsvdd.replies import GateReply, KeyReply, ModelSummaryReply, MoveReply, PageReply
from dlmsvdd.workers.store.database import Database, Now, read_page, upsert
from dlmsvdd.workers.store.datasets import pin_snapshot
from dlmsvdd.workers.store.errors import ConflictError, NotFoundError
from dlmsvdd.workers.store.registry import DEFAULT_ALIAS, Version, find_alias, find_model, find_version
from dlmsvdd.workers.store.schema import alias_moves, aliases, gates, versions

MAX_GATE_IMAGES = 2000  # a promotion waits while two versions score them

_MOVES = select(alias_moves).order_by(alias_moves.c.id.desc())


class Aliases:
    """Moves aliases. `seen` is the model as the caller last read it; a change is refused if the alias moved since."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def set(self, seen: ModelSummaryReply, alias: str, number: int, key: KeyReply | None = None) -> None:
        with self._database.write() as connection:
            model = find_model(connection, seen.name, lock=True)
            if model.aliases.get(alias) != find_version(connection, model, number).version:
                _check_unmoved(model, seen, alias)
                _move(connection, model, alias, "set", number, _latest_move(connection, model, alias), key)

    def rollback_target(self, seen: ModelSummaryReply, alias: str) -> Version:
        with self._database.read() as connection:
            return find_version(connection, seen, _previous_version(connection, seen, alias)[0])

    def way_back(self, model: ModelSummaryReply, alias: str) -> int | None:
        """The version that a rollback would return to, if there is one."""
        with suppress(ConflictError, NotFoundError):
            return self.rollback_target(model, alias).version
        return None

    def rollback(self, seen: ModelSummaryReply, alias: str, key: KeyReply | None = None) -> int:
        """Return to the version before the last move, skipping deleted ones. Each call goes one step further back."""
        with self._database.write() as connection:
            model = find_model(connection, seen.name, lock=True)
            _check_unmoved(model, seen, alias)
            number, undo = _previous_version(connection, model, alias)
            _move(connection, model, alias, "rollback", number, undo, key)
        return number

    def delete(self, name: str, alias: str, key: KeyReply | None = None) -> None:
        with self._database.write() as connection:
            model = find_model(connection, name, lock=True)
            find_alias(model, alias)
            _move(connection, model, alias, "delete", None, _latest_move(connection, model, alias), key)

    def newest(self, count: int) -> list[tuple[str, int]]:
        """Aliases as `name@alias`, with their versions: production's first, and then by the age of the version."""
        own = (versions.c.model == aliases.c.model) & (versions.c.version == aliases.c.version)
        order = aliases.c.alias != DEFAULT_ALIAS, versions.c.created_at.desc()
        with self._database.read() as connection:
            rows = connection.execute(select(aliases).join(versions, own).order_by(*order).limit(count))
            return [(f"{row.model}@{row.alias}", row.version) for row in rows]

    def history(self, name: str, limit: int, offset: int) -> PageReply[MoveReply]:
        """List the moves of a model's aliases, newest first."""
        with self._database.read() as connection:
            find_model(connection, name)
            return read_page(connection, _MOVES.where(alias_moves.c.model == name), MoveReply, limit, offset)

    def gate(self, name: str) -> GateReply | None:
        with self._database.read() as connection:
            row = connection.execute(select(gates).where(gates.c.model == find_model(connection, name).name)).first()
        return None if row is None else GateReply.model_validate(row)

    def set_gate(self, name: str, dataset: str, snapshot: int | None, tolerance: float) -> GateReply:
        with self._database.write() as connection:
            find_model(connection, name)
            snapshot, total, anomalous = pin_snapshot(connection, dataset, snapshot)
            if not 0 < anomalous < total <= MAX_GATE_IMAGES:
                raise DataError(
                    f"a gate needs both good and defective images, {MAX_GATE_IMAGES:,} at most; dataset {dataset} "
                    f"has {total - anomalous} and {anomalous}"
                )
            gate = GateReply(dataset=dataset, snapshot=snapshot, tolerance=tolerance)
            statement = upsert(connection, gates).values(model=name, **dict(gate))
            connection.execute(statement.on_conflict_do_update(index_elements=["model"], set_=dict(gate)))
        return gate

    def delete_gate(self, name: str) -> None:
        with self._database.write() as connection:
            connection.execute(delete(gates).where(gates.c.model == find_model(connection, name).name))


def _check_unmoved(model: ModelSummaryReply, seen: ModelSummaryReply, alias: str) -> None:
    if model.aliases.get(alias) != seen.aliases.get(alias):
        raise ConflictError(f"another request moved the alias {alias!r} meanwhile; look at it and try again")


def _latest_move(connection: Connection, model: ModelSummaryReply, alias: str) -> int | None:
    return connection.scalar(_MOVES.where(alias_moves.c.model == model.name, alias_moves.c.alias == alias).limit(1))


def _previous_version(connection: Connection, model: ModelSummaryReply, alias: str) -> tuple[int, int | None]:
    """Return the version to roll back to, and the move that a further rollback would return to."""
    current = find_alias(model, alias)
    existing = set(connection.scalars(select(versions.c.version).where(versions.c.model == model.name)))
    place = _latest_move(connection, model, alias)
    while place is not None:
        move = connection.execute(_MOVES.where(alias_moves.c.id == place)).one()
        if move.version is not None and move.version != current and move.version in existing:
            return move.version, move.undo
        place = move.undo
    raise ConflictError(f"the alias {alias!r} of model {model.name!r} has no earlier version to go back to")


def _move(
    connection: Connection,
    model: ModelSummaryReply,
    alias: str,
    action: str,
    number: int | None,
    undo: int | None,
    key: KeyReply | None,
) -> None:
    connection.execute(delete(aliases).where(aliases.c.model == model.name, aliases.c.alias == alias))
    row = {"model": model.name, "alias": alias, "version": number}
    if number is not None:
        connection.execute(insert(aliases).values(row))
    who = {"key_id": key.id, "key_name": key.name} if key else {}
    move = {"action": action, "previous": model.aliases.get(alias), "undo": undo, "created_at": Now()}
    connection.execute(insert(alias_moves).values(row | who | move))
