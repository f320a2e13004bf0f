"""The training loop: rounds of steps on the device, and the host's work between them."""

import functools
import time
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from oko_jax.errors import DivergenceError
from oko_jax.models import Classifier
from oko_jax.training import devices
from oko_jax.training.config import Config
from oko_jax.training.job import Job, Pause
from oko_jax.training.method import Method
from oko_jax.training.model import Model
from oko_jax.training.pace import Pace
from oko_jax.training.rounds import ROUND, Rounds, SideBySide
from oko_jax.training.start import initial_state
from oko_jax.training.step import Best, State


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


class Loop:
    """Takes runs from their start, or their checkpoints, to their models."""

    def __init__(self, network: Classifier, method: Method, config: Config, classes: int) -> None:
        self.network, self.method, self.config, self.classes = network, method, config, classes
        self._rounds = functools.cache(functools.partial(Rounds, network, method, config))

    def model(self, variables: dict[str, Any], input_shape: tuple[int, ...]) -> Model:
        return Model(self.network, variables, input_shape, self.method.predict)

    def start(self, job: Job) -> Run:
        started, earlier = time.perf_counter(), 0.0
        state, sample_key = initial_state(self.network, self.config, job)
        if self.method.remember:
            state = state._replace(memory=self.method.remember(self._pause(job, state)))
        if job.checkpoints:
            state, earlier = job.checkpoints.restore(state)
        return Run(job, state, sample_key, earlier + time.perf_counter() - started)

    def train(self, runs: list[Run], rows: int, pace: Pace) -> None:
        """Train runs that are at the same step, with their data padded to `rows`."""
        config, jobs = self.config, [run.job for run in runs]
        rounds: Any = self._rounds(len(runs) > 1 and not pace.in_threads)
        if len(runs) > 1 and pace.in_threads:
            rounds = SideBySide(rounds)
        ticked = saved_at = time.perf_counter()
        keys, step = [run.sample_key for run in runs], int(runs[0].state.step)
        feed = rounds.feed(jobs, keys, rows, self.classes)
        wait = min((job.checkpoints.every_seconds for job in jobs if job.checkpoints), default=None)

        state = None
        while step < config.steps and not all(run.failure for run in runs):
            if state is None:
                state = devices.place(rounds.stack([run.state for run in runs]))
            epoch_end = config.epoch_end(config.epochs_done(step) + 1)
            count = min(ROUND, epoch_end - step)
            state, losses = rounds.run(state, feed, step, count, pace.at_once)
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
