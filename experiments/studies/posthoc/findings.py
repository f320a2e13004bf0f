"""What every post-hoc study finds about a source, and the parts of a page that show it."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oko_jax.report.page import Page
from oko_jax.report.tables import Table

_MOST_WARNINGS = 30


@dataclass(frozen=True)
class Findings:
    name: str
    shape: tuple[int, ...]
    splits: int
    warnings: Sequence[str]


@contextmanager
def collected_warnings() -> Iterator[Callable[[], list[str]]]:
    """Yields a function that lists each warning so far once. Fits on few rows repeat them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield lambda: list(dict.fromkeys(str(warning.message) for warning in caught))


def add_warnings(page: Page, found: Findings) -> None:
    if shown := [[warning] for warning in found.warnings[:_MOST_WARNINGS]]:
        summary = f"Warnings from fitting ({len(shown)} of {len(found.warnings)})"
        page.table(Table(["Warning"], shown), folded_under=summary)


def best_cells(
    scores: pd.DataFrame, first_column: int, higher_is_better: Collection[str] = ()
) -> set[tuple[int, int]]:
    """The cells to make bold, if `scores` fill a table from `first_column` on. Ties as shown."""
    shown = scores.round(4)
    best = shown.min().mask(shown.columns.isin(higher_is_better), shown.max())
    return {(row, first_column + column) for row, column in np.argwhere(shown == best).tolist()}
