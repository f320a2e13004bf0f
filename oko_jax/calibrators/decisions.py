"""Decisions by least expected cost."""

from typing import Any

from oko_jax import arrays
from oko_jax.arrays import Array, is_traced, namespace
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import RowError, as_numbers, check_probs


def expected_costs(probs: Any, costs: Any) -> Array:
    """[N, A]: the cost to expect from each action.

    `costs[c, a]` is the cost of action `a` when the true class is `c`. Actions need not be
    classes: a further column can stand for "ask a person".
    """
    probs = check_probs(probs)
    table = _check_costs(costs, probs.shape[1])
    if arrays.on_device(table):
        return arrays.matmul(probs, table)
    return arrays.map_blocks(lambda block: arrays.matmul(arrays.widen(block), table), probs)


def least_cost_decisions(probs: Any, costs: Any) -> Array:
    """[N]: the column of `costs` with the least expected cost, the first one among ties."""
    return arrays.map_blocks(lambda block: arrays.row_argmax(-block), expected_costs(probs, costs))


def _check_costs(costs: Any, classes: int) -> Array:
    costs = arrays.widen(as_numbers(costs, "costs"))
    if costs.ndim != 2 or len(costs) != classes or not costs.size:
        raise InputError(
            f"costs must have a row for each of the {classes} true classes and a column for each "
            f"action, but has shape {costs.shape}"
        )
    finite = namespace(costs).isfinite(costs).all(axis=1)
    if not is_traced(finite) and not finite.all():
        problem = "a cost is NaN or infinite; to forbid an action, give it a large finite cost"
        raise RowError("costs", finite.argmin(), problem)
    return costs
