"""Refusals. Each message names its cause and can be shown to a user as it is."""


class DlmsvddError(ValueError):
    """Input or settings that cannot be used."""


class ConfigError(DlmsvddError):
    """An unknown, impossible or inapplicable setting."""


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
