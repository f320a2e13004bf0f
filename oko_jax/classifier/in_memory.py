"""Arrays and DataFrames, as scikit-learn hands them over, read like files of the same kind."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from oko_jax import data, limits
from oko_jax.data import Dataset, Examples, InputForm
from oko_jax.data.columns import check_names_differ, feature_columns, training_columns
from oko_jax.data.labels import as_text
from oko_jax.data.parts import group_names
from oko_jax.data.sources import training_array
from oko_jax.data.text_numbers import as_numbers, with_numbers_read
from oko_jax.errors import InputError
from oko_jax.wording import some


def to_dataset(x: Any, y: Any, groups: Any, image_side: int) -> tuple[Dataset, np.ndarray]:
    """The data set, and the user's own label for each of its classes."""
    y = np.asarray(y)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim != 1:
        raise InputError(f"y needs one label for each row, not the shape {y.shape}")
    _, names = data.encode_labels(y, origin="y")  # refuses gaps, measurements and a single class
    try:
        # scikit-learn's scorers expect the columns in the order of `np.unique`.
        classes, labels = np.unique(y, return_inverse=True)
    except TypeError:
        raise InputError("y mixes numbers and text; use one or the other") from None
    if len(classes) > len(names):
        raise InputError(f"y spells one class in two ways, among {some(classes)}; write it alike")

    inputs, pixel_range = _dense(x), None
    if isinstance(inputs, pd.DataFrame):
        inputs = feature_columns(with_numbers_read(inputs), labels)
    else:
        inputs, pixel_range = training_array(inputs, image_side, "X")
    if groups is not None and np.ndim(groups) == 1:
        groups = group_names("" if pd.isna(group) else str(group) for group in groups)
    examples = Examples(inputs, labels.astype(np.int32), groups)
    return Dataset(
        "", tuple(map(as_text, classes.tolist())), examples, pixel_range=pixel_range
    ), classes


def to_inputs(x: Any, form: InputForm, origin: str = "X") -> Any:
    inputs = _dense(x)
    if not len(inputs):
        raise InputError(f"{origin} has no rows")
    if not form.columns:
        return form.conform(np.asarray(inputs), origin)
    if not isinstance(inputs, pd.DataFrame):
        if inputs.shape[1:] != form.shape:
            raise InputError(
                f"{origin} needs the {form.shape[0]} training columns, not shape {inputs.shape}"
            )
        inputs = pd.DataFrame(inputs, columns=list(form.columns))
    table = training_columns(inputs, form.columns, origin)
    for name, dtype in table.dtypes.items():
        if form.columns[name] == "number" and dtype.kind == "O":
            table[name] = as_numbers(table[name])
    return table


def _dense(x: Any) -> Any:
    """An array of numbers, or else a table with text column names."""
    if sparse.issparse(x):
        size = 4 * np.prod(x.shape, dtype=float)
        limits.check_loading(f"X as a dense array of {x.shape}", size, "try TruncatedSVD first")
        return x.astype(np.float32).toarray()
    if not isinstance(x, pd.DataFrame):
        try:
            array = np.asarray(x)
        except ValueError:
            raise InputError(
                "the rows of X differ in shape; resize images alike, or give their folder to "
                "`oko_jax.data.load_dataset` and `fit_dataset`"
            ) from None
        if array.ndim != 2 or array.dtype.kind in "biuf":
            return array
        x = pd.DataFrame(np.asarray(x, object))  # lists that mix numbers and text keep the numbers
    x = x.rename(columns=str).reset_index(drop=True)
    check_names_differ(x)
    return x
