"""The library's exceptions. Each message names its cause and can be shown to a user as it is."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Option(NamedTuple):
    """An option that an error mentions, by its Python name. `value` is a value as it is typed, or True for a switch."""

    name: str
    value: str | Literal[True] | None = None

    def as_keyword(self) -> str:
        return f"`{self.name}`" if self.value is None else f"{self.name}={self.value}"

    def as_flag(self) -> str:
        return "--" + self.name.replace("_", "-") + (f" {self.value}" if isinstance(self.value, str) else "")


class DlmsvddError(ValueError):
    """Input or settings that cannot be used.

    Its `args` are pieces of text and `Option`s, so that each front end can name the options in its own way. To add
    context, pass them on: `DataError(f"{title}: ", *error.args)`.
    """

    def message(self, spell: Callable[[Option], str] = Option.as_keyword) -> str:
        return "".join(spell(part) if isinstance(part, Option) else str(part) for part in self.args)

    def __str__(self) -> str:
        return self.message()


class ConfigError(DlmsvddError):
    """An unknown, impossible or inapplicable setting."""


class NotInstalledError(ConfigError, ImportError):
    """Work that needs the whole product, or an extra."""


class DataError(DlmsvddError):
    """A folder, manifest or archive that cannot be trained or evaluated on."""


class ImageError(DlmsvddError):
    """One image that cannot be read."""


class ModelError(DlmsvddError):
    """A model folder that is missing, damaged or cannot be written."""


class TrainingWarning(UserWarning):
    """Something about the data or the settings that makes a model less good than it could be."""


class ServiceError(DlmsvddError):
    """A request that the service refused, with its HTTP `status`, or that did not reach it, with None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
