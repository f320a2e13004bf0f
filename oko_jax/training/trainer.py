"""The training loop."""

import functools
import itertools
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from oko_jax.data.augment import Augmentation
from oko_jax.data.labels import some
from oko_jax.errors import DivergenceError, InputError
from oko_jax.models import Classifier, SetHead
from oko_jax.training import backend, devices
from oko_jax.training.config import Config
from oko_jax.training.job import Job, Pause
from oko_jax.training.method import Method, Task
from oko_jax.training.model import Model, frozen, make_encoder
from oko_jax.training.registry import choose_method
from oko_jax.training.rounds import ROUND, Rounds, resident_bytes
from oko_jax.training.start import initial_state
from oko_jax.training.step import Best, State

_MOST_TOGETHER = 10
# Input values in a step, over all runs, that leave an accelerator's memory to spare.
_MOST_VALUES_TOGETHER = 20_000_000


@dataclass(eq=False)
class Run:
    """A job in training, or after it."""

    job: Job
    state: State
    sample_key: jax.Array
    seconds: float  # its share of the time so far
    model: Model | None = None
    failure: DivergenceError | None = None

    def result(self) -> tuple[Model, float]:
        """The model and the seconds it took in all. Raises the error if training diverged."""
        if self.failure:
            raise self.failure
        assert self.model is not None
        return self.model, self.seconds


class Trainer:
    """Trains one method under one config. Its fits share their compiled programs.

    Args:
        method: a name such as "oko@k=2", or a function of a `Task` that returns a `Method`.
        classes: their number, or their names.
        encoder: a Flax module called as `encoder(inputs, train=...)`, in place of `config.model`.
        capacity: data sets are padded to this many rows, so that those of different sizes share a
            compilation too. It does not change the result.
        together: how many of `fit_many`'s jobs one program trains; by default, by the hardware.
        at_once: whether one dispatch takes a round of steps; by default, by the hardware.
    """

    def __init__(
        self,
        method: str | Callable[[Task], Method],
        config: Config,
        classes: int | Sequence[str],
        *,
        encoder: nn.Module | None = None,
        capacity: int = 0,
        together: int | None = None,
        at_once: bool | None = None,
    ) -> None:
        names = np.array(classes)
        self._class_names = names if names.ndim else np.arange(int(names))
        self.num_classes = num_classes = len(self._class_names)
        if isinstance(method, str):
            method = choose_method(method)
            config = config.override(**method.config_changes)
        self.config, self.capacity = config, capacity
        self._together, self._at_once = together, at_once
        batch_size = config.batch_size * config.batch_scale
        self.method = method(Task(num_classes, batch_size, config.steps, config.epochs))
        self._dense = encoder is None and config.model in ("mlp", "linear")
        self._needs_images = encoder is None and not self._dense
        encoder = make_encoder(config) if encoder is None else frozen(encoder)
        if hasattr(encoder, "axis_name"):
            encoder = encoder.clone(axis_name=devices.axis_name())
        self.network = Classifier(encoder, self.method.head or SetHead(num_classes))
        self._rounds = functools.cache(functools.partial(Rounds, self.network, self.method, config))

    def fit(
        self, inputs: np.ndarray, labels: np.ndarray, seed: int = 0, **rest: Any
    ) -> tuple[Model, float]:
        """Train on a `Job` with these fields. Returns the model and the seconds it took in all."""
        return next(
            self.fit_many([Job(np.asarray(inputs), np.asarray(labels), seed, **rest)])
        ).result()

    def fit_many(self, jobs: Iterable[Job]) -> Iterator[Run]:
        """Train seeds or folds, several in one program where that is faster, and yield them."""
        jobs = iter(jobs)
        for first in jobs:
            self.check(first)
            others = list(itertools.islice(jobs, self._group_size(first) - 1))
            for job in others:
                self.check(job)
            runs = [self._start(job) for job in (first, *others)]
            backend.check_hosts_agree([int(run.state.step) for run in runs])
            for _, alike in itertools.groupby(runs, self._signature):
                self._train(group := list(alike))
                yield from group

    def model(self, variables: dict[str, Any], input_shape: tuple[int, ...]) -> Model:
        return Model(self.network, variables, input_shape, self.method.predict)

    def check(self, job: Job) -> None:
        """Raise what `fit` would about the data."""
        counts, shape = job.check(self._class_names), job.inputs.shape
        if self.method.draws_pairs and (counts == 1).any():
            warnings.warn(
                f"class {some(self._class_names[counts == 1])} has one training example, "
                "so its pairs use that example twice",
                stacklevel=2,
            )
        if self.config.keep == "best" and not job.validation:
            raise InputError("keep=best needs validation examples; use keep=last without them")
        if len(shape) != 4 and (self._needs_images or self.config.augmentation != Augmentation()):
            raise InputError(
                "convolutional models and augmentation need images of shape [N, H, W, channels], "
                f"not {shape}; for features use the model mlp or linear, unaugmented"
            )
        for name in ("input_mean", "input_std"):
            if len(getattr(self.config, name)) not in (0, 1, shape[-1]):
                raise InputError(f"{name} needs one value, or {shape[-1]}: one a channel")

    def _group_size(self, job: Job) -> int:
        size = self._together or 1
        if self._together is None and jax.default_backend() != "cpu":
            values = self.config.batch_size * self.config.batch_scale * job.inputs[0].size
            size = 1 if job.pretrained else min(_MOST_TOGETHER, _MOST_VALUES_TOGETHER // values)
        while size > 1 and not devices.has_room_for(size * resident_bytes(job, self._rows(job))):
            size -= 1
        return max(size, 1)

    def _rows(self, job: Job) -> int:
        return max(self.capacity, len(job.labels))

    def _signature(self, run: Run) -> tuple[Any, ...]:
        """Equal for runs that one program can train."""
        job = run.job
        pool = job.unlabelled is not None and (job.unlabelled.shape, job.unlabelled.dtype)
        return int(run.state.step), self._rows(job), job.inputs.shape[1:], job.inputs.dtype, pool

    def _start(self, job: Job) -> Run:
        started, earlier = time.perf_counter(), 0.0
        state, sample_key = initial_state(self.network, self.config, job)
        if self.method.remember:
            state = state._replace(memory=self.method.remember(self._pause(job, state)))
        if job.checkpoints:
            state, earlier = job.checkpoints.restore(state)
        return Run(job, state, sample_key, earlier + time.perf_counter() - started)

    def _train(self, runs: list[Run]) -> None:
        config, rounds, jobs = self.config, self._rounds(len(runs) > 1), [run.job for run in runs]
        ticked = saved_at = time.perf_counter()
        keys, step = [run.sample_key for run in runs], int(runs[0].state.step)
        feed = rounds.feed(jobs, keys, self._rows(jobs[0]), self.num_classes)
        # On a CPU, XLA's convolutions run twenty times slower inside a loop.
        at_once = self._dense or jax.default_backend() != "cpu"
        at_once = at_once if self._at_once is None else self._at_once
        wait = min((job.checkpoints.every_seconds for job in jobs if job.checkpoints), default=None)

        state = None
        while step < config.steps and not all(run.failure for run in runs):
            if state is None:
                state = devices.place(rounds.stack([run.state for run in runs]))
            epoch_end = config.epoch_end(config.epochs_done(step) + 1)
            count = min(ROUND, epoch_end - step)
            state, losses = rounds.run(state, feed, step, count, at_once)
            step += count
            for run, loss in zip(runs, losses.tolist(), strict=True):
                self._check_finite(run, loss, step)
                if not run.failure:
                    run.job.on_progress(step, loss)
            due = wait is not None and time.perf_counter() - saved_at >= wait
            if step < epoch_end and not due:
                continue

            for run, own in zip(runs, rounds.unstack(state), strict=True):
                run.state = own
                if step == epoch_end:
                    self._end_epoch(run)
            state, now = None, time.perf_counter()
            for run in runs:
                run.seconds += (now - ticked) / len(runs)
                if due and step < config.steps and run.job.checkpoints and not run.failure:
                    run.job.checkpoints.save(run.state, run.seconds)
            ticked, saved_at = now, time.perf_counter() if due else saved_at

    def _end_epoch(self, run: Run) -> None:
        state, step = run.state, int(run.state.step)
        for weights in jax.tree.leaves(state.variables):
            self._check_finite(run, float(np.abs(weights).max()), step)
        if run.failure:
            return
        pause = self._pause(run.job, state)
        if (
            state.best
            and (accuracy := np.float32(pause.validation_accuracy())) >= state.best.accuracy
        ):
            state = state._replace(best=Best(accuracy, state.variables))
        if run.job.on_epoch:
            run.job.on_epoch(pause)
        if step == self.config.steps:
            variables = (state.best or state).variables
            run.model = self.model(variables, run.job.inputs.shape[1:])
        elif self.method.between_epochs:
            pause = self.method.between_epochs(pause)
            statistics = dict(pause.model.variables)
            params = statistics.pop("params")
            state = state._replace(params=params, statistics=statistics, memory=pause.memory)
        run.state = state

    def _pause(self, job: Job, state: State) -> Pause:
        model = self.model(state.variables, job.inputs.shape[1:])
        return Pause(job, self.config.epochs_done(int(state.step)), model, state.memory)

    def _check_finite(self, run: Run, value: float, step: int) -> None:
        if not (np.isfinite(value) or run.failure):
            run.failure = DivergenceError(
                f"training diverged: the loss was no longer finite by step {step}. "
                f"Lower learning_rate (now {self.config.learning_rate:g})"
            )
