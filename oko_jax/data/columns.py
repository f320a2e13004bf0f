"""What a table's columns hold: numbers, text, dates, or identifiers, which are never features."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oko_jax.csv_files import match_name
from oko_jax.data import dates
from oko_jax.errors import InputError
from oko_jax.wording import some

_ID_NAME = re.compile(
    r"(?i:|unnamed: 0|index|idx|row|row[ _.]?(names?|number)|(.*[ _.-])?(id|uuid|guid)|id[ _.-].*)"
    r"|.*[a-z](Id|ID)"
)
# With fewer rows, a measurement can be all different by chance.
_ROWS_TO_JUDGE = 30
_DATE_KINDS = "oko_jax date kinds"


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def check_names_differ(table: Any) -> None:
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise InputError(f"the table has more than one column called {some(repeated.unique())}")


def feature_columns(table: Any, labels: Any = None, where: dates.Where | None = None) -> Any:
    """The table without its identifiers, and with numbers and dates typed as such."""
    check_names_differ(table)
    table, kinds = table.infer_objects(), {}
    for name, dtype in table.dtypes.items():
        if (
            dtype.kind not in "biuf"
            and not is_id_name(str(name))
            and dates.holds_dates(table[name])
        ):
            table[name], kinds[name] = dates.read_dates(table[name], where=where)
    if identifiers := _find_identifiers(table, labels):
        table = table.drop(columns=identifiers)
    table.attrs = {_DATE_KINDS: kinds}
    return table


def column_kinds(table: Any) -> dict[str, str]:
    """Each column's kind: "number", "text" or a kind of date."""

    def kind(name: str, code: str) -> str:
        if code == "M":
            return table.attrs.get(_DATE_KINDS, {}).get(name, dates.DATE)
        return "number" if code in "biuf" else "text"

    return {name: kind(name, dtype.kind) for name, dtype in table.dtypes.items()}


def training_columns(table: Any, kinds: Mapping[str, str], origin: object) -> Any:
    """The columns that a model was trained on, in that order, and with their dates read."""
    names = match_columns(kinds, list(table.columns), origin)
    table = table[list(names.values())].set_axis(list(names), axis=1)
    for name, kind in kinds.items():
        if dates.is_date(kind):
            table[name] = dates.read_dates(table[name], kind)[0]
    return table


def as_floats(column: Any) -> np.ndarray:
    """A column of any type of number as float64, with NaN for its gaps."""
    if column.dtype == np.float64:  # pandas would search it for gaps to replace
        return column.values
    return column.to_numpy(np.float64, na_value=np.nan)


def _find_identifiers(table: Any, labels: Any) -> list[Any]:
    """The columns that name or number rows. In a file sorted by class, they give the label away."""
    found = []
    for name, column in table.items():
        if column.dtype.kind == "f" and _has_fractions(as_floats(column)):
            continue
        values, numeric = column.dropna() if column.hasnans else column, column.dtype.kind in "biuf"
        distinct, many = values.nunique(), len(values) >= _ROWS_TO_JUDGE
        if is_id_name(str(name)):
            advice = "if it marks related rows, name it as the group; to use it, rename it"
            reason = f"its name is an identifier's; {advice}" if distinct < len(values) else ""
        elif values.dtype.kind == "M":
            if not (many and labels is not None and _separates_classes(column, labels)):
                continue
            reason = "each class has its own period, as if the classes were collected in turn"
        elif many and numeric and distinct == len(values) > (values.max() - values.min()) / 2:
            reason = "it numbers the rows"
        elif many and not numeric and distinct > 0.9 * len(values):
            reason = "nearly every row has a different text"
        else:
            continue
        found.append(name)
        if reason:
            warnings.warn(f"column {name!r} is not used as a feature: {reason}", stacklevel=2)
    if len(found) == table.shape[1]:
        raise InputError("the table has no feature columns, only labels and identifiers")
    return found


def _has_fractions(values: np.ndarray) -> bool:
    return any((np.floor(part) < part).any() for part in (values[:100], values))


def _separates_classes(moments: Any, labels: np.ndarray) -> bool:
    periods = moments.groupby(labels).agg(["min", "max"]).dropna().sort_values("min").to_numpy()
    return len(periods) > 1 and bool((periods[:-1, 1] < periods[1:, 0]).all())


def match_columns(wanted: Iterable[str], present: Sequence[str], origin: object) -> dict[str, str]:
    """Each training column's name among `present`, which may be in any order and hold more."""
    exact = set(present)
    matches = {name: name if name in exact else match_name(name, present) for name in wanted}
    if missing := [name for name, match in matches.items() if match is None]:
        used = set(matches.values())
        others = [name for name in present if name not in used]
        raise InputError(
            f"{origin} lacks columns that the model was trained on: {some(missing)}"
            + (f"; it has others that the model does not use: {some(others)}" if others else "")
        )
    return {name: match for name, match in matches.items() if match is not None}
