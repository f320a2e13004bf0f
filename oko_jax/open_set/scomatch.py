"""SCOMatch (Wang et al., 2024): the least familiar inputs become examples of one more class."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax.losses import cross_entropy
from oko_jax.open_set import losses
from oko_jax.open_set.head import OpenSetHead, Outputs
from oko_jax.open_set.method import (
    CONFIDENT,
    WARM_UP,
    OpenSetMethod,
    forward,
    has_passed,
    make_views,
    pool,
    pool_sampler,
)
from oko_jax.training import Batch, Pause, Task
from oko_jax.training.baselines import vanilla
from oko_jax.training.job import Memory

_LOWEST_THRESHOLD = 0.75
_FEWEST_UPDATES = 4


def scomatch(task: Task, *, normalise: bool = False, warm_up: float = WARM_UP) -> OpenSetMethod:
    """It classifies with the first K of its K + 1 logits."""
    classes, started = task.num_classes, has_passed(warm_up, task)
    length = max(8 * classes, 256)
    # Each epoch resets the threshold, so in a short one it would otherwise never take effect.
    longest_period = task.steps // (_FEWEST_UPDATES * task.epochs)

    def loss(batch: Batch) -> jax.Array:
        memory, twice = batch.memory, jnp.concatenate([pool(batch)] * 2)
        own, strong, weak = make_views(
            batch, ("labelled", batch.inputs), ("strong", twice), ("weak", twice)
        )
        places = jax.random.randint(
            batch.key, (task.batch_size,), 0, jnp.clip(batch.step, 1, length)
        )
        outputs = forward(batch, [own, memory["queue"][places], strong], [weak])
        labelled, queued, strong_logits, weak_logits = map(_all_logits, outputs)
        first_strong, second_strong = jnp.split(strong_logits, 2)
        first, second = jnp.split(weak_logits, 2)

        top, is_known = losses.confidence(first), first.argmax(axis=1) < classes
        as_unknown = cross_entropy(queued, jnp.full(len(queued), classes))
        as_unknown *= memory["scores"][places] < CONFIDENT
        opened = losses.pseudo_label(first_strong, first)
        opened *= top >= jnp.where(is_known, CONFIDENT, memory["threshold"])
        closed = losses.pseudo_label(second_strong[:, :classes], second[:, :classes])
        closed *= (second.argmax(axis=1) < classes) & (top >= CONFIDENT)

        scores, place = jax.nn.softmax(first)[:, :classes].max(axis=1), batch.step % length
        memory["queue"] = memory["queue"].at[place].set(weak[scores.argmin()])
        memory["scores"] = memory["scores"].at[place].set(scores.min())
        _count(memory, batch.step, is_known, top > CONFIDENT)
        unlabelled = closed + started(batch) * (as_unknown + opened)
        return cross_entropy(labelled, batch.labels).mean() + unlabelled.mean()

    def remember(pause: Pause) -> Memory:
        return _new_epoch() | {
            "queue": np.zeros((length, *pause.model.input_shape), np.float32),
            "scores": np.ones(length, np.float32),
            "period": np.int32(max(1, min(len(pause.job.pool) // 100, longest_period))),
        }

    return OpenSetMethod(
        vanilla(task).sample,
        loss,
        OpenSetHead(classes, normalise, extra=1),
        sample_unlabelled=pool_sampler(task.batch_size),
        remember=remember,
        between_epochs=lambda pause: replace(pause, memory=pause.memory | _new_epoch()),
        unknown=_unknown,
        threshold=0.5,
        gate=lambda outputs: _all_logits(outputs).argmax(axis=1) < classes,
    )


def _new_epoch() -> Memory:
    return {"threshold": np.float32(CONFIDENT), "counts": np.zeros(2, np.int32)}


def _count(memory: Memory, step: jax.Array, is_known: jax.Array, confident: jax.Array) -> None:
    """Lower the unknown class's threshold while it gets fewer confident predictions."""
    counts = memory["counts"] + jnp.stack([confident & is_known, confident & ~is_known]).sum(axis=1)
    ratio = jnp.where(counts[0] > 0, counts[1] / jnp.maximum(counts[0], 1), 1)
    due = (step + 1) % memory["period"] == 0
    lowered = jnp.clip(CONFIDENT * ratio, _LOWEST_THRESHOLD, CONFIDENT)
    memory["threshold"] = jnp.where(due, lowered, memory["threshold"])
    memory["counts"] = jnp.where(due, 0, counts)


def _all_logits(outputs: Outputs) -> jax.Array:
    return jnp.concatenate([outputs.logits, outputs.extra], axis=1)


def _unknown(outputs: Outputs) -> jax.Array:
    """1 minus the largest probability of a known class."""
    probs = jax.nn.softmax(_all_logits(outputs))
    return probs[:, -1] + (1 - probs[:, -1]) * losses.doubt(outputs.logits)
