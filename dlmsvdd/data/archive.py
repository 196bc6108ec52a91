"""Expand a ZIP without letting it write outside its folder or fill the disk."""

import errno
import lzma
import re
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from dlmsvdd.data import dataset_limits as limits
from dlmsvdd.data.encodings import UTF8_HINT, decode_text
from dlmsvdd.data.listing import Entry, native, reason_to_ignore
from dlmsvdd.errors import DataError
from dlmsvdd.images.limits import MAX_IMAGE_BYTES, MIB, format_bytes, over_limit

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flag bits
_INDEX_BYTES_PER_ENTRY = 512

# Bytes to read at a time. zipfile bounds the output of Deflate only: LZMA can grow 7,000-fold in one read, and bzip2,
# which is left out, a millionfold.
_READ_SIZES = {zipfile.ZIP_STORED: MIB, zipfile.ZIP_DEFLATED: MIB, zipfile.ZIP_LZMA: 4096}
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, ValueError, OverflowError)


def expand(archive: Path, target: Path) -> tuple[list[Entry], list[str]]:
    """Extract a ZIP into the empty folder ``target``. Returns the files that were left out, and notes for the user."""
    size = archive.stat().st_size
    if size > limits.MAX_ARCHIVE_BYTES:
        raise DataError(f"the ZIP is too large: {over_limit(size, limits.MAX_ARCHIVE_BYTES)}")
    try:
        if _index_bytes(archive, size) > _INDEX_BYTES_PER_ENTRY * limits.MAX_ARCHIVE_FILES:
            raise _too_many_entries()
        with zipfile.ZipFile(archive) as source:
            names = {member: _name(member) for member in source.infolist()}
            wanted, left_out = _plan({member: name for member, (name, _) in names.items()}, target)
            _check_total(sum(member.file_size for member, _ in wanted), size, target)
            for member, parts in wanted:
                if problem := _write(source, member, target.joinpath(*map(native, parts))):
                    left_out.append(Entry(target, parts, problem=problem))
            all_unicode = all(is_unicode for _, is_unicode in names.values())
            return left_out, [] if all_unicode else [f"the ZIP's names are not UTF-8; {UTF8_HINT}"]
    except DataError:  # a ValueError, but not damage
        raise
    except NotImplementedError as error:
        raise DataError(f"the ZIP uses a feature that is not supported: {error}") from error
    except _DAMAGE as error:
        raise DataError(f"the ZIP is damaged or incomplete: {error}") from error
    except OSError as error:
        cause = "is damaged or incomplete" if error.errno == errno.EINVAL else "cannot be expanded"
        raise DataError(f"the ZIP {cause}: {error.strerror or error}") from error


def _index_bytes(archive: Path, size: int) -> int:
    """Read the size of the central directory, all of which zipfile loads into memory on opening."""
    with archive.open("rb") as file:
        file.seek(max(0, size - 66_000))  # the end record, and a comment of up to 64 KiB
        tail = file.read()
    end = tail.rfind(b"PK\x05\x06")
    if end >= 76 and tail.startswith(b"PK\x06\x06", end - 76):  # ZIP64
        return int.from_bytes(tail[end - 36 : end - 28], "little")
    return int.from_bytes(tail[end + 12 : end + 16], "little") if end >= 0 else 0


def _too_many_entries() -> DataError:
    return DataError(f"the ZIP has more than {limits.MAX_ARCHIVE_FILES:,} files and folders")


def _plan(
    names: Mapping[zipfile.ZipInfo, str], target: Path
) -> tuple[list[tuple[zipfile.ZipInfo, tuple[str, ...]]], list[Entry]]:
    """Choose the members to extract, each with its path's parts, and list those that are left out."""
    if len(names) > limits.MAX_ARCHIVE_FILES:
        raise _too_many_entries()
    folders: set[tuple[str, ...]] = set()  # a name can imply folders that have no entry
    wanted, left_out = [], []
    for member, name in names.items():
        parts = _safe_parts(name)
        if not parts or name.endswith(("/", "\\")) or stat.S_ISDIR(member.external_attr >> 16):
            continue
        if problem := reason_to_ignore(parts) or _unusable(member):
            left_out.append(Entry(target, parts, problem=problem))
        elif member.flag_bits & _ENCRYPTED:
            raise DataError("the ZIP is encrypted; make it again without a password")
        elif member.compress_type not in _READ_SIZES:
            method = zipfile.compressor_names.get(member.compress_type, f"method {member.compress_type}")  # type: ignore[attr-defined]
            raise DataError(f"the ZIP is compressed with {method}, which is not supported; make it again with Deflate")
        else:
            wanted.append((member, parts))
            folders.update(parts[:depth] for depth in range(1, len(parts)))
            if len(wanted) + len(folders) > limits.MAX_ARCHIVE_FILES:
                raise _too_many_entries()
    return wanted, left_out


def _unusable(member: zipfile.ZipInfo) -> str | None:
    if stat.S_ISLNK(member.external_attr >> 16):
        return "a link, which is not followed in a ZIP"
    if member.file_size > MAX_IMAGE_BYTES:
        return f"too large: over the limit of {format_bytes(MAX_IMAGE_BYTES)} for one file"
    return None


def _safe_parts(name: str) -> tuple[str, ...]:
    parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))
    if parts and (".." in parts or re.match(r"[/\\]|[A-Za-z]:", name) or any(Path(part).drive for part in parts)):
        raise DataError(f"the ZIP entry {name!r} would land outside the archive's folder")
    if len(parts) > limits.MAX_ARCHIVE_DEPTH:
        raise DataError(f"the ZIP has folders nested more than {limits.MAX_ARCHIVE_DEPTH} deep")
    return parts


def _check_total(total: int, archive_size: int, target: Path) -> None:
    by_ratio = max(limits.RATIO_EXEMPT_BYTES, limits.MAX_EXPANSION_RATIO * archive_size)
    allowed = min(limits.MAX_EXPANDED_BYTES, by_ratio)
    expands = f"the ZIP expands to {format_bytes(total)}"
    if total > allowed:
        raise DataError(f"{expands}, and the limit for an archive of its size is {format_bytes(allowed)}")
    if total > (free := shutil.disk_usage(target).free):
        raise DataError(f"{expands}, but the temporary folder has room for {format_bytes(free)}; set TMPDIR")


def _write(source: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> str | None:
    """Extract one member, or return why it is skipped. zipfile writes no more than the member's declared size."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        return "an earlier entry of the ZIP has the same name"
    except OSError as error:
        if error.errno in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
            return "its name is too long or not allowed on this system"
        raise
    with file, source.open(member) as stream:
        shutil.copyfileobj(stream, file, _READ_SIZES[member.compress_type])
    return None


def _name(member: zipfile.ZipInfo) -> tuple[str, bool]:
    """Return the member's name, and whether it was Unicode. macOS writes UTF-8 without setting the flag for it."""
    if member.flag_bits & _UTF8_NAME or member.filename.isascii() or member.filename != member.orig_filename:
        return member.filename, True  # a changed name is the Unicode copy that zipfile reads from Python 3.12
    return decode_text(member.filename.encode("cp437"), ["cp850"])  # zipfile has read the bytes as cp437
