"""What it takes to rebuild a backbone with no network connection."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class Origin(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    library: Literal["timm", "transformers"]
    architecture: str
    options: dict[str, Any]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    usual_size: tuple[int, int]  # height and width that it was trained at
