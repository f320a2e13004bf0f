"""Small training sets drawn from a pool, with chosen class frequencies."""

import warnings
from typing import NamedTuple

import numpy as np

from oko_jax.errors import InputError
from oko_jax.wording import some

DISTRIBUTIONS = ("uniform", "heavy-tailed", "natural")
_HEAD_CLASSES = 3
_FEWEST_IN_TAIL = 5


class Subset(NamedTuple):
    indices: np.ndarray
    head_classes: tuple[int, ...]  # empty where no class stands out


def draw_subset(
    labels: np.ndarray,
    num_classes: int,
    size: int,
    distribution: str,
    seed: int,
    head_mass: float = 0.9,
) -> Subset:
    """Draw about `size` positions in `labels`, in random order.

    uniform: equal counts. natural: the pool's own frequencies, with every class present.
    heavy-tailed (Muttenthaler et al., 2024): three random classes share `head_mass`, and counts
    below five are raised to five, so the subset can exceed `size`.
    A class that has fewer examples than its count is drawn with replacement.
    """
    available = np.bincount(labels, minlength=num_classes)
    if distribution not in DISTRIBUTIONS:
        raise InputError(f"unknown distribution {distribution!r}; choose {some(DISTRIBUTIONS)}")
    if not available.all():
        raise InputError(f"class {available.argmin()} is empty: the pool has no example of it")
    if not num_classes <= size <= len(labels):
        raise InputError(
            f"a training size of {size} is out of range: it must lie between the number of "
            f"classes, {num_classes}, and the size of the pool, {len(labels)}"
        )
    if not 0 < head_mass < 1:
        raise InputError(f"the head mass must lie between 0 and 1, got {head_mass}")

    rng = np.random.default_rng(seed)
    head = np.empty(0, int)
    if distribution == "heavy-tailed":
        head = rng.choice(num_classes, min(_HEAD_CLASSES, num_classes - 1), replace=False)
        shares = np.full(num_classes, (1 - head_mass) / (num_classes - len(head)))
        shares[head] = head_mass / len(head)
        counts = np.maximum(rng.multinomial(size, shares), _FEWEST_IN_TAIL)
    elif distribution == "natural":
        counts = _apportion(size, available, rng).clip(min=1)
        if available.max() >= 2 * available.min():
            head = np.flatnonzero(available > available.mean())
    else:
        counts = _apportion(size, np.ones(num_classes, int), rng)
        if (short := np.flatnonzero(counts > available)).size:
            warnings.warn(
                f"the pool has too few examples of class {some(short)} for a uniform subset of "
                f"{size}, so some are repeated",
                stacklevel=2,
            )
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(available)[:-1])
    drawn = [rng.choice(m, n, replace=n > len(m)) for m, n in zip(members, counts, strict=True)]
    return Subset(rng.permutation(np.concatenate(drawn)), tuple(sorted(head.tolist())))


def _apportion(total: int, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole counts in proportion to `weights`, by largest remainder, with ties broken at random."""
    counts, remainders = np.divmod(total * weights, weights.sum())
    counts[np.lexsort((rng.random(len(weights)), -remainders))[: total - counts.sum()]] += 1
    return counts
