"""The store's exceptions."""

from dlmsvdd.errors import DlmsvddError


class NotFoundError(DlmsvddError):
    """A dataset, job, model, version or alias that does not exist."""


class ConflictError(DlmsvddError):
    """A request that contradicts what is already stored."""


class DamagedError(DlmsvddError):
    """A stored file that is missing or no longer matches its checksum."""


class StoreError(DlmsvddError):
    """A database or blob store that cannot be opened, read or written."""
