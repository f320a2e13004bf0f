"""The losses with their gradients, beside Optax's cross-entropy, and the samplers, under `jit`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from experiments.benchmarks.cases import Case, Prepare, baseline
from experiments.benchmarks.timing import Call
from oko_jax import losses, sampling
from oko_jax.open_set import losses as open_set_losses

_SET_SIZE = 3


class Arrays(NamedTuple):
    key: jax.Array
    logits: jax.Array
    probs: jax.Array
    shares: jax.Array
    labels: jax.Array
    all_labels: jax.Array
    classes: sampling.ClassIndex


@dataclass
class Batch:
    rows: int
    classes: int
    examples: int

    def __str__(self) -> str:
        return f"{self.rows:,} of {self.examples:,} x {self.classes:,}"

    @cached_property
    def arrays(self) -> Arrays:
        rng = np.random.default_rng(0)
        labels = rng.integers(self.classes, size=self.examples, dtype=np.int32)
        logits = rng.standard_normal((self.rows, self.classes), np.float32)
        index = jax.jit(sampling.index_classes, static_argnums=1)(labels, self.classes)
        probs = rng.dirichlet(np.ones(self.classes), self.rows).astype(np.float32)
        on_device = jax.device_put((logits, probs, probs[:, 0], labels[: self.rows], labels))
        return Arrays._make((jax.random.key(0), *on_device, index))


def _jitted(function: Callable[[Arrays], Any]) -> Prepare:
    compiled = jax.jit(function)

    def prepare(batch: Batch) -> Call:
        arrays = batch.arrays
        return lambda: jax.block_until_ready(compiled(arrays))

    return prepare


def _with_gradient(loss: Callable[[jax.Array, Arrays], jax.Array]) -> Prepare:
    return _jitted(lambda a: jax.value_and_grad(lambda logits: loss(logits, a).mean())(a.logits))


def _in_sets(values: jax.Array) -> jax.Array:
    return values.reshape(-1, _SET_SIZE, *values.shape[1:])


_LOSSES: dict[str, Callable[[jax.Array, Arrays], jax.Array]] = {
    "cross_entropy": lambda z, a: losses.cross_entropy(z, a.labels),
    "focal": lambda z, a: losses.focal(z, a.labels),
    "sum_members": lambda z, a: losses.sum_members(_in_sets(z)),
    "member_cross_entropy": lambda z, a: losses.member_cross_entropy(
        z[::_SET_SIZE], _in_sets(a.labels)
    ),
    "oko_hard": lambda z, a: losses.oko_hard(_in_sets(z), a.labels[::_SET_SIZE]),
    "oko_soft": lambda z, a: losses.oko_soft(_in_sets(z), _in_sets(a.labels)),
    "oko_in_batch": lambda z, a: losses.oko_in_batch(a.key, z, a.labels),
}
# The arguments after the logits. Each input stands in for any array of its shape and range.
_OPEN_SET_TERMS = {
    "soft_cross_entropy": ["probs"],
    "pseudo_label": ["logits"],
    "one_vs_rest": ["probs"],
    "soft_consistency": ["probs"],
    "detector_entropy": [],
    "calibration": ["labels", "shares"],
    "detector_calibration": ["labels", "shares"],
    "unknown_score": ["probs"],
    "doubt": [],
    "energy_discrepancy": [],
    "logit_margin": [],
    "rank_mixup": ["probs"],
    "mmce": ["labels"],
}
_OPEN_SET_OTHERS: dict[str, Callable[[Arrays], Any]] = {
    "divergence": lambda a: open_set_losses.divergence(a.probs, a.logits),
    "confidence": lambda a: open_set_losses.confidence(a.logits),
    "select": lambda a: open_set_losses.select(a.logits, a.probs),
    "selected_mean": lambda a: open_set_losses.selected_mean(a.shares, a.labels > 0),
}
_SAMPLERS: dict[str, Callable[[Arrays], Any]] = {
    "index_classes": lambda a: sampling.index_classes(a.all_labels, a.logits.shape[1]),
    "shuffled": lambda a: sampling.shuffled(a.key, a.classes, len(a.labels), a.labels[0]),
    "balanced_slots": lambda a: sampling.balanced_slots(a.key, a.classes, len(a.labels)),
    "sets": lambda a: sampling.sets(a.key, a.classes, len(a.labels) // _SET_SIZE),
    "balanced_pool": lambda a: sampling.balanced_pool(a.key, a.classes, len(a.labels)),
}
_OPTAX = baseline(
    "Optax",
    _with_gradient(lambda z, a: optax.softmax_cross_entropy_with_integer_labels(z, a.labels)),
)
_RANDOM_ROWS = baseline(
    "`jax.random.randint`",
    _jitted(lambda a: jax.random.randint(a.key, a.labels.shape, 0, len(a.all_labels))),
)
_ARGSORT = baseline("`jnp.argsort`", _jitted(lambda a: a.all_labels.argsort()))


def _open_set_term(name: str, logits: jax.Array, arrays: Arrays) -> jax.Array:
    others = (getattr(arrays, field) for field in _OPEN_SET_TERMS[name])
    return getattr(open_set_losses, name)(logits, *others)


def cases(batch: Batch) -> Iterator[Case]:
    for name, loss in _LOSSES.items():
        rival = _OPTAX._replace(is_peer=name == "cross_entropy")
        yield Case(f"`{name}`", batch, _with_gradient(loss), [rival])
    for name in _OPEN_SET_TERMS:
        yield Case(f"`{name}`", batch, _with_gradient(partial(_open_set_term, name)), [_OPTAX])
    for name, function in _OPEN_SET_OTHERS.items():
        yield Case(f"`{name}`", batch, _jitted(function), [_OPTAX])
    for name, sampler in _SAMPLERS.items():
        rival = _ARGSORT if name == "index_classes" else _RANDOM_ROWS
        yield Case(f"`{name}`", batch, _jitted(sampler), [rival])


def main() -> Iterator[Case]:
    """A batch of rows, out of so many examples x classes."""
    for batch in (Batch(60, 10, 500), Batch(1_020, 1_000, 1_000_000)):
        yield from cases(batch)
