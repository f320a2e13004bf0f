"""Arrays and DataFrames, as scikit-learn hands them over, read like files of the same kind."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from oko_jax import data
from oko_jax.data import Dataset, Examples, InputForm
from oko_jax.data.columns import find_identifiers
from oko_jax.data.images import resize_images
from oko_jax.errors import InputError

_MOST_DENSE_VALUES = 500_000_000


def to_dataset(x: Any, y: Any, groups: Any, image_side: int) -> tuple[Dataset, np.ndarray]:
    """The data set, and the user's own label for each of its classes."""
    y = np.asarray(y)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim != 1:
        raise InputError(f"y needs one label for each row, not the shape {y.shape}")
    data.encode_labels(y, origin="y")  # refuses gaps, measurements and a single class
    # scikit-learn's scorers expect the columns in the order of `np.unique`.
    classes, labels = np.unique(y, return_inverse=True)

    inputs, pixel_range = _dense(x), None
    if isinstance(inputs, pd.DataFrame):
        inputs = inputs.infer_objects()
        inputs = inputs.drop(columns=find_identifiers(inputs))
    else:
        pixel_range = data.find_pixel_range(inputs, origin="X")
        inputs = data.prepare_array(inputs, pixel_range, origin="X")
        if inputs.ndim == 4 and max(inputs.shape[1:3]) > image_side:
            inputs = resize_images(inputs, (image_side, image_side, inputs.shape[3]), "X")
    groups = None if groups is None else np.asarray(groups).astype(str)
    examples = Examples(inputs, labels.astype(np.int32), groups)
    return Dataset("", tuple(map(str, classes)), examples, pixel_range=pixel_range), classes


def to_inputs(x: Any, form: InputForm) -> Any:
    inputs = _dense(x)
    if not len(inputs):
        raise InputError("X has no rows")
    if not form.columns:
        return form.conform(np.asarray(inputs), "X")
    if isinstance(inputs, pd.DataFrame):
        return inputs
    if inputs.shape[1:] != form.shape:
        raise InputError(f"X needs the {form.shape[0]} training columns, not shape {inputs.shape}")
    return pd.DataFrame(inputs, columns=list(form.columns))


def _dense(x: Any) -> Any:
    """An array of numbers, or else a table with text column names."""
    if sparse.issparse(x):
        if np.prod(x.shape) > _MOST_DENSE_VALUES:
            raise InputError(f"X is too large to make dense, at {x.shape}; try TruncatedSVD first")
        return x.astype(np.float32).toarray()
    if not isinstance(x, pd.DataFrame):
        x = np.asarray(x)
        if x.ndim != 2 or x.dtype.kind in "biuf":
            return x
        x = pd.DataFrame(x)
    return x.rename(columns=str).reset_index(drop=True)
