"""Which examples form a batch. Every sampler is a pure function of a key, and runs under `jit`.

Samplers return positions in the data. Sizes are static; the labels are not, so data sets of one
shape share a compilation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from oko_jax.errors import InputError

_SHUFFLE_ROUNDS = 32


class ClassIndex(NamedTuple):
    """Where each class's examples are: those of class c are `order[starts[c]:][:counts[c]]`."""

    order: jax.Array  # [N]
    starts: jax.Array  # [C]
    counts: jax.Array  # [C]


class Sets(NamedTuple):
    """Odd-k-out sets, each ordered (pair, pair, odd, ...)."""

    members: jax.Array  # [B, k + 2] positions
    filled: jax.Array  # [B, k + 2]; False only if fewer than k + 1 classes have examples


class Pool(NamedTuple):
    """A batch with equally many rows of each class in it."""

    examples: jax.Array  # [N] positions
    labels: jax.Array  # [N]
    mask: jax.Array  # [N]; False where a small class had to repeat an example


def index_classes(labels: ArrayLike, num_classes: int, mask: ArrayLike | None = None) -> ClassIndex:
    """Index [N] labels, leaving out the rows where `mask` is False.

    A label outside [0, num_classes) is an error; under `jit`, which cannot raise, it is left out.
    """
    labels = jnp.asarray(labels)
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise InputError(f"labels must be [N] integers, not {labels.dtype} of shape {labels.shape}")
    labels, wanted = labels.astype(jnp.int32), jnp.asarray(True if mask is None else mask, bool)
    in_range = (labels >= 0) & (labels < num_classes)
    if not isinstance(bad := wanted & ~in_range, jax.core.Tracer) and bad.any():
        raise InputError(f"the label {labels[bad][0]} is outside 0..{num_classes - 1}")
    labels = jnp.where(wanted & in_range, labels, num_classes)
    counts = jnp.bincount(labels, length=num_classes)
    return ClassIndex(jnp.argsort(labels), jnp.cumsum(counts) - counts, counts)


def check_k(k: int, num_classes: int) -> None:
    if not 0 <= k < num_classes:
        raise InputError(
            f"k = {k} is out of range: a set needs k odd classes besides its pair's, "
            f"so {num_classes} classes allow k from 0 to {num_classes - 1}"
        )


def shuffled(key: jax.Array, index: ClassIndex, batch_size: int, step: ArrayLike) -> jax.Array:
    """Batch number `step` of endless shuffled epochs. Pass the same key at every step."""
    size = index.counts.sum()
    epochs, places = jnp.divmod(step * batch_size + jnp.arange(batch_size), size)
    return index.order[_permute(jax.random.bits(key, (), jnp.uint32), epochs, places, size)]


def balanced_slots(key: jax.Array, index: ClassIndex, batch_size: int) -> jax.Array:
    """Batch balancing: each slot takes a uniform class, then a uniform example of it."""
    return sets(key, index, batch_size, k=0).members[:, 0]


def sets(key: jax.Array, index: ClassIndex, num_sets: int, k: int = 1) -> Sets:
    """Independent odd-k-out sets (Muttenthaler et al., 2024).

    The pair's class is uniform, and the k odd classes are distinct and uniform over the rest.
    The pair is two distinct examples, except that a class with one example uses it twice.
    """
    check_k(k, len(index.counts))
    classes, bits = _draw_classes(key, index, num_sets, k + 1, spare=k + 2)
    classes = jnp.concatenate([classes[:, :1], classes], axis=1)
    counts = index.counts[classes]
    choices = jnp.maximum(counts - (jnp.arange(k + 2) == 1), 1)
    ranks = (bits % choices.astype(jnp.uint32)).astype(jnp.int32)
    # The second member lies 1 to count - 1 places after the first, so it is another example.
    ranks = ranks.at[:, 1].add(ranks[:, 0] + 1) % jnp.maximum(counts, 1)
    return Sets(index.order[index.starts[classes] + ranks], counts > 0)


def balanced_pool(key: jax.Array, index: ClassIndex, batch_size: int, k: int = 1) -> Pool:
    """The batch for pooled OKO: sets drawn from it have the distribution of `sets`.

    It has as many rows per class as fit in `batch_size`. If two of each do not fit, it holds a
    uniform subset of the classes, and never fewer than the k + 1 that a set needs.
    """
    num_classes = len(index.counts)
    check_k(k, num_classes)
    per_class = max(2, batch_size // num_classes)
    width = min(num_classes, max(k + 1, batch_size // per_class))
    chosen, bits = _draw_classes(key, index, 1, width, spare=1)
    classes = jnp.repeat(chosen[0], per_class)
    slots, counts = jnp.tile(jnp.arange(per_class), width), index.counts[classes]
    sizes = jnp.maximum(counts, 1)
    ranks = _permute(bits[0, 0], classes, slots % sizes, sizes)
    return Pool(index.order[index.starts[classes] + ranks], classes, slots < counts)


def _draw_classes(
    key: jax.Array, index: ClassIndex, rows: int, per_row: int, spare: int
) -> tuple[jax.Array, jax.Array]:
    """Rows of distinct uniform classes, empty ones last, and `spare` random words for each row.

    All come from one call of the generator, since each call takes a while to compile.
    """
    bits = jax.random.bits(key, (rows, spare + len(index.counts)), jnp.uint32)
    scores = jnp.where(index.counts > 0, (bits[:, spare:] >> 8).astype(jnp.float32), -1)
    # Without the barrier, XLA's CPU backend turns `top_k` into a sort of every row.
    _, chosen = jax.lax.optimization_barrier(jax.lax.top_k(scores, per_row))
    return chosen, bits[:, :spare]


def _permute(seed: jax.Array, streams: jax.Array, places: jax.Array, sizes: jax.Array) -> jax.Array:
    """Where `places` go under one random permutation of range(size) per stream.

    The swap-or-not shuffle (Hoang, Morris and Rogaway, 2012) costs the same for any size, and
    the size may be traced.
    """
    sizes = sizes.astype(jnp.uint32)

    def swap_or_not(_: int, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        places, secret = carry
        partners = (secret % sizes + sizes - places) % sizes
        # Partners toss the same coin, so they either trade places or both stay.
        coins = _hash(_hash(secret) ^ jnp.maximum(places, partners)) >> 31
        return jnp.where(coins == 1, partners, places), _hash(secret + 1)

    start = places.astype(jnp.uint32), _hash(seed ^ _hash(streams.astype(jnp.uint32)))
    return jax.lax.fori_loop(0, _SHUFFLE_ROUNDS, swap_or_not, start)[0].astype(jnp.int32)


def _hash(word: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser, in which every input bit affects every output bit."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
