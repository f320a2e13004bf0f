"""Side-by-side timing, shared by the benchmarks of metrics and calibrators."""

import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oko_jax import metrics

SIZES = ((5_000, 10), (5_000, 100), (25_000, 1_000), (1_000_000, 10))


class Synthetic(NamedTuple):
    logits: np.ndarray
    probs: np.ndarray
    labels: np.ndarray


class Timing(NamedTuple):
    seconds: float
    result: Any


def synthetic_predictions(
    rows: int, classes: int, *, scale: float = 2.0, dtype: Any = np.float32, seed: int = 0
) -> Synthetic:
    """Predictions about 80% accurate, with logits `scale` times the calibrated ones."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    # With the true class shifted by m, the posterior of unit Gaussians is softmax(m x).
    margin = 1.7 + 0.36 * float(np.log(classes))
    logits = rng.standard_normal((rows, classes), dtype=np.float32).astype(dtype, copy=False)
    logits[np.arange(rows), labels] += margin
    logits *= scale * margin
    return Synthetic(logits, np.ascontiguousarray(metrics.softmax(logits), dtype), labels)


def time_call(call: Callable[[], Any], budget: float = 0.15) -> Timing:
    """The best time of as many calls as fit in `budget` seconds, and the call's result.

    There are at least two calls, so one is warm, unless the first takes over a second.
    """
    times: list[float] = []
    while sum(times) < budget or (len(times) < 2 and times[0] < 1):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return Timing(min(times), result)


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most memory that Python and NumPy held during the call, beyond what they held before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def fastest(calls: Mapping[str, Callable[[], Any]], budget: float = 0.15) -> tuple[str, Timing]:
    """The name and timing of the quickest of several peers."""
    timings = {name: time_call(call, budget) for name, call in calls.items()}
    return min(timings.items(), key=lambda item: item[1].seconds)


def format_size(rows: int, classes: int) -> str:
    return f"{rows:,} x {classes:,}"


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def print_markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
