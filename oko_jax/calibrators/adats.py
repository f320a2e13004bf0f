"""AdaTS (Joy et al., 2023): a temperature for each row, from a VAE's view of its features.

Applying it needs only NumPy. Fitting is in `adats_training`, which imports JAX.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, namespace
from oko_jax.calibrators.steps import below_top, finite_logits
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import RowError, Scores, as_numbers

LATENT = 16
_ENCODER = (1024, 512, 512, 2 * LATENT)
_HEAD = (128, 128, 1)
_LEAST_SCALE = 1e-3

Layers = list[tuple[Array, Array]]


class AdaptiveTemperature(NamedTuple):
    """`encoder` and `head` hold their layers' weights and biases end to end."""

    encoder: np.ndarray
    head: np.ndarray
    prior: np.ndarray  # [C, 2 * LATENT]: each class's mean, then its scale before softplus
    width: int
    feature_scale: float
    needs_features: bool  # if not, the logits stand in for them

    def __call__(self, scores: Scores, features: Array | None = None) -> Scores:
        features = finite_logits(scores) if features is None else arrays.widen(features)
        encoder_widths, head_widths = layer_widths(self.width, len(self.prior))
        latent, _ = encode(_unflatten(self.encoder, encoder_widths), features * self.feature_scale)
        temperatures = temperature_of(_unflatten(self.head, head_widths), self.prior, latent)
        return Scores(below_top(scores) / temperatures, are_logits=True)


def layer_widths(width: int, classes: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (width, *_ENCODER), (classes, *_HEAD)


def check_features(features: Any, rows: int, width: int | None = None) -> Array:
    features = as_numbers(features, "features")
    if features.ndim != 2 or features.shape != (rows, width or max(features.shape[1], 1)):
        raise InputError(
            f"features must have shape ({rows}, {width or 'width'}), not {features.shape}"
        )
    if not arrays.is_traced(features) and not (finite := np.isfinite(features).all(axis=1)).all():
        raise RowError("features", finite.argmin(), "a value is NaN or infinite")
    return features


def perceptron(layers: Layers, inputs: Array) -> Array:
    """Dense layers with ELU between them."""
    xp = namespace(inputs)
    for weights, bias in layers[:-1]:
        hidden = arrays.matmul(inputs, weights) + bias
        inputs = xp.where(hidden > 0, hidden, xp.expm1(xp.minimum(hidden, 0)))
    return arrays.matmul(inputs, layers[-1][0]) + layers[-1][1]


def gaussian(parameters: Array) -> tuple[Array, Array]:
    """Rows of 2 * LATENT numbers as a mean and a positive scale."""
    return parameters[:, :LATENT], _positive(parameters[:, LATENT:])


def encode(layers: Layers, features: Array) -> tuple[Array, Array]:
    hidden = namespace(features).logaddexp(perceptron(layers[:-1], features), 0)
    return gaussian(perceptron(layers[-1:], hidden))


def temperature_of(head: Layers, prior: Array, latent: Array) -> Array:
    """[N, 1], from each class's log-density at the latent point."""
    xp = namespace(prior, latent)
    means, scales = gaussian(prior)
    distances = (((latent[:, None] - means) / scales) ** 2).sum(axis=2)
    log_normalisers = xp.log(scales).sum(axis=1) + LATENT * math.log(2 * math.pi) / 2
    return _positive(perceptron(head, -distances / 2 - log_normalisers))


def flatten(layers: Layers) -> np.ndarray:
    return np.concatenate([np.ravel(part) for layer in layers for part in layer])


def _unflatten(flat: np.ndarray, widths: Sequence[int]) -> Layers:
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    stacks = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    return [(stack[:-1], stack[-1]) for stack in stacks]


def _positive(values: Array) -> Array:
    xp = namespace(values)
    return xp.maximum(xp.logaddexp(values, 0), _LEAST_SCALE)
