"""Short vectors in which similar inputs lie close together."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from oko_jax.models.classifier import scale
from oko_jax.training import Model
from oko_jax.training.model import evaluate

_SIDE, _CELLS, _DIRECTIONS = 28, 7, 8
_LARGEST_GLYPH = 64
_COMPONENTS = 50


def is_learned(shape: tuple[int, ...]) -> bool:
    """Whether such inputs are described by the network's features, which change as it trains.

    Edges tell small grey images apart, but not photographs.
    """
    return len(shape) == 3 and (shape[2] > 1 or min(shape[:2]) > _LARGEST_GLYPH)


def describe(model: Model, inputs: np.ndarray) -> np.ndarray:
    if is_learned(model.input_shape):
        return model.read(inputs, _read_features)
    if inputs.ndim == 2:
        return scale(inputs, **model.variables["scaling"])
    return evaluate(_Edges(), {}, inputs)


def _read_features(features: jax.Array, outputs: Any) -> jax.Array:
    return features


class _Edges(nn.Module):
    """The strength of a grey image's edges in eight directions, on a coarse grid."""

    def __call__(self, images: jax.Array) -> jax.Array:
        small = jax.image.resize(images[..., 0] / 255, (len(images), _SIDE, _SIDE), "linear")
        down, right = jnp.gradient(jnp.sqrt(jnp.maximum(small, 0)), axis=(1, 2))
        angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)[:, None, None, None]
        energy = jax.nn.relu(right * np.cos(angles) + down * np.sin(angles)) ** 2
        centres = (np.arange(_CELLS)[:, None] + 0.5) * _SIDE / _CELLS - 0.5
        window = np.exp(-(((np.arange(_SIDE) - centres) / 3) ** 2))
        return jnp.sqrt(window @ energy @ window.T).swapaxes(0, 1).reshape(len(images), -1)


class Projection(NamedTuple):
    """Principal components, half whitened, on a hemisphere."""

    mean: np.ndarray  # [width]
    axes: np.ndarray  # [width, components]

    @classmethod
    def fit(cls, rows: np.ndarray) -> "Projection":
        from sklearn.utils.extmath import randomized_svd  # slow to import, and seldom needed

        mean, count = rows.mean(axis=0), min(_COMPONENTS, *rows.shape)
        _, sizes, directions = randomized_svd(rows - mean, count, n_iter=3, random_state=0)
        spreads = np.maximum(sizes, 1e-3 * sizes[0] + 1e-9) / len(rows) ** 0.5
        return cls(mean, directions.T / np.sqrt(spreads * spreads.sum()))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        # With many components this is the cosine's geometry; with few, the length still counts.
        lifted = np.c_[(rows - self.mean) @ self.axes, np.ones(len(rows))]
        return (lifted / np.linalg.norm(lifted, axis=1, keepdims=True)).astype(np.float32)
