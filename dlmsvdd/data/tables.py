"""Parse a manifest's text, CSV or JSON Lines, into numbered rows."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from dlmsvdd.data.listing import IMAGE_SUFFIXES
from dlmsvdd.data.vocabulary import fold, listed
from dlmsvdd.errors import DataError

_COLUMNS = {  # each column's own name first: it wins over the others
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class"),
    "mask": ("mask", "maskpath"),
    "group": ("group",),
    "variant": ("variant",),
}
_DELIMITERS = "\t|;,"  # the first is preferred: the last are likelier to be part of a column's name
_HEADER_WITHIN = 50  # rows
_END = "\ue000"  # a last line that only an unclosed quote can swallow


class NoHeaderError(DataError):
    """The text is not a manifest at all."""


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str] = field(default_factory=dict)  # by the names in _COLUMNS; blank cells are absent
    problem: str | None = None


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    columns: set[str]
    ignored: list[str]  # headers that mean nothing here


def parse_table(text: str) -> Table:
    """Parse CSV or JSON Lines. The content decides which, since uploads and exports are often misnamed."""
    if re.match(r"\s*\[\s*\{", text):
        raise NoHeaderError("it is one JSON array; a manifest has one JSON object on each line")
    if re.search(r'(?m)^[ \t]*\{\s*"[^"]', text[:10_000]):
        return _parse_json_lines(text)
    try:
        return _parse_csv(text)
    except csv.Error as error:
        raise DataError(f"it cannot be read as CSV ({error}); look for a quote that is not closed") from error


def _clean(cell: str) -> str:
    cell = cell.strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell  # how exports keep leading zeros


def _positions(headers: list[str]) -> dict[str, list[int]]:
    """Map each known column to the positions of the headers that name it."""
    keys = [re.sub(r"[\W_]", "", fold(header)) for header in headers]
    best = {column: next((name for name in names if name in keys), None) for column, names in _COLUMNS.items()}
    return {column: [i for i, key in enumerate(keys) if key == name] for column, name in best.items() if name}


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield (first line, cells) for each row that is not blank."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for record in reader:
        cells = [_clean(cell) for cell in record]
        if any(cells):
            yield line, cells
        line = reader.line_num + 1


def _header_rank(cells: list[str]) -> int:
    """Count the known columns in a row, so that a title such as "File" loses to the header below it."""
    positions = _positions(cells)
    return len(positions) if "path" in positions else 0


def _delimiter(head: str) -> str:
    """Sniff the header line alone. Titles, decimal commas and lists in cells would mislead the sniffer."""
    lines = list(islice((line for line in head.splitlines() if line.strip(f'{_DELIMITERS} "')), _HEADER_WITHIN))
    ranks = [_header_rank(re.split(f"[{_DELIMITERS}]", line)) for line in lines]
    if not any(ranks):
        found = f"its first line is {lines[0].strip()[:80]!r}" if lines else "it is empty"
        raise NoHeaderError(f"it has no header row with the columns 'path' and 'label'; {found}")
    header = re.sub(r"\s*([|;,])\s*", r"\1", lines[ranks.index(max(ranks))][:1000])  # without padding
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(header, _DELIMITERS).delimiter
    except csv.Error:  # a single column
        return ","


def _swallows_rows(cell: str, delimiter: str) -> bool:
    """Tell a cell with a line break from rows that two stray quotes have joined: those name an image file."""
    return "\n" in cell and delimiter in cell and any(suffix in cell.lower() for suffix in IMAGE_SUFFIXES)


def _parse_csv(text: str) -> Table:
    head = text[:100_000]
    delimiter = _delimiter(head)
    header_line, headers = max(islice(_records(head, delimiter), _HEADER_WITHIN), key=lambda row: _header_rank(row[1]))
    if not _header_rank(headers):  # not NoHeaderError, after which a folder would be read without its labels
        raise DataError(f"its header cannot be split at {delimiter!r}; put quotes round names that hold a delimiter")
    positions = _positions(headers)
    for column, places in positions.items():
        if len(places) > 1:
            raise DataError(f"line {header_line} has {len(places)} columns named '{column}'")

    rows = []
    for line, record in _records(f"{text}\n{_END}", delimiter):
        if line <= header_line or record in (headers, [_END]):  # joined files repeat their header
            continue
        cells = {column: record[i] for column, (i,) in positions.items() if i < len(record) and record[i]}
        if record[-1].endswith(_END) or any(_swallows_rows(cell, delimiter) for cell in cells.values()):
            raise DataError(f"line {line} has a quote that is not closed")
        shifted = any(record[len(headers) :])
        problem = f"it has more cells than the header; put quotes round any that holds {delimiter!r}"
        rows.append(Row(line, cells, problem if shifted else None))
    known = {i for (i,) in positions.values()}
    return Table(rows, set(positions), [header for i, header in enumerate(headers) if header and i not in known])


def _parse_json_lines(text: str) -> Table:
    rows = []
    columns: set[str] = set()
    ignored: dict[str, None] = {}  # an ordered set
    for line, source in enumerate(io.StringIO(text, newline=None), start=1):
        if not source.strip():
            continue
        try:
            record = json.loads(source.strip().removesuffix(","))
        except (ValueError, RecursionError) as error:
            rows.append(Row(line, problem=f"it is not valid JSON ({getattr(error, 'msg', 'too long or too deep')})"))
            continue
        if not isinstance(record, dict):
            rows.append(Row(line, problem="it is not a JSON object"))
            continue
        keys = list(record)
        chosen = {column: keys[places[0]] for column, places in _positions(keys).items()}
        columns.update(chosen)
        ignored.update(dict.fromkeys(_encodable(key) for key in keys if key not in chosen.values()))
        values = {column: record[key] for column, key in chosen.items() if record[key] is not None}
        nested = [column for column, value in values.items() if isinstance(value, list | dict)]
        cells = {column: cell for column, value in values.items() if (cell := _clean(_encodable(str(value))))}
        rows.append(Row(line, cells, f"{listed(nested)} must be text or a number" if nested else None))
    if "path" not in columns:
        raise NoHeaderError("none of its lines is a JSON object with the keys 'path' and 'label'")
    return Table(rows, columns, list(ignored))


def _encodable(text: str) -> str:
    """Escape half a surrogate pair, which JSON can hold and UTF-8 cannot."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")
