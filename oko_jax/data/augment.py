"""Image augmentation on the device: every geometric change is one resampling of the image."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

# Control points along each side of the two smooth warps.
_ELASTIC_KNOTS, _BEND_KNOTS = 5, 3
# An image's random numbers: for its geometry, its look, and each warp.
_DRAWS = (9, 2, 2 * _ELASTIC_KNOTS**2, 2 * _BEND_KNOTS**2)


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind; every image draws its own, uniformly."""

    mirror: bool = False  # left to right, half the time
    crop: int = 0  # whole-pixel shift, the same as padding with the edge and cropping
    reflect: bool = False  # fill gaps with the image's reflection instead of its edge
    shift: float = 0.0  # as a share of the side
    rotate: float = 0.0  # in degrees
    zoom: float = 0.0  # log scale, drawn apart for height and width
    shear: float = 0.0
    elastic: float = 0.0  # smooth local displacement, as a share of the side
    bend: float = 0.0  # the same on a larger scale
    stroke: float = 0.0  # pixels by which lines thicken or thin on each side, up to 1
    gamma: float = 0.0  # log exponent of the intensity

    def __call__(self, key: jax.Array, images: jax.Array) -> jax.Array:
        """[N, H, W, channels] pixels in 0-255 -> float32 pixels of the same shape and range."""
        return self.apply(self.draw(key, len(images)), images)

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """A row of random numbers for each image, which devices can share out with the images."""
        return jax.random.uniform(key, (count, sum(_DRAWS)), minval=-1, maxval=1)

    def apply(self, draws: jax.Array, images: jax.Array) -> jax.Array:
        images = images.astype(jnp.float32)
        return images if self == Augmentation() else jax.vmap(self._change)(draws, images)

    def _change(self, draw: jax.Array, image: jax.Array) -> jax.Array:
        geometry, look, elastic, bend = jnp.split(draw, np.cumsum(_DRAWS[:-1]))
        thickness, tone = look
        height, width = image.shape[:2]
        if self.stroke:
            image = _thicken(image, min(self.stroke, 1) * thickness)
        y, x = self._affine(geometry, height, width)
        for size, knots in ((self.elastic, elastic), (self.bend, bend)):
            if size:
                warp = size * _smooth_field(knots, height, width)
                y, x = y + height * warp[0], x + width * warp[1]
        image = self._resample(image, y, x)
        if self.gamma:
            image = 255 * (jnp.maximum(image, 0) / 255) ** jnp.exp(self.gamma * tone)
        return image

    def _affine(self, draw: jax.Array, height: int, width: int) -> tuple[jax.Array, jax.Array]:
        """Where each pixel of the result lies in the original."""
        flip, crop_y, crop_x, shift_y, shift_x, turn, zoom_y, zoom_x, slant = draw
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
        return y, x

    def _whole_pixels(self, draw: jax.Array) -> jax.Array:
        return jnp.clip(jnp.round(draw * (self.crop + 0.5)), -self.crop, self.crop)

    def _resample(self, image: jax.Array, y: jax.Array, x: jax.Array) -> jax.Array:
        # Flips and crops land on whole pixels, which need no blending.
        blend = any((self.shift, self.rotate, self.zoom, self.shear, self.elastic, self.bend))
        mode = "mirror" if self.reflect else "nearest"

        def sample(channel: jax.Array) -> jax.Array:
            return jax.scipy.ndimage.map_coordinates(channel, [y, x], order=int(blend), mode=mode)

        return jax.vmap(sample, in_axes=2, out_axes=2)(image)


def _smooth_field(knots: jax.Array, height: int, width: int) -> jax.Array:
    """[2, H, W] displacements of even variance, blended from two square grids of knots."""
    count = round((len(knots) / 2) ** 0.5)

    def blend(side: int) -> np.ndarray:
        distance = np.linspace(0, count - 1, side)[:, None] - np.arange(count)
        weights = np.exp(-((distance / 0.85) ** 2))
        return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)

    return blend(height) @ knots.reshape(2, count, count) @ blend(width).T


def _thicken(image: jax.Array, amount: jax.Array) -> jax.Array:
    """Move each pixel towards its brightest neighbour, or its darkest if `amount` is negative."""
    edged = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge")
    near = jnp.stack([image, edged[2:, 1:-1], edged[:-2, 1:-1], edged[1:-1, 2:], edged[1:-1, :-2]])
    return image + jnp.abs(amount) * (jnp.where(amount > 0, near.max(0), near.min(0)) - image)
