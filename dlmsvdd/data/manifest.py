"""Read a manifest's rows as labelled samples."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path

from dlmsvdd.data import dataset_limits as limits
from dlmsvdd.data.encodings import UTF8_HINT, decode_text
from dlmsvdd.data.labelling import ROLES, Labelling, kind_of
from dlmsvdd.data.listing import printable, reason_to_ignore
from dlmsvdd.data.locate import Locator, NotLocatedError
from dlmsvdd.data.samples import Dataset, Role, Sample, Skipped
from dlmsvdd.data.subsets import choose_split, split_named
from dlmsvdd.data.tables import NoHeaderError, Row, Table, parse_table
from dlmsvdd.data.vocabulary import ANOMALOUS, fold, listed
from dlmsvdd.errors import DataError, Option
from dlmsvdd.images.limits import over_limit

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")

# What exports write where they have no value.
_MISSING = {"na", "n/a", "nan", "null", "inf", "infinity", "-", "--", "?", "\u2013", "\u2014", "\\n"}
_SPREADSHEET_ERROR = re.compile(r"#(n/a|[\w/]+[!?]|#+)")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f]")
_YES_OR_NO = {"true", "false", "yes", "no", "y", "n"}
_STRAY_ZERO = re.compile(r"^o$|(?<![\w.,-])0(?![\w.,])")  # "0?" or "about 0", or the letter typed for the digit
_NUMBER = re.compile(r"'?([-+]?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)")


def read_manifest(
    path: Path, labelling: Labelling, *, boundary: Path | None, needs_labels: bool, split: str = "all"
) -> Dataset:
    """Read a manifest. Paths are relative to its folder, and may not leave ``boundary`` if it is given.

    If it lists both train/ and test/, only the rows of `split` are read.
    Raises ``NoHeaderError`` if the file is not a manifest, and ``DataError`` if it is one that cannot be used.
    """
    title = printable(path.name)
    locator = Locator(path.parent, boundary)
    try:
        if (size := path.stat().st_size) > limits.MAX_MANIFEST_BYTES:
            raise NoHeaderError(f"it is too large for a manifest: {over_limit(size, limits.MAX_MANIFEST_BYTES)}")
        text, is_unicode = decode_text(path.read_bytes())
        table = parse_table(text)
        if "label" not in table.columns and needs_labels:
            others = f" (its other columns are {listed(table.ignored)})" if table.ignored else ""
            raise NoHeaderError(f"it has no 'label' column{others}")
        notes = [] if is_unicode else _check_code_page(table, title, locator)
        splits = _splits(table, split)
        if splits and splits[0] != "all":
            table = replace(table, rows=[row for row in table.rows if _split_of(row) not in splits[1:]])
            notes += [f"{title}, rows in {other}/: not read" for other in splits[1:]]
        dataset = _read_rows(table, title, locator, labelling)
        return replace(dataset, readings=dataset.readings + notes, splits=splits)
    except DataError as error:
        raise type(error)(f"{title}: ", *error.args) from error


def _split_of(row: Row) -> str | None:
    return split_named(row.cells.get("path", "").replace("\\", "/").removeprefix("./").partition("/")[0])


def _splits(table: Table, asked: str) -> list[str]:
    present = set(filter(None, map(_split_of, table.rows)))
    return choose_split(asked, present) if present >= {"train", "test"} else []


def _check_code_page(table: Table, title: str, locator: Locator) -> list[str]:
    """Refuse a manifest whose file names may be misread. Returns a note if its labels may be."""
    for row, column in product(table.rows, ("path", "mask")):
        if not (name := _value(row, column) or "").isascii():
            try:
                locator.find(name)
            except NotLocatedError:
                raise DataError(
                    f"it is not UTF-8, and '{name}' on line {row.line} matches no file; save it in UTF-8"
                ) from None
    plain = all(row.cells.get(column, "").isascii() for row in table.rows for column in ("label", "variant"))
    return [] if plain else [f"{title} is not UTF-8; {UTF8_HINT}"]


def _value(row: Row, column: str) -> str | None:
    cell = row.cells.get(column)
    return None if cell is None or fold(cell) in _MISSING or _SPREADSHEET_ERROR.fullmatch(fold(cell)) else cell


def _canonical(label: str) -> str:
    """Give one spelling for `Crack` and `crack`, and for `1`, `1.0` and `1,0`."""
    number = _NUMBER.fullmatch(fold(label))
    return f"{float(number[1].replace(',', '.')) + 0.0:.15g}" if number else " ".join(fold(label).split())


def _roles(first_lines: Mapping[str, int], labelling: Labelling) -> Callable[[str], Role]:
    """Check the labels, and return how each is read. ``first_lines`` is for messages."""
    given = {role: tuple(map(_canonical, getattr(labelling, role))) for role in ROLES}
    labelling, named = replace(labelling, **given), given["normal"]  # type: ignore[arg-type]
    unsaid = {
        label: line for label, line in first_lines.items() if not (labelling.all_normal or labelling.given(label))
    }
    for is_code, usual in ((_NUMBER.fullmatch, ("0", "1")), (_YES_OR_NO.__contains__, ())):
        for label in (each for each in unsaid if is_code(each) and each not in usual and not any(map(is_code, named))):
            labelling.doubt(
                label,
                f"line {unsaid[label]} has the label '{label}', which could be normal or anomalous. "
                "Use 0 for normal and 1 for anomalous, or name the normal label with ",
                Option("normal"),
            )
    for label, line in unsaid.items():
        if "0" in first_lines and label != "0" and _STRAY_ZERO.search(label):
            cause = f"line {line} has the label '{label}', which is ambiguous; write 0 if the image is normal"
            labelling.doubt(label, cause)
    labelling.check_names_exist(first_lines, "label")
    if "0" in unsaid and not any(map(_NUMBER.fullmatch, named)):
        labelling = replace(labelling, normal=(*named, "0"))
    replace(labelling, kinds=(*labelling.kinds, "1")).check_classes(first_lines, "label")
    return labelling.role


def _read_rows(table: Table, title: str, locator: Locator, labelling: Labelling) -> Dataset:
    skipped: list[tuple[int, Skipped]] = []

    def skip(row: Row, reason: str, column: str = "path") -> None:
        file = row.cells.get(column, title).replace("\\", "/")
        skipped.append((row.line, Skipped(file, f"line {row.line}: {reason}")))

    by_file: dict[str, list[tuple[Row, Path, str]]] = defaultdict(list)
    first_lines: dict[str, int] = {}
    for row in table.rows:
        label = _value(row, "label")
        if row.problem or "path" not in row.cells:
            skip(row, row.problem or "it has no path")
        elif label is None and not labelling.all_normal:
            skip(row, "it has no label")
        elif label and _CONTROL.search(label):
            skip(row, f"its label, {label!r}, holds control characters")
        else:
            try:
                path = locator.find(row.cells["path"])
            except NotLocatedError as error:
                skip(row, f"the file {error}")
                continue
            if reason := reason_to_ignore([path.name]):
                skip(row, reason)
                continue
            label = _canonical(label or "")
            first_lines.setdefault(label, row.line)
            by_file[os.path.realpath(path)].append((row, path, label))

    role = _roles(first_lines, labelling) if first_lines else labelling.role
    by_label, places = defaultdict(list), {}
    for mentions in by_file.values():
        (row, path, label), *repeats = mentions
        if len({role(label) == "normal" for _, _, label in mentions}) > 1:
            lines = ", ".join(str(row.line) for row, _, _ in mentions[:8])
            for row, _, _ in mentions:
                skip(row, f"the file is labelled both normal and anomalous, on lines {lines}")
            continue
        for repeat, _, _ in repeats:
            skip(repeat, f"the file is already listed on line {row.line}")
        mask = None
        if cell := _value(row, "mask"):
            try:
                mask = locator.find(cell)
            except NotLocatedError as error:
                skip(row, f"the mask {error}, so its image is used without one", "mask")
        kind = kind_of(ANOMALOUS if label == "1" else label, role(label))
        by_label[label].append(
            Sample(path, locator.name(path), kind, mask, _value(row, "group"), _value(row, "variant"))
        )
        places[locator.name(path)] = row.line

    dataset = Dataset([], [entry for _, entry in sorted(skipped, key=lambda pair: pair[0])])
    for name in sorted(by_label):
        dataset.add_class(name, f"{title}, label '{name}'" if name else title, role(name), by_label[name])
    dataset.samples.sort(key=lambda sample: places[sample.name])
    if table.ignored:
        dataset.readings.append(f"{title}: columns not used: {listed(table.ignored)}")
    return dataset
