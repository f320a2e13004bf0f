"""What each reader hands to `load_dataset`: a split as found, not yet checked or decoded."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Part:
    """`inputs` is an array, a DataFrame or a list of image files; `labels` are as written.

    `origin` names the split in messages. `class_names` is set by sources that declare them.
    """

    origin: str
    inputs: Any
    labels: Any
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None


# The training part and the test part. A source has at least one of them.
Parts = tuple[Part | None, Part | None]


def group_names(names: Iterable[str]) -> np.ndarray:
    """Text [N], in which a row without a group is a group of its own."""
    return np.array([name or f"(row {row} alone)" for row, name in enumerate(names)], object)


def is_alone(group: Any) -> bool:
    """Whether `group_names` made this name up."""
    return re.fullmatch(r"\(row \d+ alone\)", str(group)) is not None
