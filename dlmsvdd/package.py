"""The two packages that are built from this source: dlmsvdd, and dlmsvdd-edge, which only scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

from dlmsvdd.errors import NotInstalledError


def installed() -> metadata.Distribution:
    try:
        return metadata.distribution("dlmsvdd")
    except metadata.PackageNotFoundError:
        return metadata.distribution("dlmsvdd-edge")


def version() -> str:
    return installed().version


@contextmanager
def needs_extra(what: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{what} needs the module {error.name}: install {installed().name}[{extra}]"
        raise NotInstalledError(message) from error


@contextmanager
def needs_whole_product(what: str) -> Iterator[None]:
    """Explain an import that fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{what} needs the whole product, dlmsvdd: the module {error.name} is not installed"
        raise NotInstalledError(message) from error
