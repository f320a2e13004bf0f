"""Labelled examples of some classes, and an unlabelled pool that holds the others too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oko_jax.errors import InputError, require
from oko_jax.wording import some

_USUAL_POOL = 10_000


class OpenSplit(NamedTuple):
    """Positions in the data, each in random order. No two share a row."""

    labelled: np.ndarray
    validation: np.ndarray
    pool: np.ndarray


def choose_seen(class_names: Sequence[str], wanted: Sequence[str] = ()) -> np.ndarray:
    """The positions of the `wanted` classes: by default 2 to 7 of ten, or else the first half."""
    count = len(class_names)
    require(count >= 3, f"two seen classes and an unseen one need 3 classes, not {count}")
    if not wanted:
        return np.arange(2, 8) if count == 10 else np.arange(max(2, count // 2))
    if missing := [name for name in wanted if name not in class_names]:
        raise InputError(f"no class is called {some(missing)}; there are {some(class_names)}")
    seen = np.flatnonzero(np.isin(class_names, wanted))
    require(2 <= len(seen) < count, f"from 2 to {count - 1} classes can be seen, not {len(seen)}")
    return seen


def split_open_set(
    labels: np.ndarray,
    class_names: Sequence[str],
    seen: np.ndarray,
    *,
    labelled: int,
    validation: int,
    mismatch: float,
    pool_size: int | None = None,
    seed: int = 0,
) -> OpenSplit:
    """CaliMatch's protocol: `labelled` and `validation` rows of each seen class, then the pool.

    A share `mismatch` of the pool is of unseen classes, and each kind is spread evenly over its
    classes. By default the pool has 10,000 rows, or as many as the data can supply.
    """
    require(0 <= mismatch <= 1, f"the mismatch is a share of the pool, from 0 to 1: {mismatch}")
    require(labelled >= 1, f"each class needs at least 1 training label, not {labelled}")
    require(validation >= 0, f"the validation labels cannot be {validation}")
    is_seen = np.isin(np.arange(len(class_names)), seen)
    counts, held = np.bincount(labels, minlength=len(is_seen)), is_seen * (labelled + validation)
    left, kinds = counts - held, (is_seen.sum(), (~is_seen).sum())
    poorest = int(left.argmin())
    require(
        left.min() >= 0,
        f"class {class_names[poorest]} has {counts[poorest]:,} examples: too few to "
        f"train on {labelled:,} and hold out {validation:,}",
    )

    def quotas(size: int) -> np.ndarray:
        each = int(size * (1 - mismatch) + 1e-9) // kinds[0]
        return np.where(is_seen, each, (size - each * kinds[0]) // kinds[1] if mismatch else 0)

    if pool_size is None:
        sizes = (size for size in range(_USUAL_POOL, 0, -1) if (quotas(size) <= left).all())
        pool_size = max(next(sizes, 0), 2 * len(is_seen))
    wanted, scarcest = quotas(pool_size), (left - quotas(pool_size)).argmin()
    require(pool_size > 0 and bool(wanted.any()), f"a pool of {pool_size} would be empty")
    require(
        wanted[scarcest] <= left[scarcest],
        f"a pool of {pool_size:,} at a mismatch of {mismatch:g} needs {wanted[scarcest]:,} inputs "
        f"of class {class_names[scarcest]}, but it has only {left[scarcest]:,} to spare",
    )

    rng = np.random.default_rng(seed)
    parts: list[list[np.ndarray]] = [[], [], []]
    for label in range(len(is_seen)):
        rows = rng.permutation(np.flatnonzero(labels == label))
        # The pool comes from the other end, so that the number of labels does not change it.
        parts[0].append(rows[: labelled * is_seen[label]])
        parts[1].append(rows[labelled * is_seen[label] : held[label]])
        parts[2].append(rows[::-1][: wanted[label]])
    return OpenSplit(*(rng.permutation(np.concatenate(part)) for part in parts))
