"""Image augmentation on the device: every geometric change is one resampling of the image."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

_KNOTS = 5  # control points along each side of an elastic warp
_SCALARS = 10


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind; every image draws its own, uniformly."""

    mirror: bool = False  # left to right, half the time
    crop: int = 0  # whole-pixel shift, the same as padding with the edge and cropping
    shift: float = 0.0  # as a share of the side
    rotate: float = 0.0  # in degrees
    zoom: float = 0.0  # log scale, drawn apart for height and width
    shear: float = 0.0
    elastic: float = 0.0  # smooth local displacement, as a share of the side
    gamma: float = 0.0  # log exponent of the intensity, which also thins or thickens strokes

    def __call__(self, key: jax.Array, images: jax.Array) -> jax.Array:
        """[N, H, W, channels] pixels in 0-255 -> float32 pixels of the same shape and range."""
        return self.apply(self.draw(key, len(images)), images)

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """A row of random numbers for each image, which devices can share out with the images."""
        return jax.random.uniform(key, (count, _SCALARS + 2 * _KNOTS**2), minval=-1, maxval=1)

    def apply(self, draws: jax.Array, images: jax.Array) -> jax.Array:
        images = images.astype(jnp.float32)
        return images if self == Augmentation() else jax.vmap(self._change)(draws, images)

    def _change(self, draw: jax.Array, image: jax.Array) -> jax.Array:
        flip, crop_y, crop_x, shift_y, shift_x, turn, zoom_y, zoom_x, slant, tone = draw[:_SCALARS]
        height, width = image.shape[:2]
        middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
        y = (jnp.arange(height)[:, None] - middle_y) * jnp.exp(self.zoom * zoom_y)
        x = (jnp.arange(width)[None, :] - middle_x) * jnp.exp(self.zoom * zoom_x)
        if self.mirror:
            x = jnp.where(flip < 0, -x, x)
        x = x + self.shear * slant * y
        angle = np.deg2rad(self.rotate) * turn
        y, x = y * jnp.cos(angle) - x * jnp.sin(angle), y * jnp.sin(angle) + x * jnp.cos(angle)
        y += middle_y + self.shift * height * shift_y + self._whole_pixels(crop_y)
        x += middle_x + self.shift * width * shift_x + self._whole_pixels(crop_x)
        if self.elastic:
            knots = draw[_SCALARS:].reshape(2, _KNOTS, _KNOTS)
            warp = self.elastic * (_spread(height) @ knots @ _spread(width).T)
            y, x = y + height * warp[0], x + width * warp[1]
        image = _resample(image, y, x)
        return 255 * (image / 255) ** jnp.exp(self.gamma * tone) if self.gamma else image

    def _whole_pixels(self, draw: jax.Array) -> jax.Array:
        return jnp.clip(jnp.round(draw * (self.crop + 0.5)), -self.crop, self.crop)


def _spread(side: int) -> np.ndarray:
    """[side, knots] weights that blend the knots into a smooth field of even variance."""
    distance = np.linspace(0, _KNOTS - 1, side)[:, None] - np.arange(_KNOTS)
    weights = np.exp(-((distance / 0.85) ** 2))
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


def _resample(image: jax.Array, y: jax.Array, x: jax.Array) -> jax.Array:
    def sample(channel: jax.Array) -> jax.Array:
        return jax.scipy.ndimage.map_coordinates(channel, [y, x], order=1, mode="nearest")

    return jax.vmap(sample, in_axes=2, out_axes=2)(image)
