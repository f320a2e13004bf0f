"""Rows as tables: one for each part, and a ranking of the gaps."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from experiments.benchmarks.cases import Row
from experiments.benchmarks.timing import format_seconds, print_markdown

GOAL = 2.0
_BASELINES_RANKED = 10


def print_rows(rows: Sequence[Row]) -> None:
    """A line for each name and a column for each input. A lead over a peer is bold."""
    inputs = list(dict.fromkeys(row.input for row in rows))
    lines: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        lines[row.name][row.input] = row
    print_markdown(
        ["", *inputs, "First call", "Peak", "Beside"],
        (
            [
                name,
                *(format_cell(cells[label]) if label in cells else "" for label in inputs),
                _span(row.first for row in cells.values()),
                _largest_bytes(row.peak for row in cells.values()),
                ", ".join(dict.fromkeys(row.rival for row in cells.values() if row.rival)),
            ]
            for name, cells in lines.items()
        ),
    )
    noted = defaultdict(list)
    for row in rows:
        noted[row.note].append(f"{row.name} ({row.input})")
    for note, places in noted.items():
        if note:
            print(f"- {note}: {', '.join(places[:3])}{', ...' * (len(places) > 3)}\n")


def gaps(rows: Iterable[Row]) -> list[Row]:
    """Every peer not beaten twice over, then the rows furthest from a baseline; worst first."""
    ranked = sorted((row for row in rows if row.rival), key=lambda row: row.lead)
    worst_by_name: dict[str, Row] = {}
    for row in ranked:
        if not row.is_peer and row.lead < 1:
            worst_by_name.setdefault(row.name, row)
    short = [row for row in ranked if row.is_peer and row.lead < GOAL]
    return short + list(worst_by_name.values())[:_BASELINES_RANKED]


def print_gaps(rows: Sequence[Row]) -> None:
    raced = [row for row in rows if row.is_peer]
    won = sum(row.lead >= GOAL for row in raced)
    print(f"{won} of {len(raced)} races with a peer are won by {GOAL:g}x or more.\n")
    print_markdown(
        ["", "Input", "Time", "Beside", "Its time"],
        (
            [row.name, row.input, format_cell(row), row.rival, format_seconds(row.rival_seconds)]
            for row in gaps(rows)
        ),
    )


def format_cell(row: Row) -> str:
    if not row.rival:
        return format_seconds(row.warm)
    # Rounded down, so that 1.96 does not pass for 2.
    digits = max(0, 1 - math.floor(math.log10(row.lead)))
    lead = f"{math.floor(row.lead * 10**digits) / 10**digits:.{digits}f}x"
    return f"{format_seconds(row.warm)} " + (f"**{lead}**" if row.is_peer else f"({lead})")


def _span(seconds: Iterable[float]) -> str:
    known = sorted(value for value in seconds if not math.isnan(value))
    return " to ".join(dict.fromkeys(map(format_seconds, known[:1] + known[-1:])))


def _largest_bytes(sizes: Iterable[float]) -> str:
    known = [size for size in sizes if not math.isnan(size)]
    return f"{max(known) / 1e6:,.0f} MB" if known else ""
