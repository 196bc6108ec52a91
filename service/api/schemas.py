"""What requests may say. The answers are in `dlmsvdd.replies`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from dlmsvdd.replies import Queue, Scope
from dlmsvdd.results import MOST_NEIGHBOURS
from service.api.limits import MAX_INTEGER


def _spelled(first: str, rule: str) -> Any:
    """A check of a name that goes in URLs, with a message that states the rule in words."""
    pattern = f"^{first}[A-Za-z0-9._-]{{0,63}}$"

    def check(name: str) -> str:
        if not re.fullmatch(pattern, name):
            raise ValueError(f"must start with {rule}, and have at most 64 ASCII letters, digits, '.', '_' or '-'")
        return name

    return AfterValidator(check)


_MODEL_NAME = _spelled("[A-Za-z0-9]", "a letter or digit")
ModelName = Annotated[str, _MODEL_NAME]
AliasName = Annotated[str, _spelled("[A-Za-z]", "a letter")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


Number = Annotated[int, Field(ge=1, le=MAX_INTEGER)]
DatasetId = Annotated[str, Field(min_length=1, max_length=64, description="The id of an uploaded dataset.")]
Snapshot = Annotated[Number | None, Field(description="Of the dataset. Default: the latest, as of this request.")]


class JobRequest(Body):
    kind: Literal["train", "score"] = "train"
    model: str = Field(max_length=129, description="To train, the name that gets the version. To score, a ref.")
    dataset: DatasetId
    snapshot: Snapshot = None
    config: dict[str, Any] | None = Field(default=None, description="Training settings, as for `dlmsvdd train`.")
    queue: Queue | None = Field(default=None, description="Default: gpu if the config's device is cuda, else cpu.")
    time_limit: float | None = Field(default=None, gt=0, allow_inf_nan=False, description="Seconds an attempt.")

    @field_validator("model")
    @classmethod
    def _name_to_train(cls, model: str, given: ValidationInfo) -> str:
        return model if given.data.get("kind") == "score" else _MODEL_NAME.func(model)

    @model_validator(mode="after")
    def _no_config_to_score(self) -> Self:
        if self.kind == "score" and self.config:
            raise ValueError("config is for training; a score job uses the version as it is")
        return self


class AliasRequest(Body):
    version: Number


class GateRequest(Body):
    dataset: DatasetId
    snapshot: Snapshot = None
    tolerance: float = Field(default=0, ge=0, le=1, description="How far AUROC may fall, as a fraction.")


class KeyRequest(Body):
    name: str = Field(min_length=1, max_length=100, description="Who or what holds it.")
    scopes: list[Scope] = Field(min_length=1, max_length=3)


class Rates(BaseModel):
    model_config = ConfigDict(extra="forbid")

    false_alarm_rate: float | None = Field(None, gt=0, lt=1, description="In place of the version's, for this request.")
    review_rate: float | None = Field(None, gt=0, lt=1, description="In place of the version's, for this request.")


class ScoreOptions(Rates):
    heatmaps: bool = Field(False, description="Add each image's grid of local scores.")
    why: int = Field(0, ge=0, le=MOST_NEIGHBOURS, description="How many of the nearest good training images to name.")

    part_id: str | None = Field(None, description="Comes back with each result.")
    metadata: str | None = Field(None, description="A JSON object, which comes back with each result.")
