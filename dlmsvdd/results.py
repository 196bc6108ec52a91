"""What scoring returns: the same record in Python, on the command line and over HTTP."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal["normal", "review", "anomalous"]


class Region(BaseModel):
    """A suspect area. `box` is (x0, y0, x1, y1) in pixels of the upright original, ends exclusive."""

    model_config = ConfigDict(frozen=True)

    box: tuple[int, int, int, int]
    area: int
    score: float


class Result(BaseModel):
    """The outcome for one image. Higher scores are more anomalous.

    An image that could not be read has `error` set and None in every other field but `file`.
    """

    file: str
    score: float | None = None
    threshold: float | None = None
    p_value: float | None = None
    verdict: Verdict | None = None
    regions: list[Region] | None = None
    warnings: list[str] | None = None
    error: str | None = None
