"""An audit of labelled predictions: every number that the verdict, the tables and the page need."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays, metrics
from oko_jax.audit.findings import Finding, design_effect, examine
from oko_jax.audit.verdict import Verdict, judge
from oko_jax.errors import InputError
from oko_jax.metrics import inputs
from oko_jax.metrics.binned import wilson
from oko_jax.metrics.forecasts import Forecasts, forecasts
from oko_jax.metrics.scores import row_nll_from_logits
from oko_jax.threads import in_threads

# Together, the three checks wrongly fail a calibrated model at most 5% of the time.
_ECE_FALSE_ALARMS = 0.01
_TOP_FALSE_ALARMS = 0.02
_CLASS_FALSE_ALARMS = 0.02
_EXACT_NLL_RESAMPLES = 200


class Labelled(NamedTuple):
    """Checked rows. `groups` are indices from 0."""

    probs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None

    @property
    def weighting(self) -> dict[str, Any]:
        return {"sample_weight": self.weights}


class ClassResult(NamedTuple):
    """`observed` is the total weight of the `examples`, and `expected` that of the probability."""

    name: str
    examples: int
    observed: float
    expected: float
    recall: float
    ece: float
    finding: Finding


@dataclass(frozen=True, eq=False)
class Audit:
    """`intervals` are 95% bootstrap intervals, and `scores` are the metrics that have none.

    `top` tests the confidence in the most likely class. `positive_class` is set for two classes,
    and `ece_noise` then concerns that class's probability, not the top label.
    """

    data: Labelled
    intervals: dict[str, metrics.Interval]
    scores: dict[str, float]
    ece_noise: metrics.NoiseFloor
    top: Finding
    classes: list[ClassResult]
    positive_class: int | None
    ruled_out: int  # rows whose true class has probability below the NLL's floor
    nll_is_floored: bool
    seed: int

    @property
    def rows(self) -> int:
        return len(self.data.labels)

    @property
    def group_count(self) -> int | None:
        return None if self.data.groups is None else int(self.data.groups.max()) + 1

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self)

    def worst_classes(self) -> list[int]:
        """All class indices, by how far their error exceeds what chance explains."""
        excess = [result.finding.error / result.finding.noise for result in self.classes]
        return np.argsort(np.negative(excess), kind="stable").tolist()

    def failing_classes(self) -> list[ClassResult]:
        """The classes that are miscalibrated beyond noise, the worst first."""
        ranked = [self.classes[index] for index in self.worst_classes()]
        return [result for result in ranked if result.finding.beyond_noise]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON; what is undefined is None."""
        positive = None if self.positive_class is None else self.classes[self.positive_class].name
        summary = {
            "verdict": self.verdict._asdict() | {"calibrated": self.verdict.calibrated},
            "rows": self.rows,
            "groups": self.group_count,
            "positive_class": positive,
            **{name: interval.estimate for name, interval in self.intervals.items()},
            **self.scores,
            "intervals": {name: [low, high] for name, (_, low, high) in self.intervals.items()},
            "ece_noise": self.ece_noise._asdict(),
            "top_label": _finding_dict(self.top),
            "classes": [
                result._asdict() | {"finding": _finding_dict(result.finding)}
                for result in self.classes
            ],
        }
        return _without_nan(summary)


def audit(
    probs: Any = None,
    labels: Any = None,
    *,
    logits: Any = None,
    class_names: Sequence[str] | None = None,
    positive_class: int | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    seed: int = 0,
) -> Audit:
    """Audit [N, C] `probs` or `logits` against [N] class indices.

    For two classes the verdict rests on `positive_class`: by default the rarer one, or class 1.
    Rows with the same entry in `groups` are related, and count as less evidence.
    """
    scores = inputs.check_scores(probs=probs, logits=logits)
    scores = scores._replace(values=np.asarray(scores.values))
    data = _labelled(scores, labels, sample_weight, groups)
    count = data.probs.shape[1]
    names = [str(name) for name in (range(count) if class_names is None else class_names)]
    if len(names) != count:
        raise InputError(f"{len(names)} class names were given for {count} classes")
    positive = _positive_class(data, positive_class)

    pair, weighted = (data.probs, data.labels), data.weighting
    resampling: dict[str, Any] = {"groups": data.groups, "seed": seed, **weighted}
    measures = ("accuracy", "overconfidence", "ece", "nll", "brier")
    intervals = metrics.bootstrap(*pair, measures, **resampling)
    intervals["accuracy"] = _at_least_wilson(intervals["accuracy"], data)
    ruled_out = arrays.take_columns(*pair) < inputs.PROBABILITY_FLOOR
    exact_nll = _exact_nll(scores, data, resampling) if ruled_out.any() else None
    if exact_nll:
        intervals["nll"] = exact_nll

    event = forecasts(*pair, data.weights, None)
    top = examine(event, data.groups, _TOP_FALSE_ALARMS)
    classes = _class_results(data, names)
    other_scores = {
        "confidence": float(arrays.weighted_mean(event.probability, data.weights)),
        "balanced_accuracy": float(np.nanmean([result.recall for result in classes])),
        "smooth_ece": metrics.smooth_ece(*pair, **weighted),
        "classwise_ece": float(np.mean([result.ece for result in classes])),
    }
    if positive is not None:
        with warnings.catch_warnings(action="ignore"):  # NaN without both classes
            other_scores |= {
                "positive_class_ece": classes[positive].ece,
                "auroc": metrics.auroc(*pair, of_class=positive, **weighted),
                "average_precision": metrics.average_precision(
                    *pair, of_class=positive, **weighted
                ),
            }
    return Audit(
        data=data,
        intervals=intervals,
        scores=other_scores,
        ece_noise=_ece_noise(data, positive, seed),
        top=top,
        classes=classes,
        positive_class=positive,
        ruled_out=int(ruled_out.sum()),
        nll_is_floored=exact_nll is None,
        seed=seed,
    )


def _at_least_wilson(accuracy: metrics.Interval, data: Labelled) -> metrics.Interval:
    """Resampling rows that are all right would call an accuracy of 100% certain."""
    weights = data.weights
    size = len(data.labels) if weights is None else weights.sum() ** 2 / (weights**2).sum()
    low, high = map(float, wilson(min(accuracy.estimate, 1), size))
    return accuracy._replace(low=min(accuracy.low, low), high=max(accuracy.high, high))


def _labelled(scores: inputs.Scores, labels: Any, sample_weight: Any, groups: Any) -> Labelled:
    rows, count = scores.values.shape
    probs = scores.probs() if scores.are_logits else scores.values
    weights = inputs.check_weights(sample_weight, rows)
    groups = None if groups is None else inputs.check_groups(groups, rows)
    labels = np.asarray(inputs.check_labels(labels, rows, count))
    return Labelled(probs, labels, None if weights is None else np.asarray(weights, float), groups)


def _positive_class(data: Labelled, given: int | None) -> int | None:
    count = data.probs.shape[1]
    if given is not None and (count != 2 or given not in (0, 1)):
        raise InputError(f"positive_class is 0 or 1, for two classes; got {given!r} for {count}")
    if given is None and count == 2:
        first, second = np.bincount(data.labels, data.weights, 2)
        return 0 if first < second / 2 else 1
    return given


def _exact_nll(
    scores: inputs.Scores, data: Labelled, resampling: dict[str, Any]
) -> metrics.Interval | None:
    """The NLL by log-softmax, for logits so extreme that the floor would hide part of it."""
    if not scores.are_logits:
        return None
    losses = arrays.map_blocks(row_nll_from_logits, scores.values, data.labels)
    if not np.isfinite(losses).all():
        return None

    def nll(*_: Any, sample_weight: np.ndarray | None) -> float:
        return float(arrays.weighted_mean(losses, sample_weight))

    options = {"resamples": _EXACT_NLL_RESAMPLES, **resampling}
    return metrics.bootstrap(data.probs, data.labels, nll, **options)["nll"]


def _ece_noise(data: Labelled, of_class: int | None, seed: int) -> metrics.NoiseFloor:
    options: dict[str, Any] = {"of_class": of_class, "level": 1 - _ECE_FALSE_ALARMS, "seed": seed}
    probs, labels, weights, groups = data
    floor = metrics.noise_floor(probs, labels, groups=groups, sample_weight=weights, **options)
    copies = design_effect(forecasts(probs, labels, weights, of_class), groups)
    if copies == 1:
        return floor
    # Resampled groups understate the noise of a rare event that happened not to occur in them.
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    rows = np.random.default_rng(seed).permutation(rows)[: math.ceil(len(rows) / copies)]
    weights = None if weights is None else weights[rows]
    fewer = metrics.noise_floor(probs[rows], labels[rows], sample_weight=weights, **options)
    if fewer.high <= floor.high:
        return floor
    return fewer._replace(observed=floor.observed, p_value=math.nan)


def _class_results(data: Labelled, names: list[str]) -> list[ClassResult]:
    pair, weighted = (data.probs, data.labels), data.weighting
    # The second of two classes mirrors the first, so it is no further chance of a false alarm.
    false_alarms = _CLASS_FALSE_ALARMS / (1 if len(names) == 2 else len(names))

    def examine_class(index: int) -> Finding:
        event = Forecasts(data.probs[:, index], data.labels == index, data.weights)
        return examine(event, data.groups, false_alarms)

    observed, expected, _ = metrics.class_counts(*pair, **weighted)
    columns = (
        np.bincount(data.labels, minlength=len(names)).tolist(),
        observed.tolist(),
        expected.tolist(),
        metrics.per_class_recall(*pair, **weighted).tolist(),
        metrics.per_class_ece(*pair, **weighted).tolist(),
        in_threads(examine_class, range(len(names))),
    )
    return [ClassResult(*row) for row in zip(names, *columns, strict=True)]


def _finding_dict(finding: Finding) -> dict[str, Any]:
    return finding._asdict() | {"beyond_noise": finding.beyond_noise}


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nan(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_without_nan(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
