"""IOMatch (Li et al., 2023): unknown inputs are pseudo-labelled too, as one more class."""

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax.losses import cross_entropy
from oko_jax.open_set import losses
from oko_jax.open_set.head import OpenSetHead
from oko_jax.open_set.method import (
    CONFIDENT,
    OpenSetMethod,
    detector_doubt,
    pool_sampler,
    three_views,
)
from oko_jax.training import Batch, Task
from oko_jax.training.baselines import vanilla

_BATCHES_REMEMBERED = 128


def iomatch(task: Task, *, normalise: bool = False, confident: float = CONFIDENT) -> OpenSetMethod:
    """Its soft targets are aligned, so that recent predictions favour no class."""
    classes = task.num_classes

    def loss(batch: Batch) -> jax.Array:
        labelled, strong, weak = three_views(batch)
        probs = jax.nn.softmax(weak.logits)
        recent = batch.memory["recent"].at[batch.step % _BATCHES_REMEMBERED].set(probs.mean(axis=0))
        batch.memory["recent"] = recent
        aligned = probs / (recent.sum(axis=0) + 1e-12)
        aligned /= aligned.sum(axis=1, keepdims=True)
        inside = aligned * jax.nn.sigmoid(weak.detector)
        unknown = 1 - inside.sum(axis=1)
        open_targets = jnp.column_stack([inside, unknown])

        selected = (aligned.max(axis=1) >= confident) & (unknown < 0.5)
        closed = selected * losses.soft_cross_entropy(strong.logits, aligned)
        opened = losses.soft_cross_entropy(strong.extra, open_targets)
        own = cross_entropy(labelled.logits, batch.labels)
        own += losses.one_vs_rest(labelled.detector, jax.nn.one_hot(batch.labels, classes))
        return own.mean() + (closed + (open_targets.max(axis=1) >= 0.5) * opened).mean()

    return OpenSetMethod(
        vanilla(task).sample,
        loss,
        OpenSetHead(classes, normalise, detector=True, extra=classes + 1, projection=True),
        sample_unlabelled=pool_sampler(task.batch_size),
        remember=lambda _: {"recent": np.zeros((_BATCHES_REMEMBERED, classes), np.float32)},
        unknown=detector_doubt,
        threshold=0.5,
        gate=lambda outputs: detector_doubt(outputs) < 0.5,
    )
