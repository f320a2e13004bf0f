"""What tells one run of the study from another."""

from typing import NamedTuple


class Cell(NamedTuple):
    """A point of the grid."""

    dataset: str
    method: str
    train_size: int
    distribution: str
    seed: int
