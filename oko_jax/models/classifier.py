"""An encoder and a head, with the input scaling that they were trained under."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

_LARGEST_Z = 10


def scale(inputs: Any, mean: Any, std: Any) -> Any:
    scaled = (inputs.astype(jnp.float32) - mean) / std
    # A feature that barely varied in training would swamp the rest.
    return scaled.clip(-_LARGEST_Z, _LARGEST_Z) if inputs.ndim == 2 else scaled


class Classifier(nn.Module):
    """Maps raw inputs to logits. The "scaling" collection holds each channel's mean and std."""

    encoder: nn.Module
    head: nn.Module

    @nn.compact
    def encode(self, inputs: jax.Array, train: bool, dtype: DTypeLike = jnp.float32) -> jax.Array:
        mean = self.variable("scaling", "mean", jnp.zeros, inputs.shape[-1:])
        std = self.variable("scaling", "std", jnp.ones, inputs.shape[-1:])
        scaled = scale(inputs, mean.value, std.value)
        has_modes = "train" in inspect.signature(self.encoder.__call__).parameters
        features = self.encoder(scaled.astype(dtype), **({"train": train} if has_modes else {}))
        return features.reshape(len(inputs), -1).astype(jnp.float32)

    def __call__(self, inputs: jax.Array, dtype: DTypeLike = jnp.float32) -> Any:
        return self.features_and_outputs(inputs, dtype)[1]

    def features_and_outputs(
        self, inputs: jax.Array, dtype: DTypeLike = jnp.float32
    ) -> tuple[jax.Array, Any]:
        features = self.encode(inputs, train=False, dtype=dtype)
        return features, self.head(features, train=False)
