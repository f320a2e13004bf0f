"""Arrays in, numbers out: scores, calibration errors, utility calibration and their uncertainty."""

from oko_jax.metrics.binned import (
    ReliabilityCurve,
    classwise_ece,
    ece,
    mce,
    per_class_ece,
    reliability_curve,
)
from oko_jax.metrics.classes import ClassCounts, balanced_accuracy, class_counts, per_class_recall
from oko_jax.metrics.intervals import Interval, mean_interval
from oko_jax.metrics.scores import (
    ChangedPredictions,
    accuracy,
    brier,
    cross_entropy_mae,
    entropies,
    entropy,
    nll,
    nll_from_logits,
    relative_cross_entropy,
    softmax,
    tpcr,
    tpcr_split,
)
from oko_jax.metrics.smooth import smooth_ece

__all__ = [
    "ChangedPredictions",
    "ClassCounts",
    "Interval",
    "ReliabilityCurve",
    "accuracy",
    "balanced_accuracy",
    "brier",
    "class_counts",
    "classwise_ece",
    "cross_entropy_mae",
    "ece",
    "entropies",
    "entropy",
    "mce",
    "mean_interval",
    "nll",
    "nll_from_logits",
    "per_class_ece",
    "per_class_recall",
    "relative_cross_entropy",
    "reliability_curve",
    "smooth_ece",
    "softmax",
    "tpcr",
    "tpcr_split",
]
