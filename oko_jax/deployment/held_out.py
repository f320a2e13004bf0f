"""Fit a calibrator on all rows, and judge it on rows that the fit did not see."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oko_jax import calibrators, limits, metrics
from oko_jax.audit import Audit, audit
from oko_jax.deployment.bundle import Bundle
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import check_count
from oko_jax.predictions import Columns, Predictions

_MEASURES = ("accuracy", "ece", "nll", "brier")
_FOLDS = 5
# From this many rows on, half of them fit a calibrator nearly as well as all, in far less time.
_ROWS_FOR_TWO_FOLDS = 20_000
_COUNT_OF_AN_ABSENT_CLASS = 0.5


class HeldOut(NamedTuple):
    """Each row calibrated by a fit on the other folds. `changes` are after minus before."""

    folds: int
    before: dict[str, float]
    changes: dict[str, metrics.Interval]
    tpcr: float
    audit: Audit

    def to_dict(self) -> dict[str, Any]:
        return {
            "folds": self.folds,
            "before": self.before,
            "after": {name: self.after(name) for name in self.before},
            "change_intervals": {
                name: [low, high] for name, (_, low, high) in self.changes.items()
            },
            "tpcr": self.tpcr,
        }

    def after(self, measure: str) -> float:
        return self.before[measure] + self.changes[measure].estimate


def calibrate(
    predictions: Predictions,
    method: str = "auto",
    keep_top1: bool | None = None,
    columns: Columns | None = None,
    seed: int = 0,
) -> tuple[Bundle, HeldOut]:
    """`columns` are the options that read the file, which the bundle remembers."""
    labels, weights, names = predictions.labels, predictions.weights, predictions.class_names
    if labels is None:
        raise InputError("calibrating needs labels")
    ((kind, scores),) = predictions.scores.items()
    limits.check_probabilities(len(scores), len(names), scores.itemsize)
    folds = _assign_folds(labels, weights, predictions.groups, seed)

    def fit(rows: Any) -> calibrators.Calibrator:
        return calibrators.fit(
            method,
            labels=labels[rows],
            sample_weight=None if weights is None else weights[rows],
            keep_top1=keep_top1,
            class_names=names,
            **{kind: scores[rows]},
        )

    calibrator = fit(slice(None))
    held_out = np.empty(scores.shape, scores.dtype)
    with warnings.catch_warnings(action="ignore"):  # the fit on all rows has given them
        for fold in range(folds.max() + 1):
            rows = folds == fold
            held_out[rows] = fit(~rows).predict_proba(**{kind: scores[rows]}, dtype=scores.dtype)

    positive = predictions.positive_class
    columns = replace(
        columns or Columns(), positive_class=None if positive is None else names[positive]
    )
    conformal = calibrators.fit_conformal(*_counted(held_out, labels, weights))
    prior = _frequencies(labels, weights, len(names))
    bundle = Bundle(calibrator, prior, conformal, columns, weighted=weights is not None)
    return bundle, _compare(predictions, held_out, int(folds.max()) + 1, seed)


def _assign_folds(
    labels: np.ndarray, weights: np.ndarray | None, groups: np.ndarray | None, seed: int
) -> np.ndarray:
    """Rows of weight 0 go to the first fold, so that no fold consists of them alone."""
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    units = rows if groups is None else groups[rows]
    units = np.unique(units, return_inverse=True)[1]
    count = min(2 if len(rows) >= _ROWS_FOR_TWO_FOLDS else _FOLDS, units.max() + 1)
    if count < 2:
        noun = "row" if groups is None else "group"
        raise InputError(f"one {noun} is too few to calibrate on: none could be held out")
    # Groups are shuffled; rows are shuffled within their class, which spreads each class evenly.
    rank = np.random.default_rng(check_count(seed, "seed", least=0)).permutation(units.max() + 1)
    if groups is None:
        rank[np.lexsort((rank, labels[rows]))] = np.arange(len(rank))
    folds = np.zeros(len(labels), int)
    folds[rows] = rank[units] % count
    return folds


def _counted(
    probs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    return (probs, labels) if weights is None else (probs[weights > 0], labels[weights > 0])


def _frequencies(labels: np.ndarray, weights: np.ndarray | None, classes: int) -> np.ndarray:
    counts = np.bincount(labels, weights, classes)
    counts = np.where(counts > 0, counts, _COUNT_OF_AN_ABSENT_CLASS * counts.sum() / len(labels))
    return counts / counts.sum()


def _compare(predictions: Predictions, after: np.ndarray, folds: int, seed: int) -> HeldOut:
    before, labels = predictions.probs, predictions.labels
    weights: dict[str, Any] = {"sample_weight": predictions.weights}
    options: dict[str, Any] = {"groups": predictions.groups, "seed": seed, **weights}
    result = audit(
        after,
        labels,
        class_names=predictions.class_names,
        positive_class=predictions.positive_class,
        **options,
    )
    changes = metrics.paired_bootstrap(after, before, labels, _MEASURES, **options)
    scores = {name: getattr(metrics, name)(before, labels, **weights) for name in _MEASURES}
    if result.positive_class is not None:
        positive: dict[str, Any] = {"of_class": result.positive_class}
        paired = metrics.paired_bootstrap(after, before, labels, "ece", **positive, **options)
        changes["positive_class_ece"] = paired["ece"]
        scores["positive_class_ece"] = metrics.ece(before, labels, **positive, **weights)
    return HeldOut(folds, scores, changes, metrics.tpcr(before, after, **weights), result)
