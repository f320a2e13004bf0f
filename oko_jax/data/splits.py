"""Stratified folds and held-out splits that never separate related rows."""

import warnings
from collections.abc import Sequence

import numpy as np

from oko_jax import limits
from oko_jax.data.examples import Dataset, Examples
from oko_jax.data.related import related_rows
from oko_jax.errors import InputError

ALWAYS_TRAIN = -1
_HELD_OUT_ONE_IN = 5


def assign_folds(
    examples: Examples,
    num_folds: int,
    seed: int,
    class_names: Sequence[str] | None = None,
    units: np.ndarray | None = None,
) -> np.ndarray:
    """The fold, int32 [N], in which each row is held out; `ALWAYS_TRAIN` (-1) for never.

    Classes are spread evenly, groups and exact duplicates stay together, and every fold's training
    rows hold every class. No fold is empty: with few rows or groups there are fewer than asked.
    `units` is `related_rows(examples)`, for a caller that has it already.
    """
    if not isinstance(num_folds, int | np.integer) or num_folds < 2:
        raise InputError(f"need at least 2 folds, as a whole number, not {num_folds!r}")
    if not len(examples):
        raise InputError("there are no examples to split")
    rng = np.random.default_rng(seed)
    labels, units = examples.labels, related_rows(examples) if units is None else units
    sizes = np.bincount(units)
    folds = np.empty(len(labels), np.int32)
    counts = np.zeros((num_folds, labels.max() + 1), np.int64)
    _place_groups(folds, counts, labels, units, rng)
    _place_singles(folds, counts, labels, np.flatnonzero(sizes[units] == 1), rng)

    for label in np.flatnonzero(np.count_nonzero(counts, axis=0) == 1).tolist():
        members = np.flatnonzero(labels == label)
        folds[units == min(units[members], key=sizes.__getitem__)] = ALWAYS_TRAIN
        name = class_names[label] if class_names else label
        cause = "one example" if len(members) == 1 else "one group of related examples"
        if len(set(units[members])) > 1:
            cause = "too few groups to spread over folds"
        warnings.warn(
            f"class {name} has only {cause}, which stays in training and is never held out",
            stacklevel=2,
        )
    held_out = folds != ALWAYS_TRAIN
    used, folds[held_out] = np.unique(folds[held_out], return_inverse=True)
    if len(used) < 2:
        raise InputError(
            f"too few independent examples to hold any out: {len(labels)} rows form "
            f"{len(sizes)} groups of related or identical rows"
        )
    return folds


def _place_groups(
    folds: np.ndarray,
    counts: np.ndarray,
    labels: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Largest first, put each group in the fold that has the least share of its classes."""
    sizes, weights = np.bincount(units), 1 / np.bincount(labels).clip(min=1) ** 2
    rows, ends = np.argsort(units, kind="stable"), np.cumsum(sizes)
    groups = rng.permutation(np.flatnonzero(sizes > 1))
    totals = np.zeros(len(counts), np.int64)
    for group in groups[np.argsort(-sizes[groups], kind="stable")]:
        members = rows[ends[group] - sizes[group] : ends[group]]
        classes = labels[members]
        fold = np.lexsort((totals, (counts[:, classes] * weights[classes]).sum(axis=1)))[0]
        folds[members] = fold
        totals[fold] += len(members)
        np.add.at(counts[fold], classes, 1)


def _place_singles(
    folds: np.ndarray,
    counts: np.ndarray,
    labels: np.ndarray,
    singles: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Deal each class's unrelated rows to whichever folds have the fewest of that class."""
    shuffled = rng.permutation(singles)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    for label, members in enumerate(np.split(by_class, np.bincount(labels[singles]).cumsum()[:-1])):
        smallest_first = np.argsort(counts.sum(axis=1), kind="stable")
        places = counts[smallest_first, label] + np.arange(len(members))[:, None]
        lowest = np.argsort(places, axis=None, kind="stable")[: len(members)]
        folds[members] = smallest_first[lowest % len(counts)]
        counts[:, label] += np.bincount(folds[members], minlength=len(counts))


def split_off_test(dataset: Dataset) -> tuple[Examples, Examples]:
    """Training and test examples. A source without a test set gives up a stratified fifth."""
    limits.check_training(getattr(dataset.train.inputs, "nbytes", 0))
    if dataset.test is None:
        return _hold_out_fifth(dataset.train, dataset.class_names)
    return dataset.train, dataset.test


def split_for_study(dataset: Dataset) -> tuple[Examples, Examples, Examples]:
    """The pool that subsets are drawn from, the validation set and the test set.

    The same data always splits the same way. Validation is the last fifth of the training
    examples where that is representative, as in the OKO paper, and otherwise a stratified fifth.
    """
    train, test = split_off_test(dataset)
    cut = len(train) - len(train) // _HELD_OUT_ONE_IN
    pool, validation = train.take(slice(cut)), train.take(slice(cut, None))
    if not _is_representative(pool, validation, dataset.num_classes):
        pool, validation = _hold_out_fifth(train, dataset.class_names)
    return pool, validation, test


def _is_representative(pool: Examples, tail: Examples, num_classes: int) -> bool:
    if pool.groups is not None and np.isin(np.asarray(tail.groups), pool.groups).any():
        return False
    kept, held = (np.bincount(part.labels, minlength=num_classes) for part in (pool, tail))
    expected = (kept + held) / _HELD_OUT_ONE_IN
    return bool((np.abs(held - expected) <= expected / 2).all())


def _hold_out_fifth(examples: Examples, class_names: Sequence[str]) -> tuple[Examples, Examples]:
    folds = assign_folds(examples, _HELD_OUT_ONE_IN, seed=0, class_names=class_names)

    def unfitness(rows: np.ndarray) -> tuple[int, float]:
        return -len(np.unique(examples.labels[rows])), abs(rows.mean() - 1 / _HELD_OUT_ONE_IN)

    held = min((folds == fold for fold in range(folds.max() + 1)), key=unfitness)
    return examples.take(~held), examples.take(held)
