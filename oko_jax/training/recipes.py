"""Training settings that suit a data set: the OKO paper's, and modern ones."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from oko_jax.data.augment import Augmentation
from oko_jax.errors import InputError
from oko_jax.training.config import Config

RECIPES = ("modern", "paper")


class _Budget(NamedTuple):
    epochs: int
    batch_size: int
    sets_per_epoch: int


# The authors' scripts, by training-set size. Other sizes take the next row up.
_PAPER_GREY = {
    100: _Budget(100, 64, 500),
    200: _Budget(100, 64, 1000),
    300: _Budget(100, 64, 2000),
    400: _Budget(100, 128, 3000),
    500: _Budget(100, 128, 4000),
    1000: _Budget(100, 128, 5000),
    5000: _Budget(100, 256, 7500),
    10_000: _Budget(100, 256, 10_000),
    20_000: _Budget(100, 256, 20_000),
}
_PAPER_COLOUR = {
    400: _Budget(100, 128, 2000),
    500: _Budget(100, 128, 3000),
    1000: _Budget(100, 128, 4000),
    5000: _Budget(200, 256, 5000),
    10_000: _Budget(200, 256, 10_000),
    20_000: _Budget(200, 256, 20_000),
}
_PAPER_MEAN_AND_STD = {
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    "cifar100": ((0.5071, 0.4865, 0.44092), (0.2673, 0.2564, 0.2761)),
}
_PHOTOGRAPHS = ("cifar10", "cifar100")
_SMALLEST_WITH_STROKES = 16  # in smaller images, a line one pixel thinner is gone


def recognise(dataset_name: str) -> str | None:
    """Which of the papers' data sets a name or path stands for, if any."""
    name = re.sub(r"[^a-z0-9]", "", Path(dataset_name).name.lower())
    known = ("fashion_mnist", "cifar100", "cifar10", "mnist", "svhn", "tiny_imagenet")
    return next((key for key in known if key.replace("_", "") in name), None)


def make_config(
    recipe: str, inputs: Any, num_classes: int, size: int, dataset_name: str = ""
) -> Config:
    """The recipe's settings for `size` training examples like `inputs`.

    Only data sets known by name are mirrored, since any other may hold digits or text.
    """
    if recipe not in RECIPES:
        raise InputError(f"no recipe is called {recipe!r}; choose from {', '.join(RECIPES)}")
    known = recognise(dataset_name)
    if recipe == "paper":
        return _paper(inputs.shape[1:], num_classes, size, known)
    return _modern(inputs, size, known)


def _paper(shape: tuple[int, ...], num_classes: int, size: int, known: str | None) -> Config:
    colour = len(shape) == 3 and shape[-1] > 1
    table = _PAPER_COLOUR if colour else _PAPER_GREY
    budget = table[min((n for n in table if n >= size), default=max(table))]
    shared = Config(
        model="mlp",
        steps=budget.epochs * math.ceil(max(budget.sets_per_epoch, size) / budget.batch_size),
        batch_size=budget.batch_size,
        optimizer="sgd",
        learning_rate=0.1 if colour else 0.001,
        warmup=20 / budget.epochs,
        l2=0.01 if colour else 0.001,
        clip=1.0,
        dtype="float32",
    )
    if len(shape) == 1:
        return shared
    shared = shared.override(mirror=known in (*_PHOTOGRAPHS, "fashion_mnist"))
    if not colour:
        return shared.override(model="cnn", input_mean=(0,), input_std=(1,))
    mean, std = _PAPER_MEAN_AND_STD.get(known or "", ((), ()))
    return shared.override(
        model="resnet34" if num_classes > 10 else "resnet18",
        crop=4,
        input_mean=[255 * value for value in mean],
        input_std=[255 * value for value in std],
    )


def _modern(inputs: Any, size: int, known: str | None) -> Config:
    shape = inputs.shape[1:]
    if len(shape) == 1:
        config = features_config(shape[0], size)
        # A table's encoder has scaled it, and its rare categories must not be blown up.
        is_table = not isinstance(inputs, np.ndarray)
        return config.override(input_mean=(0,), input_std=(1,)) if is_table else config
    if shape[-1] > 1:
        changes = Augmentation(mirror=known in _PHOTOGRAPHS, crop=min(shape[:2]) // 8, gamma=0.3)
        return _adamw(size, 2000, 60, model="resnet18", batch_norm=True, augmentation=changes)
    if not _are_line_drawings(inputs):
        return _adamw(size, 600, 30, augmentation=Augmentation(shift=0.04, gamma=0.8))
    # Handwriting stays legible under warps that would blur the kinds of solid objects.
    warps = Augmentation(
        shift=0.04, rotate=15, zoom=0.28, shear=0.3, elastic=0.07, bend=0.08, gamma=0.5
    )
    if min(shape[:2]) < _SMALLEST_WITH_STROKES:
        return _adamw(size, 400, 30, augmentation=warps)
    return _adamw(size, 4000, 30, augmentation=replace(warps, stroke=0.8))


def features_config(width: int, size: int, model: str = "mlp") -> Config:
    """Input noise acts as a ridge penalty. It and the weight decay fade as examples grow."""
    noise = round(min(4, math.sqrt(3 * width / size)), 1)
    config = _adamw(size, 400, 30, model=model, noise=noise)
    decay = float(f"{min(3, 1500 / size):.1g}")
    return config if model == "linear" else config.override(weight_decay=decay)


def fine_tuning_config(size: int, dataset_name: str) -> Config:
    """For a backbone, which takes raw pixels."""
    mirror = recognise(dataset_name) in _PHOTOGRAPHS
    return Config(
        steps=max(200, 10 * size // 32),
        batch_size=32,
        learning_rate=5e-4,
        weight_decay=0.05,
        input_mean=(0,),
        input_std=(1,),
        augmentation=Augmentation(mirror=mirror, shift=0.1, zoom=0.15, gamma=0.3),
    )


def _adamw(size: int, fewest_steps: int, epochs: int, **settings: Any) -> Config:
    batch_size = 64 if size <= 5000 else 128
    steps = max(fewest_steps, round(epochs * size // batch_size, -2))
    return Config(
        steps=steps, batch_size=batch_size, learning_rate=3e-3, weight_decay=0.05, **settings
    )


def _are_line_drawings(images: np.ndarray) -> bool:
    """Whether grey images are thin marks on a plain background, light or dark."""
    sample = images[:: max(1, len(images) // 200), ..., 0].astype(float)
    background = np.median(sample[:, :, [0, -1]], axis=(1, 2), keepdims=True)
    contrast = np.abs(sample - background)
    ink = contrast > contrast.max(axis=(1, 2), keepdims=True) / 4
    window = max(3, min(sample.shape[1:]) // 5)
    solid = ndimage.binary_erosion(ink, np.ones((1, window, window)))
    return bool(ink.mean() < 0.45 and solid.sum() < 0.15 * ink.sum())
