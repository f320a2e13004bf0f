"""RandAugment (Cubuk et al., 2020) and Cutout (DeVries and Taylor, 2017) on the device.

The operations and their magnitudes are FixMatch's, and give Pillow's results to a grey level.
Each takes one [H, W, channels] image of whole float32 pixels, and a level of ±1 to ±9.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

OPERATIONS = (
    "identity", "autocontrast", "equalize", "brightness", "color", "contrast", "sharpness",
    "posterize", "solarize", "rotate", "shear_x", "shear_y", "translate_x", "translate_y",
)  # fmt: skip
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CUTOUT_GREY = 127
_SLACK = 1e-4  # keeps a whole number that was rounded downwards from losing a grey level


def rand_augment(draws: jax.Array, images: jax.Array) -> jax.Array:
    """[N, H, W, channels] pixels in 0-255 -> whole float32 pixels of the same shape.

    `draws` are [N, rounds, 3], uniform in [0, 1).
    """
    return apply_operations(images.astype(jnp.float32).round(), *choose(draws))


def choose(draws: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[N, rounds] operations and levels. A round picks one, and applies it half the time."""
    choice, size, coins = jnp.moveaxis(draws, -1, 0)
    operations = jnp.where(coins < 0.5, (choice * len(OPERATIONS)).astype(int), 0)
    return operations, jnp.where(coins < 0.25, -1, 1) * (1 + jnp.floor(9 * size))


def apply_operations(images: jax.Array, operations: jax.Array, levels: jax.Array) -> jax.Array:
    """Take each image through its row of positions in `OPERATIONS`, at its row of levels."""
    # An accelerator does best to take the whole batch through every branch, and then select.
    if jax.default_backend() != "cpu":
        for turn in zip(operations.T, levels.T, strict=True):
            images = jax.vmap(_operate)(images, *turn)
        return images

    # A CPU does best to visit only the images that drew an operation.
    (turns,) = jnp.nonzero(operations.ravel(), size=operations.size)

    def take_turn(n: jax.Array, images: jax.Array) -> jax.Array:
        turn = turns[n]
        row = turn // operations.shape[1]
        changed = _operate(images[row], operations.ravel()[turn], levels.ravel()[turn])
        return jax.lax.dynamic_update_index_in_dim(images, changed, row, 0)

    return jax.lax.fori_loop(0, jnp.count_nonzero(operations), take_turn, images)


def cutout(draws: jax.Array, images: jax.Array, share: float) -> jax.Array:
    """Grey out a square of that `share` of each side, around a centre from [N, 2] uniform draws."""
    covered = []
    for side, draw in zip(images.shape[1:3], draws.T, strict=True):
        length, places = round(share * side), jnp.arange(side)
        first = jnp.floor(jnp.maximum(0, draw * side - length / 2))[:, None]
        covered.append((places >= first) & (places < first + length))
    return jnp.where(
        (covered[0][:, :, None] & covered[1][:, None])[..., None], _CUTOUT_GREY, images
    )


def _operate(image: jax.Array, operation: jax.Array, level: jax.Array) -> jax.Array:
    branches: list[Callable[[jax.Array, jax.Array], jax.Array]] = [
        lambda image, _: image,
        _autocontrast,
        _equalize,
        functools.partial(_fade, jnp.zeros_like),
        functools.partial(_fade, _grey),
        functools.partial(_fade, lambda image: _grey(image).mean().round()),
        functools.partial(_fade, _smooth),
        _posterize,
        _solarize,
        functools.partial(_move, operation),  # for this and all later operations
    ]
    return jax.lax.switch(operation, branches, image, level)


def _autocontrast(image: jax.Array, _: jax.Array) -> jax.Array:
    low, high = image.min(axis=0).min(axis=0), image.max(axis=0).max(axis=0)
    return jnp.where(high > low, jnp.floor((image - low) * (255 / (high - low)) + _SLACK), image)


def _equalize(image: jax.Array, _: jax.Array) -> jax.Array:
    channels = image.shape[2]
    cells = image.astype(int).clip(0, 255) + 256 * np.arange(channels)
    counts = jnp.zeros(256 * channels, int).at[cells].add(1).reshape(channels, 256)
    darker = jnp.cumsum(counts, axis=1) - counts
    step = jnp.max(jnp.where(counts > 0, darker, 0), axis=1, keepdims=True) // 255
    table = jnp.minimum((step // 2 + darker) // jnp.maximum(step, 1), 255)
    return jnp.where(step > 0, table, np.arange(256)).astype(image.dtype).ravel()[cells]


def _fade(dull: Callable[[jax.Array], jax.Array], image: jax.Array, level: jax.Array) -> jax.Array:
    """The four enhancements each blend the image with a duller one."""
    return jnp.floor(image + (0.95 - 0.09 * jnp.abs(level)) * (dull(image) - image) + _SLACK)


def _grey(image: jax.Array) -> jax.Array:
    channels = image.shape[2]
    weights = _LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)
    return jnp.round(sum(weight * image[:, :, n : n + 1] for n, weight in enumerate(weights)))


def _smooth(image: jax.Array) -> jax.Array:
    """Pillow's SMOOTH filter, which leaves the border as it is."""
    if min(image.shape[:2]) < 3:
        return image
    rows = image[:-2] + image[1:-1] + image[2:]
    near = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    return image.at[1:-1, 1:-1].set(jnp.round((near + 4 * image[1:-1, 1:-1]) / 13))


def _posterize(image: jax.Array, level: jax.Array) -> jax.Array:
    dropped = 4 - jnp.floor(0.4 * jnp.abs(level)).astype(int)
    return (image.astype(int) >> dropped << dropped).astype(image.dtype)


def _solarize(image: jax.Array, level: jax.Array) -> jax.Array:
    return jnp.where(image >= 256 - jnp.floor(25.6 * jnp.abs(level)), 255 - image, image)


def _move(operation: jax.Array, image: jax.Array, level: jax.Array) -> jax.Array:
    """Rotate about the middle, shear about the corner, or translate; black fills the gaps."""

    def amount(name: str, unit: float = 0.03) -> jax.Array:
        return jnp.where(operation == OPERATIONS.index(name), unit * level, 0)

    height, width, channels = image.shape
    angle = amount("rotate", np.pi / 60)
    y, x = np.arange(height)[:, None] + 0.5, np.arange(width) + 0.5
    down, right, cos, sin = y - height / 2, x - width / 2, jnp.cos(angle), jnp.sin(angle)
    rows = height / 2 + down * cos + right * sin
    rows += amount("shear_y") * x + jnp.trunc(amount("translate_y") * height)
    columns = width / 2 + right * cos - down * sin
    columns += amount("shear_x") * y + jnp.trunc(amount("translate_x") * width)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = jnp.where(inside, rows.astype(int) * width + columns.astype(int), 0)
    pixels = image.reshape(-1, channels).at[places].get(mode="promise_in_bounds")
    return jnp.where(inside[:, :, None], pixels, 0)
