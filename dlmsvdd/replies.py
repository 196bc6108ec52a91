"""The bodies of the service's answers, shared with the client. Importing this does not import torch."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from dlmsvdd.record import BoundaryRecord, ClassRecord, Epoch, Suspect
from dlmsvdd.results import Result

T = TypeVar("T")

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Queue = Literal["cpu", "gpu"]
Scope = Literal["score", "train", "admin"]

UNFINISHED = ("queued", "running")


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
    snapshot: int = Field(description="The latest. Each upload to the dataset makes the next.")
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
    kind: str
    state: State
    queue: Queue
    model: str
    dataset: str
    snapshot: int
    config: dict[str, Any]
    time_limit: float
    attempt: int
    progress: ProgressReply | None
    version: int | None = Field(description="The version that it made, or that it scores with.")
    error: str | None
    created_at: datetime
    finished_at: datetime | None


class LogLineReply(Reply):
    attempt: int
    line: str
    created_at: datetime


class VersionSummaryReply(Reply):
    model: str
    version: int
    job: str | None = Field(description="Null for an imported version, as are `dataset` and `snapshot`.")
    dataset: str | None
    snapshot: int | None
    data_hash: str
    threshold: float
    metrics: dict[str, float | None]
    warnings: list[str]
    created_at: datetime


class VersionReply(VersionSummaryReply):
    config: dict[str, Any]
    counts: dict[str, int]
    skipped: list[SkippedReply]
    choices: list[str] = Field(description="What training chose, and why.")
    boundaries: list[BoundaryRecord]
    classes: dict[str, list[ClassRecord]] = Field({}, description="The kinds and variants that it can name.")
    epochs: list[Epoch]
    suspects: list[Suspect] = Field(description="Training images that look mislabelled.")


class GateReply(Reply):
    dataset: str
    snapshot: int
    tolerance: float


class ModelSummaryReply(Reply):
    name: str
    latest_version: int
    aliases: dict[str, int]
    created_at: datetime


class ModelReply(ModelSummaryReply):
    gate: GateReply | None
    versions: list[VersionSummaryReply] = Field(description="The newest; `/versions` pages through them all.")


class AliasReply(Reply):
    model: str
    alias: str
    version: int


class MoveReply(Reply):
    alias: str
    action: str = Field(description="first, set, rollback or delete.")
    version: int | None
    previous: int | None
    key_id: str | None
    key_name: str | None
    created_at: datetime


class PartResult(Result):
    """A result, with the caller's own fields if any were sent."""

    part_id: str | None = Field(default=None, exclude_if=lambda value: value is None)
    metadata: dict[str, Any] | None = Field(default=None, exclude_if=lambda value: value is None)


class ScoreReply(Reply):
    model: str
    version: int
    results: list[PartResult]


class KeyReply(Reply):
    id: str
    name: str
    scopes: list[Scope]
    created_at: datetime
    revoked_at: datetime | None


class NewKeyReply(KeyReply):
    secret: str = Field(description="Shown this once.")


class CleanupReply(Reply):
    blobs: int
    bytes: int


class StatusReply(Reply):
    status: str
