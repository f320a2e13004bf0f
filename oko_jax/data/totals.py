"""The rows of totals that a spreadsheet leaves at the foot of a table."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, takewhile

import numpy as np

from oko_jax.csv_files import CsvFile, Rows
from oko_jax.csv_files.numbers import is_number
from oko_jax.data.columns import is_id_name

_CAPTION = re.compile(
    r"(?i)((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|mean|average|count)\s*:?"
)
_MOST_ROWS, _COLUMNS_SUMMED, _ROWS_GLANCED_AT = 4, 20, 100
# Without a caption, a sum of fewer numbers than this is too easily met by chance.
_FEWEST_TERMS = 5
_ROUNDING = 0.01


def table_rows(file: CsvFile, whole: bool) -> Iterator[Rows]:
    """A file's rows, in one piece or in chunks, without any totals below them."""
    chunks = iter([file.read()]) if whole else file.chunks()
    last = next(chunks)
    for following in chunks:
        yield last
        last = following
    if count := _count_totals(last):
        rows = "row is" if count == 1 else f"{count} rows are"
        warnings.warn(f"{file.path}: the last {rows} left out, as totals", stacklevel=2)
        last = replace(last, table=last.table[:-count])
    if len(last):
        yield last


def _count_totals(rows: Rows) -> int:
    """A caption alone is no proof: in a column of categories, "total" may be one of them."""
    foot = range(len(rows) - 1, max(len(rows) - _MOST_ROWS, not rows.start) - 1, -1)
    captioned = list(takewhile(lambda row: _caption_column(rows, row) is not None, foot))
    for count, row in reversed(list(enumerate(captioned, start=1))):
        name = _caption_column(rows, row) or ""
        codes = rows.distinct(name)[1]
        if (codes[:row] == codes[row]).any():
            continue
        above = _cells(rows, row - 1)[name] if row else ""
        # Among identifiers that are words, "count" may be one of them.
        out_of_place = is_number(above) or (is_id_name(name) and not above.isalpha())
        if out_of_place or any(_sums(rows, row, fewest_terms=2)):
            return count
    return int(bool(foot) and _is_bare_sum(rows, foot[0]))


def _is_bare_sum(rows: Rows, row: int) -> bool:
    cells = _cells(rows, row)
    if len(cells) < 2 or not all(map(is_number, filter(None, cells.values()))):
        return False
    # Most files end in an ordinary row, which shows without adding up the rest.
    near = replace(rows, table=rows.table[max(0, row - _ROWS_GLANCED_AT) :])
    columns = (near.try_numbers(name)[0] for name in _numbers(cells))
    if not any(0 < np.nansum(np.abs(c)) / 2 <= c[-1] * (1 + _ROUNDING) for c in columns):
        return False
    return all(_sums(rows, row, fewest_terms=0)) and any(_sums(rows, row, _FEWEST_TERMS))


def _sums(rows: Rows, row: int, fewest_terms: int) -> np.ndarray:
    """For each number in a row, whether it is the sum of that many or more above it."""
    names = _numbers(_cells(rows, row))
    earlier = rows.file.chunks() if rows.start else ()
    above = chain(
        takewhile(lambda chunk: chunk.start < rows.start, earlier),
        [replace(rows, table=rows.table[:row])] if row else [],
    )
    sums, terms = np.zeros((2, len(names)))
    for chunk in above:
        for place, name in enumerate(names):
            values = np.nan_to_num(chunk.try_numbers(name)[0], posinf=0, neginf=0)
            sums[place] += values.sum()
            terms[place] += np.count_nonzero(values)
    stated = [rows.try_numbers(name)[0][row] for name in names]
    return np.isclose(sums, stated, rtol=_ROUNDING) & (terms >= fewest_terms)


def _caption_column(rows: Rows, row: int) -> str | None:
    texts = [(name, cell) for name, cell in _cells(rows, row).items() if re.search(r"\w", cell)]
    return texts[0][0] if texts and _CAPTION.fullmatch(texts[0][1]) else None


def _cells(rows: Rows, row: int) -> dict[str, str]:
    return {name: cell.strip() for name, cell in rows.table[row : row + 1].to_pylist()[0].items()}


def _numbers(cells: dict[str, str]) -> list[str]:
    return [name for name, cell in cells.items() if is_number(cell)][:_COLUMNS_SUMMED]
