"""The length-prefixed boxes that JP2 and AVIF files are made of."""

import struct
from collections.abc import Iterator
from typing import NamedTuple


class Box(NamedTuple):
    kind: bytes
    start: int  # offsets in the file
    body: int
    end: int


def children(data: bytes, parent: Box | None = None) -> Iterator[Box]:
    """The boxes directly inside ``parent``, or those at the top of the file."""
    start, end = (parent.body, min(parent.end, len(data))) if parent else (0, len(data))
    if parent and parent.kind == b"meta":
        start += 4  # version and flags
    while start + 8 <= end:
        size, kind = struct.unpack_from(">I4s", data, start)
        body = start + 8
        if size == 1:
            (size,) = struct.unpack_from(">Q", data, body)
            body += 8
        size = size or end - start
        if start + size < body:
            raise ValueError("a box is shorter than its own header")
        yield Box(kind, start, body, start + size)
        start += size


def find(data: bytes, *path: bytes) -> Box | None:
    """The first box at a path such as ``b"meta", b"iprp"``."""
    box = None
    for kind in path:
        box = next((child for child in children(data, box) if child.kind == kind), None)
        if box is None:
            break
    return box
