"""Methods that score one example at a time."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from oko_jax import losses, sampling
from oko_jax.errors import require
from oko_jax.sampling import ClassIndex
from oko_jax.training.method import Batch, Draw, Method, Task


def vanilla(task: Task) -> Method:
    """Cross-entropy on shuffled epochs."""

    def sample(key: jax.Array, step: jax.Array, index: ClassIndex) -> Draw:
        return Draw(sampling.shuffled(key, index, task.batch_size, step), info=index.counts)

    return Method(sample, lambda batch: losses.cross_entropy(batch.logits(), batch.labels))


def smoothing(task: Task, *, smoothing: float = 0.1) -> Method:
    """Label smoothing."""
    return _smoothed(vanilla(task), smoothing)


def weighted(task: Task) -> Method:
    """Cross-entropy with every class given the same total weight."""
    plain = vanilla(task)

    def loss(batch: Batch) -> jax.Array:
        counts = batch.info
        return plain.loss(batch) * counts.sum() / ((counts > 0).sum() * counts[batch.labels])

    return replace(plain, loss=loss)


def focal(task: Task, *, focal_gamma: float = 2.0) -> Method:
    """Focal loss, with no class weights."""
    require(focal_gamma >= 0, f"focal_gamma must be at least 0: {focal_gamma}")
    return replace(
        vanilla(task), loss=lambda batch: losses.focal(batch.logits(), batch.labels, focal_gamma)
    )


def mixup(task: Task, *, mixup_alpha: float = 0.2) -> Method:
    """Blends each example, and its label, with the one before it in the shuffled batch."""
    require(mixup_alpha > 0, f"mixup_alpha must be above 0: {mixup_alpha}")

    def loss(batch: Batch) -> jax.Array:
        share = jax.random.beta(batch.key, mixup_alpha, mixup_alpha)
        inputs = batch.augmented()
        logits = batch.head(batch.features(share * inputs + (1 - share) * jnp.roll(inputs, 1, 0)))
        own, other = (losses.cross_entropy(logits, jnp.roll(batch.labels, n)) for n in (0, 1))
        return share * own + (1 - share) * other

    return replace(vanilla(task), loss=loss)


def balanced(task: Task) -> Method:
    """Batch balancing: every class is drawn equally often."""

    def sample(key: jax.Array, step: jax.Array, index: ClassIndex) -> Draw:
        return Draw(sampling.balanced_slots(jax.random.fold_in(key, step), index, task.batch_size))

    return replace(vanilla(task), sample=sample)


def balanced_smoothing(task: Task, *, smoothing: float = 0.1) -> Method:
    """Batch balancing with label smoothing."""
    return _smoothed(balanced(task), smoothing)


def balanced_ts(task: Task, *, temperature: float = 2.0) -> Method:
    """Batch balancing, with logits divided by a fixed temperature."""
    require(temperature > 0, f"temperature must be above 0: {temperature}")
    return replace(balanced(task), predict=partial(jnp.multiply, 1 / temperature))


def _smoothed(method: Method, share: float) -> Method:
    require(0 <= share < 1, f"smoothing must be at least 0 and below 1: {share}")
    return replace(
        method, loss=lambda batch: losses.cross_entropy(batch.logits(), batch.labels, share)
    )
