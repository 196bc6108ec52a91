"""Files stored under the SHA-256 of their content."""

import hashlib
import io
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import ObjectStore

from dlmsvdd.store.errors import DamagedError, StoreError


class Blobs:
    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects

    def put(self, source: Path | bytes) -> str:
        """Store a file and return its digest. The write is atomic, and it mends a damaged copy."""
        try:
            with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            obstore.put(self._objects, _key(digest), source)
        except (BaseError, OSError) as error:
            raise StoreError(f"a file could not be stored: {_cause(error)}") from error
        return digest

    def fetch(self, digest: str, target: Path, name: str) -> None:
        """Copy a blob to `target`, checking its content. `name` is what an error calls it."""
        seen = hashlib.sha256()
        try:
            with target.open("wb") as file:
                try:
                    chunks = obstore.get(self._objects, _key(digest))
                except FileNotFoundError:
                    raise DamagedError(f"the stored file {name!r} is missing") from None
                for chunk in chunks:
                    seen.update(chunk)
                    file.write(chunk)
        except (BaseError, OSError) as error:
            raise StoreError(f"the stored file {name!r} could not be copied: {_cause(error)}") from error
        if seen.hexdigest() != digest:
            raise DamagedError(f"the stored file {name!r} is damaged: its checksum has changed")


def _key(digest: str) -> str:
    return f"{digest[:2]}/{digest}"


def _cause(error: Exception) -> str:
    # obstore follows its first line with a dump of Rust structures.
    return str(error).partition("\n")[0]
