"""One table, shown on a page or in a terminal."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

MISSING = "-"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Table:
    """Cells are text or numbers. The first `label_columns` columns name the row."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    label_columns: int = 1
    bold: Collection[tuple[int, int]] = ()  # (row, column) of the cells to stress

    def text_rows(self) -> list[list[str]]:
        return [[format_cell(cell) for cell in row] for row in self.rows]


def format_cell(value: object) -> str:
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        return MISSING if math.isnan(value) else f"{float(value):.4f}"
    return MISSING if value is None else str(value)


def printable(text: str) -> str:
    """Text from a user's file, without the characters that a terminal would act on."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def shorten(name: str, length: int = 32) -> str:
    """A name that fits in a figure. The middle goes, as long names often share a beginning."""
    name, half = printable(name), length // 2 - 1
    return name if len(name) <= length else f"{name[:half]}…{name[-half:]}"


def format_table(table: Table) -> str:
    """Aligned plain text. Cells are never cut or wrapped, so that no digit is lost in a log."""
    lines = [[printable(cell) for cell in row] for row in (table.header, *table.text_rows())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    body = [
        "  ".join(
            cell.ljust(width) if column < table.label_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]
    return "\n".join([*body, table.caption] if table.caption else body)


def print_table(table: Table) -> None:
    print(format_table(table))
