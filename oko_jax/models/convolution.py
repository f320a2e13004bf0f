"""A drop-in `lax.conv_general_dilated` that is faster on CPU for small 3 x 3 convolutions.

XLA's CPU convolution runs at about half the rate of its matrix product. Winograd's algorithm
(Lavin and Gray, 2016) turns the convolution into matrix products, and needs a third as many
multiplications. Parameters are the same either way, and results agree to rounding.
"""

import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

# Interpolation points that keep float32 error small; a tile of m outputs takes the first m + 1.
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, 0.5)
# The transforms are dense in the image's side, and only pay off with enough channels.
_MAX_SIDE = 32
_MIN_CHANNELS = 16


def _convolve(
    images: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    **options: Any,
) -> jax.Array:
    suits_winograd = (
        jax.default_backend() == "cpu"
        and images.dtype == jnp.float32
        and kernel.shape[:2] == (3, 3)
        and tuple(strides) == (1, 1)
        and max(images.shape[1:3]) <= _MAX_SIDE
        and images.shape[3] >= _MIN_CHANNELS
    )
    if suits_winograd:
        return winograd(images, kernel, padding)
    return jax.lax.conv_general_dilated(images, kernel, strides, padding, **options)


# Undilated and ungrouped, with padding in pixels.
Conv = functools.partial(nn.Conv, conv_general_dilated=_convolve)


def winograd(images: jax.Array, kernel: jax.Array, padding: Sequence[tuple[int, int]]) -> jax.Array:
    """Correlate [N, H, W, I] images with a [3, 3, I, O] kernel at stride 1."""
    count, height, width, channels = images.shape
    rows_in, rows_kernel, rows_out = _transforms(height, *padding[0])
    columns_in, columns_kernel, columns_out = _transforms(width, *padding[1])
    points = len(rows_kernel), len(columns_kernel)

    # With the spatial axes leading, every transform multiplies long contiguous rows.
    x = _transform(rows_in, columns_in, images.transpose(1, 2, 0, 3).reshape(height, width, -1))
    row_tiles = len(x) // points[0]
    x = x.reshape(points[0], row_tiles, points[1], -1).swapaxes(1, 2)
    x = x.reshape(points[0] * points[1], -1, channels)
    weights = np.kron(rows_kernel, columns_kernel) @ kernel.reshape(9, -1)
    y = x @ weights.reshape(len(x), channels, -1)
    y = y.reshape(*points, row_tiles, -1).swapaxes(1, 2)
    y = _transform(rows_out, columns_out, y.reshape(len(rows_in), len(columns_in), -1))
    return y.reshape(*y.shape[:2], count, -1).transpose(2, 0, 1, 3)


def _transform(rows: np.ndarray, columns: np.ndarray, x: jax.Array) -> jax.Array:
    """Multiply the first two axes of `x` by a matrix each, the batched one on the smaller array."""

    def along_rows(x: jax.Array) -> jax.Array:
        return (rows @ x.reshape(len(x), -1)).reshape(len(rows), *x.shape[1:])

    def along_columns(x: jax.Array) -> jax.Array:
        return jnp.broadcast_to(columns, (len(x), *columns.shape)) @ x

    grows = len(rows) > len(x)
    return along_rows(along_columns(x)) if grows else along_columns(along_rows(x))


@functools.cache
def _transforms(side: int, before: int, after: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input, kernel and output matrices of one axis, with tiling and padding folded in."""
    outputs = side + before + after - 2
    tile = min(range(1, len(_POINTS)), key=lambda m: -(-outputs // m) * (m + 2))
    tiles, points = -(-outputs // tile), tile + 2

    def evaluate(terms: int) -> np.ndarray:
        """A polynomial's values at the points, then at infinity."""
        finite = np.vander(_POINTS[: points - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    to_points = np.zeros((points, tiles, tiles * tile + 2), np.float32)
    from_points = np.zeros((tiles * tile, points, tiles), np.float32)
    for t in range(tiles):
        to_points[:, t, t * tile : t * tile + points] = np.linalg.inv(evaluate(points)).T
        from_points[t * tile : (t + 1) * tile, :, t] = evaluate(tile).T
    return (
        to_points[:, :, before : before + side].reshape(-1, side),
        evaluate(3).astype(np.float32),
        from_points[:outputs].reshape(outputs, -1),
    )
