"""The one configuration that Python, the command line and HTTP share. Importing it does not import torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dlmsvdd.errors import ConfigError


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


Auto = Literal["auto"]
Integer = Annotated[int, BeforeValidator(_not_bool)]
Number = Annotated[float, BeforeValidator(_not_bool)]
Positive = Annotated[Number, Field(gt=0)]
Rate = Annotated[Number, Field(gt=0, lt=1)]
Side = Annotated[Integer, Field(ge=32, le=2048)]

PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "paper": {"backbone": "resnet50.a1_in1k"},
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Config(Section):
    """Training settings. A key that is not given takes its value from `preset`."""

    preset: Literal["fast", "paper"] = "fast"
    backbone: str = "resnet18.a1_in1k"
    weights: str | None = None
    image_size: Side | tuple[Side, Side] = 256
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    seed: Annotated[Integer, Field(ge=0, lt=2**32)] = 0
    false_alarm_rate: Rate = 0.05
    epochs: Annotated[Integer, Field(ge=0, le=1000)] | Auto = "auto"

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        preset = given.get("preset", "fast")
        return merge(PRESETS.get(preset, {}), given) if isinstance(preset, str) else given

    @classmethod
    def parse(cls, settings: "Self | Mapping[str, Any] | None") -> Self:
        """Validate settings, raising a ConfigError that names each key at fault."""
        if isinstance(settings, cls):
            return settings
        try:
            return cls.model_validate({} if settings is None else settings)
        except ValidationError as error:
            raise ConfigError(str(error)) from None


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `changes` over `base`, section by section."""
    merged = dict(base)
    for key, value in changes.items():
        below = merged.get(key)
        merged[key] = merge(below, value) if isinstance(below, Mapping) and isinstance(value, Mapping) else value
    return merged
