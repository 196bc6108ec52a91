"""What a job's config may say. It comes from a client, so it may not point at the server's files."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dlmsvdd.config import Config
from dlmsvdd.errors import ConfigError

_PATH_KEYS = ("weights", "ignore_mask")
_PART = r"[A-Za-z0-9][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*"
_MODEL_NAME = re.compile(f"{_PART}(/{_PART})?")
_WEIGHTS_FILE = (".bin", ".ckpt", ".npz", ".onnx", ".pt", ".pth", ".safetensors")


def check_job_config(settings: Mapping[str, Any]) -> None:
    """Raise a ConfigError for settings that are unknown, impossible, or name a path."""
    # Paths come first, so that no validator can reveal whether a file exists.
    for place, key, value in _entries(settings):
        if key in _PATH_KEYS and value is not None:
            raise ConfigError(f"{place}: a job may not name a file on the server; `dlmsvdd train` takes this key")
        if key == "backbone" and isinstance(value, str) and not _is_model_name(value):
            raise ConfigError(
                f"{place}: a job takes a model's name, such as 'resnet18.a1_in1k' or 'facebook/dinov2-small', "
                f"and not a path or URL like {value!r}"
            )
    Config.parse(settings)


def _is_model_name(backbone: str) -> bool:
    return bool(_MODEL_NAME.fullmatch(backbone)) and not backbone.lower().endswith(_WEIGHTS_FILE)


def _entries(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """The dotted place, key and value of each setting, at any depth."""
    pending: list[tuple[str, Any]] = [("", settings)]
    while pending:
        prefix, section = pending.pop()
        for key, value in section.items() if isinstance(section, Mapping) else enumerate(section):
            yield f"{prefix}{key}", key, value
            if isinstance(value, Mapping | list):
                pending.append((f"{prefix}{key}.", value))
