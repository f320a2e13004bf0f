"""A source's predictions under a shift of growing severity, from files or from its model."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from experiments.studies.posthoc.sources import Source, read_source
from oko_jax.data import Examples, InputForm, load_test_set
from oko_jax.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from oko_jax.errors import InputError
from oko_jax.predictions import Columns

ShiftKind = Literal["corruptions", "cifar10-c", "none"]

CIFAR10_C = (
    "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "frosted_glass_blur",
    "motion_blur", "zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic",
    "pixelate", "jpeg_compression",
)  # fmt: skip
_CIFAR10_SHAPE = (32, 32, 3)


class Shift(NamedTuple):
    """`levels[0]` is severity 1."""

    description: str
    levels: list[Source]


def read_shift(source: Source, files: Sequence[Path], columns: Columns | None = None) -> Shift:
    """Predictions made elsewhere, one file a severity, mildest first."""
    levels = [read_source(file, columns) for file in files]
    for file, level in zip(files, levels, strict=True):
        if level.class_names != source.class_names or level.scores.keys() != source.scores.keys():
            raise InputError(
                f"{file} must hold the same classes, in the same order, and the same kind of "
                f"scores ({', '.join(source.scores)}) as {source.name}"
            )
    return _shift(source, "The shifted predictions were given as files.", levels)


def make_shift(
    source: Source, kind: ShiftKind, corruptions: Sequence[str], seed: int
) -> Shift | None:
    """Run the source's model on corrupted images; None if it has no model, or none for images."""
    if kind == "none":
        return None
    try:
        classifier = source.load_classifier() if source.load_classifier else None
    except (InputError, OSError) as error:
        if kind == "cifar10-c":
            raise
        # The predictions still serve for every other experiment.
        warnings.warn(f"no shift is measured for {source.name}: {error}", stacklevel=2)
        return None
    shape = classifier.examples.inputs.shape[1:] if classifier else ()
    if kind == "cifar10-c" and (shape != _CIFAR10_SHAPE or len(source.class_names) != 10):
        raise InputError(f"--shift cifar10-c needs a run trained on CIFAR-10; {source.name} is not")
    if classifier is None or len(shape) != 3:
        return None
    clean = classifier.examples
    if not np.array_equal(clean.labels, source.labels):
        raise InputError(f"the test set of {source.name} has changed since it was trained")

    def levels(examples_at: Callable[[int], Examples]) -> list[Source]:
        return [
            Source(source.name, classifier.score(at.inputs), at.labels, source.class_names)
            for at in map(examples_at, SEVERITIES)
        ]

    if kind == "cifar10-c":
        kinds = corruptions or CIFAR10_C
        shifted = levels(lambda severity: _cifar10_c(kinds, severity, source.class_names))
    else:
        kinds = corruptions or tuple(CORRUPTIONS)
        shifted = levels(
            lambda level: replace(clean, inputs=corrupt(clean.inputs, level, kinds, seed))
        )
    origin = "CIFAR-10-C" if kind == "cifar10-c" else "this project's corruptions"
    return _shift(source, f"Each image has one of {origin}: {', '.join(kinds)}.", shifted)


def held_out(level: Source, source: Source, evaluation_rows: np.ndarray) -> Source:
    """The shifted rows that are not versions of a calibration row, as far as that can be told."""
    if not _repeats_rows(level, source):
        return level
    starts = np.arange(0, len(level), len(source))
    return level.take((starts[:, None] + evaluation_rows).ravel())


def _shift(source: Source, description: str, levels: list[Source]) -> Shift:
    if all(_repeats_rows(level, source) for level in levels):
        return Shift(f"{description} Only versions of evaluation rows are scored.", levels)
    doubt = (
        f"The shifted rows are not in the order of {source.name}, so all are scored, "
        "including any versions of calibration rows."
    )
    warnings.warn(doubt, stacklevel=3)
    return Shift(f"{description} {doubt}", levels)


def _repeats_rows(level: Source, source: Source) -> bool:
    """Whether the labels are the source's, once or several times over."""
    return np.array_equal(level.labels, np.tile(source.labels, len(level) // len(source)))


def _cifar10_c(kinds: Sequence[str], severity: int, class_names: Sequence[str]) -> Examples:
    """One test set's worth of images, which take the kinds in turn."""
    mixed = None
    for turn, kind in enumerate(kinds):
        name = f"cifar10_corrupted/{kind}_{severity}"
        examples = load_test_set(name, class_names, InputForm(_CIFAR10_SHAPE, None))
        if mixed is None:
            mixed = Examples(examples.inputs.copy(), examples.labels.copy())
        rows = slice(turn, None, len(kinds))
        mixed.inputs[rows], mixed.labels[rows] = examples.inputs[rows], examples.labels[rows]
    assert mixed is not None
    return mixed
