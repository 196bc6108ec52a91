"""The bodies of requests and responses."""

import re
from datetime import datetime
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from dlmsvdd.record import BoundaryRecord, Epoch, Suspect
from dlmsvdd.results import MOST_NEIGHBOURS, Result
from dlmsvdd.store.jobs import State
from dlmsvdd.store.registry import Version
from service.api.limits import MAX_INTEGER

T = TypeVar("T")


def _spelled(first: str, rule: str) -> Any:
    """A check of a name that goes in URLs, with a message that states the rule in words."""
    pattern = f"^{first}[A-Za-z0-9._-]{{0,63}}$"

    def check(name: str) -> str:
        if not re.fullmatch(pattern, name):
            raise ValueError(f"must start with {rule}, and have at most 64 ASCII letters, digits, '.', '_' or '-'")
        return name

    return AfterValidator(check)


ModelName = Annotated[str, _spelled("[A-Za-z0-9]", "a letter or digit")]
AliasName = Annotated[str, _spelled("[A-Za-z]", "a letter")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class JobRequest(Body):
    model: ModelName = Field(description="The model that gets the new version. It is created if need be.")
    dataset: str = Field(min_length=1, max_length=64, description="The id of an uploaded dataset.")
    config: dict[str, Any] | None = Field(default=None, description="Training settings, as for `dlmsvdd train`.")


class AliasRequest(Body):
    version: int = Field(ge=1, le=MAX_INTEGER)


class Rates(BaseModel):
    model_config = ConfigDict(extra="forbid")

    false_alarm_rate: float | None = Field(None, gt=0, lt=1, description="In place of the version's, for this request.")
    review_rate: float | None = Field(None, gt=0, lt=1, description="In place of the version's, for this request.")


class ScoreOptions(Rates):
    heatmaps: bool = Field(False, description="Add each image's grid of local scores.")
    why: int = Field(0, ge=0, le=MOST_NEIGHBOURS, description="How many of the nearest good training images to name.")


class Reply(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class PageReply(Reply, Generic[T]):
    items: list[T]
    total: int
    limit: int
    offset: int


class SkippedReply(Reply):
    file: str
    reason: str


class CountsReply(Reply):
    normal: int
    anomalous: int
    skipped: int


class DatasetSummaryReply(Reply):
    id: str
    counts: CountsReply
    created_at: datetime


class DatasetReply(DatasetSummaryReply):
    readings: list[str] = Field(description="How each folder or label was understood.")
    skipped: list[SkippedReply]


class ProgressReply(Reply):
    phase: str
    done: int
    total: int


class JobReply(Reply):
    id: str
    state: State
    model: str
    dataset: str
    config: dict[str, Any]
    attempt: int
    progress: ProgressReply | None
    version: int | None
    error: str | None
    created_at: datetime
    finished_at: datetime | None


class VersionSummaryReply(Reply):
    model: str
    version: int
    job: str | None
    dataset: str | None
    data_hash: str
    threshold: float
    metrics: dict[str, float | None]
    warnings: list[str]
    created_at: datetime

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls.model_validate(version.record | vars(version))


class VersionReply(VersionSummaryReply):
    config: dict[str, Any]
    counts: dict[str, int]
    skipped: list[SkippedReply]
    choices: list[str] = Field(description="What training chose, and why.")
    boundaries: list[BoundaryRecord]
    epochs: list[Epoch]
    suspects: list[Suspect] = Field(description="Training images that look mislabelled.")


class ModelSummaryReply(Reply):
    name: str
    latest_version: int
    aliases: dict[str, int]
    created_at: datetime


class ModelReply(ModelSummaryReply):
    versions: list[VersionSummaryReply] = Field(description="The newest; `/versions` pages through them all.")


class AliasReply(Reply):
    model: str
    alias: str
    version: int


class ScoreReply(Reply):
    model: str
    version: int
    results: list[Result]


class StatusReply(Reply):
    status: str
