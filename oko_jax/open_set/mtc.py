"""MTC (Yu et al., 2020): MixMatch on the inputs that a self-trained detector keeps."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax

from oko_jax.losses import cross_entropy
from oko_jax.open_set import losses
from oko_jax.open_set.detection import otsu
from oko_jax.open_set.head import OpenSetHead, Outputs
from oko_jax.open_set.method import (
    OpenSetMethod,
    View,
    forward,
    has_passed,
    is_kept,
    make_views,
    pool,
    pool_rows,
    pool_sampler,
)
from oko_jax.training import Batch, Pause, Task
from oko_jax.training.baselines import vanilla
from oko_jax.training.job import Memory

_ROUNDS_AVERAGED = 10
_MIX_ALPHA, _UNLABELLED_WEIGHT = 0.75, 75


def mtc(task: Task, *, normalise: bool = False, warm_up: float = 0.1) -> OpenSetMethod:
    """Each epoch is one of its rounds."""
    size, started = task.batch_size, has_passed(warm_up, task)

    def loss(batch: Batch) -> jax.Array:
        # The detector's second batch is from the pool and the labelled examples together.
        union_key, mix_key, order_key = jax.random.split(batch.key, 3)
        count, stored = batch.info.sum(), batch.memory["targets"]
        is_labelled = jax.random.uniform(union_key, (size,)) * (count + len(stored)) < count
        union = jax.vmap(jnp.where)(is_labelled, batch.inputs, pool(batch)[:size])
        targets = jnp.where(is_labelled, 1, stored[pool_rows(batch)[:size]])

        kept: tuple[View, jax.Array] = ("weak", pool(batch)[size:])
        union, *views = make_views(batch, ("weak", union), ("labelled", batch.inputs), kept, kept)
        own, either, *pair = forward(batch, [views[0], union], views[1:])
        detection = optax.sigmoid_binary_cross_entropy(own.extra[:, 0], 1).mean()
        detection += optax.sigmoid_binary_cross_entropy(either.extra[:, 0], targets).mean()

        guess = (jax.nn.softmax(pair[0].logits) + jax.nn.softmax(pair[1].logits)) ** 2
        guess /= guess.sum(axis=1, keepdims=True)
        labels = jnp.concatenate([jax.nn.one_hot(batch.labels, task.num_classes), guess, guess])
        share = jax.random.beta(mix_key, _MIX_ALPHA, _MIX_ALPHA)
        share, order = jnp.maximum(share, 1 - share), jax.random.permutation(order_key, 3 * size)
        inputs, labels = (
            share * rows + (1 - share) * rows[order] for rows in (jnp.concatenate(views), labels)
        )
        (mixed,) = forward(batch, [inputs])
        errors = jax.nn.softmax(mixed.logits[-size:]) - labels[-size:]
        mixmatch = losses.soft_cross_entropy(mixed.logits[:size], labels[:size]).mean()
        squared = losses.selected_mean((errors**2).mean(axis=1), is_kept(batch)[size:])
        mixmatch += _UNLABELLED_WEIGHT * squared
        plain = cross_entropy(own.logits, batch.labels).mean()
        return detection + jnp.where(started(batch), mixmatch, plain)

    return OpenSetMethod(
        vanilla(task).sample,
        loss,
        OpenSetHead(task.num_classes, normalise, extra=1),
        sample_unlabelled=pool_sampler(size, kept=size),
        remember=_first_memory,
        between_epochs=_end_round,
        unknown=_unknown,
        threshold="otsu",
    )


def _first_memory(pause: Pause) -> Memory:
    size = len(pause.job.pool)
    return {
        "targets": np.zeros(size, np.float32),
        "history": np.zeros((_ROUNDS_AVERAGED, size), np.float32),
        "kept": np.ones(size, bool),
    }


def _end_round(pause: Pause) -> Pause:
    known = 1 - pause.model.read(pause.job.pool, _read_unknown)
    history = np.vstack([pause.memory["history"][1:], known])
    targets = history.mean(axis=0) if pause.epoch >= _ROUNDS_AVERAGED else known
    memory = {"targets": targets, "history": history, "kept": known > otsu(known)}
    return replace(pause, memory=memory)


def _unknown(outputs: Outputs) -> jax.Array:
    return jax.nn.sigmoid(-outputs.extra[:, 0])


def _read_unknown(features: jax.Array, outputs: Outputs) -> jax.Array:
    return _unknown(outputs)
