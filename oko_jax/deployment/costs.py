"""Read a cost matrix: a CSV file with a row for each true class and a column for each action."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oko_jax.errors import InputError
from oko_jax.predictions.classes import each_once, positions
from oko_jax.storage import PathLike


class Costs(NamedTuple):
    matrix: np.ndarray  # [C, A], with the rows in the order of the classes
    actions: list[str]


def read_costs(path: PathLike, class_names: Sequence[str]) -> Costs:
    from oko_jax.csv_files import open_csv

    file = open_csv(path)
    heading, *actions = file.names
    # A class as the first heading means a bare grid of numbers, whose first column is no names.
    if len(actions) < 2 or positions([heading], class_names) != [None]:
        raise InputError(
            f"{path}: the first column must name the true classes, and the header must then name "
            "two or more actions, as in `class,approve,reject`"
        )
    rows = file.read()
    order = each_once(rows.text(heading).tolist(), class_names, f"{path}, first column")
    matrix = rows.numbers(actions)
    if not np.isfinite(matrix).all():
        where = rows.where(int(np.isfinite(matrix).all(axis=1).argmin()))
        raise InputError(f"{where}: a cost is infinite; a large finite cost forbids an action")
    return Costs(matrix[order], actions)
