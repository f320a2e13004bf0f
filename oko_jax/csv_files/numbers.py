"""Numbers as people write them: decimal commas, thousands marks, percentages, missing values."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

WRITTEN_GAPS = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
"""What programs write for a missing value. It is a gap in any column."""
GAPS = (*{gap.lower() for gap in WRITTEN_GAPS}, "none", "?", ".", "-", "\u2013", "\u2014")
"""In lower case, what is a gap among numbers or dates, but could be a category."""

_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# 1,234 and 1.234 could be either a thousand or one, so they say nothing about the decimal mark.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = {
    ".": re.compile(r"[-+]?(\d*|\d{1,3}([, \u00a0\u202f]\d{3})+)\.\d+([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d*|\d{1,3}([. \u00a0\u202f]\d{3})+),\d+([eE][-+]?\d+)?"),
}
_ACCOUNTANTS_MINUS = r"^(?:\((\D?[\d.,].*)\)|(\D?[\d.,].*)-)$"  # (1.5) and 1.5-
_UNITS = "$€£¥% \t\u00a0"
_SAMPLE = 200


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell.strip(_UNITS)) is not None


def is_ambiguous(cell: str) -> bool:
    return _AMBIGUOUS.fullmatch(cell.strip(_UNITS)) is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show to be the decimal one, if they show it."""
    texts = list(cells)
    for mark, spelling in _DECIMAL.items():
        marked = (text.strip(_UNITS) for text in texts if mark in text)
        if any(spelling.fullmatch(text) and not is_ambiguous(text) for text in marked):
            return mark
    return None


def to_numpy(column: Any) -> np.ndarray:
    # Arrow's own to_numpy imports pandas, which takes longer than reading a usual file.
    return np.from_dlpack(column.combine_chunks())


def encode(cells: Any) -> tuple[Any, np.ndarray]:
    """A column's different cells in the order that they appear, and each row's place among them."""
    coded = pc.dictionary_encode(cells).combine_chunks()
    return pa.chunked_array([coded.dictionary]), np.from_dlpack(coded.indices)


def parse_numbers(cells: Any, file_mark: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Cells -> float64 [N], NaN unless a number; and the rows that hold some other text."""
    none = np.empty(0, int)
    if cells.type == pa.float64():
        return to_numpy(cells), none
    if file_mark != "," and (values := _parse_plain(cells)) is not None:
        return values, none
    sample = cells[:_SAMPLE]
    mark = decimal_mark(sample.to_pylist()) or file_mark
    if 2 * len(pc.unique(sample)) < len(sample):  # categories: each is parsed once
        distinct, codes = encode(cells)
        values, is_text = _parse_any_spelling(distinct, mark)
        return values.take(codes), np.flatnonzero(is_text.take(codes))
    only_commas = mark == "," and not pc.any(pc.match_substring(cells, ".")).as_py()
    if only_commas and (values := _parse_plain(pc.replace_substring(cells, ",", "."))) is not None:
        return values, none
    values, is_text = _parse_any_spelling(cells, mark)
    return values, np.flatnonzero(is_text)


def _parse_plain(cells: Any) -> np.ndarray | None:
    """Numbers and gaps as programs write them, much faster than any spelling; or else None."""

    def fill_gaps(cells: Any) -> Any:
        return pc.if_else(pc.is_in(cells, pa.array(WRITTEN_GAPS)), "nan", cells)

    for prepare in (lambda cells: cells, fill_gaps):
        with suppress(pa.ArrowInvalid):
            pc.cast(prepare(cells[:_SAMPLE]), pa.float64())  # Arrow gives up only after a chunk
            return to_numpy(pc.cast(prepare(cells), pa.float64()))
    return None


def _parse_any_spelling(cells: Any, mark: str | None) -> tuple[np.ndarray, np.ndarray]:
    cells = pc.utf8_trim_whitespace(cells)
    missing = pc.is_in(pc.utf8_lower(cells), pa.array(GAPS))
    text = pc.utf8_trim(pc.replace_substring(cells, "\u2212", "-"), _UNITS)
    if pc.any(pc.or_(pc.starts_with(text, "("), pc.ends_with(text, "-"))).as_py():
        text = pc.utf8_trim(pc.replace_substring_regex(text, _ACCOUNTANTS_MINUS, r"-\1\2"), _UNITS)
    text = pc.replace_substring_regex(text, r"^([-+])[$€£¥]", r"\1")
    if mark is None:
        telling = pc.match_substring_regex(text, r"\d,\d")
        mark = decimal_mark(text.filter(telling)[:_SAMPLE].to_pylist())
    text = _without_thousands_marks(text, mark)
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    valid = pc.match_substring_regex(text, _PLAIN)
    values = to_numpy(pc.cast(pc.if_else(valid, text, "nan"), pa.float64()))
    values = np.where(pc.match_substring_regex(cells, r"%[-)]?$").to_numpy(), values / 100, values)
    return values, ~pc.or_(valid, missing).to_numpy()


def _without_thousands_marks(text: Any, mark: str | None) -> Any:
    thousands = r"[ '\x{a0}\x{202f}" + {",": ".]", ".": ",]", None: "]"}[mark]
    fraction = rf"([{mark or '.'}]\d+)?"
    grouped = pc.match_substring_regex(
        text, rf"^[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+{fraction}$"
    )
    if not pc.any(grouped).as_py():
        return text
    return pc.if_else(grouped, pc.replace_substring_regex(text, thousands, ""), text)
