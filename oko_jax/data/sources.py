"""Load a labelled data set from a name or a path."""

from pathlib import Path

import numpy as np

from oko_jax.data import array_files
from oko_jax.data.examples import Dataset, Examples
from oko_jax.data.labels import encode_labels
from oko_jax.data.parts import Part, Parts
from oko_jax.data.pixels import find_pixel_range, prepare_array
from oko_jax.errors import InputError
from oko_jax.storage import PathLike


def load_dataset(
    name_or_path: PathLike,
    *,
    image_size: int | None = None,
    label: str = "label",
    group: str | None = None,
) -> Dataset:
    train, test = _read(name_or_path)
    if train is None:
        raise InputError(f"{name_or_path} has only a test split")
    names = encode_labels(train.labels, origin=train.origin)[1]
    scale = find_pixel_range(train.inputs, origin=train.origin)

    def examples(part: Part) -> Examples:
        labels = encode_labels(part.labels, names, origin=part.origin)[0]
        inputs: np.ndarray = prepare_array(part.inputs, scale, origin=part.origin)
        return Examples(inputs, labels, part.groups, part.ids)

    return Dataset(Path(name_or_path).stem, names, examples(train), test and examples(test), scale)


def _read(source: PathLike) -> Parts:
    path = Path(source)
    if source == "digits":
        return array_files.read_digits()
    if path.is_dir():
        return array_files.read_idx_folder(path)
    return array_files.read_npz(path)
