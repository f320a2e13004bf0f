"""Labelled examples in memory, whatever they were read from."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from oko_jax.errors import InputError

# The lowest and highest value of each channel in the source, which became 0 and 255.
PixelRange = tuple[tuple[float, float], ...]


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs with their labels.

    inputs: uint8 images [N, H, W, channels], float32 features [N, D], or a pandas DataFrame.
    labels: int32 [N], positions in the data set's class names.
    groups: [N]; rows with equal values are related, and are never split apart.
    ids: [N]; what the user calls each row, such as its file name.
    """

    inputs: Any
    labels: np.ndarray
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name in ("labels", "groups", "ids"):
            values = getattr(self, name)
            if values is not None and np.ndim(values) != 1:
                raise InputError(f"{name} need one value a row, not the shape {np.shape(values)}")
            if values is not None and len(values) != len(self.inputs):
                raise InputError(f"there are {len(self.inputs)} inputs but {len(values)} {name}")

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Any) -> Self:
        """The rows at `indices`: positions, a boolean mask or a slice."""
        if isinstance(self.inputs, np.ndarray):
            inputs = self.inputs[indices]
        else:
            inputs = self.inputs.iloc[indices].reset_index(drop=True)
        groups, ids = (None if part is None else part[indices] for part in (self.groups, self.ids))
        return type(self)(inputs, self.labels[indices], groups, ids)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A source's training examples and, if it sets any apart, its test examples.

    `pixel_range` is None unless images came on a scale other than 0-1 or 0-255. Save it with a
    model, so that later inputs are scaled as these were.
    """

    name: str
    class_names: tuple[str, ...]
    train: Examples
    test: Examples | None = None
    pixel_range: PixelRange | None = None

    @property
    def num_classes(self) -> int:
        return len(self.class_names)


def unlabelled_examples(inputs: Any) -> Examples:
    """Inputs with the label -1, so that they can be indexed and compared like any others."""
    return Examples(inputs, np.full(len(inputs), -1, np.int32))


def numeric_rows(inputs: Any) -> np.ndarray:
    """[N, D] contiguous numbers whose rows are equal exactly where the inputs' rows are."""
    if not isinstance(inputs, np.ndarray):
        from pandas.util import hash_pandas_object

        columns = [hash_pandas_object(column, index=False) for _, column in inputs.items()]
        return np.stack(columns, axis=1)
    return np.ascontiguousarray(inputs).reshape(len(inputs), int(np.prod(inputs.shape[1:])))


def fingerprint(examples: Examples) -> str:
    """A hash of the inputs, labels and groups, in order. File names play no part."""
    inputs = examples.inputs
    layout = str(inputs.dtype) if isinstance(inputs, np.ndarray) else list(inputs.columns)
    digest = hashlib.sha256(repr((inputs.shape, layout)).encode())
    digest.update(numeric_rows(inputs).data)
    digest.update(examples.labels.astype("<i4").data)
    if examples.groups is not None:
        digest.update(np.unique(examples.groups, return_inverse=True)[1].astype("<i8").data)
    return digest.hexdigest()[:16]
