"""Find the file that a manifest cell names."""

import os
import posixpath
import re
from functools import cache
from pathlib import Path

from dlmsvdd.data.encodings import UTF8_HINT
from dlmsvdd.data.listing import native, printable
from dlmsvdd.data.vocabulary import fold


class NotLocatedError(Exception):
    """A cell names no usable file. The message completes "the file ...", as in "does not exist"."""


class Locator:
    """Resolves paths against ``root``. If ``boundary`` is given, nothing outside it is returned or probed."""

    def __init__(self, root: Path, boundary: Path | None) -> None:
        self._root = root
        self._boundary = Path(os.path.realpath(boundary)) if boundary else None
        self._listing = cache(_names_by_folded_name)  # for this manifest only, since folders change

    def find(self, cell: str) -> Path:
        written = posixpath.normpath(native(cell).replace("\\", "/"))
        try:
            path = self._root / written
            self._check_inside(path)
            if not path.exists():
                path = self._ignoring_case(written)
                self._check_inside(path)
            if path.is_file():
                return path
        except (OSError, ValueError) as error:
            raise NotLocatedError(f"cannot be opened ({getattr(error, 'strerror', error)})") from error
        if path.exists():
            raise NotLocatedError("is a folder" if path.is_dir() else "is not a regular file")
        if re.match(r"[A-Za-z]:|/", written):
            raise NotLocatedError("does not exist; write paths relative to the manifest")
        raise NotLocatedError("does not exist" if cell.isascii() else f"does not exist; {UTF8_HINT}")

    def name(self, path: Path) -> str:
        """Return the path relative to the root."""
        try:
            return printable(Path(os.path.relpath(path, self._root)).as_posix())
        except ValueError:  # on another drive
            return printable(path.as_posix())

    def _check_inside(self, path: Path) -> None:
        if self._boundary and not Path(os.path.realpath(path)).is_relative_to(self._boundary):
            raise NotLocatedError("lies outside the data")

    def _ignoring_case(self, written: str) -> Path:
        """Match a path whatever its letter case or form of accents, as Windows and macOS do."""
        path = self._root
        for part in Path(written).parts:
            if not (path / part).exists() and path.is_dir():
                matches = self._listing(path).get(fold(printable(part)), [])
                part = matches[0] if len(matches) == 1 else part
            path /= part
        return path


def _names_by_folded_name(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for child in folder.iterdir():
        names.setdefault(fold(printable(child.name)), []).append(child.name)
    return names
