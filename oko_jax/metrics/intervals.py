"""An estimate with its interval, and the interval of a mean over seeds."""

import math
from typing import Any, NamedTuple

import numpy as np

from oko_jax.errors import InputError
from oko_jax.metrics.inputs import as_numbers, check_count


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
    runs = np.array(as_numbers(values, "values"), float)
    if runs.ndim != 1 or runs.size == 0:
        raise InputError(f"values must hold one number for each run, but has shape {runs.shape}")
    mean, radius = float(runs.mean()), math.nan
    if runs.size > 1:
        runs -= mean
        variance = np.einsum("i,i->", runs, runs) / (runs.size - 1)
        radius = float(stdtrit(runs.size - 1, 1 - tail) * math.sqrt(variance / runs.size))
    return Interval(mean, mean - radius, mean + radius)
