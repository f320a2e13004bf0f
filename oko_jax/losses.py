"""Losses as pure functions of logits, in nats, for any JAX training loop.

OKO shrinks logits: it offsets overfitting on small data, and is underconfident on ample data.
Fit a temperature on held-out predictions (`calibrators.fit("ts", ...)`) before acting on them.

Shapes: N examples, B sets, S = k + 2 members a set, C classes. A label outside [0, C) cannot
raise under `jit`, so it gives a NaN loss.
"""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from oko_jax import sampling


def sum_members(logits: ArrayLike) -> jax.Array:
    """A set's logits are the sum of its members': [B, S, C] -> [B, C], in float32 or wider."""
    chex.assert_rank(logits, 3)
    return _widen(logits).sum(axis=1)


def cross_entropy(logits: ArrayLike, labels: ArrayLike, smoothing: float = 0.0) -> jax.Array:
    """[N, C], [N] -> [N]. `smoothing` is spread over all C classes."""
    logits, labels = _widen(logits), jnp.asarray(labels)
    chex.assert_shape(labels, logits.shape[:-1])
    # Picking from the logits, not from their log-softmax, halves the time of the gradient.
    top = jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    log_total = jnp.log(jnp.exp(logits - top).sum(axis=-1))
    picked = (jnp.take_along_axis(logits, labels[..., None], axis=-1, mode="fill") - top)[..., 0]
    if smoothing:
        picked = (1 - smoothing) * picked + smoothing * (logits - top).mean(axis=-1)
    return jnp.where(labels < 0, jnp.nan, log_total - picked)


def member_cross_entropy(set_logits: ArrayLike, member_labels: ArrayLike) -> jax.Array:
    """Cross-entropy of summed logits against the members' label shares: [B, C], [B, S] -> [B]."""
    chex.assert_rank(member_labels, 2)
    per_member = jax.vmap(cross_entropy, in_axes=(None, 1))(set_logits, member_labels)
    return per_member.mean(axis=0)


def focal(logits: ArrayLike, labels: ArrayLike, gamma: float = 2.0) -> jax.Array:
    """Focal loss (Lin et al., 2017): [N, C], [N] -> [N]."""
    loss = cross_entropy(logits, labels)
    # The floor keeps the gradient finite at p = 1 when gamma < 1.
    return jnp.maximum(-jnp.expm1(-loss), 1e-12) ** gamma * loss


def oko_hard(logits: ArrayLike, pair_class: ArrayLike) -> jax.Array:
    """Hard odd-k-out loss (Muttenthaler et al., 2024): [B, S, C], [B] -> [B]."""
    return cross_entropy(sum_members(logits), pair_class)


def oko_soft(logits: ArrayLike, member_labels: ArrayLike) -> jax.Array:
    """Soft odd-k-out loss, whose target is the set's label shares: [B, S, C], [B, S] -> [B]."""
    chex.assert_shape(member_labels, jnp.shape(logits)[:2])
    return member_cross_entropy(sum_members(logits), member_labels)


def oko_in_batch(
    key: jax.Array,
    logits: ArrayLike,
    labels: ArrayLike,
    k: int = 1,
    *,
    num_sets: int | None = None,
    mask: ArrayLike | None = None,
    axis_name: str | None = None,
) -> jax.Array:
    """The hard loss, averaged over sets drawn from the batch: [N, C], [N] -> scalar.

    On a batch from `sampling.balanced_pool`, with its mask, this is the paper's loss in
    expectation. On any other it balances the classes present: a class with one row uses it twice,
    sets have fewer odd members if classes run out, and an empty batch costs 0.

    Args:
        key: a new key at every step.
        num_sets: how many sets to draw; N by default.
        mask: [N], False for rows to leave out, such as padding.
        axis_name: under `pmap`, draws sets across the devices, with the first device's key.
            Average the gradients with `pmean`, as for any other loss.
    """
    logits, labels = jnp.asarray(logits), jnp.asarray(labels)
    mask = jnp.ones(labels.shape, bool) if mask is None else jnp.asarray(mask, bool)
    chex.assert_rank(logits, 2)
    chex.assert_shape([labels, mask], logits.shape[:1])
    chex.assert_type(labels, int)
    if axis_name is not None:
        logits, labels, mask = jax.lax.all_gather((logits, labels, mask), axis_name, tiled=True)
        key = jax.lax.all_gather(key, axis_name)[0]
    return _in_batch(key, *map(jnp.asarray, (logits, labels, mask)), k=k, num_sets=num_sets)


@jax.jit(static_argnames=("k", "num_sets"))
def _in_batch(
    key: jax.Array,
    logits: jax.Array,
    labels: jax.Array,
    mask: jax.Array,
    *,
    k: int,
    num_sets: int | None,
) -> jax.Array:
    if not len(labels):
        return _widen(logits).sum()

    num_classes = logits.shape[1]
    index = sampling.index_classes(labels, num_classes, mask)
    members, filled = sampling.sets(key, index, num_sets or len(labels), k)
    loss = oko_hard(jnp.where(filled[..., None], logits[members], 0), labels[members[:, 0]])
    out_of_range = index.counts.sum() < mask.sum()
    return jnp.where(out_of_range, jnp.nan, jnp.where(filled[:, 0], loss, 0).mean())


def _widen(logits: ArrayLike) -> jax.Array:
    logits = jnp.asarray(logits)
    return logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
