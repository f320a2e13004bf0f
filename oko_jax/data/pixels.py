"""From arrays as people save them to uint8 images or float32 features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from oko_jax.data.examples import PixelRange
from oko_jax.errors import InputError

_BLOCK_VALUES = 1 << 22
_FEWEST_LEVELS = 16
# Resampling overshoots a little, so 0-1 images may reach 1.02.
_OVERSHOOT = 0.05


def find_pixel_range(array: Any, *, origin: str = "the inputs") -> PixelRange | None:
    """The scale of training images: None for 0-1 and 0-255, else each channel's extremes.

    Standardised images come back to about their original colours this way.
    """
    images = _checked(array, origin)
    if images.ndim == 2:
        _check_variation_survives(images, origin)
        return None
    low, high = images.min(), images.max()
    for full in (1, 255):
        fits = low >= -_OVERSHOOT * high and full / 4 < high <= (1 + _OVERSHOOT) * full
        if fits and (full == 255 or images.dtype != np.uint8):
            pixel_range = None
            break
    else:
        channels = np.moveaxis(images, -1, 0)
        pixel_range = tuple((float(channel.min()), float(channel.max())) for channel in channels)
    if images.dtype != np.uint8:
        _check_detail_survives(images, pixel_range or ((0, full_scale(high)),), origin)
    return pixel_range


def full_scale(brightest: float) -> int:
    """Which of the two usual scales, 0-1 and 0-255, an array with this maximum is on."""
    return 1 if brightest <= 1 + _OVERSHOOT else 255


def prepare_array(
    array: Any,
    pixel_range: PixelRange | None = None,
    *,
    origin: str = "the inputs",
    first_row: int = 0,
    brightest: float | None = None,
) -> np.ndarray:
    """[N, D] -> float32 features; images, channels first, last or absent -> uint8 [N, H, W, C].

    `pixel_range` is what `find_pixel_range` gave for the training images. For a batch of a longer
    array, `first_row` is its position and `brightest` that array's maximum.
    """
    values = _checked(array, origin, first_row)
    if values.ndim == 2:
        return np.asarray(values, np.float32)
    if values.dtype == np.uint8 and (pixel_range is None or np.max(pixel_range) > 255):
        return np.ascontiguousarray(values)
    brightest = float(values.max() if brightest is None else brightest)
    scale = pixel_range or ((0, full_scale(brightest)),)
    if len(scale) not in (1, values.shape[-1]):
        raise InputError(f"{origin}: images have {values.shape[-1]} channels, not {len(scale)}")
    images, far_outside = np.empty(values.shape, np.uint8), 0
    for block in _blocks(values):
        levels = _levels(values[block], scale)
        far_outside += int(np.count_nonzero((levels < -64) | (levels > 319)))
        images[block] = levels.clip(0, 255, out=levels)
    # Standardised values are small enough to pass for dark 0-255 pixels, but half are negative.
    standardised = pixel_range is None and values.min() < -_OVERSHOOT * max(1, brightest)
    if standardised or far_outside > 0.01 * images.size:
        raise InputError(
            f"{origin}: pixels run from {values.min():g} to {values.max():g}, but the training "
            f"images ran from {np.min(scale):g} to {np.max(scale):g}; scale both alike"
        )
    return images


def to_uint8(values: np.ndarray, scale: PixelRange) -> np.ndarray:
    return _levels(values, scale).clip(0, 255).astype(np.uint8)


def _levels(values: np.ndarray, scale: PixelRange) -> np.ndarray:
    low, high = np.array(scale, np.result_type(values.dtype, np.float32)).T
    levels = values - low
    levels *= 255 / np.where(high > low, high - low, 255)
    return np.rint(levels, out=levels)


def _blocks(values: np.ndarray) -> Iterator[slice]:
    rows = max(1, _BLOCK_VALUES // values[0].size)
    return (slice(start, start + rows) for start in range(0, len(values), rows))


def _checked(array: Any, origin: str, first_row: int = 0) -> np.ndarray:
    """Finite numbers as [N, D] or [N, H, W, channels]."""
    values = np.asarray(array)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{origin}: need numbers, got {values.dtype}")
    if values.ndim not in (2, 3, 4) or values.size == 0:
        raise InputError(
            f"{origin}: need features [N, D] or images [N, H, W] or [N, H, W, channels], "
            f"got shape {values.shape}"
        )
    if values.dtype.kind == "f":
        for block in _blocks(values):
            bad = ~(np.abs(values[block]) <= np.finfo(np.float32).max)
            if bad.any():
                row = first_row + block.start + np.argwhere(bad)[0, 0]
                raise InputError(
                    f"{origin}: NaN or infinite {'values' if values.ndim == 2 else 'pixels'} "
                    f"in example {row} (counting from 0)"
                )
    if values.ndim == 3:
        return values[..., None]
    if values.ndim == 4 and values.shape[3] > 4 and values.shape[1] < min(values.shape[2:]):
        return np.moveaxis(values, 1, -1)
    return values


def _check_detail_survives(images: np.ndarray, scale: PixelRange, origin: str) -> None:
    """Refuse data whose outliers would squeeze everything else into a few of the 256 levels."""
    sample = images[:: max(1, images.size // 200_000)]
    levels = _levels(sample, scale)
    for channel in range(sample.shape[-1]):
        order = np.argsort(sample[..., channel], axis=None)
        central = order[len(order) // 100 : len(order) - len(order) // 100]
        before, after = (np.unique(a[..., channel].ravel()[central]) for a in (sample, levels))
        if len(after) < _FEWEST_LEVELS and len(before) > 2 * _FEWEST_LEVELS:
            raise InputError(
                f"{origin}: pixels run from {images.min():g} to {images.max():g}, but nearly all "
                f"lie between {before[0]:g} and {before[-1]:g}, so 8 bits would lose them; clip "
                "the outliers, take logarithms, or flatten the images to features"
            )


def _check_variation_survives(features: np.ndarray, origin: str) -> None:
    """Refuse features, such as timestamps, whose offset leaves float32 no digits for the rest."""
    low, high = features.min(axis=0).astype(float), features.max(axis=0).astype(float)
    relative = (high - low) / np.abs(high).clip(min=1e-30)
    # Below the lower bound it is a constant with rounding error.
    lost = (relative > 1e-12) & (relative < 1e-5) & (features.dtype.itemsize > 4)
    if lost.any():
        column = lost.argmax()
        raise InputError(
            f"{origin}: feature {column} varies by only {high[column] - low[column]:g} around "
            f"{high[column]:g}, which float32 would lose; subtract that offset, or give a table"
        )
