"""What a table's columns are for: identifiers are never features."""

import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from oko_jax.csv_files import match_name
from oko_jax.data.labels import some
from oko_jax.errors import InputError

_ID_NAME = re.compile(
    r"(?i:|unnamed: 0|index|idx|row|row[ _.]?(names?|number)|(.*[ _.-])?(id|uuid|guid)|id[ _.-].*)"
    r"|.*[a-z](Id|ID)"
)
# With fewer rows, a measurement can be all different by chance.
_ROWS_TO_JUDGE = 30


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def feature_columns(table: Any) -> Any:
    """The table without its identifiers, and with numbers typed as numbers."""
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise InputError(f"the table has more than one column called {some(repeated.unique())}")
    table = table.infer_objects()
    return table.drop(columns=_find_identifiers(table))


def column_kinds(table: Any) -> dict[str, str]:
    return {name: "number" if t.kind in "biuf" else "text" for name, t in table.dtypes.items()}


def _find_identifiers(table: Any) -> list[Any]:
    """The columns that name or number rows. In a file sorted by class, they give the label away."""
    found = []
    for name, column in table.items():
        values = column.dropna()
        numeric = values.dtype.kind in "biuf"
        if values.dtype.kind == "f" and (values % 1 != 0).any():
            continue
        distinct, many = values.nunique(), len(values) >= _ROWS_TO_JUDGE
        if is_id_name(str(name)):
            advice = "if it marks related rows, name it as the group; to use it, rename it"
            reason = f"its name is an identifier's; {advice}" if distinct < len(values) else ""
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


def match_columns(wanted: Iterable[str], present: Sequence[str], origin: object) -> dict[str, str]:
    """Each training column's name among `present`, which may be in any order and hold more."""
    matches = {name: match_name(name, present) for name in wanted}
    if missing := [name for name, match in matches.items() if match is None]:
        others = [name for name in present if name not in matches.values()]
        raise InputError(
            f"{origin} lacks columns that the model was trained on: {some(missing)}"
            + (f"; it has others that the model does not use: {some(others)}" if others else "")
        )
    return {name: match for name, match in matches.items() if match is not None}
