"""Open data in any of its forms: a folder, class folders, an MVTec-style root, a manifest, annotations, or a ZIP."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from dlmsvdd.data.archive import expand
from dlmsvdd.data.folders import read_folders
from dlmsvdd.data.labelling import ALL_NORMAL, LOOSE, Labelling
from dlmsvdd.data.listing import Entry, list_files, printable, reason_to_ignore
from dlmsvdd.data.manifest import MANIFEST_SUFFIXES, read_manifest
from dlmsvdd.data.packed import INDEX, read_packed
from dlmsvdd.data.samples import Dataset, Sample, Skipped, first_causes
from dlmsvdd.data.subsets import Split, split_named
from dlmsvdd.data.tables import NoHeaderError
from dlmsvdd.data.vocabulary import ends_in_a_fault, fold, listed, looks_defective, looks_like_masks
from dlmsvdd.errors import DataError
from dlmsvdd.images.formats import signatures

__all__ = ["Dataset", "Sample", "Skipped", "find_images", "open_dataset"]

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_OTHER_ARCHIVE_SUFFIXES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_TABLES = *MANIFEST_SUFFIXES, *_WORKBOOK_SUFFIXES, ".json", ".txt", ".zip"
_MANIFEST_STEMS = ("manifest", "labels")
_LABEL_FILE = re.compile(r"manifest|labels|_?annotations?|_classes")
_FORMS = "a folder, a CSV or JSON Lines manifest, or a ZIP"


@contextmanager
def open_dataset(
    data: str | os.PathLike,
    labelling: Labelling | None = None,
    *,
    split: Split = "train",
    confine: bool = False,
    own_name: str | None = None,
) -> Iterator[Dataset]:
    """List and label the images in ``data``. A ZIP's files last as long as the context.

    Only images with annotations are decoded, for their size. With ``confine``, and always in a ZIP, links and manifest
    paths may not leave the data. ``own_name`` is what the user calls the data, if its path does not say.
    Raises ``DataError`` if there are no images or their labels would have to be guessed.
    """
    if split not in get_args(Split):
        raise DataError(f"split must be 'train', 'valid', 'test' or 'all', not {split!r}")
    if not os.fspath(data):
        raise DataError(f"the data path is empty; give {_FORMS}")
    path, labelling = Path(data).absolute(), labelling or Labelling()
    with ExitStack() as stack:
        try:
            if not path.exists():
                raise DataError(f"'{printable(data)}' does not exist")
            if path.is_dir():
                tree = _Tree(labelling, split, path if confine else None, zipped=False)
                dataset = tree.read(list_files(path, confine=confine), printable(path.name))
            elif _is_zip(path):
                root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dlmsvdd-")))
                left_out, notes = expand(path, root)
                name = printable(path.stem) if own_name is None else own_name
                dataset = _Tree(labelling, split, root, zipped=True).read(list_files(root) + left_out, name)
                dataset.readings.extend(notes)
            else:
                _refuse_annotation_file(path)
                boundary = path.parent if confine else None
                dataset = read_manifest(path, labelling, boundary=boundary, needs_labels=not labelling.all_normal)
        except OSError as error:
            raise DataError(f"the data cannot be read: {error.strerror}") from error
        if not (dataset.samples or dataset.masks or (dataset.classes and labelling.questions is not None)):
            raise DataError(_nothing_usable(dataset.skipped))
        yield dataset


def find_images(paths: Sequence[str | os.PathLike]) -> tuple[list[Path], list[Skipped]]:
    """Replace each folder by its images, sorted. Other paths stay, so that a missing one gets its own error."""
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


def _refuse_annotation_file(path: Path) -> None:
    with path.open("rb") as file:
        head = file.read(4096)
    if path.suffix.lower() in (".xml", ".yaml", ".yml") or re.search(
        rb'"(images|shapes|licenses|flags)"\s*:\s*[\[{]', head
    ):
        raise DataError(f"'{printable(path.name)}' holds annotations; give the folder that has both it and the images")


@dataclass(frozen=True)
class _Tree:
    """Reads the files of a folder or a ZIP."""

    labelling: Labelling
    split: str
    boundary: Path | None
    zipped: bool

    def read(self, entries: list[Entry], own_name: str) -> Dataset:
        """Look for an index or a manifest at the top, then for annotations anywhere, and then go by the folders."""
        from dlmsvdd.data.annotations.finding import find_annotations
        from dlmsvdd.data.annotations.reader import read_annotated

        outside: list[Skipped] = []
        supplied = entries
        while True:
            dataset = read_packed(entries, self.labelling)
            dataset, entries = (dataset, entries) if dataset else _from_manifest_among(entries, self)
            if dataset or (wrapper := self._wrapper(entries)) is None:
                break
            outside += [entry.skip() for entry in entries if entry.parts[:-1][:1] != (wrapper,)]
            entries = [entry.without_first_folder() for entry in entries if entry.parts[:-1][:1] == (wrapper,)]
            own_name = wrapper
        if dataset:
            return replace(dataset, skipped=dataset.skipped + outside)
        whole = _without_shared_folders(supplied, self.labelling)
        if (found := find_annotations(whole)).listed:
            return read_annotated(whole, found, self.labelling, self.split)
        dataset = read_folders(entries, self.labelling, self.split, own_name)
        dataset.skipped.sort(key=lambda skipped: skipped.file)
        if found.formats or any(each.name == LOOSE and each.role == "normal" for each in dataset.classes):
            _refuse_unread_labels(supplied, self.labelling, found.formats)
        return replace(dataset, skipped=dataset.skipped + outside)

    def _wrapper(self, entries: Sequence[Entry]) -> str | None:
        """Name the top folder that only wraps the data: it holds every image, and its name is not a label."""
        images = [entry.parts for entry in entries if entry.is_image]
        if not images or any(len(parts) == 1 or parts[0] != images[0][0] for parts in images):
            return None
        name, labelling = images[0][0], self.labelling
        inside = [entry for entry in entries if entry.parts[0] == name]
        has_table = any(_may_be_manifest(entry, depth=1) or entry.parts[1:] == (INDEX,) for entry in inside)
        is_split = fold(name) in ("train", "test") and not (self.zipped and has_table)
        if labelling.names_normal(name) or labelling.given(name) or is_split:
            return None
        if labelling.adding and looks_like_masks(name):
            return None
        if has_table or all(len(parts) > 2 for parts in images):
            return name
        if len({parts[1] for parts in images if len(parts) > 2}) > 1:  # class folders with a stray image beside them
            return name
        # Zipping a folder of images wraps them in its name. On disk, a lone subfolder is a class like any other.
        is_label = looks_defective(name) or ends_in_a_fault(name) or fold(name) in map(fold, labelling.kinds)
        return name if self.zipped and not is_label and not looks_like_masks(name) else None


def _without_shared_folders(entries: list[Entry], labelling: Labelling) -> list[Entry]:
    """Drop the top folders that hold every file, so that a ZIP's names are those of its folder."""
    while True:
        tops = {entry.parts[:-1][:1] for entry in entries if not entry.problem}
        if len(tops) != 1 or not (top := min(tops)) or split_named(top[0]) or labelling.names_normal(top[0]):
            return entries
        entries = [entry.without_first_folder() if entry.parts[:-1][:1] == top else entry for entry in entries]


def _refuse_unread_labels(entries: Sequence[Entry], labelling: Labelling, empty: Collection[Entry] = ()) -> None:
    """Refuse to take images as normal if there is an unread file such as ``labels.xlsx``, or one that labels none."""
    for entry in () if labelling.all_normal else (*empty, *entries):
        named = entry.path.suffix.lower() in _TABLES and _LABEL_FILE.fullmatch(fold(entry.path.stem))
        if entry in empty or (named and not reason_to_ignore(entry.parts)):
            raise DataError(
                f"'{entry.name}' seems to hold labels, but none can be read from it. Save it as a CSV manifest at the "
                "top of the data or in an annotation format, take it out, or take every image as normal with ",
                ALL_NORMAL,
            )


def _may_be_manifest(entry: Entry, depth: int = 0) -> bool:
    return len(entry.parts) == depth + 1 and not entry.problem and entry.path.suffix.lower() in MANIFEST_SUFFIXES


def _from_manifest_among(entries: list[Entry], tree: _Tree) -> tuple[Dataset | None, list[Entry]]:
    """Read the folder's manifest, if it has one. Also returns the other entries, with other tables marked unused."""
    found, others, labelling = {}, {}, tree.labelling
    for entry in filter(_may_be_manifest, entries):
        named_as_manifest = fold(entry.path.stem) in _MANIFEST_STEMS
        try:
            needs_labels = not (named_as_manifest and labelling.all_normal)  # a table of scores has paths too
            found[entry] = read_manifest(
                entry.path, labelling, boundary=tree.boundary, needs_labels=needs_labels, split=tree.split
            )
        except NoHeaderError as error:
            if named_as_manifest and not labelling.all_normal:  # passing over it would make defects normal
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
    used = {str(file) for sample in dataset.samples for file in (sample.source, sample.mask)}
    reported = {skipped.file.removeprefix("./") for skipped in dataset.skipped}
    unread = dataset.splits[1:] * (dataset.splits[:1] != ["all"])
    unlisted = [entry for entry in entries if str(entry.path) not in used and entry.name not in reported]
    unlisted = [entry for entry in unlisted if split_named(entry.parts[0]) not in unread]
    dataset.skipped.extend(entry.skip(f"not listed in {manifest.name}") for entry in unlisted)
    if count := sum(entry.is_image for entry in unlisted):
        dataset.readings.append(f"{manifest.name}: {count} more in the folder, not listed")
    if any(entry.path.suffix.lower() in (".json", ".xml") for entry in unlisted):
        dataset.readings.append(f"{manifest.name} gives the labels, so no annotation file is read")
    return dataset, entries


def _nothing_usable(skipped: Sequence[Skipped]) -> str:
    if not skipped:
        return "the data holds no images"
    examples = first_causes(skipped)
    return f"the data holds no usable images; {len(skipped)} skipped: {examples}{'; ...' if len(skipped) > 3 else ''}"
