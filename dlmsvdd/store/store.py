"""Opening the store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dlmsvdd.store.aliases import Aliases
from dlmsvdd.store.blobs import Blobs
from dlmsvdd.store.database import Database
from dlmsvdd.store.datasets import Datasets
from dlmsvdd.store.errors import StoreError
from dlmsvdd.store.history import History
from dlmsvdd.store.jobs import Jobs
from dlmsvdd.store.keys import Keys
from dlmsvdd.store.labels import Labels
from dlmsvdd.store.leases import Leases
from dlmsvdd.store.location import Location
from dlmsvdd.store.migrations import upgrade
from dlmsvdd.store.registry import Registry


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
