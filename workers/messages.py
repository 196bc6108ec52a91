"""What a worker and its training process say to each other, as one line of JSON each."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from dlmsvdd.store.registry import SavedModel


class Task(BaseModel):
    home: Path
    folder: Path
    dataset: str
    config: dict[str, Any]


class Progressed(BaseModel):
    type: Literal["progressed"] = "progressed"
    phase: str
    done: int
    total: int


class Trained(BaseModel):
    type: Literal["trained"] = "trained"
    saved: SavedModel


class Refused(BaseModel):
    """The data or settings cannot be used, so another attempt would end the same way."""

    type: Literal["refused"] = "refused"
    error: str


class Crashed(BaseModel):
    type: Literal["crashed"] = "crashed"
    cause: str


Outcome = Trained | Refused | Crashed
Message = Progressed | Outcome

_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def to_line(message: Task | Message) -> bytes:
    return message.model_dump_json().encode() + b"\n"


def from_line(line: bytes) -> Message:
    return _MESSAGE.validate_json(line)
