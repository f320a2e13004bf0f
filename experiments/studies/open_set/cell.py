"""What tells one run of the study from another."""

from typing import NamedTuple


class Cell(NamedTuple):
    """A point of the grid."""

    dataset: str
    method: str
    labels_per_class: int
    validation_per_class: int
    mismatch: float
    budget: str
    seed: int
