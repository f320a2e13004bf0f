"""RandAugment (Cubuk et al., 2020) and Cutout (DeVries and Taylor, 2017) on the device.

The operations and their magnitudes are FixMatch's, and give Pillow's results to a grey level.
Every image takes its own path through them, so a batch goes through all the cheap ones, each
set to do nothing where it was not drawn. Only equalisation picks its images out.
"""

import jax
import jax.numpy as jnp
import numpy as np

OPERATIONS = (
    "identity", "autocontrast", "equalize", "brightness", "color", "contrast", "sharpness",
    "posterize", "solarize", "rotate", "shear_x", "shear_y", "translate_x", "translate_y",
)  # fmt: skip
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CUTOUT_GREY = 127


def rand_augment(draws: jax.Array, images: jax.Array) -> jax.Array:
    """[N, H, W, channels] pixels in 0-255 -> whole float32 pixels of the same shape.

    `draws` are [N, rounds, 3], uniform in [0, 1). A round picks an operation, and applies it half
    the time.
    """
    planes = images.astype(jnp.float32).round().transpose(0, 3, 1, 2)
    for choice, size, coins in draws.transpose(1, 2, 0):
        operations = jnp.where(coins < 0.5, (choice * len(OPERATIONS)).astype(int), 0)
        levels = jnp.where(coins < 0.25, -1, 1) * (1 + jnp.floor(9 * size))
        planes = apply_operations(planes, operations, levels)
    return planes.transpose(0, 2, 3, 1)


def apply_operations(planes: jax.Array, operations: jax.Array, levels: jax.Array) -> jax.Array:
    """One of `OPERATIONS` for each of [N, channels, H, W] images, at a level of ±1 to ±9."""

    def given(name: str, value: jax.Array | bool, otherwise: float = 0) -> jax.Array:
        chosen = jnp.where(operations == OPERATIONS.index(name), value, otherwise)
        return chosen.astype(jnp.float32)[:, None, None, None]

    angle = given("rotate", jnp.deg2rad(3 * levels))
    shear_y, shear_x, move_y, move_x = (
        given(name, 0.03 * levels) for name in ("shear_y", "shear_x", "translate_y", "translate_x")
    )
    x = _move(planes, angle, shear_y, shear_x, move_y, move_x)
    x = _equalize(x, operations == OPERATIONS.index("equalize"))

    # The four enhancements each blend the image with a duller one.
    size = jnp.abs(levels)
    grey = jnp.round(sum(weight * x[:, [n]] for n, weight in enumerate(_luma(x.shape[1]))))
    mean = jnp.round(grey.mean(axis=(2, 3), keepdims=True))
    fade = 0.95 - 0.09 * size
    faded = x - given("brightness", fade) * x
    for name, dull in (("color", grey), ("contrast", mean), ("sharpness", _smooth(x))):
        faded += given(name, fade) * (dull - x)

    low, high = x.min(axis=(2, 3), keepdims=True), x.max(axis=(2, 3), keepdims=True)
    stretched = given("autocontrast", True) * (high > low) > 0
    x = (faded - stretched * low) * jnp.where(stretched, 255 / (high - low), 1)
    shades = given("posterize", jnp.exp2(4 - jnp.floor(0.4 * size)).round(), 1)
    x = jnp.floor((x + 1e-4) / shades) * shades
    return jnp.where(x >= given("solarize", 256 - jnp.floor(25.6 * size), 256), 255 - x, x)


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


def _luma(channels: int) -> np.ndarray:
    return _LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)


def _move(planes: jax.Array, angle: jax.Array, *amounts: jax.Array) -> jax.Array:
    """Rotate about the middle, shear about the corner, or translate; black fills the gaps."""
    count, channels, height, width = planes.shape
    shear_y, shear_x, move_y, move_x = amounts
    y, x = np.arange(height)[:, None] + 0.5, np.arange(width) + 0.5
    down, right, cos, sin = y - height / 2, x - width / 2, jnp.cos(angle), jnp.sin(angle)
    rows = height / 2 + down * cos + right * sin + shear_y * x + jnp.trunc(move_y * height)
    columns = width / 2 + right * cos - down * sin + shear_x * y + jnp.trunc(move_x * width)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = jnp.where(inside, rows.astype(int) * width + columns.astype(int), 0)
    starts = height * width * np.arange(count * channels).reshape(count, channels, 1, 1)
    return jnp.where(inside, planes.ravel().at[starts + places].get(mode="promise_in_bounds"), 0)


def _smooth(planes: jax.Array) -> jax.Array:
    """Pillow's SMOOTH filter, which leaves the border as it is."""
    height, width = planes.shape[2:]
    edged = jnp.pad(planes, ((0, 0), (0, 0), (1, 1), (1, 1)))
    near = sum(edged[:, :, y : y + height, x : x + width] for y in range(3) for x in range(3))
    inner = np.zeros((height, width), bool)
    inner[1:-1, 1:-1] = True
    return jnp.where(inner, jnp.round((near + 4 * planes) / 13), planes)


def _equalize(planes: jax.Array, chosen: jax.Array) -> jax.Array:
    """Flatten the histograms of the chosen images, a few at a time, since counting is slow."""
    at_once = min(len(planes), 2 + len(planes) // 24)

    def flatten(plane: jax.Array) -> jax.Array:
        levels = plane.astype(int)
        counts = jnp.bincount(levels.ravel(), length=256)
        step = (plane.size - counts[levels.max()]) // 255
        table = (step // 2 + jnp.cumsum(counts) - counts) // jnp.maximum(step, 1)
        return jnp.where(step > 0, jnp.minimum(table, 255)[levels], plane)

    def equalize_some(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        planes, waiting = carry
        (rows,) = jnp.nonzero(waiting, size=at_once, fill_value=len(planes))
        flat = jax.vmap(jax.vmap(flatten))(planes[rows])
        return planes.at[rows].set(flat, mode="drop"), waiting.at[rows].set(False, mode="drop")

    return jax.lax.while_loop(lambda carry: carry[1].any(), equalize_some, (planes, chosen))[0]
