"""Split conformal prediction: sets of classes that hold the true one at a chosen rate.

A class enters a row's set when its probability reaches a threshold, the rule that gives the
smallest sets on average (Sadinle, Lei and Wasserman, 2019).
"""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array
from oko_jax.calibrators.priors import check_prior
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import check_labels, probs_matrix, scan_probs
from oko_jax.wording import listed

# A probability that tied with a threshold at fitting must still reach it after a float32 cast.
_TIE_TOLERANCE = 1e-6
# 1 - 0.9 is a little under 0.1, which would cost a whole rank when (n + 1) / 10 is whole.
_RANK_TOLERANCE = 1e-12
_MOST_NAMES_SHOWN = 20


class Conformal(NamedTuple):
    """Held-out rows' probabilities of their true class. Coverage is chosen when sets are made."""

    scores: np.ndarray  # [N], ascending
    labels: np.ndarray  # [N], in the same order
    num_classes: int

    def predict_sets(
        self,
        probs: Any,
        coverage: float = 0.9,
        per_class: bool = False,
        prior: Any = None,
        allow_empty: bool = False,
        class_names: Sequence[str] | None = None,
    ) -> Array:
        """[N, C] booleans: each row's set. See `thresholds` for the guarantee.

        `probs` must come from the same model and calibrator as the fitted rows, before any prior
        shift. An empty set gets the top class, which can only raise coverage, unless `allow_empty`.
        """
        probs = probs_matrix(probs)
        if probs.shape[1] != self.num_classes:
            raise InputError(
                f"the sets were fitted for {self.num_classes} classes, "
                f"but probs has {probs.shape[1]}"
            )
        thresholds = self.thresholds(coverage, per_class, prior)
        _warn_of_certain_members(thresholds, coverage, class_names)
        thresholds = thresholds * (1 - _TIE_TOLERANCE)

        def members(block: Array) -> Array:
            sets = block >= thresholds
            if allow_empty:
                return sets
            is_top = arrays.row_argmax(block)[:, None] == np.arange(self.num_classes)
            return sets | (is_top & ~sets.any(axis=1, keepdims=True))

        return arrays.join_blocks(scan_probs(members, probs))

    def thresholds(self, coverage: float, per_class: bool = False, prior: Any = None) -> np.ndarray:
        """[C]: the probability at which each class enters a set. At 0 it is in every set.

        Sets cover at least `coverage` of new rows that are drawn like the fitted ones. With `prior`
        that holds for rows with those class frequencies; with `per_class`, within each class, and
        so under any frequencies.
        """
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise InputError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}")
        misses = 1 - float(coverage) + _RANK_TOLERANCE
        counts = np.bincount(self.labels, minlength=self.num_classes)
        frequencies = None if prior is None else np.asarray(check_prior(prior, self.num_classes))
        if per_class:
            scores = self.scores[np.argsort(self.labels, kind="stable")]
            ranks = np.minimum(misses * (counts + 1), counts).astype(int)
            return np.where(ranks > 0, scores[np.cumsum(counts) - counts + ranks - 1], 0)
        weight, unseen = np.ones(self.num_classes), np.zeros(self.num_classes, bool)
        if frequencies is not None:
            weight, unseen = frequencies / np.maximum(counts, 1), (counts == 0) & (frequencies > 0)
        # The new row counts as one more of the class on trial, with the lowest score of all.
        below = np.cumsum(weight[self.labels])
        room = misses * (below[-1] + weight) - weight
        ranks = np.searchsorted(below, room, side="right")
        return np.where((room >= 0) & ~unseen, self.scores.take(ranks, mode="clip"), 0)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain arrays, named so that they can be stored beside a calibrator's."""
        return {f"conformal_{name}": np.asarray(value) for name, value in self._asdict().items()}

    @classmethod
    def from_arrays(cls, stored: Mapping[str, np.ndarray]) -> "Conformal":
        try:
            scores, labels, classes = (stored[f"conformal_{name}"] for name in cls._fields)
            labels = check_labels(labels, len(scores), int(classes))
            if scores.ndim != 1 or not (np.diff(scores, prepend=0, append=1) >= 0).all():
                raise ValueError("the scores are not probabilities in ascending order")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"the stored prediction sets are missing or damaged: {error}"
            ) from error
        return cls(scores, labels, int(classes))


def fit_conformal(probs: Any, labels: Any) -> Conformal:
    """Fit on [N, C] probabilities for rows that neither the model nor the calibrator has seen."""
    probs = np.asarray(probs_matrix(probs))
    labels = np.asarray(check_labels(labels, *probs.shape))
    scores = arrays.widen(arrays.join_blocks(scan_probs(arrays.take_columns, probs, labels)))
    order = np.argsort(scores)
    return Conformal(scores[order].clip(max=1), labels[order], probs.shape[1])


def _warn_of_certain_members(
    thresholds: np.ndarray, coverage: float, class_names: Sequence[str] | None
) -> None:
    if class_names is not None and len(class_names) != len(thresholds):
        raise InputError(f"{len(class_names)} class names were given for {len(thresholds)} classes")
    certain = np.flatnonzero(thresholds == 0).tolist()
    if not certain:
        return
    names = [str(k if class_names is None else class_names[k]) for k in certain]
    shown = listed(names, _MOST_NAMES_SHOWN)
    needed = int(np.ceil(1 / (1 - coverage + _RANK_TOLERANCE))) - 1
    warnings.warn(
        f"{'class' if len(names) == 1 else 'classes'} {shown} will be in every set: at "
        f"{coverage * 100:g}% coverage, ruling a class out takes at least {needed} labelled "
        "examples, and few of them may have probability 0",
        stacklevel=3,
    )
