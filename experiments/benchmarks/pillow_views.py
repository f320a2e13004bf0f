"""CaliMatch's strong view in Pillow, as the peer of the one on the device. It imports no JAX."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

_PAD, _HOLE = 4, 16


def _enhance(kind: type) -> Callable[[Image.Image, int], Image.Image]:
    return lambda image, level: kind(image).enhance(0.05 + 0.09 * abs(level))


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


# Each takes an image and a level of ±1 to ±9.
OPERATIONS: dict[str, Callable[[Image.Image, int], Image.Image]] = {
    "identity": lambda image, _: image,
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "brightness": _enhance(ImageEnhance.Brightness),
    "color": _enhance(ImageEnhance.Color),
    "contrast": _enhance(ImageEnhance.Contrast),
    "sharpness": _enhance(ImageEnhance.Sharpness),
    "posterize": lambda image, v: ImageOps.posterize(image, 4 + int(0.4 * abs(v))),
    "solarize": lambda image, v: ImageOps.solarize(image, 256 - int(25.6 * abs(v))),
    "rotate": lambda image, v: image.rotate(3 * v),
    "shear_x": lambda image, v: _affine(image, 1, 0.03 * v, 0, 0, 1, 0),
    "shear_y": lambda image, v: _affine(image, 1, 0, 0, 0.03 * v, 1, 0),
    "translate_x": lambda image, v: _affine(image, 1, 0, int(0.03 * v * image.width), 0, 1, 0),
    "translate_y": lambda image, v: _affine(image, 1, 0, 0, 0, 1, int(0.03 * v * image.height)),
}


def strong_views(rng: np.random.Generator, images: np.ndarray) -> np.ndarray:
    """Flip, crop, RandAugment and Cutout. Whatever NumPy does faster than Pillow, it does."""
    count, height, width, _ = images.shape
    padded = np.pad(images, ((0, 0), (_PAD, _PAD), (_PAD, _PAD), (0, 0)), mode="reflect")
    crops = rng.integers([2 * _PAD + 1, 2 * _PAD + 1, 2], size=(count, 3)).tolist()
    holes = (rng.integers([height, width], size=(count, 2)) - _HOLE // 2).clip(min=0).tolist()
    chosen = (
        rng.integers(len(OPERATIONS), size=(count, 2)) * rng.integers(2, size=(count, 2))
    ).tolist()
    levels = (rng.integers(1, 10, (count, 2)) * rng.choice([-1, 1], (count, 2))).tolist()
    operations, views = list(OPERATIONS.values()), np.empty_like(images)
    for n, ((top, left, flip), (y, x)) in enumerate(zip(crops, holes, strict=True)):
        crop = padded[n, top : top + height, left : left + width]
        if flip or any(chosen[n]):
            image = Image.fromarray(crop)
            if flip:
                image = ImageOps.mirror(image)
            for operation, level in zip(chosen[n], levels[n], strict=True):
                image = operations[operation](image, level)
            crop = np.asarray(image)
        views[n] = crop
        views[n, y : y + _HOLE, x : x + _HOLE] = 127
    return views


@contextmanager
def on_every_core(images: np.ndarray, batches: int) -> Iterator[Callable[[], float]]:
    """A function that times a batch while a process on each core makes `batches` of them.

    The views are never sent back, which favours Pillow.
    """
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        work = [(images, batches, seed) for seed in range(cores)]
        yield lambda: 1 / sum(pool.starmap(_batches_a_second, work, chunksize=1))


def _batches_a_second(images: np.ndarray, batches: int, seed: int) -> float:
    rng, start = np.random.default_rng(seed), time.perf_counter()
    for _ in range(batches):
        strong_views(rng, images)
    return batches / (time.perf_counter() - start)
