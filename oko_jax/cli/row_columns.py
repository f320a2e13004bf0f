"""The columns that stand before the probabilities of labelled rows."""

from collections.abc import Sequence

import numpy as np

from oko_jax.data import Examples


def row_columns(
    examples: Examples, class_names: Sequence[str], rows: np.ndarray
) -> dict[str, np.ndarray]:
    """Under the names that `oko audit` and `oko calibrate` look for."""
    columns = {
        "id": rows if examples.ids is None else examples.ids[rows],
        "label": np.array(class_names)[examples.labels[rows]],
    }
    if examples.groups is not None:
        columns["groups"] = examples.groups[rows]
    return columns
