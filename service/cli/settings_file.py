"""Training settings from --config and --set."""

import json
import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from dlmsvdd.config import merge
from dlmsvdd.data.encodings import decode_text
from dlmsvdd.errors import ConfigError
from dlmsvdd.service.cli.display import remark

MAX_BYTES = 2**20
TEXT_KEYS = ("backbone", "weights", "ignore_mask")


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where YAML would keep the last without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique([(str(key.value), None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)


# The config converts a number's text itself. YAML 1.1 would read 010 as 8, and 1:30 as 90.
_Loader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: node.value)


def read_settings(file: Path | None, assignments: Sequence[str], **flags: object) -> dict[str, Any]:
    """Merge settings from the file, then each KEY=VALUE, then the flags that are not None. Later ones win."""
    settings = {} if file is None else _read_file(file)
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise ConfigError(f"--set takes KEY=VALUE, such as false_alarm_rate=0.01, and not {assignment!r}")
        try:
            value = text if key in TEXT_KEYS and text != "null" else yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError, RecursionError):
            value = text  # which the config then refuses by name
        settings = merge(settings, {key: value})
    return settings | {key: value for key, value in flags.items() if value is not None}


def _read_file(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"the config file '{file}' cannot be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise ConfigError(f"the config file '{file}' is over the limit of 1 MiB")
    text = decode_text(data)[0].replace("\xa0", " ")
    try:
        if file.suffix.lower() == ".toml":
            settings = tomllib.loads("\n".join(text.splitlines()))
        elif file.suffix.lower() == ".json":
            settings = json.loads(text, object_pairs_hook=_unique)
        else:
            settings = yaml.load(text.expandtabs(4), _Loader)
        if settings is not None and not isinstance(settings, dict):
            raise ValueError("it must hold keys with values, such as `false_alarm_rate: 0.01`")
        if not settings:
            remark(f"Warning: the config file '{file}' holds no settings.")
        return merge({}, settings or {})
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"the config file '{file}' is not valid: {' '.join(str(error).split())}") from error


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given {count} times")
    return dict(pairs)
