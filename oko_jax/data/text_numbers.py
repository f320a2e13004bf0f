"""Whether a column of text is one of numbers, for files and DataFrames alike."""

from typing import Any

import numpy as np
import pyarrow as pa

from oko_jax.csv_files.numbers import is_ambiguous, parse_numbers
from oko_jax.data.columns import is_id_name
from oko_jax.errors import InputError

# A column with no more text than this is a column of numbers with mistakes in it.
_STRAY_TEXT_SHARE = 0.2
_FEW_CODES = 10


def has_mistakes(name: str, values: np.ndarray, text_cells: int, words: Any) -> bool:
    """Whether the `words`, which fill that many cells among `values`, should have been numbers."""
    numbers = values[~np.isnan(values)]
    stray = text_cells <= _STRAY_TEXT_SHARE * (len(numbers) + text_cells)
    # Ticket and part numbers mix numbers with text too, but their text is of many kinds.
    identifiers = is_id_name(name) or len(words) > _FEW_CODES
    return (stray and _are_measured(numbers) and not identifiers) or all(map(is_ambiguous, words))


def with_numbers_read(table: Any) -> Any:
    """One `?` or `%` makes pandas read a column as text. Such columns become numbers.

    Text that is nothing but digits, such as postcodes, and categoricals were made so on purpose.
    """
    table = table.infer_objects()
    for name, dtype in table.dtypes.items():
        if dtype.kind != "O" or dtype == "category":
            continue
        texts, values, text_rows = _parse(table[name])
        if text_rows.size:
            if has_mistakes(name, values, len(text_rows), texts.iloc[text_rows].unique()):
                raise _not_a_number(texts, text_rows[0], "; make it a gap, or use a categorical")
        elif _are_measured(values[~np.isnan(values)]) and not texts.str.fullmatch(r"\d*").all():
            table[name] = values
    return table


def as_numbers(column: Any) -> Any:
    """A column that held numbers in training, whatever type it has now."""
    if (column := column.infer_objects()).dtype.kind != "O":
        return column
    texts, values, text_rows = _parse(column)
    if text_rows.size:
        raise _not_a_number(texts, text_rows[0], ", though it held numbers in training")
    return values


def _are_measured(numbers: np.ndarray) -> bool:
    """Categories such as 0, 1, 2 and "3+" hold a few whole numbers."""
    return len(np.unique(numbers)) > _FEW_CODES or bool((numbers != np.round(numbers)).any())


def _parse(column: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    texts = column.astype("string").fillna("")
    return texts, *parse_numbers(pa.chunked_array([pa.array(texts, pa.string())]), None)


def _not_a_number(texts: Any, row: int, more: str) -> InputError:
    cell = texts.iloc[row]
    return InputError(f"column {texts.name!r} holds {cell!r} in row {row}, not a number{more}")
