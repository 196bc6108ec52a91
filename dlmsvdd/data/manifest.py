"""Read a manifest's rows as labelled samples."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dlmsvdd.data import limits
from dlmsvdd.data.encodings import possible_texts
from dlmsvdd.data.labels import Labelling, fold, listed
from dlmsvdd.data.listing import litter, printable
from dlmsvdd.data.locate import Locator, NotLocatedError
from dlmsvdd.data.samples import Dataset, Sample, Skipped, reading
from dlmsvdd.data.tables import NoHeaderError, Row, Table, parse_table
from dlmsvdd.errors import DataError, Option
from dlmsvdd.images.limits import over_limit

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")

# What exports write where they have no value.
_MISSING = {"na", "n/a", "nan", "null", "inf", "infinity", "-", "--", "?", "\u2013", "\u2014", "\\n"}
_SPREADSHEET_ERROR = re.compile(r"#(n/a|[\w/]+[!?]|#+)")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_YES_OR_NO = {"true", "false", "yes", "no", "y", "n"}
_STRAY_ZERO = re.compile(r"^o$|(?<![\w.,-])0(?![\w.,])")  # "0?" or "about 0", or the letter typed for the digit
_NUMBER = re.compile(r"'?([-+]?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)")


def read_manifest(path: Path, labelling: Labelling, *, boundary: Path | None, needs_labels: bool) -> Dataset:
    """Paths are relative to the manifest's folder, and may not leave ``boundary`` if it is given.

    Raises ``NoHeaderError`` if the file is not a manifest, and ``DataError`` if it is one that cannot be used.
    """
    title = printable(path.name)
    locator = Locator(path.parent, boundary)
    try:
        table = _load(path, locator)
        if "label" not in table.columns and needs_labels:
            others = f" (its other columns are {listed(table.ignored)})" if table.ignored else ""
            raise NoHeaderError(f"it has no 'label' column{others}")
        return _read_rows(table, title, locator, labelling)
    except DataError as error:
        raise type(error)(f"{title}: ", *error.args) from error


def _load(path: Path, locator: Locator) -> Table:
    if (size := path.stat().st_size) > limits.MAX_MANIFEST_BYTES:
        raise NoHeaderError(f"it is too large for a manifest: {over_limit(size, limits.MAX_MANIFEST_BYTES)}")
    # The right code page is the one in which the files exist.
    tables = map(parse_table, possible_texts(path.read_bytes()))
    best = next(tables)
    for table in tables:
        missing = _missing_files(best, locator)
        if missing == 0:
            break
        if _missing_files(table, locator) < missing:
            best = table
    return best


def _missing_files(table: Table, locator: Locator) -> int:
    names = [name for row in table.rows if not (name := row.cells.get("path", "")).isascii()][:200]
    found = 0
    for name in names:
        with suppress(NotLocatedError):
            locator.find(name)
            found += 1
    return len(names) - found


def _value(row: Row, column: str) -> str | None:
    cell = row.cells.get(column)
    return None if cell is None or fold(cell) in _MISSING or _SPREADSHEET_ERROR.fullmatch(fold(cell)) else cell


def _canonical(label: str) -> str:
    """One spelling for `Crack` and `crack`, and for `1`, `1.0` and `1,0`."""
    number = _NUMBER.fullmatch(fold(label))
    return f"{float(number[1].replace(',', '.')) + 0.0:.15g}" if number else " ".join(fold(label).split())


def _kinds(first_lines: Mapping[str, int], labelling: Labelling) -> dict[str, str | None]:
    """The kind of anomaly that each label stands for, or None."""
    if labelling.all_normal:
        return dict.fromkeys(first_lines)
    named = tuple(_canonical(name) for name in labelling.normal)
    for is_code, given in ((_NUMBER.fullmatch, ("0", "1")), (_YES_OR_NO.__contains__, ())):
        unclear = [label for label in first_lines if is_code(label) and label not in given]
        if unclear and not any(map(is_code, named)):
            raise DataError(
                f"line {first_lines[unclear[0]]} has the label '{unclear[0]}', which could be normal or anomalous. "
                "Use 0 for normal and 1 for anomalous, or name the normal label with ",
                Option("normal"),
            )
    by_convention = not any(map(_NUMBER.fullmatch, named))
    for label, line in first_lines.items():
        if "0" in first_lines and label not in ("0", *named) and _STRAY_ZERO.search(label):
            raise DataError(f"line {line} has the label '{label}', which is ambiguous; write 0 if the image is normal")
    Labelling(named).check_names_exist(first_lines, "label")
    labelling = replace(labelling, normal=(*named, "0") if by_convention and "0" in first_lines else named)
    labelling.check_classes(first_lines, "label")
    return {
        label: None if labelling.is_normal(label) else "anomalous" if label == "1" else label for label in first_lines
    }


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
            if reason := litter([path.name]):
                skip(row, reason)
                continue
            label = _canonical(label or "")
            first_lines.setdefault(label, row.line)
            by_file[os.path.realpath(path)].append((row, path, label))

    kinds = _kinds(first_lines, labelling) if first_lines else {}
    samples: list[Sample] = []
    by_label = defaultdict(list)
    for mentions in by_file.values():
        (row, path, label), *repeats = mentions
        if len({kinds[label] is None for _, _, label in mentions}) > 1:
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
        samples.append(
            Sample(path, locator.name(path), kinds[label], mask, _value(row, "group"), _value(row, "variant"))
        )
        by_label[label].append(samples[-1])

    in_order = [entry for _, entry in sorted(skipped, key=lambda pair: pair[0])]
    return Dataset(samples, in_order, _readings(title, by_label, table.ignored))


def _readings(title: str, by_label: Mapping[str, list[Sample]], ignored: Sequence[str]) -> list[str]:
    lines = [reading(f"{title}, label '{label}'" if label else title, by_label[label]) for label in sorted(by_label)]
    return [*lines, f"{title}: columns not used: {listed(ignored)}"] if ignored else lines
