"""Winograd's algorithm (Lavin and Gray, 2016): a 3 x 3 convolution as matrix products.

It needs a third as many multiplications, and XLA's CPU backend multiplies matrices at about twice
the rate at which it convolves. Images are [H, W, N, channels]: with the spatial axes leading, every
transform multiplies long contiguous rows.
"""

import functools
from collections.abc import Sequence

import jax
import numpy as np

# Interpolation points that keep float32 error small; a tile of m outputs takes the first m + 1.
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, 0.5)


def winograd(images: jax.Array, kernel: jax.Array, padding: Sequence[tuple[int, int]]) -> jax.Array:
    """Correlate [H, W, N, I] images with a [3, 3, I, O] kernel at stride 1."""
    height, width, count, channels = images.shape
    rows_in, rows_kernel, rows_out = _transforms(height, *padding[0])
    columns_in, columns_kernel, columns_out = _transforms(width, *padding[1])
    row_tiles = len(rows_in) // len(rows_kernel)

    x = _transform(rows_in, columns_in, images.reshape(height, width, -1))
    x = x.reshape(len(rows_kernel), row_tiles, len(columns_kernel), -1, channels)
    # A point's tiles lie apart. Gather them, or repeat its weights: whichever moves less.
    gathers = x.shape[3] < channels
    x = x.swapaxes(1, 2) if gathers else x
    to_points = np.kron(rows_kernel.repeat(1 if gathers else row_tiles, axis=0), columns_kernel)
    weights = _multiply(to_points, kernel.reshape(9, -1)).reshape(len(to_points), channels, -1)
    y = (x.reshape(len(weights), -1, channels) @ weights).reshape(*x.shape[:3], -1)
    y = y.swapaxes(1, 2) if gathers else y
    y = _transform(rows_out, columns_out, y.reshape(len(rows_in), len(columns_in), -1))
    return y.reshape(*y.shape[:2], count, -1)


def _transform(rows: np.ndarray, columns: np.ndarray, x: jax.Array) -> jax.Array:
    """Multiply the first two axes of `x` by a matrix each, the batched one on the smaller array."""

    def along_rows(x: jax.Array) -> jax.Array:
        return _multiply(rows, x.reshape(len(x), -1)).reshape(len(rows), *x.shape[1:])

    grows = len(rows) > len(x)
    return along_rows(_multiply(columns, x)) if grows else _multiply(columns, along_rows(x))


def _multiply(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """`matrix @ x`, in a form whose gradient is as fast.

    XLA's CPU product is several times slower if its left side is transposed, as a gradient's would
    be. Writing the tangent with the transposed matrix leaves the gradient with a plain product.
    """
    batch = tuple(range(x.ndim - 2))

    def product(left: np.ndarray, axis: int, right: jax.Array) -> jax.Array:
        axes = ((len(batch) + axis,), (len(batch),)), (batch, batch)
        return jax.lax.dot_general(np.broadcast_to(left, x.shape[:-2] + left.shape), right, axes)

    multiply = jax.custom_jvp(lambda x: product(matrix, 1, x))
    multiply.defjvps(lambda tangent, *_: product(matrix.T, 0, tangent))
    return multiply(x)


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
