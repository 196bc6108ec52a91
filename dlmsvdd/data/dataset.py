"""Open data in any of its forms: a folder, class folders, an MVTec-style root, a manifest, or a ZIP of one."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dlmsvdd.data.archive import expand
from dlmsvdd.data.folders import SPLITS, read_folders
from dlmsvdd.data.labels import ALL_NORMAL, Labelling, fold, listed, looks_defective, looks_like_masks
from dlmsvdd.data.listing import Entry, list_files, printable
from dlmsvdd.data.manifest import MANIFEST_SUFFIXES, read_manifest
from dlmsvdd.data.samples import Dataset, Sample, Skipped
from dlmsvdd.data.tables import NoHeaderError
from dlmsvdd.errors import DataError
from dlmsvdd.images.formats import signatures

__all__ = ["Dataset", "Sample", "Skipped", "find_images", "open_dataset"]

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_OTHER_ARCHIVE_SUFFIXES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_MANIFEST_STEMS = ("manifest", "labels")
_FORMS = "a folder, a CSV or JSON Lines manifest, or a ZIP"


@contextmanager
def open_dataset(
    data: str | os.PathLike,
    *,
    split: Literal["train", "test"] = "train",
    normal: Sequence[str] = (),
    all_normal: bool = False,
    confine: bool = False,
    needs_normal: bool = True,
) -> Iterator[Dataset]:
    """List and label the images in ``data``, without decoding them. A ZIP's files last as long as the context.

    ``split`` chooses the part of an MVTec-style root. ``normal`` names further folders or labels that are normal, and
    ``all_normal`` takes every one as normal. With ``confine``, and always in a ZIP, links and manifest paths may not
    leave the data. Without ``needs_normal``, all may be defects, as in an addition to a dataset.
    Raises ``DataError`` if there are no images or their labels would have to be guessed.
    """
    if split not in SPLITS:
        raise DataError(f"split must be 'train' or 'test', not {split!r}")
    if not os.fspath(data):
        raise DataError(f"the data path is empty; give {_FORMS}")
    labelling = Labelling((normal,) if isinstance(normal, str) else tuple(normal), all_normal, needs_normal)
    path = Path(data).absolute()
    with ExitStack() as stack:
        try:
            if not path.exists():
                raise DataError(f"'{printable(data)}' does not exist")
            if path.is_dir():
                dataset = _read_tree(list_files(path, confine=confine), labelling, split, path if confine else None)
            elif _is_zip(path):
                root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dlmsvdd-")))
                left_out = expand(path, root)
                dataset = _read_tree(list_files(root) + left_out, labelling, split, root, zipped=True)
            else:
                boundary = path.parent if confine else None
                dataset = read_manifest(path, labelling, boundary=boundary, needs_labels=not all_normal)
        except OSError as error:
            raise DataError(f"the data cannot be read: {error.strerror}") from error
        if not dataset.samples:
            raise DataError(_nothing_usable(dataset.skipped))
        yield dataset


def find_images(paths: Sequence[str | os.PathLike]) -> tuple[list[Path], list[Skipped]]:
    """The images in each folder, sorted, and every other path as it is, so that a missing one gets its own error."""
    images, skipped = [], []
    for path in map(Path, paths):
        if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where a path is forbidden or too long
            images.append(path)
            continue
        for entry in list_files(path):
            if entry.is_image:
                images.append(entry.path)
            else:
                skipped.append(replace(entry.skip(), file=printable(entry.path)))
    return images, skipped


def _is_zip(path: Path) -> bool:
    """Tell a ZIP from a manifest, and refuse a file that is plainly neither."""
    name, suffix = printable(path.name), path.suffix.lower()
    if not path.is_file():
        raise DataError(f"'{name}' is not a regular file; give {_FORMS}")
    if suffix in _WORKBOOK_SUFFIXES:
        raise DataError(f"'{name}' is a workbook; save its sheet as CSV")
    with path.open("rb") as file:
        head = file.read(signatures.HEAD_BYTES)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")) or suffix == ".zip":
        return True
    if suffix in _OTHER_ARCHIVE_SUFFIXES:
        raise DataError(f"'{name}' is an archive but not a ZIP; expand it, or make a ZIP")
    if signatures.identify(head):
        raise DataError(f"'{name}' is a single image; give {_FORMS}")
    return False


def _read_tree(
    entries: list[Entry], labelling: Labelling, split: str, boundary: Path | None, *, zipped: bool = False
) -> Dataset:
    outside: list[Skipped] = []
    supplied = entries
    while True:
        dataset, entries = _from_manifest_among(entries, labelling, boundary)
        wrapper = None if dataset else _wrapper(entries, labelling, zipped)
        if wrapper is None:
            break
        outside += [entry.skip() for entry in entries if entry.parts[:-1][:1] != (wrapper,)]
        entries = [entry.without_first_folder() for entry in entries if entry.parts[:-1][:1] == (wrapper,)]
    if dataset is None:
        dataset = read_folders(entries, labelling, split)
        dataset.skipped.sort(key=lambda skipped: skipped.file)
        if not labelling.all_normal and dataset.samples and not any("/" in sample.name for sample in dataset.samples):
            _refuse_unread_labels(supplied)
    return replace(dataset, skipped=dataset.skipped + outside)


def _refuse_unread_labels(entries: Sequence[Entry]) -> None:
    """Images are not all taken as normal while a file that may say otherwise lies unread."""
    for entry in entries:
        is_table = entry.path.suffix.lower() in (*MANIFEST_SUFFIXES, *_WORKBOOK_SUFFIXES, ".json", ".txt")
        if is_table and not entry.problem and fold(entry.path.stem) in _MANIFEST_STEMS:
            raise DataError(
                f"'{entry.name}' seems to hold labels, but only a CSV or JSON Lines manifest at the top of the data "
                "is read. Save it as one, or take every image as normal with ",
                ALL_NORMAL,
            )


def _wrapper(entries: Sequence[Entry], labelling: Labelling, zipped: bool) -> str | None:
    """The folder that holds every image, unless its name is a label."""
    images = [entry.parts for entry in entries if entry.is_image]
    if not images or any(len(parts) == 1 or parts[0] != images[0][0] for parts in images):
        return None
    name = images[0][0]
    has_table = any(_may_be_manifest(entry, depth=1) for entry in entries if entry.parts[0] == name)
    if labelling.names_normal(name) or (fold(name) in SPLITS and not (zipped and has_table)):
        return None
    if has_table or all(len(parts) > 2 for parts in images):
        return name
    if len({parts[1] for parts in images if len(parts) > 2}) > 1:  # class folders with a stray image beside them
        return name
    # Zipping a folder of images wraps them in its name. On disk, a lone subfolder is a class like any other.
    return name if zipped and not looks_defective(name) and not looks_like_masks(name) else None


def _may_be_manifest(entry: Entry, depth: int = 0) -> bool:
    return len(entry.parts) == depth + 1 and not entry.problem and entry.path.suffix.lower() in MANIFEST_SUFFIXES


def _from_manifest_among(
    entries: list[Entry], labelling: Labelling, boundary: Path | None
) -> tuple[Dataset | None, list[Entry]]:
    """What the folder's own manifest says, if it has one, and the entries with other tables marked as unused."""
    found, others = {}, {}
    for entry in filter(_may_be_manifest, entries):
        meant = fold(entry.path.stem) in _MANIFEST_STEMS
        try:
            needs_labels = not (meant and labelling.all_normal)  # a table of scores has paths too
            found[entry] = read_manifest(entry.path, labelling, boundary=boundary, needs_labels=needs_labels)
        except NoHeaderError as error:
            if meant and not labelling.all_normal:  # passing over it would make defects normal
                raise
            others[entry] = replace(entry, problem=f"not a manifest: {str(error).partition(': ')[2]}")
    entries = [others.get(entry, entry) for entry in entries if entry not in found]
    if not found:
        return None, entries
    if len(found) > 1:
        raise DataError(
            f"the data holds several manifests, {listed(e.name for e in found)}; give one, or keep only one"
        )
    ((manifest, dataset),) = found.items()
    if {fold(sample.name.partition("/")[0]) for sample in dataset.samples}.issuperset(SPLITS):
        raise DataError(
            f"the data is ambiguous: {manifest.name} lists both train/ and test/. To use every row, give the manifest "
            "itself; to keep the two apart, take it out"
        )
    used = {str(file) for sample in dataset.samples for file in (sample.source, sample.mask)}
    reported = {skipped.file.removeprefix("./") for skipped in dataset.skipped}
    unlisted = [entry for entry in entries if str(entry.path) not in used and entry.name not in reported]
    count = sum(entry.is_image for entry in unlisted)
    return Dataset(
        dataset.samples,
        dataset.skipped + [entry.skip(f"not listed in {manifest.name}") for entry in unlisted],
        dataset.readings + ([f"{manifest.name}: {count} more in the folder, not listed"] if count else []),
    ), entries


def _nothing_usable(skipped: Sequence[Skipped]) -> str:
    if not skipped:
        return "the data holds no images"
    examples = "; ".join(f"{item.file} ({item.reason})" for item in skipped[:3])
    return f"the data holds no usable images; {len(skipped)} skipped: {examples}{'; ...' if len(skipped) > 3 else ''}"
