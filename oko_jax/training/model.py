"""A network with its trained weights, and the networks that a config can name."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from oko_jax import models
from oko_jax.errors import InputError
from oko_jax.models.convolution import on_cpu
from oko_jax.training.config import Config

# Small blocks keep activations in a CPU's cache; an accelerator wants large ones.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 100_000, 8_000_000  # input values


def make_encoder(config: Config) -> nn.Module:
    match config.model:
        case "cnn":
            return models.CNN(batch_norm=config.batch_norm, dropout=config.dropout)
        case "resnet18":
            return models.resnet18(batch_norm=config.batch_norm)
        case "resnet34":
            return models.resnet34(batch_norm=config.batch_norm)
        case "wrn28-2":
            # A short run's batch statistics must forget their start sooner.
            return models.WideResNet(momentum=float(np.clip(1 - 50 / config.steps, 0.9, 0.999)))
        case "mlp":
            return models.MLP(dropout=config.dropout, noise=config.noise)
        case "linear":
            return models.MLP(widths=(), noise=config.noise)


def frozen(encoder: nn.Module) -> nn.Module:
    """A user's encoder with tuples for lists: compiled programs are looked up by its hash."""
    if not isinstance(encoder, nn.Module):
        raise InputError(f"the encoder must be a flax.linen module, such as MyNet(): {encoder!r}")
    tuples: dict[str, Any] = {k: tuple(v) for k, v in vars(encoder).items() if isinstance(v, list)}
    encoder = encoder.clone(**tuples)
    try:
        hash(encoder)
    except TypeError as error:
        raise InputError(f"the encoder's fields must be hashable: {error}") from error
    return encoder


@dataclass(frozen=True)
class Model:
    network: models.Classifier
    variables: dict[str, Any]
    input_shape: tuple[int, ...]
    predict: Callable[[Any], jax.Array]

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """[N, ...] raw inputs -> [N, C] float32 logits, in evaluation mode and full precision."""
        return evaluate(self.network, self.variables, self._checked(inputs), self.predict)

    def read(self, inputs: np.ndarray, reader: Callable[[jax.Array, Any], Any]) -> Any:
        """Whatever rows `reader` makes of the features and the head's outputs."""
        return evaluate(self.network, self.variables, self._checked(inputs), reader, features=True)

    def _checked(self, inputs: np.ndarray) -> np.ndarray:
        if inputs.shape[1:] != self.input_shape or not len(inputs):
            raise InputError(f"the model takes rows of shape {self.input_shape}: {inputs.shape}")
        return inputs


def flatten(tree: dict[str, Any]) -> dict[str, np.ndarray]:
    """Nested arrays by their paths, for saving; `unflatten` undoes it."""
    return traverse_util.flatten_dict(jax.device_get(tree), sep="/")


def unflatten(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return traverse_util.unflatten_dict(arrays, sep="/")


def evaluate(
    network: nn.Module,
    variables: Any,
    inputs: np.ndarray,
    finish: Callable[..., Any] = jnp.asarray,
    on_progress: Callable[[int], None] = lambda rows: None,
    features: bool = False,
) -> Any:
    """Apply a network in blocks of one size, so that it compiles once for any number of rows."""
    # A network that enlarges its images says so, since that is what fills the memory.
    values = max(inputs[0].size, 3 * getattr(network, "side", 0) ** 2)
    size = int(np.clip((_CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK) // values, 16, 1024))
    variables, results = jax.device_put(variables), []
    for start in range(0, len(inputs), size):
        block = inputs[np.arange(start, start + size).clip(max=len(inputs) - 1)]
        results.append(_forward(network, finish, features, variables, block))
        if len(results) > 1:  # waiting for the block before keeps the device busy
            results[-2] = jax.tree.map(np.array, results[-2])
            on_progress(start)
    return jax.tree.map(lambda *blocks: np.concatenate(blocks)[: len(inputs)], *results)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _forward(
    network: nn.Module, finish: Any, features: bool, variables: Any, inputs: np.ndarray
) -> Any:
    with jax.default_matmul_precision("float32"):
        if features:
            return finish(*network.apply(variables, inputs, method="features_and_outputs"))
        return finish(network.apply(variables, inputs))
