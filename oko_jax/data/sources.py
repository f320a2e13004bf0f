"""Load labelled examples from a name or a path."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oko_jax.data import array_files, image_folders, images
from oko_jax.data.examples import Dataset, Examples, PixelRange
from oko_jax.data.form import InputForm
from oko_jax.data.labels import encode_labels
from oko_jax.data.parts import Part, Parts
from oko_jax.data.pixels import find_pixel_range, prepare_array
from oko_jax.errors import InputError
from oko_jax.storage import PathLike
from oko_jax.wording import some

_CSV_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")


def load_dataset(
    name_or_path: PathLike,
    *,
    image_size: int | None = None,
    label: str = "label",
    group: str | None = None,
) -> Dataset:
    """Load `digits`, an .npz, a folder of images or idx files, a CSV file or a TFDS set.

    image_size: the side to which larger or unequal images are resized (for files, 128 by default).
    label, group: the columns of a CSV file that hold the class and mark related rows.
    """
    if image_size is not None and image_size < 1:
        raise InputError(f"the image size must be positive, got {image_size}")
    train, test = read_parts(name_or_path, label, group)
    if train is None:
        raise InputError(f"{name_or_path} has only a test split, and nothing to train on")
    labels, class_names = _training_labels(train)
    test_labels = _labels(test, class_names) if test else None
    inputs, pixel_range = _training_inputs(train, image_size)
    examples = Examples(inputs, labels, train.groups, train.ids)
    test_examples = None
    if test and test_labels is not None:
        if isinstance(test.inputs, np.ndarray) and test.inputs.shape[1:] != train.inputs.shape[1:]:
            raise InputError(
                f"{test.origin}: test inputs have shape {test.inputs.shape[1:]}, "
                f"but training inputs have {train.inputs.shape[1:]}"
            )
        test_inputs = inputs_like(test, InputForm(inputs.shape[1:], pixel_range))
        test_examples = Examples(test_inputs, test_labels, test.groups, test.ids)
    path = Path(name_or_path)
    name = path.resolve().stem if path.exists() else str(name_or_path)
    return Dataset(name, class_names, examples, test_examples, pixel_range)


def load_test_set(
    name_or_path: PathLike,
    class_names: Sequence[str],
    form: InputForm | None = None,
    *,
    label: str = "label",
    group: str | None = None,
    other_classes: bool = False,
) -> Examples:
    """A source's test split, or all of a source without one, under a model's classes and form.

    With `other_classes`, a class that is not among `class_names` is no error, but the label -1.
    """
    train, test = read_parts(name_or_path, label, group, form)
    part = test or train
    assert part is not None
    labels = _labels(part, class_names, other_classes)
    inputs = inputs_like(part, form) if form else _training_inputs(part, None)[0]
    return Examples(inputs, labels, part.groups, part.ids)


def is_csv(path: Path) -> bool:
    return path.name.lower().endswith(_CSV_SUFFIXES) and not path.is_dir()


def read_parts(
    source: PathLike, label: str = "label", group: str | None = None, form: InputForm | None = None
) -> Parts:
    """A path that exists comes before a name."""
    path = Path(source)
    if is_csv(path):
        from oko_jax.data.tables import read_labelled_csv

        return read_labelled_csv(path, label, group, form), None
    if group is not None:
        raise InputError(f"{source} has no column {group!r}: only CSV files have group columns")
    if path.is_dir():
        if array_files.find_idx_files(path):
            return array_files.read_idx_folder(path)
        return image_folders.read_image_folder(path)
    if path.is_file():
        if path.suffix.lower() == ".npz":
            return array_files.read_npz(path)
        raise InputError(f"{path} is not a kind of file that can be read; use .csv, .tsv or .npz")
    if str(source) == "digits":
        return array_files.read_digits()

    from oko_jax.data import tfds_sets

    if not tfds_sets.NAME.fullmatch(str(source)):
        raise InputError(f"{source} does not exist")
    return tfds_sets.read_tfds(str(source))


def inputs_like(part: Part, form: InputForm) -> np.ndarray:
    if isinstance(part.inputs, list):
        form.require("images", part.origin)
        return images.decode_images(part.inputs, form.shape, form.pixel_range)
    if isinstance(part.inputs, np.ndarray):
        return form.conform(part.inputs, part.origin)
    return part.inputs


def _training_inputs(part: Part, image_size: int | None) -> tuple[np.ndarray, PixelRange | None]:
    if isinstance(part.inputs, list):
        return images.decode_training_images(part.inputs, image_size)
    if not isinstance(part.inputs, np.ndarray):
        return part.inputs, None
    return training_array(part.inputs, image_size, part.origin)


def training_array(
    array: np.ndarray, image_size: int | None, origin: str
) -> tuple[np.ndarray, PixelRange | None]:
    """Features, or uint8 images no larger than `image_size` and the scale that they came on."""
    pixel_range = find_pixel_range(array, origin=origin)
    inputs = prepare_array(array, pixel_range, origin=origin)
    if inputs.ndim == 4 and image_size and max(inputs.shape[1:3]) > image_size:
        shape = (image_size, image_size, inputs.shape[3])
        inputs = images.resize_images(inputs, shape, origin)
    return inputs, pixel_range


def _training_labels(part: Part) -> tuple[np.ndarray, tuple[str, ...]]:
    _check_lengths(part)
    labels, names = encode_labels(part.labels, part.class_names, origin=part.origin)
    counts = np.bincount(labels, minlength=len(names))
    if empty := [name for name, count in zip(names, counts, strict=True) if not count]:
        raise InputError(f"{part.origin}: class {some(empty)} is empty; add examples or remove it")
    return labels, names


def _labels(part: Part, class_names: Sequence[str], other_classes: bool = False) -> np.ndarray:
    _check_lengths(part)
    # Arrays often hold the positions of classes that the training data knew by name.
    if part.labels.dtype.kind in "iu" and not any(
        name.lstrip("-").isdigit() for name in class_names
    ):
        class_names = [str(position) for position in range(len(class_names))]
    return encode_labels(part.labels, class_names, origin=part.origin, others=other_classes)[0]


def _check_lengths(part: Part) -> None:
    inputs, labels = (len(a) if getattr(a, "ndim", 1) else 0 for a in (part.inputs, part.labels))
    if inputs != labels:
        raise InputError(f"{part.origin}: mismatched lengths, {inputs} inputs but {labels} labels")
    if not inputs:
        raise InputError(f"{part.origin}: there are no examples")
