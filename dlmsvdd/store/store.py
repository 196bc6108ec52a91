"""Opening the store."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from obstore.store import LocalStore
from sqlalchemy import URL

from dlmsvdd.store.blobs import Blobs
from dlmsvdd.store.database import Database
from dlmsvdd.store.datasets import Datasets
from dlmsvdd.store.errors import StoreError
from dlmsvdd.store.jobs import Jobs
from dlmsvdd.store.leases import Leases
from dlmsvdd.store.migrations import upgrade
from dlmsvdd.store.registry import Registry


@dataclass(frozen=True)
class Store:
    """Everything the service keeps. Threads may share one, and several processes may open the same home."""

    home: Path
    database: Database
    blobs: Blobs
    datasets: Datasets
    jobs: Jobs
    leases: Leases
    registry: Registry

    @classmethod
    def open(cls, home: Path) -> Self:
        """Open the store in `home`, creating it or bringing its schema up to date."""
        try:
            home = home.expanduser().resolve()
            (home / "blobs").mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=home).close()
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreError(f"cannot write to the home folder {home}: {cause}. Choose another with --home") from None
        database = Database(URL.create("sqlite", database=str(home / "dlmsvdd.db")))
        try:
            with database.write() as connection:
                upgrade(connection)
        except StoreError as error:
            database.close()
            raise StoreError(f"cannot open {home / 'dlmsvdd.db'}: {error}") from None
        blobs = Blobs(LocalStore(home / "blobs"))
        return cls(
            home=home,
            database=database,
            blobs=blobs,
            datasets=Datasets(database, blobs),
            jobs=Jobs(database),
            leases=Leases(database),
            registry=Registry(database, blobs),
        )

    @property
    def scratch(self) -> Path:
        """Where running attempts keep their working copies."""
        return self.home / "scratch"

    def close(self) -> None:
        self.database.close()
