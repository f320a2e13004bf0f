"""How good a fitted model is, from the rows that each of its networks never saw."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oko_jax import metrics
from oko_jax.audit import Audit, audit
from oko_jax.classifier.ensemble import Ensemble
from oko_jax.data import Examples

# The folds' networks share training rows, so their errors go together, which resampling rows
# misses. This restored 95% coverage in simulations.
_WIDENING = 1.2
_RANGES = {"accuracy": (0, 1), "ece": (0, 1), "brier": (0, 2), "nll": (0, np.inf)}


class Assessment(NamedTuple):
    audit: Audit  # rows are weighted to the prior, unless it is their own
    recall_at_train: np.ndarray  # [C], under the training frequencies; NaN if never held out
    recall_at_uniform: np.ndarray


class FlagResult(NamedTuple):
    others: int  # rows of other classes
    found: float  # the share of them that is flagged
    false_alarms: float
    auroc: float


def assess(ensemble: Ensemble, prior: np.ndarray) -> Assessment:
    held, counts = ensemble.held_out, ensemble.counts
    weights = (prior * counts.sum() / counts)[held.labels]
    related = len(np.unique(held.units)) < len(held.units)
    result = audit(
        ensemble.held_out_probs(prior),
        held.labels,
        class_names=ensemble.class_names,
        sample_weight=None if np.allclose(weights, 1) else weights / weights.mean(),
        groups=held.units if related else None,
    )
    if len(ensemble.members) > 1:
        widened = {name: _widen(name, each) for name, each in result.intervals.items()}
        result = replace(result, intervals=widened)
    both = ensemble.held_out_probs(counts / counts.sum()), held.probs
    recalls = (metrics.per_class_recall(probs, held.labels) for probs in both)
    return Assessment(result, *recalls)


def assess_on(test: Examples, ensemble: Ensemble, prior: np.ndarray) -> Audit:
    """The whole model on a separate set, as it comes."""
    several = test.groups is not None and len(np.unique(test.groups)) > 1
    return audit(
        ensemble.probs(test.inputs, prior),
        test.labels,
        class_names=ensemble.class_names,
        groups=test.groups if several else None,
    )


def assess_flag(known: Examples, others: Examples, ensemble: Ensemble) -> FlagResult:
    """The unknown-class flag on a separate set's rows of the model's classes, and of others."""
    ours, theirs = (ensemble.unknown(examples.inputs) for examples in (known, others))
    is_other = np.arange(len(known) + len(others)) >= len(known)
    auroc = metrics.auroc(np.concatenate([ours.score, theirs.score]), is_other)
    return FlagResult(len(others), theirs.flagged.mean(), ours.flagged.mean(), auroc)


def _widen(name: str, interval: metrics.Interval) -> metrics.Interval:
    estimate, *ends = interval
    wider = estimate + _WIDENING * (np.array(ends) - estimate)
    return metrics.Interval(estimate, *np.clip(wider, *_RANGES.get(name, (-1, 1))).tolist())
