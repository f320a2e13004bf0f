"""What augmentation and calibration add to a step of CaliMatch, under the paper's recipe.

    python -m experiments.benchmarks open-set-step

A step takes 50 labelled and 50 unlabelled colour images of 32 x 32 pixels. Their pixels are
random. Compilation is not timed.
"""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from experiments.benchmarks import pillow_views
from experiments.benchmarks.cases import Row
from experiments.benchmarks.timing import format_seconds
from oko_jax import open_set
from oko_jax.data import Examples
from oko_jax.errors import require
from oko_jax.open_set.method import make_views
from oko_jax.open_set.recipes import method_settings
from oko_jax.training import Batch, Config, Draw, Job, Pause, Trainer, backend
from oko_jax.training.method import Unlabelled
from oko_jax.training.start import initial_state
from oko_jax.training.step import train_step

_INPUT = "50 x 32 x 32 x 3"
_CLASSES, _BATCHES, _TURNS = 6, 100, 7
_IMAGES = np.random.default_rng(0).integers(256, size=(50, 32, 32, 3), dtype=np.uint8)


def main(steps: int = 3) -> Iterator[Row]:
    """Time the views, then steps of Wide ResNet-28-2.

    Args:
        steps: of each method. The median is reported.
    """
    require(steps > 0, f"steps must be above 0: {steps}")
    backend.keep_freed_memory()
    config = open_set.make_config("paper", _IMAGES, _CLASSES, len(_IMAGES), "cifar10")
    with pillow_views.on_every_core(_IMAGES, _BATCHES) as pillow:
        timers = {"pillow": pillow, "strong": _views(config, "strong")}
        timers["views"] = _views(config, "labelled", "strong", "weak", "weak")
        times = _in_turns(timers, _TURNS)
    times |= _in_turns({name: _step(name, config) for name in ("calimatch", "openmatch")}, steps)

    def row(name: str, own: str, rival: str, other: str, goal: str) -> Row:
        share = 100 * times[own] / times[other]
        note = f"{share:.1f}% of {format_seconds(times[other])}, where the goal is {goal} or less"
        return Row(name, _INPUT, times[own], rival=rival, rival_seconds=times[other], note=note)

    yield row("strong views", "strong", "Pillow on every core", "pillow", "50%")._replace(
        is_peer=True
    )
    yield row("CaliMatch's four views", "views", "its whole step", "calimatch", "15%")
    yield row("CaliMatch's step", "calimatch", "OpenMatch's step", "openmatch", "110%")


def _in_turns(timers: Mapping[str, Callable[[], float]], turns: int) -> dict[str, float]:
    """Each timer's median, after a turn to warm up."""
    times = [[timer() for timer in timers.values()] for _ in range(1 + turns)]
    return dict(zip(timers, np.median(times[1:], axis=0).tolist(), strict=True))


def _timer(call: Callable[[int], Any], calls: int) -> Callable[[], float]:
    def mean_seconds() -> float:
        start = time.perf_counter()
        for number in range(calls):
            jax.block_until_ready(call(number))
        return (time.perf_counter() - start) / calls

    return mean_seconds


def _views(config: Config, *views: Any) -> Callable[[], float]:
    """Times what a step does to make these views, with its random numbers."""

    @jax.jit
    def make(key: jax.Array, images: jax.Array) -> list[jax.Array]:
        unused: Any = None
        batch = Batch(images, unused, None, None, {}, key, unused, unused, config, key, None)
        return make_views(batch, *((view, images) for view in views))

    keys, images = list(jax.random.split(jax.random.PRNGKey(0), _BATCHES)), jax.device_put(_IMAGES)
    return _timer(lambda number: make(keys[number], images), _BATCHES)


def _step(name: str, config: Config) -> Callable[[], float]:
    """Times a whole step, with its views and the optimiser."""
    published = method_settings("paper", name, config, "cifar10")
    factory = functools.partial(open_set.METHODS[name], **published)
    trainer, labels = Trainer(factory, config, _CLASSES), np.arange(len(_IMAGES)) % _CLASSES
    job = Job(_IMAGES, labels, unlabelled=_IMAGES, validation=Examples(_IMAGES, labels))
    method, (state, key) = trainer.method, initial_state(trainer.network, config, job)
    assert method.remember and method.sample_unlabelled
    memory = method.remember(Pause(job, 0, trainer.model(state.variables, _IMAGES.shape[1:]), {}))
    rows = method.sample_unlabelled(key, state.step, len(_IMAGES), jax.device_put(memory))
    state = state._replace(step=state.step + config.steps // 2, memory=memory)  # past warm-up
    batch = _IMAGES, labels, Draw(jax.numpy.arange(len(labels))), Unlabelled(_IMAGES[rows], rows)
    arguments = jax.device_put((state, *batch))
    step = jax.jit(
        functools.partial(train_step, network=trainer.network, method=method, config=config)
    )
    return _timer(lambda _: step(*arguments), 1)
