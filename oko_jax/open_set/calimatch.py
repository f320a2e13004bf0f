"""CaliMatch (Bae, Kim and Do, 2025), and `calimatch-plus`, which is other settings of it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax.errors import require
from oko_jax.losses import cross_entropy, oko_hard
from oko_jax.open_set import losses, neighbourhood, tables, votes
from oko_jax.open_set.description import is_learned
from oko_jax.open_set.head import OpenSetHead, Outputs
from oko_jax.open_set.method import (
    CONFIDENT,
    WARM_UP,
    OpenSetMethod,
    Score,
    View,
    detector_doubt,
    forward,
    has_passed,
    is_kept,
    make_views,
    pool,
    pool_rows,
    pool_sampler,
)
from oko_jax.sampling import ClassIndex
from oko_jax.training import Batch, Draw, Pause, Task
from oko_jax.training.baselines import balanced, vanilla
from oko_jax.training.job import Memory
from oko_jax.training.odd_k_out import oko_pooled

_CONSTANT_TARGET = 0.97
_MOST_BINS = 100  # their edges have two decimals


def calimatch(
    task: Task,
    *,
    normalise: bool = False,
    detector_weight: float = 0.5,
    detector_calibration: float = 0.5,
    consistency: float = 0.5,
    known: float = 0.5,
    confident: float = CONFIDENT,
    warm_up: float = WARM_UP,
    calibrate: Literal["both", "classifier", "detector"] = "both",
    temperature: float = 1.5,
    learn_temperature: bool = True,
    clip_temperature: bool = True,
    targets: Literal["tables", "votes", "own", "lower-edge", "constant"] = "tables",
    table_bins: int = 30,
    clamp: bool = True,
    floor: bool = True,
    scaled_lookup: bool = False,
    labelled_loss: Literal["cross-entropy", "oko"] = "cross-entropy",
    labelled_share: float = 1.0,
    balance: bool = False,
    gate: Literal["detector", "neighbours", "none"] = "detector",
    vote: float = 0.0,
    score: Score = "own",
) -> OpenSetMethod:
    """Pseudo-labels what a calibrated classifier and a calibrated detector both accept.

    The defaults are the authors' code's. The manual describes each setting.
    """
    require(temperature > 0, f"temperature must be above 0: {temperature}")
    require(1 <= table_bins <= _MOST_BINS, f"table_bins is from 1 to {_MOST_BINS}: {table_bins}")
    require(labelled_share > 0, f"labelled_share must be above 0: {labelled_share}")
    require(detector_weight > 0 or gate != "detector", "gate=detector needs a detector_weight")
    started, has_detector = has_passed(warm_up, task), detector_weight > 0
    calibrated = calibrate != "detector", has_detector and calibrate != "classifier"
    asks_neighbours = vote or targets == "votes"
    two_views = has_detector and consistency > 0

    def loss(batch: Batch) -> jax.Array:
        labels, unlabelled = batch.labels, pool(batch)
        parts: list[tuple[View, jax.Array]] = [("labelled", batch.inputs), ("strong", unlabelled)]
        parts += [("weak", unlabelled)] * (1 + two_views)
        views = make_views(batch, *parts)
        if not two_views:
            own, strong, weak = forward(batch, views[:2], views[2:])
        elif unlabelled.ndim == 2:  # training adds noise to features, and targets must have none
            own, strong, *pair, weak = forward(batch, views, views[2:3])
        else:
            own, strong, *pair = forward(batch, views)
            weak = pair[0]

        if labelled_loss == "oko":
            total = oko_hard(own.logits[batch.info], labels[batch.info[:, 0]]).mean()
        else:
            total = cross_entropy(own.logits, labels).mean()
        if has_detector:
            hot = jax.nn.one_hot(labels, task.num_classes)
            total += detector_weight * losses.one_vs_rest(own.detector, hot).mean()
        if two_views:
            total += consistency * losses.soft_consistency(*(v.detector for v in pair)).mean()

        guide = weak.scaled
        if vote:
            guide += batch.memory["votes"][pool_rows(batch)]
        selected = losses.confidence(guide) >= confident
        if gate != "none":
            selected &= passes(weak) if gate == "detector" else is_kept(batch)
        later = losses.selected_mean(losses.pseudo_label(strong.logits, guide), selected)
        if calibrated[0]:
            top = losses.confidence(own.scaled if scaled_lookup else own.logits)
            gamma = tables.look_up(batch.memory["gamma"], top)
            later += losses.calibration(own.scaled, labels, gamma).mean()
        if calibrated[1]:
            top = jax.nn.sigmoid(own.scaled_detector if scaled_lookup else own.detector).max(axis=1)
            delta = tables.look_up(batch.memory["delta"], top)
            detector_loss = losses.detector_calibration(own.scaled_detector, labels, delta)
            later += detector_calibration * detector_loss.mean()
        return total + started(batch) * later

    def passes(outputs: Outputs) -> jax.Array:
        return losses.select(outputs.scaled, outputs.scaled_detector, known, confident=0)

    def make_tables(pause: Pause) -> Memory:
        held = pause.job.validation
        require(
            targets != "tables" or bool(held),
            "CaliMatch's tables need validation examples; without any, use targets=own",
        )
        fixed = {"lower-edge": tables.edges(table_bins)[:-1], "constant": _CONSTANT_TARGET}
        floors = {"gamma": floor / task.num_classes, "delta": floor / 2}
        memory = {n: np.full(table_bins, fixed.get(targets, np.nan), np.float32) for n in floors}
        if targets == "tables" and pause.epoch and held:
            for name, probs in pause.model.read(held.inputs, _read_heads).items():
                top, right = probs.max(axis=1), probs.argmax(axis=1) == held.labels
                memory[name] = tables.fit_table(top, right, table_bins, floors[name], clamp)
        return memory

    def remember(pause: Pause) -> Memory:
        memory, model, job = pause.memory | make_tables(pause), pause.model, pause.job
        if (asks_neighbours or gate == "neighbours") and (
            not pause.epoch or is_learned(model.input_shape)
        ):
            memory |= neighbourhood.survey(model, job)
        if gate == "neighbours":
            memory["kept"] = 1 - memory["unknown"] >= known
        if asks_neighbours:
            heard, top, agrees = votes.cast(pause, memory, vote)
            memory |= heard
            if targets == "votes":
                lowest = floor / task.num_classes
                memory["gamma"] = tables.fit_table(top, agrees, table_bins, lowest, clamp)
        return memory

    def start(wanted: bool) -> float | None:
        return temperature if wanted else None

    head = OpenSetHead(
        task.num_classes,
        normalise,
        has_detector,
        temperatures=(start(calibrated[0]), start(calibrated[1])),
        learn_temperatures=learn_temperature,
        temperature_range=OpenSetHead.temperature_range if clip_temperature else (1e-3, np.inf),
    )
    size = task.batch_size
    labelled = task._replace(batch_size=max(1, round(labelled_share * size)))
    method = OpenSetMethod(
        oko_pooled(labelled).sample if labelled_loss == "oko" else _sampler(labelled, balance),
        loss,
        head,
        draws_pairs=labelled_loss == "oko",
        sample_unlabelled=pool_sampler(kept=size) if gate == "neighbours" else pool_sampler(size),
        remember=remember,
        between_epochs=lambda pause: replace(pause, memory=remember(pause)),
        score=score,
        gate=passes if gate == "detector" else None,
        reads_validation=targets == "tables",
    )
    return replace(method, unknown=detector_doubt, threshold=0.5) if has_detector else method


calimatch_plus = functools.partial(
    calimatch,
    detector_weight=0.0,
    confident=0.7,
    targets="votes",
    table_bins=10,
    clamp=False,
    labelled_share=0.75,
    balance=True,
    gate="neighbours",
    vote=1.0,
    score="neighbours",
)


def _sampler(task: Task, balance: bool) -> Callable[[jax.Array, jax.Array, ClassIndex], Draw]:
    """Shuffled epochs, which need no balancing where all classes are equally large."""

    def sample(key: jax.Array, step: jax.Array, index: ClassIndex) -> Draw:
        plain, even = (method(task).sample(key, step, index) for method in (vanilla, balanced))
        return Draw(jnp.where(jnp.ptp(index.counts) > 0, even.examples, plain.examples))

    return sample if balance else vanilla(task).sample


def _read_heads(features: jax.Array, outputs: Outputs) -> dict[str, jax.Array]:
    probs = {"gamma": jax.nn.softmax(outputs.scaled)}
    if outputs.detector is not None:
        probs["delta"] = jax.nn.sigmoid(outputs.scaled_detector)
    return probs
