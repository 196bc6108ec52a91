"""Opening the store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dlmsvdd.workers.store.aliases import Aliases
from dlmsvdd.workers.store.blobs import Blobs
from dlmsvdd.workers.store.database import Database
from dlmsvdd.workers.store.datasets import Datasets
from dlmsvdd.workers.store.errors import StoreError
from dlmsvdd.workers.store.history import History
from dlmsvdd.workers.store.jobs import Jobs
from dlmsvdd.workers.store.keys import Keys
from dlmsvdd.workers.store.labels import Labels
from dlmsvdd.workers.store.leases import Leases
from dlmsvdd.workers.store.location import Location
from dlmsvdd.workers.store.migrations import upgrade
from dlmsvdd.workers.store.registry import Registry


@dataclass(frozen=True)
class Store:
    """Everything the service keeps. Threads may share one, and any number of processes may open the same."""

    location: Location
    database: Database
    blobs: Blobs
    datasets: Datasets
    labels: Labels
    history: History
    jobs: Jobs
    leases: Leases
    registry: Registry
    aliases: Aliases
    keys: Keys

    @classmethod
    def open(
        cls, home: Path, database_url: str | None = None, blob_url: str | None = None, feature_cache_mb: int = 0
    ) -> Self:
        """Create the store or bring its schema up to date. What has no URL is kept in `home`."""
        location = Location(home, blob_url, feature_cache_mb).prepared()
        blobs, kept, url = location.blobs(), location.blobs("history"), location.database_url(database_url)
        database = Database(url)
        try:
            with database.write() as connection:
                upgrade(connection)
        except StoreError as error:
            database.close()
            raise StoreError(f"cannot open {url.database}: {error}") from None
        return cls(
            location=location,
            database=database,
            blobs=blobs,
            datasets=Datasets(database, blobs),
            labels=Labels(database),
            history=History(database, blobs, kept),
            jobs=Jobs(database),
            leases=Leases(database),
            registry=Registry(database),
            aliases=Aliases(database),
            keys=Keys(database),
        )

    @property
    def home(self) -> Path:
        return self.location.home

    @property
    def scratch(self) -> Path:
        """Where running attempts keep their working copies."""
        return self.home / "scratch"

    def close(self) -> None:
        self.database.close()
