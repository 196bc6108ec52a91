"""Write a file atomically: a reader sees the old file or the whole new one, even after a crash."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

PARTIAL = ".partial-"  # starts the name of a file that is still being written, or whose writer was killed


@contextmanager
def atomic_write(target: Path, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """Open a file that replaces `target` when the block ends without an error. `sync` flushes it to the disk first."""
    partial = target.with_name(PARTIAL + secrets.token_hex(8))
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
