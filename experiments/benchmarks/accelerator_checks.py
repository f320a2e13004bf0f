"""Results on the default device beside the CPU's, in one process."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.benchmarks import inputs
from oko_jax import calibrators, losses, metrics, open_set
from oko_jax.data import Examples
from oko_jax.training import Config, Job, Trainer, choose_method, make_config
from oko_jax.training.start import initial_state

CLASSES = 10


class Check(NamedTuple):
    """`compute(reference)` gives arrays, which may differ by `tolerance` of their norm."""

    compute: Callable[[bool], Any]
    tolerance: float

    def difference(self) -> float:
        # TF32 would hide faults as large as its own rounding.
        with jax.default_matmul_precision("float32"):
            found = jax.tree.leaves(jax.device_get(self.compute(False)))
            with jax.default_device(jax.devices("cpu")[0]):
                expected = jax.tree.leaves(jax.device_get(self.compute(True)))
        gaps = [
            np.linalg.norm(np.subtract(ours, theirs, dtype=float)) / np.linalg.norm(theirs)
            for ours, theirs in zip(found, expected, strict=True)
        ]
        return float(np.max(gaps))


def synthetic_images(count: int, side: int, channels: int) -> Examples:
    """Equally many of each class, a pattern of its own under noise."""
    rng, labels = np.random.default_rng(0), np.arange(count) % CLASSES
    patterns = rng.integers(64, size=(CLASSES, side, side, channels))
    noise = rng.integers(192, size=(count, side, side, channels))
    return Examples((patterns[labels] + noise).astype(np.uint8), labels)


def paper_run(model: str) -> tuple[Config, Examples]:
    """The paper's smallest run of "cnn" or of "resnet18", on images of MNIST's or CIFAR's shape."""
    size, side, channels, name = (
        (100, 28, 1, "mnist") if model == "cnn" else (400, 32, 3, "cifar10")
    )
    train = synthetic_images(size, side, channels)
    return make_config("paper", train.inputs, CLASSES, size, name), train


def _losses(reference: bool) -> Any:
    @jax.jit
    def values_and_gradients(logits: jax.Array, labels: jax.Array) -> Any:
        functions = [
            lambda z: losses.cross_entropy(z, labels, smoothing=0.1).mean(),
            lambda z: losses.focal(z, labels).mean(),
            lambda z: losses.oko_hard(z.reshape(-1, 3, CLASSES), labels[::3]).mean(),
            lambda z: losses.oko_soft(z.reshape(-1, 3, CLASSES), labels.reshape(-1, 3)).mean(),
            lambda z: losses.oko_in_batch(jax.random.key(1), z, labels),
        ]
        return [jax.value_and_grad(function)(logits) for function in functions]

    logits, _, labels = inputs.synthetic_predictions(192, CLASSES)
    return values_and_gradients(logits, labels)


def _strong_views(reference: bool) -> Any:
    images = synthetic_images(256, 32, 3).inputs
    config = open_set.make_config("paper", images, CLASSES, len(images), "cifar10")

    @jax.jit
    def strengthen(images: jax.Array) -> jax.Array:
        weak_key, strong_key = jax.random.split(jax.random.key(1))
        weak = config.augmentation(weak_key, images)
        return config.views.strengthen(config.views.draw(strong_key, weak), weak)

    return strengthen(images)


def _update(method: Any, config: Config, job: Job, reference: bool) -> list[np.ndarray]:
    """What one step adds to the weights of two seeds; the reference trains them one by one."""
    # Adam's first step is the gradient's sign, which rounding can flip.
    config = config.override(
        steps=1,
        epochs=1,
        warmup=0,
        drop_at=0,
        batch_size=10,
        optimizer="sgd",
        learning_rate=1,
        l2=0,
    )
    if reference:
        config = config.override(dtype="float32")
    trainer = Trainer(
        method, config, CLASSES, together=1 if reference else 2, at_once=not reference
    )
    updates = []
    for run in trainer.fit_many([job, dataclasses.replace(job, seed=1)]):
        start = initial_state(trainer.network, config, run.job)[0].params
        changes = jax.tree.map(np.subtract, run.result()[0].variables["params"], start)
        updates.append(np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(changes)]))
    return updates


def _paper_step(model: str, dtype: str, reference: bool) -> Any:
    config, train = paper_run(model)
    # Unclipped, the update is the gradient.
    config = config.override(dtype=dtype, clip=0)
    return _update("oko-pooled", config, Job(train.inputs, train.labels), reference)


def _calimatch_step(reference: bool) -> Any:
    images = synthetic_images(20, 32, 3)
    config = open_set.make_config("paper", images.inputs, CLASSES, len(images), "cifar10")
    # From the first step, every term of the loss is on, and every pseudo-label counts.
    method = choose_method(
        "calimatch@warm_up=0,confident=0,known=0,targets=constant", methods=open_set.METHODS
    )
    job = Job(images.inputs, images.labels, unlabelled=images.inputs)
    return _update(method, config.override(keep="last"), job, reference)


def _predictions(reference: bool) -> Any:
    def logits(model: str) -> np.ndarray:
        config, train = paper_run(model)
        trainer = Trainer("oko", config, CLASSES)
        state, _ = initial_state(trainer.network, config, Job(train.inputs, train.labels))
        return trainer.model(state.variables, train.inputs.shape[1:]).logits(train.inputs[:20])

    return [logits("cnn"), logits("resnet18")]


def _metrics(reference: bool) -> Any:
    """The reference is NumPy's, in float64."""

    def measure(probs: Any, labels: Any) -> list[Any]:
        scores = (metrics.accuracy, metrics.nll, metrics.brier)
        errors = (metrics.ece, metrics.classwise_ece, metrics.smooth_ece)
        return [metric(probs, labels) for metric in (*scores, *errors)] + [
            metrics.utility_calibration(probs, labels, family, 10) for family in metrics.FAMILIES
        ]

    _, probs, labels = inputs.synthetic_predictions(2000, CLASSES, scale=0.5)
    return (measure if reference else jax.jit(measure))(probs, labels)


def _cord(reference: bool) -> Any:
    logits, original, _ = inputs.synthetic_predictions(2000, CLASSES)
    calibrated = metrics.softmax(logits / 2 + np.linspace(0, 2, CLASSES)).astype(np.float32)
    repair = calibrators.fit_cord(original, calibrated).repair
    repaired = (repair if reference else jax.jit(repair))(original, calibrated)
    return repaired, repaired.argmax(axis=1)


# Rounding can flip a ReLU, which moves so small a batch's gradient by about 1%, or move a pixel
# across one of RandAugment's thresholds.
CHECKS = {
    "losses": Check(_losses, 1e-4),
    "strong-augmentation": Check(_strong_views, 1e-2),
    "cnn-step": Check(functools.partial(_paper_step, "cnn", "float32"), 2e-2),
    "cnn-step-bfloat16": Check(functools.partial(_paper_step, "cnn", "bfloat16"), 0.2),
    "resnet18-step": Check(functools.partial(_paper_step, "resnet18", "float32"), 5e-2),
    "calimatch-step": Check(_calimatch_step, 5e-2),
    "predictions": Check(_predictions, 1e-4),
    "metrics": Check(_metrics, 1e-3),
    "cord": Check(_cord, 1e-5),
}
