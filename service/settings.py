"""Settings of the service: command-line options first, then `DLMSVDD_*` environment variables, then defaults."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from dlmsvdd.errors import ConfigError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DLMSVDD_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    home: Path = Path("~/.dlmsvdd")
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    lease_seconds: float = Field(default=15, ge=1)
    max_attempts: int = Field(default=3, ge=1, le=100)
    cached_models: int = Field(default=4, ge=1)

    @classmethod
    def load(cls, **options: Any) -> Self:
        """Read the settings. An option that is None was not given."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            faults = [
                f"{fault['loc'][0]} (DLMSVDD_{str(fault['loc'][0]).upper()}) is {fault['input']!r}: {fault['msg']}"
                for fault in error.errors()
            ]
            raise ConfigError("; ".join(faults)) from None
