"""The study's command line."""

from dataclasses import dataclass
from typing import Literal

from experiments.studies.grid.options import StudyOptions


@dataclass(frozen=True)
class Options(StudyOptions):
    """Compare ways to learn from an unlabelled pool that holds classes without labels."""

    seen: tuple[str, ...] = ()
    """The classes that have labels: by default the third to eighth of ten, or the first half."""
    mismatch: tuple[float, ...] = ()
    """Shares of the pool that are of the other classes."""
    labels_per_class: tuple[int, ...] = ()
    """Training labels: 10, or under the paper's recipe its number for that data set."""
    validation_per_class: tuple[int, ...] = ()
    """Further labels that are held out: 10, or the paper's number."""
    pool_size: int | None = None
    """Unlabelled inputs: 10,000 or as many as the data allows, or the paper's number."""
    budgets: tuple[Literal["shared", "spent"], ...] = ()
    """shared: all methods train on the same labels. spent: those that need no validation labels
    train on them too."""
    development: bool = False
    """Score on a fifth of the training data, to choose settings without the test set."""
