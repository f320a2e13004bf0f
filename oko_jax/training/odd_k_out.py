"""Odd-k-out training, with the paper's sampler or with sets drawn from one pool."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from oko_jax import losses, sampling
from oko_jax.errors import InputError
from oko_jax.models import SetHead, SetHeadWithOddClass
from oko_jax.sampling import ClassIndex
from oko_jax.training.method import Batch, Draw, Method, Task

Loss = Literal["hard", "soft"]
Order = Literal["class", "random"]


def oko(
    task: Task,
    *,
    k: int = 1,
    loss: Loss = "hard",
    auxiliary_weight: float = 0.0,
    auxiliary_order: Order = "class",
) -> Method:
    """The paper's method: `batch_size` sets a step, each of k + 2 fresh examples."""

    def sample(key: jax.Array, step: jax.Array, index: ClassIndex) -> Draw:
        members = sampling.sets(jax.random.fold_in(key, step), index, task.batch_size, k).members
        return Draw(members.ravel(), info=jnp.arange(members.size).reshape(members.shape))

    return _set_method(task, sample, k, loss, auxiliary_weight, auxiliary_order)


def oko_pooled(
    task: Task,
    *,
    k: int = 1,
    loss: Loss = "hard",
    auxiliary_weight: float = 0.0,
    auxiliary_order: Order = "class",
    num_sets: int = 0,
) -> Method:
    """The same sets, drawn from one balanced batch; `num_sets` 0 means `batch_size` of them."""
    if num_sets < 0:
        raise InputError(f"num_sets must be at least 0: {num_sets}")

    def sample(key: jax.Array, step: jax.Array, index: ClassIndex) -> Draw:
        pool_key, sets_key = jax.random.split(jax.random.fold_in(key, step))
        pool = sampling.balanced_pool(pool_key, index, task.batch_size, k)
        in_pool = sampling.index_classes(pool.labels, task.num_classes, pool.mask)
        sets = sampling.sets(sets_key, in_pool, num_sets or task.batch_size, k)
        return Draw(pool.examples, info=sets.members)

    return _set_method(task, sample, k, loss, auxiliary_weight, auxiliary_order)


def _set_method(
    task: Task,
    sample: Callable[[jax.Array, jax.Array, ClassIndex], Draw],
    k: int,
    target: Loss,
    auxiliary_weight: float,
    auxiliary_order: Order,
) -> Method:
    """`sample` gives each set's rows of the batch as its `info`, the pair first."""
    sampling.check_k(k, task.num_classes)
    if auxiliary_weight < 0 or (auxiliary_weight and k != 1):
        raise InputError(
            "the auxiliary head needs k = 1 and a weight of at least 0, "
            f"not k = {k} and auxiliary_weight = {auxiliary_weight}"
        )

    def set_loss(set_logits: jax.Array, labels: jax.Array) -> jax.Array:
        if target == "soft":
            return losses.member_cross_entropy(set_logits, labels)
        return losses.cross_entropy(set_logits, labels[:, 0])

    def loss(batch: Batch) -> jax.Array:
        members, labels = batch.info, batch.labels[batch.info]
        if not auxiliary_weight:
            return set_loss(batch.head(batch.features(), members=members), labels)
        by_class = auxiliary_order == "class"
        ranks = labels if by_class else jax.random.uniform(batch.key, labels.shape)
        members = jnp.take_along_axis(members, jnp.argsort(ranks, axis=1), axis=1)
        set_logits, odd_logits = batch.head(batch.features(), members=members)
        odd_loss = losses.cross_entropy(odd_logits, labels[:, 2])
        return set_loss(set_logits, labels) + auxiliary_weight * odd_loss

    classes = task.num_classes
    head = SetHeadWithOddClass(classes) if auxiliary_weight else SetHead(classes, k + 2)
    return Method(sample, loss, head, draws_pairs=True)
