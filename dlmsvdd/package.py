"""The two packages that are built from this source: dlmsvdd, and dlmsvdd-edge, which only scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

from dlmsvdd.errors import NotInstalledError


def version() -> str:
    try:
        return metadata.version("dlmsvdd")
    except metadata.PackageNotFoundError:
        return metadata.version("dlmsvdd-edge")


@contextmanager
def needs_whole_product(what: str) -> Iterator[None]:
    """Explain an import that fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{what} needs the whole product, dlmsvdd: the module {error.name} is not installed"
        raise NotInstalledError(message) from error
