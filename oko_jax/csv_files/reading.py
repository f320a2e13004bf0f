"""Read a CSV file as text, whole or in chunks, and turn columns into numbers on request."""

import csv
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oko_jax import arrays, limits
from oko_jax.csv_files import formulas
from oko_jax.csv_files.layout import (
    Layout,
    Record,
    find_layout,
    not_utf8,
    open_bytes,
    open_text,
    records,
)
from oko_jax.csv_files.numbers import encode, is_ambiguous, parse_numbers
from oko_jax.errors import InputError
from oko_jax.storage import PathLike
from oko_jax.threads import in_threads
from oko_jax.wording import some

_CHUNK_BYTES = 4 << 20
# Arrow pays for each column of each chunk, so a wide file that is read whole gets larger ones.
_COLUMNS_PER_CHUNK, _MOST_CHUNKS_JOINED = 250, 4
_SCAN_BYTES = 1 << 16
_ROWS_PER_BLOCK = 4096


def open_csv(path: PathLike, expected: Sequence[str] = ()) -> "CsvFile":
    """Read a file's header. `expected` names or patterns ("prob_*") help tell it from a title."""
    file = Path(path)
    if not file.is_file():
        raise InputError(f"{file} {'is not a file' if file.exists() else 'does not exist'}")
    layout = find_layout(file, expected)
    names = [name and formulas.unescape_one(name) for name in layout.names]
    return CsvFile(file, layout._replace(names=names))


def match_name(name: str, names: Sequence[str]) -> str | None:
    """`name` as `names` spells it, allowing for letter case and for spaces as underscores."""
    if name in names:
        return name
    wanted = _folded(name)
    alike = [other for other in names if _folded(other) == wanted]
    return alike[0] if len(alike) == 1 else None


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


@dataclass(frozen=True, eq=False)
class CsvFile:
    path: Path
    layout: Layout

    @cached_property
    def names(self) -> list[str]:
        """The columns in order. The row names of R and pandas are the column ""."""
        return [name for name in self.layout.names if name is not None]

    def find(self, name: str) -> str | None:
        return match_name(name, self.names)

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            listed = some(self.names, 20)
            raise InputError(f"{self.path} has no column {name!r}; its columns are {listed}")
        return found

    def read(self, numbers: Collection[str] = ()) -> "Rows":
        """All rows. Naming the columns that are only wanted as `numbers` saves time and memory."""
        limits.check_csv(self.path, len(self.names))
        table = self._tidy(self._read_table(set(numbers)))
        if not len(table):
            raise self._no_rows()
        return Rows(self, table, 0)

    def chunks(self) -> Iterator["Rows"]:
        """The rows a few megabytes at a time."""
        start = 0
        with self._explaining(), self._arrow_arguments(skip_blanks=True) as arguments:
            for batch in pyarrow.csv.open_csv(*arguments):
                if len(table := self._tidy(pa.Table.from_batches([batch]))):
                    yield Rows(self, table, start)
                    start += len(table)
        if not start:
            raise self._no_rows()

    def records(self) -> Iterator[Record]:
        """The rows with their line numbers. Slow: only messages need them."""
        with open_text(self.path, errors="replace") as text:
            rows = records(text, self.layout.separator)
            yield from (row for row in rows if row.first_line > self.layout.header_lines)

    def _read_table(self, numbers: set[str]) -> Any:
        """By the quickest way that succeeds. Only the last, which takes any file, finds faults."""
        for typed in [numbers, ()] if numbers and self.layout.decimal_mark != "," else [()]:
            with suppress(pa.ArrowInvalid), self._arrow_arguments(typed) as arguments:
                return pyarrow.csv.read_csv(*arguments)
        with self._explaining(), self._arrow_arguments(skip_blanks=True) as arguments:
            return pyarrow.csv.read_csv(*arguments)

    def _no_rows(self) -> InputError:
        return InputError(f"{self.path} has no rows below its header")

    @contextmanager
    def _body(self) -> Iterator[Any]:
        with open_bytes(self.path) as stream:
            stream.read(self.layout.header_bytes)
            yield stream

    @cached_property
    def _may_have_quotes(self) -> bool:
        """Without any, Arrow can cut the file at line ends, and need not read it on one thread."""
        with self._body() as stream:
            blocks = iter(partial(stream.read, _SCAN_BYTES), b"")
            return not stream.seekable() or any(b'"' in block for block in blocks)

    @contextmanager
    def _arrow_arguments(
        self, numbers: Collection[str] = (), skip_blanks: bool = False
    ) -> Iterator[tuple[Any, ...]]:
        """Skipping blank rows of the wrong width takes a callback, and so only this thread.

        A thread of Arrow's that still holds a callback when Python exits aborts the process.
        """
        layout = self.layout
        types = {
            str(position): pa.float64() if name in numbers else pa.string()
            for position, name in enumerate(layout.names)
        }

        def skip_if_blank(row: Any) -> str:
            return "error" if row.text.strip(f'{layout.separator} \t"') else "skip"

        joined = min(math.ceil(len(types) / _COLUMNS_PER_CHUNK), _MOST_CHUNKS_JOINED)
        size = _CHUNK_BYTES * (1 if skip_blanks else joined)
        with self._body() as stream:
            yield (
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=list(types), block_size=size, use_threads=not skip_blanks
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=self._may_have_quotes,
                    invalid_row_handler=skip_if_blank if skip_blanks else None,
                ),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except pa.ArrowInvalid as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> InputError:
        if "UTF8" in str(error):
            return not_utf8(self.path)
        if "Empty CSV" in str(error):
            return self._no_rows()
        self._check_quotes_close()
        if "straddl" in str(error):
            return self._row_too_long()
        width = len(self.layout.names)
        for row in self.records():
            if len(row.cells) != width:
                return InputError(
                    f"{self.path}, line {row.first_line}: the row has {len(row.cells)} cells, "
                    f"but the header on line {self.layout.header_lines} has {width}"
                )
        return InputError(f"{self.path} cannot be read as CSV: {error}")

    def _row_too_long(self) -> InputError:
        with open_text(self.path, errors="replace") as text:
            long = (n for n, line in enumerate(text, 1) if len(line.encode()) > _CHUNK_BYTES)
            line = next(long, None)  # there is none if quotes spread the row over many lines
        return InputError(
            f"{self.path}{f', line {line}' if line else ''}: a row is longer than the limit of "
            f"{_CHUNK_BYTES >> 20} MB; shorten or remove its long cells"
        )

    def _check_quotes_close(self) -> None:
        # Arrow lets an open quote in the last column swallow the rest of the file.
        if self._open_quote_line:
            raise InputError(f"{self.path}, line {self._open_quote_line}: a quote is never closed")

    @cached_property
    def _open_quote_line(self) -> int | None:
        with open_text(self.path, errors="replace") as text:
            reader, line = csv.reader(text, delimiter=self.layout.separator, strict=True), 0
            try:
                for _ in reader:
                    line = reader.line_num
            except csv.Error:
                return line + 1 if reader.line_num > line + 1 else None
        return None

    def _tidy(self, table: Any) -> Any:
        """Name the columns and drop the rows that hold nothing."""
        if len(table) and "\n" in str(table.column(-1)[-1].as_py()):
            self._check_quotes_close()
        filled = None
        for column in table.itercolumns():
            if column.type == pa.float64():  # then every row holds a number
                break
            has_text = pc.cast(pc.binary_length(pc.utf8_trim_whitespace(column)), pa.bool_())
            filled = has_text if filled is None else pc.or_(filled, has_text)
            if pc.all(filled).as_py():
                break
        else:
            table = table.filter(filled)
        kept = [position for position, name in enumerate(self.layout.names) if name is not None]
        return table.select(kept).rename_columns(self.names)


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of a file, from row `start` on. Columns are named as `file.names` spells them."""

    file: CsvFile
    table: Any
    start: int

    def __len__(self) -> int:
        return len(self.table)

    def where(self, row: int) -> str:
        """The file and line of one of these rows, for a message."""
        record = next(islice(self.file.records(), self.start + int(row), None), None)
        place = f"line {record.first_line}" if record else f"row {self.start + row + 1}"
        return f"{self.file.path}, {place}"

    def column(self, name: str) -> Any:
        """A column's text unchanged, as an Arrow array that `write_csv` takes."""
        return formulas.unescape(self.table[name].cast(pa.string()))

    def distinct(self, name: str) -> tuple[list[str], np.ndarray]:
        """A column's different texts, trimmed, and each row's position among them."""
        written, codes = encode(self.table[name].cast(pa.string()))
        values, merged = encode(pc.utf8_trim_whitespace(formulas.unescape(written)))
        return values.to_pylist(), codes if len(values) == len(written) else merged.take(codes)

    def text(self, name: str) -> np.ndarray:
        """A column's trimmed text, as an array of Python strings."""
        values, codes = self.distinct(name)
        return np.array(values, object)[codes]

    def try_numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """float64 [N], NaN where there is no number; and the rows that hold some other text."""
        return parse_numbers(self.table[name], self.file.layout.decimal_mark)

    def numbers(self, names: Iterable[str], *, allow_missing: bool = False) -> np.ndarray:
        """float64 [N, len(names)]. An empty or NA cell is an error, or NaN if allowed."""

        def parse(name: str) -> np.ndarray:
            values, bad = self.try_numbers(name)
            if not allow_missing:
                bad = np.flatnonzero(np.isnan(values))
            if bad.size:
                raise self.not_a_number(name, bad[0])
            return values

        def fill(block: slice) -> None:
            values[block].T[:] = [column[block] for column in columns] or 0

        names = list(names)
        table = self.table.select(names)
        if set(table.schema.types) == {pa.float64()}:  # read as numbers: only the layout changes
            values = _by_rows(table)
            if allow_missing or not np.isnan(values.min(initial=0)):
                return values
        columns = in_threads(parse, names)
        values = np.empty((len(self), len(columns)))
        # In blocks that stay in the cache, as each column is written with a stride.
        in_threads(fill, arrays.row_blocks(len(self), 1, _ROWS_PER_BLOCK))
        return values

    def not_a_number(self, name: str, row: int) -> InputError:
        cell = str(self.table[name][int(row)].as_py()).strip()
        problem = f"holds {cell!r}, which is not a number" if cell else "is empty"
        if is_ambiguous(cell):
            problem = f"holds {cell!r}, where the comma could mark decimals or thousands; write "
            problem += f"{cell.replace(',', '.')} or {cell.replace(',', '')}"
        return InputError(f"{self.where(row)}: column {name!r} {problem}")


def _by_rows(table: Any) -> np.ndarray:
    """A table of float64 as an [N, C] array, with no step in Python for each column."""
    values, batches = np.empty(table.shape), table.to_batches(_ROWS_PER_BLOCK)
    starts = np.cumsum([0, *map(len, batches)])

    def fill(index: int) -> None:
        values[starts[index] : starts[index + 1]] = batches[index].to_tensor(row_major=False)

    in_threads(fill, [index for index, batch in enumerate(batches) if len(batch)])
    return values
