"""Dates and times in a table's column, as people and spreadsheets write them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oko_jax.csv_files.numbers import GAPS
from oko_jax.errors import InputError

# A column's kind records how its training rows wrote 01/02/2024, if they showed that. If their
# years had two digits, it ends with the first year that those can mean.
DATE, DAY_FIRST, MONTH_FIRST = "date", "date, day first", "date, month first"
_FROM = ", from "

_YEAR = r"(?:\d{4}|\d\d)"
_EITHER_ORDER = rf"\d\d?/\d\d?/{_YEAR}|\d\d?-\d\d?-\d{{4}}"
# Each spelling of a day, and its formats once the separators are spaces.
_SPELLINGS = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": ("%Y %m %d",),
    r"\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d": ("%d %m %Y",),
    rf"\d\d?[- ][A-Za-z]{{3,9}}[- ]{_YEAR}": ("%d %b %Y", "%d %B %Y"),
    r"[A-Za-z]{3,9} \d\d?,? \d{4}": ("%b %d %Y", "%B %d %Y"),
}
_ORDERS = {DAY_FIRST: ("%d %m %Y",), MONTH_FIRST: ("%m %d %Y",)}
_DAY = "|".join([*_SPELLINGS, _EITHER_ORDER])
_MOMENT = rf"^(?P<day>{_DAY})[T, ]*(?P<time>(?:\d\d?:\d\d.*)?)$"
_GAPS = (*GAPS, "nat", "0000-00-00", "0000-00-00 00:00:00")
_SHORT_YEAR = re.compile(r"(?!\d{4})(.*\D)(\d\d)")
# Without this many years that a column leaves out, nothing shows where its century begins.
_UNUSED_YEARS = 10
_YEARS_AHEAD = 15
_SAMPLE = 100
# A column with more other text than this is not one of dates with mistakes in it.
_STRAY_SHARE = 0.2

Where = Callable[[int], str]


def is_date(kind: str) -> bool:
    return kind.startswith(DATE)


def holds_dates(column: Any) -> bool:
    if column.dtype.kind in "Mbiuf":
        return column.dtype.kind == "M"
    known = np.flatnonzero(~column.array.isna())
    sample = column.take(known[:: 1 + len(known) // _SAMPLE]).tolist()
    texts, match = [str(value).strip() for value in sample], re.compile(_MOMENT).match
    found = [match(text) for text in texts if text.lower() not in _GAPS]
    dates = sum(bool(m and any(_day(m["day"], order, 2000) for order in _ORDERS)) for m in found)
    return dates > (1 - _STRAY_SHARE) * len(found)


def read_dates(column: Any, kind: str = DATE, where: Where | None = None) -> tuple[Any, str]:
    """datetime64[s] [N], in UTC where a zone is given; and the kind that the column shows."""
    import pandas as pd  # slow to import, and only tables need it

    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("M8[s]"), kind

    def fault(row: int, problem: str) -> InputError:
        place = where(row) if where else f"row {column.index[row]}"
        return InputError(
            f"{place}: column {column.name!r} holds {cells[row].as_py()!r}, {problem}"
        )

    cells = pc.utf8_trim_whitespace(pa.array(column.astype("string").fillna(""), pa.string()))
    gaps = np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array(_GAPS)))
    parts = pc.extract_regex(cells, _MOMENT)
    (days, of_day), (times, of_time) = (_distinct(parts, name) for name in ("day", "time"))

    kind, _, saved_year = kind.partition(_FROM)
    first_year = int(saved_year) if saved_year else _first_year(days, column.name)
    orders = [kind] if kind in _ORDERS else list(_ORDERS)
    readings = {
        order: np.array([_day(day, order, first_year) for day in days], "M8[s]") for order in orders
    }
    orders.sort(key=lambda order: np.isnat(readings[order])[of_day].sum())
    best, other = (readings[order][of_day] for order in (orders[0], orders[-1]))
    moments = best + _times(times)[of_time]
    if (bad := np.flatnonzero(np.isnat(moments) & ~gaps)).size:
        order = orders[0].removeprefix(DATE) if np.isnat(best[bad[0]]) else ""
        either = re.match(_EITHER_ORDER, cells[bad[0]].as_py())
        raise fault(bad[0], f"which is not a date{order if either else ''}")
    differing = np.flatnonzero((best != other) & ~gaps)
    if differing.size and not np.isnat(other[differing]).any():
        both = " or ".join(str(reading[differing[0]])[:10] for reading in (best, other))
        raise fault(differing[0], f"which could be {both}; write its dates in that form")
    kind = orders[0] if differing.size else kind
    return moments, f"{kind}{_FROM}{first_year}" if first_year else kind


def _first_year(days: list[str], name: object) -> int:
    """Where the hundred years begin that centre on a column's two-digit years; 0 if it has none."""
    years = np.unique([int(short[2]) for day in days if (short := _SHORT_YEAR.fullmatch(day))])
    if not years.size:
        return 0
    steps = np.diff(years, append=years[0] + 100)
    if steps.max() <= _UNUSED_YEARS:
        raise InputError(f"column {name!r}: its years span about a century; write them in full")
    centre = int(years[steps.argmax()] + steps.max() // 2 + 50)
    latest = datetime.now().year + _YEARS_AHEAD
    return latest - (latest - centre) % 100 - 50


def _distinct(parts: Any, name: str) -> tuple[list[str], np.ndarray]:
    """Days and times repeat far more than their pairs, so each is parsed apart."""
    texts = pc.struct_field(parts, name).fill_null("")
    values = pc.unique(texts)
    return values.to_pylist(), np.asarray(pc.index_in(texts, value_set=values))


def _day(text: str, order: str, first_year: int) -> datetime | None:
    if short := _SHORT_YEAR.fullmatch(text):
        text = f"{short[1]}{first_year + (int(short[2]) - first_year) % 100}"
    text = re.sub(r"(?i)\bsept\b", "Sep", text)
    for spelling, formats in (_SPELLINGS | {_EITHER_ORDER: _ORDERS[order]}).items():
        for pattern in formats if re.fullmatch(spelling, text) else ():
            with suppress(ValueError):
                return datetime.strptime(re.sub(r"\W+", " ", text), pattern)
    return None


def _times(texts: list[str]) -> np.ndarray:
    """Each time of day as its distance from midnight, UTC."""
    import pandas as pd

    stamps = pd.Series([f"1970-01-01 {text or '00:00'}" for text in texts])
    moments = np.full(len(texts), "NaT", "M8[s]")
    for parser in ("ISO8601", "mixed"):  # the second, for the likes of 3:30 PM, is far slower
        rest = np.isnat(moments)
        parsed = pd.to_datetime(stamps[rest], format=parser, utc=True, errors="coerce")
        moments[rest] = read_dates(parsed)[0]
    return moments - np.datetime64(0, "s")
