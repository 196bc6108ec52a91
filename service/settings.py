"""Settings of the service: command-line options first, then `DLMSVDD_*` environment variables, then defaults."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from dlmsvdd.config import PRESETS, Config, backbones_of
from dlmsvdd.errors import ConfigError

if TYPE_CHECKING:
    from dlmsvdd.workers.store import Store

SECRETS = ("database_url", "broker_url", "admin_key")
PRESET_BACKBONES = [name for preset in PRESETS for name in backbones_of(Config.parse({"preset": preset}))]
FORMER_BACKBONES = ["resnet18.a1_in1k", "facebook/dinov2-small"]  # which versions of earlier releases name


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DLMSVDD_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    home: Path = Path("~/.dlmsvdd")
    database_url: SecretStr | None = None
    blob_url: str | None = None
    broker_url: SecretStr | None = None

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    admin_key: SecretStr | None = None
    key_cache_seconds: float = Field(default=300, ge=0)
    backbones: str = ",".join(dict.fromkeys(PRESET_BACKBONES + FORMER_BACKBONES))
    file_root: Path | None = None

    cached_models: int = Field(default=4, ge=1)
    max_pending: int = Field(default=64, ge=1)
    memory_budget_mb: int = Field(default=1024, ge=16)
    upload_idle_seconds: float = Field(default=30, gt=0)
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")

    lease_seconds: float = Field(default=15, ge=1, le=3600)
    max_attempts: int = Field(default=3, ge=1, le=100)
    time_limit: float = Field(default=86_400, gt=0)
    shard_size: int = Field(default=500, ge=1)
    feature_cache_mb: int = Field(default=2048, ge=0)
    blob_grace_seconds: float = Field(default=86_400, ge=0, le=10**9)
    log_format: Literal["text", "json"] = "text"

    @field_validator("admin_key")
    @classmethod
    def _hard_to_guess(cls, key: SecretStr | None) -> SecretStr | None:
        text = "" if key is None else key.get_secret_value()
        placeholder = re.search("change.?(me|this)|example|password|secret", text, re.IGNORECASE)
        if key is not None and (placeholder or len(set(text)) < 8 or not re.fullmatch("[!-~]{32,200}", text)):
            raise ValueError("it must be 32 to 200 random ASCII characters, such as `openssl rand -hex 32` prints")
        return key

    @field_validator("broker_url")
    @classmethod
    def _redis_with_a_database(cls, url: SecretStr | None, given: ValidationInfo) -> SecretStr | None:
        # A URL that parses wrongly would put a part of its password into error messages.
        if url is not None and not re.fullmatch(
            r"rediss?://([^/?#@]*@)?[^/?#@]+(/\d*)?(\?[^@]*)?", url.get_secret_value()
        ):
            raise ValueError("it must be redis://:PASSWORD@HOST:PORT/NUMBER or rediss://..., percent-encoded")
        if url is not None and given.data.get("database_url") is None:
            raise ValueError("workers need PostgreSQL too, so set DLMSVDD_DATABASE_URL")
        return url

    def open_store(self) -> "Store":
        from dlmsvdd.workers.store import Store

        url = None if self.database_url is None else self.database_url.get_secret_value()
        return Store(self.home, url, self.blob_url, self.feature_cache_mb)

    @classmethod
    def load(cls, **options: Any) -> Self:
        """Read the settings. An option that is None was not given."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            faults = [
                f"{fault['loc'][0]} (DLMSVDD_{str(fault['loc'][0]).upper()}) "
                + ("is refused" if fault["loc"][0] in SECRETS else f"is {fault['input']!r}")
                + f": {fault['msg'].removeprefix('Value error, ')}"
                for fault in error.errors()
            ]
            raise ConfigError("; ".join(faults)) from None
