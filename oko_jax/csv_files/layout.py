"""Find a CSV file's separator, header and decimal mark from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from oko_jax.csv_files.numbers import decimal_mark, is_number
from oko_jax.errors import InputError

_SAMPLE_LINES = 100
_SAMPLE_CELLS = 2000


class Layout(NamedTuple):
    separator: str
    names: list[str | None]  # None for a column with neither a name nor values
    decimal_mark: str | None
    header_lines: int  # up to and including the header, as are the bytes
    header_bytes: int


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The file's content, unpacked if it is compressed."""
    with pa.input_stream(path) as stream:
        try:
            yield stream
        except OSError as error:  # Arrow's, for a damaged archive, name no file
            raise InputError(f"{path} cannot be read: {error}") from None


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
    with open_bytes(path) as stream, io.TextIOWrapper(stream, "utf-8", errors, newline="") as text:
        yield text


def records(lines: Iterator[str] | Sequence[str], separator: str) -> Iterator[Record]:
    """The rows that are not empty, with their line numbers and trimmed cells."""
    reader, line = csv.reader(lines, delimiter=separator), 0
    # A wrong separator or a stray quote can make one cell longer than the csv module allows.
    with suppress(csv.Error):
        for cells in reader:
            if any(trimmed := list(map(str.strip, cells))):
                yield Record(line + 1, reader.line_num, trimmed)
            line = reader.line_num


def not_utf8(path: Path) -> InputError:
    return InputError(f'{path} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"')


def find_layout(path: Path, expected: Sequence[str]) -> Layout:
    try:
        with open_text(path) as text:
            raw = list(islice(text, _SAMPLE_LINES))
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    lines = [line.removeprefix("\ufeff") for line in raw]
    if any("\0" in line for line in lines):
        raise not_utf8(path)
    separator, rows = _split(lines)
    if not rows:
        raise InputError(f"{path} is empty")
    width = _usual_width(rows)
    position = _find_header(rows, width, expected)
    header, body = rows[position], [row.cells for row in rows[position + 1 :]]
    names = _column_names(header.cells, body, width)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path}, line {header.first_line}: two columns are named {repeated[0]!r}")
    mark = decimal_mark(islice((cell for cells in body for cell in cells), _SAMPLE_CELLS))
    size = len("".join(raw[: header.last_line]).encode())
    return Layout(separator, names, mark, header.last_line, size)


def _usual_width(rows: Sequence[Record]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows))
    return widths.most_common(1)[0][0] if rows else 0


def _split(lines: Sequence[str]) -> tuple[str, list[Record]]:
    """The separator that gives most rows of one width. A comma loses ties: it may be decimal."""
    text = "".join(lines)
    splits = {mark: list(records(lines, mark)) for mark in "\t;|," if mark in text}

    def regular_rows(separator: str) -> int:
        width = _usual_width(splits[separator])
        return sum(len(row.cells) == width > 1 for row in splits[separator])

    best = max(splits, key=regular_rows, default=None)
    whole = [line.strip() for line in lines if line.strip()]
    decimals = all(re.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", line) for line in whole[1:])
    if best and regular_rows(best) and not (decimals and "," not in whole[0]):
        return best, splits[best]
    spaced = list(records(lines, " "))  # R's write.table
    if len(spaced) > 1 and len(spaced[0].cells) > 1 and _usual_width(spaced) > 1:
        return " ", spaced
    return "\t", list(records(lines, "\t"))


def _find_header(rows: Sequence[Record], width: int, expected: Sequence[str]) -> int:
    """Skip titles and notes, which fill few cells even where a spreadsheet pads them."""
    cells = [row.cells for row in rows]
    used = len({i for row in cells if len(row) == width for i, cell in enumerate(row) if cell})
    full = [
        position
        for position, row in enumerate(cells)
        if (len(row) >= width - 1 and sum(map(bool, row)) + (not row[0]) > used / 2)
    ] or [0]
    # A title can be as wide as the table. Then only the names that the caller expects tell.
    for position, row in enumerate(cells[: full[0] + 5]):
        if any(fnmatchcase(cell.lower(), name.lower()) for cell in row for name in expected):
            return position
        if len(row) == width and position >= full[0] and any(map(is_number, row)):
            break
    first = next((position for position in full if len(cells[position]) >= width), full[0])
    # R leaves its row names without a heading, so the first full row may already be data.
    if first and len(cells[first - 1]) == width - 1 and any(map(is_number, cells[first])):
        return first - 1
    return first


def _column_names(header: list[str], body: list[list[str]], width: int) -> list[str | None]:
    body = [cells for cells in body if len(cells) == width]
    if len(header) == width - 1 and body:
        if not any(cells[-1] for cells in body):
            header = [*header, ""]
        elif len({cells[0] for cells in body}) == len(body):
            header = ["", *header]
    elif not any(header[width:]):
        header = header[:width]

    def unnamed(position: int) -> str | None:
        if not any(any(cells[position : position + 1]) for cells in body):
            return None
        return f"Unnamed: {position}" if position else ""

    return [name or unnamed(position) for position, name in enumerate(header)]
