"""Every metric beside probmetrics, scikit-learn, torchmetrics, relplot, netcal and SciPy.

Everyone starts from the same probabilities, already in their own array type. Peers that take no
matrix get the top label from NumPy's `argmax`, which counts towards their time.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from experiments.benchmarks.cases import Case, Prepare, Rival, baseline, limit
from experiments.benchmarks.inputs import Scored, scored_inputs
from experiments.benchmarks.timing import Call
from oko_jax import metrics
from oko_jax.audit import audit
from oko_jax.metrics.inputs import check_probs

_UTILITY, _UTILITIES = "utility_calibration", 100
_MOST_ROWS_FOR_FAMILIES = 100_000
_MOST_CLASSES_FOR_GAINS = 10  # a gain matrix costs rows x classes x classes
_TORCHMETRICS = "torchmetrics.functional.classification"

ARGMAX = baseline("`argmax`", lambda data: partial(data.probs.argmax, axis=1))
_TWO_ARGMAX = baseline(
    "`argmax` of both",
    lambda data: partial(lambda b: (data.probs.argmax(1), b.argmax(1)), data.recalibrated),
)
_LOG = baseline("`np.log`", lambda data: partial(np.log, data.probs))
_SORT = baseline("a sort", lambda data: partial(np.argsort, data.probs.max(axis=1)))
_SORT_COLUMNS = baseline("sorting each column", lambda data: partial(np.sort, data.probs, axis=0))


def _ours(name: str, *args: Any, **options: Any) -> Prepare:
    return lambda data: partial(getattr(metrics, name), data.probs, data.labels, *args, **options)


def _function(module: str, name: str) -> Callable[..., Any]:
    return getattr(import_module(module), name)


def _tensors(*arrays: np.ndarray) -> list[Any]:
    import torch

    return [torch.from_numpy(array) for array in arrays]


def _probmetrics(name: str) -> Rival:
    def prepare(data: Scored) -> Call:
        metric = _function("probmetrics.metrics", name)()
        return partial(metric.compute_from_labels_probs, *_tensors(data.labels, data.probs))

    return Rival("probmetrics", prepare)


def _torchmetrics(name: str, **options: Any) -> Rival:
    def prepare(data: Scored) -> Call:
        metric = _function(_TORCHMETRICS, f"multiclass_{name}")
        return partial(metric, *_tensors(data.probs, data.labels), data.classes, **options)

    return Rival("torchmetrics", prepare)


def _torch(function: Callable[..., Any]) -> Rival:
    """`function(torch, logits, probs, labels)`."""
    return Rival(
        "PyTorch", lambda data: partial(function, import_module("torch"), *_tensors(*data.arrays))
    )


def _sklearn(name: str) -> Rival:
    def prepare(data: Scored) -> Call:
        metric, classes = _function("sklearn.metrics", name), np.arange(data.classes)
        return partial(metric, data.labels, data.probs, labels=classes)

    return Rival("scikit-learn", prepare)


def _sklearn_on_argmax(name: str, **options: Any) -> Rival:
    def prepare(data: Scored) -> Call:
        metric = _function("sklearn.metrics", name)
        return lambda: metric(data.labels, data.probs.argmax(axis=1), **options)

    return Rival("scikit-learn", prepare)


def _on_top_label(peer: str, load: Callable[[], Callable[..., Any]]) -> Rival:
    def call(metric: Callable[..., Any], probs: np.ndarray, labels: np.ndarray) -> Any:
        top = probs.argmax(axis=1)
        return metric(probs[np.arange(len(top)), top], (top == labels).astype(int))

    return Rival(peer, lambda data: partial(call, load(), data.probs, data.labels))


def _netcal(name: str, **options: Any) -> Rival:
    return _on_top_label("netcal", lambda: _function("netcal.metrics", name)(15, **options).measure)


def _kuiper() -> Callable[..., Any]:
    metric = _function("probmetrics.metrics", "KuiperCalibrationMetric")()
    return lambda confidence, hits: metric.compute_from_labels_probs(
        *_tensors(hits, np.stack([1 - confidence, confidence], axis=1))
    )


_RELPLOT = _on_top_label(
    "relplot", lambda: partial(_function("relplot.metrics", "binnedECE"), nbins=15)
)
_KUIPER = _on_top_label("probmetrics", _kuiper)
_ENTROPY = [
    _torch(lambda torch, _, probs, __: torch.special.entr(probs).sum(1)),
    Rival("SciPy", lambda data: partial(_function("scipy.stats", "entropy"), data.probs, axis=1)),
]
_OF_LABELLED_PROBS = {
    "accuracy": [
        _probmetrics("Accuracy"),
        _torchmetrics("accuracy", average="micro"),
        _sklearn_on_argmax("accuracy_score"),
    ],
    "per_class_recall": [
        _torchmetrics("recall", average="none"),
        _sklearn_on_argmax("recall_score", average=None),
    ],
    "balanced_accuracy": [
        _torchmetrics("accuracy", average="macro"),
        _sklearn_on_argmax("balanced_accuracy_score"),
    ],
    "nll": [_probmetrics("LogLoss"), _sklearn("log_loss")],
    "brier": [_probmetrics("BrierLoss"), _sklearn("brier_score_loss")],
    "ece": [
        _torchmetrics("calibration_error"),
        _probmetrics("CalibrationError"),
        _netcal("ECE"),
        _RELPLOT,
    ],
    "mce": [_torchmetrics("calibration_error", norm="max"), _netcal("MCE")],
    "smooth_ece": [_on_top_label("relplot", lambda: _function("relplot", "smECE"))],
    "worst_intervals": [_KUIPER],
    "classwise_ece": [_SORT_COLUMNS],
    "per_class_ece": [_SORT_COLUMNS],
    "class_counts": [],
    "relative_cross_entropy": [_LOG],
    "cross_entropy_mae": [_LOG],
}


def _one_column(data: Scored) -> tuple[np.ndarray, np.ndarray]:
    """Class 0 against the rest."""
    return data.probs[:, 0].copy(), (data.labels == 0).astype(int)


def _ours_on_column(metric: Callable[..., Any]) -> Prepare:
    return lambda data: partial(metric, *_one_column(data), of_class=1)


def _sklearn_on_column(module: str, name: str, **options: Any) -> Rival:
    return Rival(
        "scikit-learn",
        lambda data: partial(_function(module, name), *_one_column(data)[::-1], **options),
    )


def _torchmetrics_on_column(name: str) -> Rival:
    return Rival(
        "torchmetrics",
        lambda data: partial(_function(_TORCHMETRICS, name), *_tensors(*_one_column(data))),
    )


_OF_ONE_COLUMN = {
    "auroc": [
        _sklearn_on_column("sklearn.metrics", "roc_auc_score"),
        _torchmetrics_on_column("binary_auroc"),
    ],
    "average_precision": [
        _sklearn_on_column("sklearn.metrics", "average_precision_score"),
        _torchmetrics_on_column("binary_average_precision"),
    ],
    "ece": [_torchmetrics_on_column("binary_calibration_error")],
    "reliability_curve": [
        _sklearn_on_column("sklearn.calibration", "calibration_curve", n_bins=15)
    ],
}


def _products_and_sorts(count: int) -> Rival:
    """What no exact method avoids for a linear utility, in the same float64."""

    def prepare(data: Scored) -> Call:
        tables = np.random.default_rng(0).uniform(-1, 1, (count, data.classes))
        wide = data.probs.astype(float)
        return lambda: (tables @ wide.T).sort(axis=1)

    return baseline("product and sorts", prepare)


def _family_cases(data: Scored) -> Iterator[Case]:
    for family in metrics.FAMILIES[1:]:
        if family in ("class-wise", "top-k"):
            yield Case(f"`{family}` utilities", data, _ours(_UTILITY, family), [_SORT_COLUMNS])
        elif not family.endswith("aligned") or data.classes <= _MOST_CLASSES_FOR_GAINS:
            name, ours = f"{_UTILITIES} `{family}` utilities", _ours(_UTILITY, family, _UTILITIES)
            yield Case(name, data, ours, [_products_and_sorts(_UTILITIES)])
    if data.rows <= _MOST_ROWS_FOR_FAMILIES // 4:
        ours = _ours(_UTILITY, "linear")
        yield Case("1,000 `linear` utilities", data, ours, [_products_and_sorts(1000)])


_ONE_ECE = baseline("one `ece`", _ours("ece"))
_OTHERS: dict[str, tuple[Prepare, list[Rival]]] = {
    '`ece`, "mass"': (_ours("ece", strategy="mass"), [_netcal("ECE", equal_intervals=False)]),
    "`utility_calibration`, `top-class`": (_ours(_UTILITY), [_KUIPER]),
    "`softmax`": (
        lambda data: partial(metrics.softmax, data.logits),
        [
            _torch(lambda torch, logits, *_: torch.softmax(logits, 1, torch.float64)),
            Rival(
                "SciPy",
                lambda data: partial(
                    lambda softmax: softmax(data.logits.astype(float, copy=False), axis=1),
                    _function("scipy.special", "softmax"),
                ),
            ),
        ],
    ),
    "`nll_from_logits`": (
        lambda data: partial(metrics.nll_from_logits, data.logits, data.labels),
        [_torch(lambda torch, logits, _, y: torch.nn.functional.cross_entropy(logits, y))],
    ),
    "`entropies`": (lambda data: partial(metrics.entropies, data.probs), _ENTROPY),
    "`entropy`": (lambda data: partial(metrics.entropy, data.probs), _ENTROPY),
    "`tpcr`": (lambda data: partial(metrics.tpcr, data.probs, data.recalibrated), [_TWO_ARGMAX]),
    "`tpcr_split`": (
        lambda data: partial(metrics.tpcr_split, data.probs, data.recalibrated, data.labels),
        [_TWO_ARGMAX],
    ),
    "`worst_interval`": (
        lambda data: partial(metrics.worst_interval, data.probs.max(axis=1), data.labels == 0),
        [_SORT],
    ),
    "`ecdf`": (
        lambda data: partial(metrics.ecdf, data.probs[:, 0].copy()),
        [
            Rival(
                "SciPy",
                lambda data: partial(_function("scipy.stats", "ecdf"), data.probs[:, 0].copy()),
            )
        ],
    ),
    "`mean_interval`": (
        lambda data: partial(metrics.mean_interval, data.probs[:, 0].copy()),
        [
            Rival(
                "SciPy",
                lambda data: partial(
                    lambda test, runs: test(runs, 0).confidence_interval(),
                    _function("scipy.stats", "ttest_1samp"),
                    data.probs[:, 0].copy(),
                ),
            )
        ],
    ),
    "`utility_family`": (
        lambda data: lambda: list(metrics.utility_family("linear", data.classes)),
        [
            baseline(
                "its random numbers",
                lambda data: partial(np.random.default_rng(0).random, (1000, data.classes)),
            )
        ],
    ),
    "`bootstrap`": (_ours("bootstrap"), [_ONE_ECE]),
    "`paired_bootstrap`": (
        lambda data: partial(metrics.paired_bootstrap, data.probs, data.recalibrated, data.labels),
        [_ONE_ECE],
    ),
    "`noise_floor`": (_ours("noise_floor"), [_ONE_ECE]),
    "`audit`": (lambda data: partial(audit, data.probs, data.labels), [_SORT_COLUMNS]),
}


def _exponentials(data: Scored) -> Call:
    values = data.logits.astype(float)
    return partial(np.exp, values, out=np.ones_like(values))


def _logarithms(data: Scored) -> Call:
    values = data.probs.astype(float).clip(np.finfo(float).tiny)
    return partial(np.log, values, out=np.ones_like(values))


def cases(data: Scored) -> Iterator[Case]:
    for name, rivals in _OF_LABELLED_PROBS.items():
        yield Case(f"`{name}`", data, _ours(name), [*rivals, ARGMAX])
    for name, rivals in _OF_ONE_COLUMN.items():
        ours = _ours_on_column(getattr(metrics, name))
        yield Case(f"`{name}`, one column", data, ours, [*rivals, _SORT])
    for name, (ours, rivals) in _OTHERS.items():
        yield Case(name, data, ours, [*rivals, ARGMAX])
    if data.rows <= _MOST_ROWS_FOR_FAMILIES:
        yield from _family_cases(data)
    yield limit("checking the probabilities", data, lambda data: partial(check_probs, data.probs))
    yield limit("`argmax`", data, ARGMAX.prepare)
    yield limit("float64 `exp`, one core", data, _exponentials)
    yield limit("float64 `log`, one core", data, _logarithms)


def main() -> Iterator[Case]:
    """Every metric, at six shapes of input."""
    for data in scored_inputs():
        yield from cases(data)
