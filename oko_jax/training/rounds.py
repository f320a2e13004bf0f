"""Rounds of steps on the device, for one run or for several."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax import sampling
from oko_jax.models import Classifier
from oko_jax.models.convolution import on_cpu
from oko_jax.training import devices
from oko_jax.training.config import Config
from oko_jax.training.job import Job, Memory
from oko_jax.training.method import Draw, Method, Unlabelled
from oko_jax.training.pace import MOST_TOGETHER
from oko_jax.training.step import State, train_step

# Examples are drawn this many steps ahead, and the host looks at the loss once per round.
ROUND = 50
# Programs that run rarely compile three times faster, and run no slower, with less optimisation.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 1})


class Inputs(NamedTuple):
    """Arrays, or positions in them."""

    labelled: Any
    unlabelled: Any


class Plan(NamedTuple):
    """A round's samples, a row for each step."""

    rows: Inputs
    labels: jax.Array
    info: Any
    start: Any = None


class Feed(NamedTuple):
    """What a round draws from."""

    key: jax.Array
    classes: sampling.ClassIndex
    labels: np.ndarray
    inputs: Inputs
    resident: bool  # whether `inputs` are on the device


class Rounds:
    """The compiled programs of one method and config.

    With `together`, every array has a first axis with a row for each of several runs.
    """

    def __init__(self, network: Classifier, method: Method, config: Config, together: bool) -> None:
        self._method, self._together = method, together
        self._train_step = functools.partial(
            train_step, network=network, method=method, config=config
        )
        each: Callable[[Any], Any] = jax.vmap if together else lambda function: function
        self._plan = quick_jit(
            lambda size, *arrays: each(functools.partial(self._draw, size))(*arrays),
            static_argnums=0,
        )
        self._fed_step = devices.compile_step(each(self._step))
        self._resident_step = devices.compile_step(each(self._gather_and_step))

        def steps(known: int | None, state: State, data: Inputs, plan: Plan, count: Any) -> Any:
            return each(functools.partial(self._steps, known or count))(state, data, plan)

        self._resident_steps = functools.cache(
            lambda known: devices.compile_step(functools.partial(steps, known))
        )

    def stack(self, trees: Sequence[Any]) -> Any:
        return jax.tree.map(lambda *rows: np.stack(rows), *trees) if self._together else trees[0]

    def unstack(self, tree: Any) -> list[Any]:
        """Each run's part, on the host."""
        tree = jax.device_get(tree)
        if not self._together:
            return [tree]
        runs = range(len(jax.tree.leaves(tree)[0]))
        return [jax.tree.map(lambda array, run=run: array[run], tree) for run in runs]

    def feed(self, jobs: Sequence[Job], keys: Sequence[Any], rows: int, classes: int) -> Feed:
        """Pads the labelled examples to `rows`, and keeps the data on the device if it fits."""
        resident = self._together or devices.has_room_for(resident_bytes(jobs[0], rows))
        parts = []
        for job, key in zip(jobs, keys, strict=True):
            padding = (0, rows - len(job.labels))
            labels = np.pad(job.labels.astype(np.int32), padding, constant_values=-1)
            inputs = job.inputs
            if resident and padding[1]:
                inputs = np.pad(inputs, [padding] + [(0, 0)] * (inputs.ndim - 1))
            pool = job.pool if self._method.sample_unlabelled else None
            parts.append((key, _index_classes(labels, classes), labels, Inputs(inputs, pool)))
        key, index, labels, inputs = self.stack(parts)
        return Feed(key, index, labels, devices.place(inputs) if resident else inputs, resident)

    def run(
        self, state: State, feed: Feed, start: int, count: int, at_once: bool
    ) -> tuple[State, np.ndarray]:
        """Take `count` steps, `at_once` in a single dispatch. Also returns each run's last loss."""
        pool = feed.inputs.unlabelled
        pool_size = 0 if pool is None else pool.shape[self._together]
        starts = np.full(feed.labels.shape[:-1], start, np.int32)
        memory = devices.on_one_device(state.memory)
        plan = devices.place(
            self._plan(pool_size, feed.key, starts, feed.classes, feed.labels, memory)
        )
        if not feed.resident:
            for inputs in _send_ahead(feed.inputs, jax.device_get(plan.rows), count):
                state, loss = self._fed_step(state, inputs, plan)
        elif at_once:
            # One program serves any count, but an accelerator would report back at every step.
            steps = self._resident_steps(None if on_cpu() else count)
            state, loss = steps(state, feed.inputs, plan, np.int32(count))
        else:
            for _ in range(count):
                state, loss = self._resident_step(state, feed.inputs, plan)
        return state, np.atleast_1d(loss)

    def _draw(
        self,
        pool_size: int,
        key: jax.Array,
        start: jax.Array,
        index: sampling.ClassIndex,
        labels: jax.Array,
        memory: Memory,
    ) -> Plan:
        def sample(step: jax.Array) -> Plan:
            draw, pool_rows = self._method.sample(key, step, index), None
            if self._method.sample_unlabelled:
                pool_key = jax.random.fold_in(key, 2**31)  # a number that no step has
                pool_rows = self._method.sample_unlabelled(pool_key, step, pool_size, memory)
            return Plan(Inputs(draw.examples, pool_rows), labels[draw.examples], draw.info)

        return jax.vmap(sample)(start + jnp.arange(ROUND))._replace(start=start)

    def _step(self, state: State, inputs: Inputs, plan: Plan) -> tuple[State, jax.Array]:
        rows, labels, info, _ = _at_step(plan, state.step)
        pool = None if rows.unlabelled is None else Unlabelled(inputs.unlabelled, rows.unlabelled)
        return self._train_step(state, inputs.labelled, labels, Draw(rows.labelled, info), pool)

    def _gather_and_step(self, state: State, data: Inputs, plan: Plan) -> tuple[State, jax.Array]:
        rows = _at_step(plan, state.step).rows
        return self._step(state, jax.tree.map(lambda array, at: array[at], data, rows), plan)

    def _steps(self, count: Any, state: State, data: Inputs, plan: Plan) -> tuple[State, jax.Array]:
        def step(_: Any, last: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            state, loss = self._gather_and_step(last[0], data, plan)
            return state, loss.astype(jnp.float32)

        return jax.lax.fori_loop(0, count, step, (state, np.float32(0)))


class SideBySide:
    """Stands in for `Rounds` of several runs, and gives each its own thread.

    On a CPU, small steps gain nothing from a second core, but a second run does. Every run uses
    the one-run programs, so its result does not depend on the others.
    """

    def __init__(self, rounds: Rounds) -> None:
        self._rounds = rounds

    def stack(self, trees: Sequence[Any]) -> list[Any]:
        return list(trees)

    def unstack(self, trees: list[Any]) -> list[Any]:
        return jax.device_get(trees)

    def feed(self, jobs: Sequence[Job], keys: Sequence[Any], rows: int, classes: int) -> list[Feed]:
        pairs = zip(jobs, keys, strict=True)
        return [self._rounds.feed([job], [key], rows, classes) for job, key in pairs]

    def run(
        self, states: list[State], feeds: list[Feed], start: int, count: int, at_once: bool
    ) -> tuple[list[State], np.ndarray]:
        run = functools.partial(self._rounds.run, start=start, count=count, at_once=at_once)
        done = list(_threads().map(run, states, feeds))
        return [state for state, _ in done], np.concatenate([loss for _, loss in done])


@functools.cache
def _threads() -> ThreadPoolExecutor:
    """Kept, and with them the memory that each has mapped."""
    return ThreadPoolExecutor(MOST_TOGETHER, "oko-run")


def resident_bytes(job: Job, rows: int) -> int:
    return job.inputs[0].nbytes * rows + (0 if job.unlabelled is None else job.unlabelled.nbytes)


_index_classes = quick_jit(sampling.index_classes, static_argnums=1)


def _at_step(plan: Plan, step: jax.Array) -> Plan:
    return jax.tree.map(lambda array: array[step - plan.start], plan._replace(start=None))


def _send_ahead(inputs: Inputs, rows: Inputs, count: int) -> Iterator[Inputs]:
    """Gather and send the next batch in a thread while the device works on this one."""

    def send(step: int) -> Inputs:
        return devices.place(jax.tree.map(lambda array, at: array[at[step]], inputs, rows))

    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(send, 0)
        for step in range(1, count):
            ready, coming = coming.result(), worker.submit(send, step)
            yield ready
        yield coming.result()
