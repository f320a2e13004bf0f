"""A network with its trained weights, and the networks that a config can name."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from oko_jax import models
from oko_jax.errors import InputError
from oko_jax.training.config import Config

# Small blocks keep activations in a CPU's cache; an accelerator wants large ones.
_BLOCK_VALUES = {"cpu": 100_000}
_ACCELERATOR_BLOCK_VALUES = 8_000_000


def make_encoder(config: Config) -> nn.Module:
    match config.model:
        case "cnn":
            return models.CNN(batch_norm=config.batch_norm, dropout=config.dropout)
        case "resnet18":
            return models.resnet18(batch_norm=config.batch_norm)
        case "resnet34":
            return models.resnet34(batch_norm=config.batch_norm)
        case "mlp":
            return models.MLP(dropout=config.dropout)
        case "linear":
            return models.MLP(widths=())


@dataclass(frozen=True)
class Model:
    network: models.Classifier
    variables: dict[str, Any]
    input_shape: tuple[int, ...]
    predict: Callable[[jax.Array], jax.Array]

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """[N, ...] raw inputs -> [N, C] float32 logits, in evaluation mode and full precision."""
        if inputs.shape[1:] != self.input_shape or not len(inputs):
            raise InputError(f"the model takes rows of shape {self.input_shape}: {inputs.shape}")
        variables = jax.device_put(self.variables)
        blocks = in_blocks(functools.partial(_forward, self.network, variables), inputs)
        return np.asarray(self.predict(blocks))

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights by path, for saving; `variables_from` undoes it."""
        return traverse_util.flatten_dict(jax.device_get(self.variables), sep="/")


def variables_from(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return traverse_util.unflatten_dict(arrays, sep="/")


def in_blocks(function: Callable[[np.ndarray], jax.Array], inputs: np.ndarray) -> Any:
    """Apply a compiled function to blocks of one size, so that it compiles once."""
    budget = _BLOCK_VALUES.get(jax.default_backend(), _ACCELERATOR_BLOCK_VALUES)
    size = int(np.clip(budget // inputs[0].size, 8, 1024))
    results = [
        function(inputs.take(np.arange(start, start + size), axis=0, mode="clip"))
        for start in range(0, len(inputs), size)
    ]
    return np.concatenate(jax.device_get(results))[: len(inputs)]


@functools.partial(jax.jit, static_argnums=0)
def _forward(network: nn.Module, variables: dict[str, Any], inputs: np.ndarray) -> Any:
    with jax.default_matmul_precision("float32"):
        return network.apply(variables, inputs)
