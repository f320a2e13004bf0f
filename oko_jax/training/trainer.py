"""The training loop."""

import functools
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oko_jax import sampling
from oko_jax.data.augment import Augmentation
from oko_jax.data.labels import some
from oko_jax.errors import DivergenceError, InputError
from oko_jax.models import Classifier, SetHead
from oko_jax.training import backend, devices
from oko_jax.training.checkpoints import Checkpoints
from oko_jax.training.config import Config
from oko_jax.training.method import Draw, Method, Task
from oko_jax.training.model import Model, frozen, make_encoder
from oko_jax.training.registry import choose_method
from oko_jax.training.step import State, make_optimizer, train_step

# Examples are drawn this many steps ahead, and the host looks at the loss once per round.
ROUND = 50
# Programs that run rarely compile three times faster, and run no slower, with less optimisation.
_quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 1})


class Trainer:
    """Trains one method under one config. Calls of `fit` share their compiled programs.

    Args:
        method: a name such as "oko@k=2", or a function of a `Task` that returns a `Method`.
        classes: their number, or their names.
        encoder: a Flax module called as `encoder(inputs, train=...)`, in place of `config.model`.
        capacity: data sets are padded to this many rows, so that those of different sizes share a
            compilation too. It does not change the result.
    """

    def __init__(
        self,
        method: str | Callable[[Task], Method],
        config: Config,
        classes: int | Sequence[str],
        *,
        encoder: nn.Module | None = None,
        capacity: int = 0,
    ) -> None:
        names = np.array(classes)
        self._class_names = names if names.ndim else np.arange(int(names))
        self.num_classes = num_classes = len(self._class_names)
        if isinstance(method, str):
            method = choose_method(method)
            config = config.override(**method.config_changes)
        self.config, self.capacity = config, capacity
        self.method = method(Task(num_classes, config.batch_size * config.batch_scale))
        self._needs_images = encoder is None and config.model not in ("mlp", "linear")
        encoder = make_encoder(config) if encoder is None else frozen(encoder)
        if hasattr(encoder, "axis_name"):
            encoder = encoder.clone(axis_name=devices.axis_name())
        self.network = Classifier(encoder, self.method.head or SetHead(num_classes))
        self._plan = _quick_jit(self._draw_round)
        self._resident_step = devices.compile_step(functools.partial(self._step, resident=True))
        self._fed_step = devices.compile_step(functools.partial(self._step, resident=False))

    def fit(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        seed: int = 0,
        *,
        pretrained: Mapping[str, Any] | None = None,
        checkpoints: Checkpoints | None = None,
        on_progress: Callable[[int, float], None] = lambda step, loss: None,
    ) -> tuple[Model, float]:
        """Train, or continue from `checkpoints`. Returns the model and the seconds it took in all.

        `inputs` are [N, H, W, channels] pixels in 0-255, or [N, D] features. `pretrained` holds
        the encoder's variables to start from.
        """
        started = time.perf_counter()
        inputs, labels = np.asarray(inputs), np.asarray(labels)
        self.check(inputs, labels)
        state, sample_key = self.initial_state(inputs, seed, pretrained)
        if checkpoints:
            state, earlier = checkpoints.restore(state)
            started -= earlier
        first = int(state.step)
        backend.check_hosts_agree([first])

        padding = max(0, self.capacity - len(labels))
        padded_labels = np.pad(labels.astype(np.int32), (0, padding), constant_values=-1)
        index = _index_classes(padded_labels, self.num_classes)
        resident = devices.has_room_for(inputs[0].nbytes * len(padded_labels))
        if resident:
            data = devices.place(np.pad(inputs, [(0, padding)] + [(0, 0)] * (inputs.ndim - 1)))
        step = self._resident_step if resident else self._fed_step

        state, saved_at = devices.place(state), time.perf_counter()
        for start in range(first, self.config.steps, ROUND):
            count = min(ROUND, self.config.steps - start)
            plan = devices.place(self._plan(sample_key, start, index, padded_labels))
            for batch in [data] * count if resident else _feed(inputs, plan[0].examples[:count]):
                state, loss = step(state, batch, *plan)
            self._check_loss(float(loss), start + count)
            on_progress(start + count, float(loss))
            due = checkpoints and time.perf_counter() - saved_at >= checkpoints.every_seconds
            if checkpoints and due and start + count < self.config.steps:
                checkpoints.save(state, time.perf_counter() - started)
                saved_at = time.perf_counter()

        variables = jax.device_get({"params": state.params, **state.statistics})
        for weights in jax.tree.leaves(variables):
            self._check_loss(float(np.abs(weights).max()), self.config.steps)
        return self.model(variables, inputs.shape[1:]), time.perf_counter() - started

    def model(self, variables: dict[str, Any], input_shape: tuple[int, ...]) -> Model:
        return Model(self.network, variables, input_shape, self.method.predict)

    def check(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        """Raise what `fit` would about the data. JAX itself ignores an index out of range."""
        if labels.shape != inputs.shape[:1] or labels.dtype.kind not in "iu":
            raise InputError(
                f"{len(inputs)} inputs need {len(inputs)} integer labels, "
                f"not {labels.dtype} of shape {labels.shape}"
            )
        if (bad := labels[(labels < 0) | (labels >= self.num_classes)]).size:
            raise InputError(f"the label {bad[0]} is outside 0..{self.num_classes - 1}")
        counts = np.bincount(labels.astype(int), minlength=self.num_classes)
        if not counts.all():
            raise InputError(f"class {some(self._class_names[counts == 0])} has no examples")
        if self.method.draws_pairs and (counts == 1).any():
            warnings.warn(
                f"class {some(self._class_names[counts == 1])} has one training example, "
                "so its pairs use that example twice",
                stacklevel=2,
            )
        if inputs.ndim != 4 and (self._needs_images or self.config.augmentation != Augmentation()):
            raise InputError(
                "convolutional models and augmentation need images of shape [N, H, W, channels], "
                f"not {inputs.shape}; for features use the model mlp or linear, unaugmented"
            )
        for name in ("input_mean", "input_std"):
            if len(getattr(self.config, name)) not in (0, 1, inputs.shape[-1]):
                raise InputError(f"{name} needs one value, or {inputs.shape[-1]}: one a channel")
        if inputs.dtype.kind == "f" and not (finite := np.isfinite(inputs)).all():
            raise InputError(f"input {np.argwhere(~finite)[0, 0]} holds NaN or infinity")

    def initial_state(
        self, inputs: np.ndarray, seed: int, pretrained: Mapping[str, Any] | None = None
    ) -> tuple[State, jax.Array]:
        variables, step_key, sample_key = _initialise(self.network, seed, inputs[:1])
        for collection, values in (pretrained or {}).items():
            variables[collection]["encoder"] = jax.tree.map(np.array, values)
        params = variables.pop("params")
        variables["scaling"] = _input_scaling(inputs, self.config)
        # Every optimiser here starts from zeros, which need no compilation.
        shapes = jax.eval_shape(make_optimizer(self.config).init, params)
        opt_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        step: Any = np.int32(0)
        return State(step, step_key, params, variables, opt_state), sample_key

    def _draw_round(
        self, key: jax.Array, start: int, index: sampling.ClassIndex, labels: jax.Array
    ) -> tuple[Draw, jax.Array]:
        draws = jax.vmap(lambda step: self.method.sample(key, step, index))(
            start + jnp.arange(ROUND)
        )
        return draws, labels[draws.examples]

    def _step(
        self, state: State, data: jax.Array, draws: Draw, labels: jax.Array, *, resident: bool
    ) -> tuple[State, jax.Array]:
        draw, labels = jax.tree.map(lambda array: array[state.step % ROUND], (draws, labels))
        inputs = data[draw.examples] if resident else data
        return train_step(
            state,
            inputs,
            labels,
            draw,
            network=self.network,
            method=self.method,
            config=self.config,
        )

    def _check_loss(self, value: float, step: int) -> None:
        if not np.isfinite(value):
            raise DivergenceError(
                f"training diverged: the loss was no longer finite by step {step}. "
                f"Lower learning_rate (now {self.config.learning_rate:g})"
            )


_index_classes = _quick_jit(sampling.index_classes, static_argnums=1)


@functools.partial(_quick_jit, static_argnums=0)
def _initialise(network: nn.Module, seed: int, example: np.ndarray) -> tuple[Any, Any, Any]:
    init_key, step_key, sample_key = jax.random.split(jax.random.PRNGKey(seed), 3)
    return network.init(init_key, example), step_key, sample_key


def _input_scaling(inputs: np.ndarray, config: Config) -> dict[str, np.ndarray]:
    """Each channel's or feature's mean and spread: the config's, or else the data's."""
    # A few thousand images give their statistics; a table's rare values need every row.
    stride = max(1, len(inputs) // 2000) if inputs.ndim == 4 else 1
    values = inputs[::stride].reshape(-1, inputs.shape[-1])
    mean = config.input_mean or values.mean(axis=0, dtype=np.float64)
    std = np.asarray(config.input_std or values.std(axis=0, dtype=np.float64))
    scaling = {"mean": mean, "std": np.where(std > 0, std, 1)}
    return {name: np.full(values.shape[1], value, np.float32) for name, value in scaling.items()}


def _feed(inputs: np.ndarray, batches: jax.Array) -> Iterator[jax.Array]:
    """Gather and send the next batch in a thread while the device works on this one."""
    rows = np.asarray(batches)
    with ThreadPoolExecutor(1) as worker:

        def send(batch: int) -> Any:
            return worker.submit(lambda: devices.place(inputs[rows[batch]]))

        coming = send(0)
        for batch in range(1, len(rows)):
            ready, coming = coming.result(), send(batch)
            yield ready
        yield coming.result()
