"""Convolutions that run as matrix products on a CPU, where that is faster than XLA's own.

Parameters are the same on every backend, and results agree to rounding.
"""

import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from oko_jax.models.winograd import winograd

Padding = Sequence[tuple[int, int]]
# Winograd's transforms are dense in the image's side, and only pay off with enough channels.
_MAX_SIDE = 32
_MIN_CHANNELS = 16
_MAX_PATCH_CHANNELS = 4
# From [N, H, W, channels] to [H, W, N, channels], and back. XLA cancels them between layers.
_SPACE_FIRST, _BATCH_FIRST = (1, 2, 0, 3), (2, 0, 1, 3)


def on_cpu() -> bool:
    """Whether new programs run on the CPU, be it the only device or `jax.default_device`."""
    device = jax.config.values["jax_default_device"] or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def _convolve(
    images: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Padding, **options: Any
) -> jax.Array:
    if kernel.shape[:2] == (3, 3) and tuple(strides) == (1, 1) and _suits_winograd(images):
        return winograd(images.transpose(_SPACE_FIRST), kernel, padding).transpose(_BATCH_FIRST)
    return jax.lax.conv_general_dilated(images, kernel, strides, padding, **options)


# Undilated and ungrouped, with padding in pixels.
Conv = functools.partial(nn.Conv, conv_general_dilated=_convolve)


def convolve_and_pool(
    images: jax.Array, kernel: jax.Array, bias: jax.Array, pool: bool
) -> jax.Array:
    """A padded 3 x 3 convolution and ReLU, then 2 x 2 average pooling if `pool`."""
    images, kernel, bias = nn.dtypes.promote_dtype(images, kernel, bias)
    # Pooling drops an odd last row or column, so it is not computed.
    padding = [(1, 0 if pool and side % 2 else 1) for side in images.shape[1:3]]
    if _suits_winograd(images):
        y = winograd(images.transpose(_SPACE_FIRST), kernel, padding) + bias
    elif _is_cpu_float32(images) and images.shape[3] <= _MAX_PATCH_CHANNELS:
        y = _multiply_patches(images.transpose(3, 1, 2, 0), kernel, bias, padding)
    else:
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(images, kernel, (1, 1), padding, dimension_numbers=layout)
        y = nn.relu(y + bias)
        return nn.avg_pool(y, (2, 2), strides=(2, 2)) if pool else y
    return (_relu_and_pool(y) if pool else nn.relu(y)).transpose(_BATCH_FIRST)


def blocks_are_products(shape: tuple[int, ...]) -> bool:
    """Whether a CPU runs the CNN without XLA convolutions, on float32 [H, W, channels] images."""
    return max(shape[:2]) // 2 <= _MAX_SIDE and shape[2] <= _MAX_PATCH_CHANNELS


def _is_cpu_float32(images: jax.Array) -> bool:
    return on_cpu() and images.dtype == jnp.float32


def _suits_winograd(images: jax.Array) -> bool:
    small = max(images.shape[1:3]) <= _MAX_SIDE
    return _is_cpu_float32(images) and small and images.shape[3] >= _MIN_CHANNELS


def _multiply_patches(
    images: jax.Array, kernel: jax.Array, bias: jax.Array, padding: Padding
) -> jax.Array:
    """[I, H, W, N] -> [H, W, N, O] in one product, in which a row of ones brings the bias in."""
    padded = jnp.pad(images, [(0, 0), *padding, (0, 0)])
    height, width = padded.shape[1] - 2, padded.shape[2] - 2
    shifted = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    patches = jnp.concatenate([*shifted, jnp.ones_like(shifted[0][:1])])
    weights = jnp.concatenate([kernel.reshape(-1, len(bias)), bias[None]])
    y = patches.reshape(len(weights), -1).T @ weights
    return y.reshape(*patches.shape[1:], -1)


@jax.custom_jvp
def _relu_and_pool(y: jax.Array) -> jax.Array:
    """On [H, W, N, channels]. Written so that XLA takes one pass forward, and one backward."""
    windows = _windows(jnp.maximum(y, 0))
    return sum(windows[:, i, :, j] for i in range(2) for j in range(2)) / jnp.float32(4)


_relu_and_pool.defjvps(lambda tangent, _, y: _windows(jnp.where(y > 0, tangent, 0)).mean((1, 3)))


def _windows(y: jax.Array) -> jax.Array:
    return y.reshape(y.shape[0] // 2, 2, y.shape[1] // 2, 2, *y.shape[2:])
