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
from oko_jax.metrics.ranking import auroc, average_precision
from oko_jax.metrics.resampling import NoiseFloor, bootstrap, noise_floor, paired_bootstrap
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
from oko_jax.metrics.utilities import FAMILIES, Utility, utility_family
from oko_jax.metrics.utility import (
    WorstInterval,
    ecdf,
    utility_calibration,
    worst_interval,
    worst_intervals,
)

__all__ = [
    "FAMILIES",
    "ChangedPredictions",
    "ClassCounts",
    "Interval",
    "NoiseFloor",
    "ReliabilityCurve",
    "Utility",
    "WorstInterval",
    "accuracy",
    "auroc",
    "average_precision",
    "balanced_accuracy",
    "bootstrap",
    "brier",
    "class_counts",
    "classwise_ece",
    "cross_entropy_mae",
    "ecdf",
    "ece",
    "entropies",
    "entropy",
    "mce",
    "mean_interval",
    "nll",
    "nll_from_logits",
    "noise_floor",
    "paired_bootstrap",
    "per_class_ece",
    "per_class_recall",
    "relative_cross_entropy",
    "reliability_curve",
    "smooth_ece",
    "softmax",
    "tpcr",
    "tpcr_split",
    "utility_calibration",
    "utility_family",
    "worst_interval",
    "worst_intervals",
]
