"""A leading apostrophe keeps a spreadsheet from running a cell's text as a formula."""

import re
from typing import Any

import pyarrow.compute as pc

# Apostrophes already there are escaped too, so that reading gives back exactly what was written.
_FORMULA = r"'*(?: *[=+\-@]|[\t\r])"
_ESCAPED = f"^'({_FORMULA})"
_SIGNED_NUMBER = r"^ *[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def escape(cells: Any) -> Any:
    risky = pc.match_substring_regex(cells, f"^{_FORMULA}")
    if not pc.any(risky).as_py():
        return cells
    risky = pc.and_not(risky, pc.match_substring_regex(cells, _SIGNED_NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unescape(cells: Any) -> Any:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, _ESCAPED, r"\1")


def unescape_one(cell: str) -> str:
    return re.sub(_ESCAPED, r"\1", cell)
