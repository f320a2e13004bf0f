"""Time and memory of CORD, prior correction, sets and decisions.

No peer library has these, so the yardstick is one float64 copy of the input.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from experiments.benchmarks import timing
from oko_jax import calibrators


def operations(rows: int, classes: int) -> Iterator[tuple[str, Callable[[], Any]]]:
    logits, original, labels = timing.synthetic_predictions(rows, classes)
    rng = np.random.default_rng(0)
    uniform, prior = np.ones(classes), rng.uniform(0.1, 1, classes)
    softened = calibrators.fit("ts", labels=labels, logits=logits).predict_proba(logits=logits)
    calibrated = calibrators.shift_prior(softened, uniform, prior).astype(np.float32)
    cord = calibrators.fit_cord(original, calibrated)
    sets = calibrators.fit_conformal(calibrated, labels)
    costs = rng.random((classes, 3))
    yield "copy as float64", lambda: original.astype(float)
    yield "`fit_cord`", lambda: calibrators.fit_cord(original, calibrated)
    yield "`repair`", lambda: cord.repair(original, calibrated)
    yield "`repair` to float32", lambda: cord.repair(original, calibrated, np.float32)
    yield "`shift_prior`", lambda: calibrators.shift_prior(original, uniform, prior)
    yield "`estimate_prior`", lambda: calibrators.estimate_prior(calibrated, prior)
    yield "`fit_conformal`", lambda: calibrators.fit_conformal(calibrated, labels)
    yield "`predict_sets`", lambda: sets.predict_sets(calibrated, per_class=True)
    yield "`least_cost_decisions`", lambda: calibrators.least_cost_decisions(calibrated, costs)


def main() -> None:
    warnings.filterwarnings("ignore", ".*will be in every set")
    cells: dict[str, list[str]] = {}
    for rows, classes in timing.SIZES:
        for name, call in operations(rows, classes):
            seconds = timing.format_seconds(timing.time_call(call).seconds)
            memory = timing.peak_bytes(call) / (rows * classes * np.float32().nbytes)
            cells.setdefault(name, []).append(f"{seconds} ({memory:.1f}x)")
    print("Time, and peak memory as a multiple of one float32 input matrix\n")
    header = ["Operation", *(timing.format_size(*size) for size in timing.SIZES)]
    timing.print_markdown(header, ([name, *row] for name, row in cells.items()))


if __name__ == "__main__":
    main()
