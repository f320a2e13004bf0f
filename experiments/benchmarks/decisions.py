"""CORD, prior correction, prediction sets and decisions. No peer library has the same ones."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from experiments.benchmarks.cases import Case, Prepare, baseline
from experiments.benchmarks.inputs import Scored, scored_inputs
from oko_jax import calibrators

_COPY = baseline("a float64 copy", lambda data: partial(data.probs.astype, float))


def _of_both(function: Callable[..., Any]) -> Prepare:
    return lambda data: partial(function, data.probs, data.recalibrated)


def _with_random(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Prepare:
    """`function` of the probabilities and of positive numbers [classes, *shape] for each shape."""
    rng = np.random.default_rng(0)
    return lambda data: partial(
        function, data.probs, *(rng.uniform(0.1, 1, (data.classes, *shape)) for shape in shapes)
    )


_OPERATIONS: dict[str, Prepare] = {
    "fit_cord": _of_both(calibrators.fit_cord),
    "repair": lambda data: _of_both(_of_both(calibrators.fit_cord)(data)().repair)(data),
    "minimal_repair": _of_both(calibrators.minimal_repair),
    "independent_repair": _of_both(calibrators.independent_repair),
    "protect_top1": lambda data: partial(
        calibrators.protect_top1, data.probs, data.probs.argmax(axis=1), data.dtype
    ),
    "shift_prior": _with_random(calibrators.shift_prior, (), ()),
    "estimate_prior": _with_random(calibrators.estimate_prior, ()),
    "fit_conformal": lambda data: partial(calibrators.fit_conformal, data.probs, data.labels),
    "predict_sets": lambda data: partial(
        calibrators.fit_conformal(data.probs, data.labels).predict_sets, data.probs, per_class=True
    ),
    "expected_costs": _with_random(calibrators.expected_costs, (3,)),
    "least_cost_decisions": _with_random(calibrators.least_cost_decisions, (3,)),
}


def cases(data: Scored) -> Iterator[Case]:
    return (Case(f"`{name}`", data, ours, [_COPY]) for name, ours in _OPERATIONS.items())


def main() -> Iterator[Case]:
    """Each beside one float64 copy of its input."""
    for data in scored_inputs():
        yield from cases(data)
