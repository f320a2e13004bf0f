"""OpenMatch (Saito et al., 2021), alone and with each of five fixed ways to calibrate."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from oko_jax.errors import require
from oko_jax.open_set import losses
from oko_jax.open_set.head import OpenSetHead, Outputs
from oko_jax.open_set.method import (
    CONFIDENT,
    WARM_UP,
    OpenSetMethod,
    forward,
    has_passed,
    is_kept,
    make_views,
    pool,
    pool_sampler,
)
from oko_jax.training import Batch, Pause, Task
from oko_jax.training.baselines import vanilla
from oko_jax.training.job import Memory

_ENTROPY_WEIGHT, _CONSISTENCY_WEIGHT = 0.1, 0.5


class _Labelled(NamedTuple):
    """What a variant makes of the labelled views."""

    views: list[jax.Array]  # the first is trained towards the targets
    targets: jax.Array
    detector_targets: jax.Array
    penalty: Callable[..., Any] = lambda *outputs: 0.0


def openmatch(
    task: Task,
    *,
    normalise: bool = False,
    detector_weight: float = 1.0,
    known: float = 0.5,
    confident: float = CONFIDENT,
    warm_up: float = WARM_UP,
) -> OpenSetMethod:
    """Pseudo-labels only what its one-vs-rest detector accepted before the epoch."""
    return _build(task, _plain, normalise, detector_weight, known, confident, warm_up)


def smoothing(
    task: Task, *, normalise: bool = False, smoothing: float = 0.01, smooth_detector: bool = False
) -> OpenSetMethod:
    """With label smoothing for the classifier, and optionally for the detector."""
    require(0 <= smoothing < 1, f"smoothing must be at least 0 and below 1: {smoothing}")

    def vary(key: jax.Array, inputs: jax.Array, hot: jax.Array) -> _Labelled:
        detector = jnp.abs(hot - smoothing) if smooth_detector else hot
        return _Labelled([inputs], (1 - smoothing) * hot + smoothing / task.num_classes, detector)

    return _build(task, vary, normalise)


def mixup(task: Task, *, normalise: bool = False, mixup_alpha: float = 0.2) -> OpenSetMethod:
    """With labelled inputs and their targets blended, for both heads."""
    blend = _blender(mixup_alpha)

    def vary(key: jax.Array, inputs: jax.Array, hot: jax.Array) -> _Labelled:
        return _Labelled([blend(key, inputs)], blend(key, hot), blend(key, hot))

    return _build(task, vary, normalise)


def mbls(
    task: Task, *, normalise: bool = False, penalty: float = 0.1, margin: float = 10.0
) -> OpenSetMethod:
    """With a penalty on logits that lie far below the top one."""

    def vary(key: jax.Array, inputs: jax.Array, hot: jax.Array) -> _Labelled:
        return _Labelled(
            [inputs], hot, hot, lambda own: penalty * losses.logit_margin(own.logits, margin).mean()
        )

    return _build(task, vary, normalise)


def rankmixup(
    task: Task,
    *,
    normalise: bool = False,
    penalty: float = 0.5,
    margin: float = 0.1,
    mixup_alpha: float = 0.2,
) -> OpenSetMethod:
    """With a penalty where a blend of two classes is about as sure as the original."""
    blend = _blender(mixup_alpha)

    def vary(key: jax.Array, inputs: jax.Array, hot: jax.Array) -> _Labelled:
        def ranking(own: Outputs, mixed: Outputs) -> jax.Array:
            differ = (hot != jnp.roll(hot, 1, axis=0)).any(axis=1)
            gaps = losses.rank_mixup(own.logits, mixed.logits, margin)
            return penalty * losses.selected_mean(gaps, differ)

        return _Labelled([inputs, blend(key, inputs)], hot, hot, ranking)

    return _build(task, vary, normalise)


def mmce(
    task: Task, *, normalise: bool = False, penalty: float = 9.0, standard: bool = False
) -> OpenSetMethod:
    """With a kernel estimate of the labelled batch's calibration error as a penalty.

    The default weight suits CaliMatch's authors' form. The `standard` one is many times larger.
    """

    def vary(key: jax.Array, inputs: jax.Array, hot: jax.Array) -> _Labelled:
        def error(own: Outputs) -> jax.Array:
            return penalty * losses.mmce(own.logits, hot.argmax(axis=1), standard)

        return _Labelled([inputs], hot, hot, error)

    return _build(task, vary, normalise)


def rejection(outputs: Outputs) -> jax.Array:
    """The probability that the detector rejects the predicted class."""
    top = outputs.logits.argmax(axis=1, keepdims=True)
    return jax.nn.sigmoid(-jnp.take_along_axis(outputs.detector, top, axis=1)[:, 0])


def _plain(key: jax.Array, inputs: jax.Array, hot: jax.Array) -> _Labelled:
    return _Labelled([inputs], hot, hot)


def _blender(alpha: float) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """Mixes each row with the one before it in the shuffled batch."""
    require(alpha > 0, f"mixup_alpha must be above 0: {alpha}")

    def blend(key: jax.Array, rows: jax.Array) -> jax.Array:
        share = jax.random.beta(key, alpha, alpha)
        return share * rows + (1 - share) * jnp.roll(rows, 1, axis=0)

    return blend


def _build(
    task: Task,
    vary: Callable[[jax.Array, jax.Array, jax.Array], _Labelled],
    normalise: bool,
    detector_weight: float = 1.0,
    known: float = 0.5,
    confident: float = CONFIDENT,
    warm_up: float = WARM_UP,
) -> OpenSetMethod:
    size, started = task.batch_size, has_passed(warm_up, task)

    def loss(batch: Batch) -> jax.Array:
        anything, kept = pool(batch)[:size], pool(batch)[size:]
        twice, *views, weak_view = make_views(
            batch,
            ("labelled", jnp.concatenate([batch.inputs] * 2)),
            ("weak", anything),
            ("weak", anything),
            ("strong", kept),
            ("weak", kept),
        )
        labelled = vary(
            batch.key, twice, jax.nn.one_hot(jnp.tile(batch.labels, 2), task.num_classes)
        )
        *own, first, second, strong, weak = forward(batch, [*labelled.views, *views], [weak_view])
        selected = is_kept(batch)[size:] & (losses.confidence(weak.logits) > confident)
        fix = losses.selected_mean(losses.pseudo_label(strong.logits, weak.logits), selected)
        entropy = losses.detector_entropy(jnp.concatenate([first.detector, second.detector]))
        return (
            losses.soft_cross_entropy(own[0].logits, labelled.targets).mean()
            + detector_weight
            * losses.one_vs_rest(own[0].detector, labelled.detector_targets).mean()
            + labelled.penalty(*own)
            + _ENTROPY_WEIGHT * entropy.mean()
            + _CONSISTENCY_WEIGHT * losses.soft_consistency(first.detector, second.detector).mean()
            + started(batch) * fix
        )

    def accepted(pause: Pause) -> Memory:
        return {"kept": 1 - pause.model.read(pause.job.pool, _read_rejection) >= known}

    return OpenSetMethod(
        vanilla(task).sample,
        loss,
        OpenSetHead(task.num_classes, normalise, detector=True),
        sample_unlabelled=pool_sampler(size, kept=size),
        remember=accepted,
        between_epochs=lambda pause: replace(pause, memory=accepted(pause)),
        unknown=rejection,
        threshold=0.5,
    )


def _read_rejection(features: jax.Array, outputs: Outputs) -> jax.Array:
    return rejection(outputs)
