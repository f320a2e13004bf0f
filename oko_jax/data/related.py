"""Which rows must stay on one side of any split: members of a group, and exact duplicates."""

import hashlib
from collections.abc import Iterator

import numpy as np

from oko_jax.data.examples import Examples, numeric_rows
from oko_jax.data.parts import is_alone


def related_rows(examples: Examples) -> np.ndarray:
    """[N] numbers from 0, equal for rows linked by any chain of shared groups and duplicates."""
    copies = _duplicates(examples)
    if examples.groups is None:
        return copies
    groups = np.unique(examples.groups, return_inverse=True)[1]
    if copies.max() + 1 == len(copies):
        return groups

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = len(examples)
    links = coo_array((np.ones(rows, bool), (groups, rows + copies)), shape=(2 * rows, 2 * rows))
    component = connected_components(links, directed=False)[1]
    return np.unique(component[groups], return_inverse=True)[1]


def seen_in_training(test: Examples, train: Examples) -> np.ndarray:
    """Bool [N]: the test rows that repeat a training row, or belong to one of its groups."""
    rows, seen = numeric_rows(train.inputs), np.zeros(len(test), bool)
    if not (train.inputs.ndim == 2 and _equal_by_chance(rows)):
        known = set(_digests(rows))
        seen |= [digest in known for digest in _digests(numeric_rows(test.inputs))]
    if train.groups is not None and test.groups is not None:
        groups = {group for group in set(train.groups) if not is_alone(group)}
        seen |= [group in groups for group in test.groups]
    return seen


def _digests(rows: np.ndarray) -> Iterator[bytes]:
    return (hashlib.sha256(row).digest() for row in rows)


def _duplicates(examples: Examples) -> np.ndarray:
    rows = numeric_rows(examples.inputs)
    seen: dict[bytes, int] = {}
    copies = np.array([seen.setdefault(digest, len(seen)) for digest in _digests(rows)])
    if len(seen) < len(rows) and examples.inputs.ndim == 2 and _equal_by_chance(rows):
        return np.arange(len(rows))
    return copies


def _equal_by_chance(rows: np.ndarray) -> bool:
    """Whether the columns are so coarse that unrelated rows often coincide.

    Equal rows of a few yes/no answers are different people. Keeping them together would test each
    model only on answers that it had never seen.
    """
    chance_twins = float(len(rows))
    for column in rows.T:
        counts = np.unique(column, return_counts=True)[1]
        chance_twins *= (counts * (counts - 1)).sum() / (len(rows) * (len(rows) - 1))
        if chance_twins < 0.1:
            return False
    return True
