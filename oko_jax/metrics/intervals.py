"""An estimate with its interval, and the interval of a mean over seeds."""

import math
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import as_numbers, check_count

_BLOCK_VALUES = 2**17


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def tail_probability(level: float, comparisons: int = 1) -> float:
    """What each side of a two-sided interval leaves out, after Bonferroni's correction."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2 / check_count(comparisons, "comparisons")


def mean_interval(values: Any, level: float = 0.95, comparisons: int = 1) -> Interval:
    """The mean of independent runs with its Student t interval; NaN ends for a single run."""
    from scipy.special import stdtrit  # slow to import, and an audit does not need it

    tail = tail_probability(level, comparisons)
    runs = np.asarray(as_numbers(values, "values"))
    if runs.ndim != 1 or runs.size == 0:
        raise InputError(f"values must hold one number for each run, but has shape {runs.shape}")
    blocks = arrays.over_blocks(lambda rows: _moments(runs[rows]), runs[:, None], _BLOCK_VALUES)
    mean, radius = sum(count / runs.size * centre for count, centre, _ in blocks), math.nan
    if runs.size > 1:
        squares = (within + count * np.square(centre - mean) for count, centre, within in blocks)
        variance = sum(squares) / (runs.size - 1)
        radius = float(stdtrit(runs.size - 1, 1 - tail) * math.sqrt(variance / runs.size))
    return Interval(mean, mean - radius, mean + radius)


def _moments(values: np.ndarray) -> tuple[int, float, float]:
    """The count, the mean, and the sum of squares about the mean."""
    centred = values.astype(float)
    centred -= (mean := float(centred.sum()) / len(centred))
    return len(centred), mean, np.einsum("i,i->", centred, centred)
