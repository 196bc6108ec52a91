"""Alembic owns the schema. A released revision in `versions/` is never edited: add one that follows it."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from dlmsvdd.workers.store.database import advisory_lock
from dlmsvdd.workers.store.errors import StoreError


def upgrade(connection: Connection) -> None:
    """Bring the schema up to date inside the caller's transaction, refusing one that this release does not know."""
    advisory_lock(connection, "migrations")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise StoreError(
            f"it was written by a newer release of dlmsvdd (schema {current!r}; this release knows up to "
            f"{max(known)!r}). Upgrade dlmsvdd"
        )
    command.upgrade(config, "head")
