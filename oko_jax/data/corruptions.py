"""Image corruptions at five severities, for measuring what a shift does to calibration.

They follow the idea of CIFAR-10-C (Hendrycks and Dietterich, 2019) and suit images of any size.
The strengths are this project's own, so results are not comparable with that data set's.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from oko_jax.arrays import row_blocks
from oko_jax.errors import InputError

SEVERITIES = (1, 2, 3, 4, 5)

# Float images [N, H, W, channels] in 0-1, and a strength that is 1 at the highest severity.
Corruption = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


def _gaussian_noise(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    return images + 0.3 * strength * rng.standard_normal(images.shape, np.float32)


def _impulse_noise(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    draws, share = rng.random(images.shape, np.float32), 0.2 * strength
    return np.where(draws < share, draws < share / 2, images)


def _blur(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    # Below about 0.3 pixels a Gaussian blurs nothing.
    sigma = 0.3 + 0.06 * strength * min(images.shape[1:3])
    return gaussian_filter(images, sigma, axes=(1, 2))


def _contrast(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    return images + 0.8 * strength * (images.mean(axis=(1, 2), keepdims=True) - images)


def _haze(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    return images + 0.5 * strength * (1 - images)


def _occlusion(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    def band(length: int) -> np.ndarray:
        width = 0.6 * strength * length
        offsets = np.arange(length) - rng.uniform(0, length - width, (len(images), 1))
        return (offsets >= 0) & (offsets < width)

    hidden = band(images.shape[1])[:, :, None] & band(images.shape[2])[:, None, :]
    return np.where(hidden[..., None], 0.5, images)


CORRUPTIONS: dict[str, Corruption] = {
    "gaussian_noise": _gaussian_noise,
    "impulse_noise": _impulse_noise,
    "blur": _blur,
    "contrast": _contrast,
    "haze": _haze,
    "occlusion": _occlusion,
}


def corrupt(
    images: np.ndarray, severity: int, kinds: Sequence[str] = tuple(CORRUPTIONS), seed: int = 0
) -> np.ndarray:
    """A corrupted copy of uint8 images [N, H, W, channels], which take the `kinds` in turn."""
    if images.dtype != np.uint8 or images.ndim != 4:
        raise InputError(
            f"need uint8 images [N, H, W, channels], got {images.dtype} of shape {images.shape}"
        )
    if severity not in SEVERITIES:
        raise InputError(f"severity must be one of {SEVERITIES}, not {severity!r}")
    if not kinds or not set(kinds) <= set(CORRUPTIONS):
        raise InputError(f"corruptions must be among {', '.join(CORRUPTIONS)}; got {list(kinds)}")
    rng, strength = np.random.default_rng(seed), severity / SEVERITIES[-1]
    corrupted = np.empty_like(images)
    for turn, kind in enumerate(kinds):
        clean, result = images[turn :: len(kinds)], corrupted[turn :: len(kinds)]
        for rows in row_blocks(len(clean), int(np.prod(images.shape[1:]))):
            pixels = CORRUPTIONS[kind](clean[rows] / np.float32(255), strength, rng)
            result[rows] = np.rint(255 * pixels.clip(0, 1))
    return corrupted
