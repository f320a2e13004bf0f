"""Baselines that assume no unknown classes. They flag whatever they are not confident of."""

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax.losses import cross_entropy
from oko_jax.open_set import losses
from oko_jax.open_set.head import OpenSetHead
from oko_jax.open_set.method import (
    CONFIDENT,
    WARM_UP,
    OpenSetMethod,
    has_passed,
    pool_sampler,
    three_views,
)
from oko_jax.training import Batch, Task
from oko_jax.training.baselines import vanilla

_FIXMATCH_RAMP = 0.4  # of the steps
_ADELLO_MEMORY = 0.999


def supervised(task: Task, *, normalise: bool = False) -> OpenSetMethod:
    """The labelled examples alone, in batches as large as the others' two together."""
    return OpenSetMethod(
        vanilla(task._replace(batch_size=2 * task.batch_size)).sample,
        lambda batch: cross_entropy(batch.head(batch.features()).logits, batch.labels),
        OpenSetHead(task.num_classes, normalise),
    )


def fixmatch(task: Task, *, normalise: bool = False, confident: float = CONFIDENT) -> OpenSetMethod:
    """Sohn et al. (2020), with the ramp and the mean over selected rows of CaliMatch's authors."""

    def loss(batch: Batch) -> jax.Array:
        labelled, strong, weak = three_views(batch)
        fix = losses.selected_mean(
            losses.pseudo_label(strong.logits, weak.logits),
            losses.confidence(weak.logits) > confident,
        )
        ramp = jnp.exp(-5 * (1 - jnp.minimum(batch.step / (_FIXMATCH_RAMP * task.steps), 1)) ** 2)
        return cross_entropy(labelled.logits, batch.labels).mean() + ramp * fix

    head = OpenSetHead(task.num_classes, normalise)
    return OpenSetMethod(
        vanilla(task).sample, loss, head, sample_unlabelled=pool_sampler(task.batch_size)
    )


def adello(
    task: Task, *, normalise: bool = False, confident: float = CONFIDENT, warm_up: float = WARM_UP
) -> OpenSetMethod:
    """Sanchez Aimar et al. (2024): FixMatch with logits adjusted to the pool's frequencies."""
    started = has_passed(warm_up, task)

    def loss(batch: Batch) -> jax.Array:
        labelled, strong, weak = three_views(batch)
        seen = jax.nn.softmax(weak.logits).mean(axis=0)
        shares = _ADELLO_MEMORY * batch.memory["shares"] + (1 - _ADELLO_MEMORY) * seen
        batch.memory["shares"] = shares
        target = jax.nn.log_softmax((1 - 0.9 * (batch.step / task.steps) ** 2) * jnp.log(shares))
        prior = jnp.log(batch.info / batch.info.sum())
        fix = losses.pseudo_label(strong.logits + jnp.log(shares) - target, weak.logits)
        selected = started(batch) & (losses.confidence(weak.logits) >= confident)
        own = cross_entropy(labelled.logits + prior - target, batch.labels)
        return own.mean() + (selected * fix).mean()

    return OpenSetMethod(
        vanilla(task).sample,
        loss,
        OpenSetHead(task.num_classes, normalise),
        sample_unlabelled=pool_sampler(task.batch_size),
        remember=lambda _: {"shares": np.full(task.num_classes, 1 / task.num_classes, np.float32)},
    )
