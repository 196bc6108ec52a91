"""The train, valid and test splits that data comes with, and which of them to read."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from dlmsvdd.data.vocabulary import fold

Split = Literal["train", "valid", "test", "all"]
SPLITS = "train", "valid", "test"
_NAMES = re.compile(r"(?:obj_)?(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?:\d{4}|_data)?")


def split_named(name: str) -> str | None:
    """The split that a folder's name stands for, as in `Train`, `val2017` or `obj_test_data`."""
    found = _NAMES.fullmatch(fold(name))
    return SPLITS[found.lastindex - 1] if found and found.lastindex else None


def split_among(names: Iterable[str]) -> str | None:
    """The split that the last of these names stands for."""
    return next(filter(None, map(split_named, reversed(list(names)))), None)


def choose_split(asked: str, present: Collection[str]) -> list[str]:
    """The split to read, which may be missing, and then the others. Evaluation reads valid if there is no test."""
    chosen = "valid" if asked == "test" and "test" not in present and "valid" in present else asked
    return [chosen, *(split for split in SPLITS if split in present and split != chosen)]
