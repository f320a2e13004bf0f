"""Training settings that suit a data set: the OKO paper's, and modern ones."""

import math
import re
from pathlib import Path
from typing import NamedTuple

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
_MIRRORED = ("fashion_mnist", "cifar10", "cifar100")


def recognise(dataset_name: str) -> str | None:
    """Which of the paper's data sets a name or path stands for, if any."""
    name = re.sub(r"[^a-z0-9]", "", Path(dataset_name).name.lower())
    known = ("fashion_mnist", "cifar100", "cifar10", "mnist")
    return next((key for key in known if key.replace("_", "") in name), None)


def make_config(
    recipe: str, input_shape: tuple[int, ...], num_classes: int, size: int, dataset_name: str = ""
) -> Config:
    """The recipe's settings for `size` training examples of one shape.

    Only data sets known by name are mirrored, since any other may hold digits or text.
    """
    if recipe not in RECIPES:
        raise InputError(f"no recipe is called {recipe!r}; choose from {', '.join(RECIPES)}")
    build = _paper if recipe == "paper" else _modern
    return build(input_shape, num_classes, size, recognise(dataset_name))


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
    shared = shared.override(mirror=known in _MIRRORED)
    if not colour:
        return shared.override(model="cnn", input_mean=(0,), input_std=(1,))
    mean, std = _PAPER_MEAN_AND_STD.get(known or "", ((), ()))
    return shared.override(
        model="resnet34" if num_classes > 10 else "resnet18",
        crop=4,
        input_mean=[255 * value for value in mean],
        input_std=[255 * value for value in std],
    )


def _modern(shape: tuple[int, ...], num_classes: int, size: int, known: str | None) -> Config:
    batch_size = 64 if size <= 5000 else 128
    shared = Config(
        steps=max(2000, 40 * size // batch_size),
        batch_size=batch_size,
        learning_rate=3e-3,
        weight_decay=0.05,
    )
    if len(shape) == 1:
        return shared.override(model="mlp", dropout=0.2, steps=max(500, 20 * size // batch_size))
    if shape[-1] > 1:
        crop = round(min(shape[:2]) / 8)
        return shared.override(
            model="resnet18", batch_norm=True, mirror=known in _MIRRORED, crop=crop, gamma=0.3
        )
    warps = Augmentation(shift=0.1, rotate=15, zoom=0.2, shear=0.3, elastic=0.08)
    return shared.override(**vars(warps))
