"""Transactions, and the few things that SQLite and PostgreSQL spell differently."""

import math
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Column,
    Connection,
    Double,
    Executable,
    Row,
    Select,
    Table,
    create_engine,
    event,
    func,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from dlmsvdd.replies import PageReply
from dlmsvdd.workers.store.errors import ConflictError, StoreError

T = TypeVar("T")

BUSY_SECONDS = 30
POSTGRESQL = {"connect_timeout": 3, "tcp_user_timeout": 10_000}  # seconds and ms. A URL may set others
# A process that is paused inside a transaction must not hold its locks for ever. These are set in each transaction
# that writes, because PgBouncer refuses start-up options and shares sessions. A URL's own options win.
_TIMEOUTS = (
    "SELECT set_config(name, wanted, true) FROM (VALUES ('idle_in_transaction_session_timeout', '15s'), "
    "('lock_timeout', '30s')) AS timeouts (name, wanted) WHERE current_setting(name) = '0'"
)


class Now(FunctionElement[float]):
    """Seconds since 1970 on the database's clock, so that machines need not agree on the time."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - julianday('1970-01-01')) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)"


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes an ON CONFLICT clause."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def advisory_lock(connection: Connection, name: str) -> None:
    """Wait until no other transaction holds this name. SQLite's writers take turns as it is."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))


def storable(text: str) -> str:
    """Escape what SQL cannot hold: NUL, and the surrogates that stand for a file name's undecodable bytes."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def find_by_idempotency_key(
    connection: Connection, column: Column[str], key: str, request: str, noun: str
) -> Row | None:
    """Lock an idempotency key, and return its row if it has one. The same key with another request is refused."""
    advisory_lock(connection, f"{noun} {key}")
    row = connection.execute(select(column.table).where(column == key)).first()
    if row is not None and row.request != request:
        made = row.id if noun == "job" else row.dataset
        raise ConflictError(f"the idempotency key {key!r} was used for a different request, which is {noun} {made}")
    return row


def new_id() -> str:
    """Make a unique id. It starts with the time, to order rows made within one tick of the database's clock."""
    return f"{time.time_ns():016x}{secrets.token_hex(8)}"


def read_page(connection: Connection, query: Select, build: Callable[..., T], limit: int, offset: int) -> PageReply[T]:
    """Run an ordered query, and build an item from the columns of each row on the page."""
    total = connection.execute(select(func.count()).select_from(query.order_by(None).subquery())).scalar_one()
    rows = connection.execute(query.limit(limit).offset(offset)).mappings()
    return PageReply(items=[build(**row) for row in rows], total=total, limit=limit, offset=offset)


class Database:
    def __init__(self, url: URL) -> None:
        self.is_local = url.get_backend_name() == "sqlite"
        if self.is_local:
            self._engine = create_engine(url, connect_args={"timeout": BUSY_SECONDS}, max_overflow=-1)
            event.listen(self._engine, "connect", _configure_sqlite)
            event.listen(self._engine, "begin", _begin_sqlite)
        else:
            arguments = {name: value for name, value in POSTGRESQL.items() if name not in url.query}
            unprepared = {"prepare_threshold": None}  # a prepared statement belongs to one session
            self._engine = create_engine(url, connect_args=arguments | unprepared, pool_pre_ping=True, pool_timeout=10)

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction(writes=False)

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that commits when its block ends, and rolls back if the block raises."""
        return self._transaction(writes=True)

    def rows(self, query: Executable) -> Sequence[Row]:
        """Run one query in a transaction of its own."""
        with self.read() as connection:
            return connection.execute(query).all()

    def unused_bytes(self) -> int:
        """Of a SQLite file."""
        return int(
            self.rows(text("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"))[0][0]
        )

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection, connection.execution_options(writes=writes).begin():
                if writes and connection.dialect.name == "postgresql":
                    connection.exec_driver_sql(_TIMEOUTS)
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise StoreError(f"the database failed: {' '.join(str(error.orig).split())}") from error
        except PoolTimeoutError as error:
            raise StoreError("the database failed: every connection to it is busy") from error


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    # Left to itself, the driver begins transactions late and leaves schema changes outside them.
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA journal_size_limit = 4194304")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.create_function("floor", 1, math.floor, deterministic=True)  # which not every build has


def _begin_sqlite(connection: Connection) -> None:
    # A writer takes the lock at once: upgrading a read lock later fails without waiting its turn.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options()["writes"] else "BEGIN")
