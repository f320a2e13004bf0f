"""Utilities, and the eight families of Hegazy, Jordan and Dieuleveut (2025).

A utility turns a row of probabilities into payoffs: entry j is what is earned if the label is j.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, namespace
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import as_numbers, check_count

FAMILIES = (
    "top-class",
    "class-wise",
    "top-k",
    "linear",
    "rank",
    "decision",
    "aligned",
    "misaligned",
)
_TABLE_DIMENSIONS = {"class": 0, "top": 0, "linear": 1, "rank": 1, "gain": 2}
_DRAWN_CELLS = 2**16
_DECISION_ACTIONS = 3
_ALIGNED_GAIN = 0.1
_MISALIGNED_GAIN = 0.2
_MISALIGNED_GROUPS = 10


@dataclass(frozen=True, eq=False)
class Utility:
    """A utility as plain data. By `kind`, the `table` and the payoff for label j are:

    - "class": an index k; 1 if j is k.
    - "top": a number K; 1 if j is among the K most likely classes.
    - "linear": [C]; `table[j]`.
    - "rank": [C]; `table[r]`, where j has rank r and the most likely class has rank 0.
    - "gain": [C, actions]; `table[j, a]`, where action a has the largest expected gain.
    """

    kind: str
    table: Any

    def __post_init__(self) -> None:
        if self.kind not in _TABLE_DIMENSIONS:
            kinds = ", ".join(_TABLE_DIMENSIONS)
            raise InputError(f"no kind of utility is called {self.kind!r}; choose from {kinds}")
        name, dimensions = f"the table of a {self.kind!r} utility", _TABLE_DIMENSIONS[self.kind]
        table = np.asarray(as_numbers(self.table, name))
        if table.ndim != dimensions or table.size == 0:
            raise InputError(f"{name} must have {dimensions} dimensions, not shape {table.shape}")
        if not np.isfinite(table).all():
            raise InputError(f"{name} holds NaN or an infinite value")
        if dimensions == 0:
            check_count(table.item(), name, least=int(self.kind == "top"))
        object.__setattr__(self, "table", table.astype(float if dimensions else int, copy=False))

    def check_classes(self, classes: int) -> None:
        if self.table.ndim and len(self.table) != classes:
            raise InputError(
                f"the {self.kind!r} utility is for {len(self.table)} classes, "
                f"but the probabilities have {classes}"
            )
        if not self.table.ndim and self.table + (self.kind == "class") > classes:
            raise InputError(
                f"a {self.kind!r} utility of {self.table} needs over {classes} classes"
            )

    def payoffs(self, probs: Array) -> Array:
        """[N, C] payoffs, for probabilities that are already checked."""
        xp, classes = namespace(probs), probs.shape[1]
        self.check_classes(classes)
        table = xp.asarray(self.table)
        if self.kind == "gain":
            return table.T[arrays.row_argmax(arrays.matmul(probs, table))]
        if self.kind == "rank":
            return table[arrays.row_ranks(probs)]
        if self.kind == "top":
            return arrays.widen(_among_top(probs, int(self.table)))
        row = table if self.kind == "linear" else arrays.widen(xp.arange(classes) == table)
        return xp.broadcast_to(row, probs.shape)

    def predicted(self, probs: Array) -> Array:
        """[N] expected payoffs. A row gets the same bits whatever batch it comes in."""
        return expected_payoffs(probs, self.payoffs(probs))


def expected_payoffs(probs: Array, payoffs: Array) -> Array:
    if not arrays.on_device(probs, payoffs):  # NumPy's order of summation follows the layout
        probs, payoffs = np.ascontiguousarray(probs, float), np.ascontiguousarray(payoffs, float)
    return arrays.row_dot(probs, payoffs)


def utility_family(
    family: str, classes: int, count: int = 1000, seed: int = 0
) -> Iterator[Utility]:
    """The members of a family, one at a time; `count` and `seed` apply to the random families."""
    stacks = family_tables(family, classes, count, seed, lambda size: 1 + _DRAWN_CELLS // size)
    return (Utility(kind, table) for kind, tables in stacks for table in tables)


def family_tables(
    family: str, classes: int, count: int, seed: int, how_many: Callable[[int], int]
) -> Iterator[tuple[str, np.ndarray]]:
    """The members' kind, with stacks of their tables: `how_many(table size)` in each."""
    if family not in FAMILIES:
        raise InputError(
            f"no utility family is called {family!r}; choose from {', '.join(FAMILIES)}"
        )
    check_count(count, "count")
    rng = np.random.default_rng(check_count(seed, "seed", least=0))

    def stacks(total: int, size: int) -> list[slice]:
        return arrays.row_blocks(total, 1, how_many(size))

    if family == "class-wise":
        return (("class", np.arange(classes)[some]) for some in stacks(classes, 1))
    if family in ("top-class", "top-k"):
        total = classes if family == "top-k" else 1
        return (("top", 1 + np.arange(total)[some]) for some in stacks(total, 1))
    if family == "misaligned":
        members, draws = misaligned_family(classes, count, seed)
        return (("gain", members[draw].table[None]) for draw in draws)
    actions = {"decision": (_DECISION_ACTIONS,), "aligned": (classes,)}.get(family, ())
    return (
        _draw(family, (some.stop - some.start, classes, *actions), rng)
        for some in stacks(count, classes * math.prod(actions))
    )


def misaligned_family(classes: int, count: int, seed: int) -> tuple[list[Utility], np.ndarray]:
    """The family's few distinct members, one for each group of classes, and which were drawn."""
    rng = np.random.default_rng(seed)
    groups = np.array_split(rng.permutation(classes), min(classes, _MISALIGNED_GROUPS))
    members = []
    for group in groups:
        gains = np.zeros((classes, classes))
        gains[:, group] = _MISALIGNED_GAIN
        members.append(Utility("gain", _reward_right_answers(gains)))
    return members, rng.integers(len(members), size=count)


def _draw(family: str, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[str, np.ndarray]:
    if family == "aligned":
        return "gain", _reward_right_answers(rng.uniform(0, _ALIGNED_GAIN, shape))
    tables = rng.uniform(-1, 1, shape)
    if family == "rank":
        return "rank", np.sort(tables)[:, ::-1].copy()
    return ("linear", tables) if family == "linear" else ("gain", -tables)


def _reward_right_answers(gains: np.ndarray) -> np.ndarray:
    classes = np.arange(gains.shape[-1])
    gains[..., classes, classes] = 1
    return gains


def _among_top(probs: Array, count: int) -> Array:
    xp = namespace(probs)
    last_admitted = xp.sort(probs, axis=1)[:, -count, None]
    above, tied = probs > last_admitted, probs == last_admitted
    return above | (tied & (xp.cumsum(tied, axis=1) <= count - above.sum(axis=1, keepdims=True)))
