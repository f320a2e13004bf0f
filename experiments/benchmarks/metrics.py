"""Time the metrics beside their peers: `python -m experiments.benchmarks.metrics`.

It needs the `bench` extra. Everyone starts from the same float32 probabilities, already in their
own array type, and the times of oko_jax include its input checks. Peers that take no matrix get
the top label from NumPy's `argmax`, which counts towards their time.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tyro

from experiments.benchmarks import timing
from oko_jax import metrics

Call = Callable[[], Any]
UTILITIES = 1000
SMALL_SECONDS = 0.001
LINEAR_SECONDS = 2.5  # long enough that each side has a warm call


@dataclass(frozen=True)
class Options:
    """Time the metrics beside probmetrics, scikit-learn, torchmetrics, relplot and netcal."""

    only: tuple[str, ...] = ()
    """Time only these rows of the table of peers, such as ECE or Brier."""
    seconds: float = 0.05
    """How long to repeat each quick call for."""


class Race(NamedTuple):
    ours: Call
    peers: dict[str, Call]


def multiclass_races(probs: np.ndarray, labels: np.ndarray) -> dict[str, Race]:
    import netcal.metrics
    import relplot
    import torch
    from probmetrics import metrics as probmetrics
    from sklearn import metrics as sklearn
    from torchmetrics.functional import classification as torchmetrics

    classes = probs.shape[1]
    torch_probs, torch_labels = torch.from_numpy(probs), torch.from_numpy(labels)

    def ours(metric: Callable[..., Any], **options: Any) -> Call:
        return partial(metric, probs, labels, **options)

    def by_probmetrics(metric: Any) -> dict[str, Call]:
        return {"probmetrics": partial(metric.compute_from_labels_probs, torch_labels, torch_probs)}

    def by_torchmetrics(metric: Callable[..., Any], **options: Any) -> dict[str, Call]:
        return {"torchmetrics": partial(metric, torch_probs, torch_labels, classes, **options)}

    def by_sklearn(metric: Callable[..., Any]) -> dict[str, Call]:
        return {"scikit-learn": partial(metric, labels, probs, labels=np.arange(classes))}

    def by_sklearn_on_argmax(metric: Callable[..., Any], **options: Any) -> dict[str, Call]:
        return {"scikit-learn": lambda: metric(labels, probs.argmax(axis=1), **options)}

    def on_top_label(metric: Callable[..., Any], *settings: Any) -> Call:
        def call() -> Any:
            top = probs.argmax(axis=1)
            confidence = probs[np.arange(len(top)), top]
            return metric(confidence, (top == labels).astype(int), *settings)

        return call

    def kuiper(confidence: np.ndarray, hits: np.ndarray) -> Any:
        two_columns = torch.from_numpy(np.stack([1 - confidence, confidence], axis=1))
        metric = probmetrics.KuiperCalibrationMetric()
        return metric.compute_from_labels_probs(torch.from_numpy(hits), two_columns)

    calibration_error = torchmetrics.multiclass_calibration_error
    return {
        "accuracy": Race(
            ours(metrics.accuracy),
            by_probmetrics(probmetrics.Accuracy())
            | by_torchmetrics(torchmetrics.multiclass_accuracy, average="micro")
            | by_sklearn_on_argmax(sklearn.accuracy_score),
        ),
        "accuracy, beside NumPy alone": Race(
            ours(metrics.accuracy), {"bare `argmax`": partial(probs.argmax, axis=1)}
        ),
        "per-class recall": Race(
            ours(metrics.per_class_recall),
            by_torchmetrics(torchmetrics.multiclass_recall, average="none")
            | by_sklearn_on_argmax(sklearn.recall_score, average=None),
        ),
        "NLL": Race(
            ours(metrics.nll), by_probmetrics(probmetrics.LogLoss()) | by_sklearn(sklearn.log_loss)
        ),
        "Brier": Race(
            ours(metrics.brier),
            by_probmetrics(probmetrics.BrierLoss()) | by_sklearn(sklearn.brier_score_loss),
        ),
        "ECE": Race(
            ours(metrics.ece),
            by_torchmetrics(calibration_error)
            | by_probmetrics(probmetrics.CalibrationError())
            | {"netcal": partial(netcal.metrics.ECE(15).measure, probs, labels)},
        ),
        "ECE, peers given the top label": Race(
            ours(metrics.ece),
            {
                "netcal": on_top_label(netcal.metrics.ECE(15).measure),
                "relplot": on_top_label(relplot.metrics.binnedECE, 15),
            },
        ),
        "equal-mass ECE": Race(
            ours(metrics.ece, strategy="mass"),
            {"netcal": on_top_label(netcal.metrics.ECE(15, equal_intervals=False).measure)},
        ),
        "MCE": Race(
            ours(metrics.mce),
            by_torchmetrics(calibration_error, norm="max")
            | {"netcal": on_top_label(netcal.metrics.MCE(15).measure)},
        ),
        "smooth ECE": Race(ours(metrics.smooth_ece), {"relplot": on_top_label(relplot.smECE)}),
        "top-class utility": Race(
            ours(metrics.utility_calibration), {"probmetrics (Kuiper)": on_top_label(kuiper)}
        ),
    }


def two_class_races(probs: np.ndarray, labels: np.ndarray) -> dict[str, Race]:
    """Class 0 against the rest, as one column of scores."""
    import torch
    from sklearn import metrics as sklearn
    from sklearn.calibration import calibration_curve
    from torchmetrics.functional import classification as torchmetrics

    scores, positive = probs[:, 0].copy(), (labels == 0).astype(int)
    tensors = torch.from_numpy(scores), torch.from_numpy(positive)
    return {
        "AUROC": Race(
            partial(metrics.auroc, scores, positive),
            {
                "scikit-learn": partial(sklearn.roc_auc_score, positive, scores),
                "torchmetrics": partial(torchmetrics.binary_auroc, *tensors),
            },
        ),
        "average precision": Race(
            partial(metrics.average_precision, scores, positive),
            {
                "scikit-learn": partial(sklearn.average_precision_score, positive, scores),
                "torchmetrics": partial(torchmetrics.binary_average_precision, *tensors),
            },
        ),
        "positive-class ECE": Race(
            partial(metrics.ece, scores, positive, of_class=1),
            {"torchmetrics": partial(torchmetrics.binary_calibration_error, *tensors)},
        ),
        "reliability curve": Race(
            partial(metrics.reliability_curve, scores, positive, of_class=1),
            {
                "scikit-learn": partial(
                    calibration_curve, positive, scores, n_bins=15, strategy="uniform"
                )
            },
        ),
    }


def race_cell(race: Race, seconds: float) -> str:
    import torch

    ours, threads = timing.time_call(race.ours, seconds).seconds, torch.get_num_threads()
    try:
        name, peer = timing.fastest(race.peers, seconds)
    except ValueError:
        if len(race.peers) > 1:
            raise
        # netcal refuses equal-mass bins whose edges are tied.
        return f"{timing.format_seconds(ours)}, {next(iter(race.peers))} fails"
    best = peer.seconds, name
    # On small inputs PyTorch's threads can stall each other, so peers get more tries.
    for count in (1, threads) if ours < SMALL_SECONDS else ():
        torch.set_num_threads(count)
        name, peer = timing.fastest(race.peers, seconds)
        best = min(best, (peer.seconds, name))
    return f"{timing.format_seconds(ours)}, **{best[0] / ours:.1f}x** {best[1]}"


def linear_utility_rows(probs: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, str]]:
    """The linear family beside the work that no exact method avoids, in the same float64."""
    members = metrics.utility_family("linear", probs.shape[1], UTILITIES)
    tables, wide = np.stack([member.table for member in members]), probs.astype(float)
    ours = timing.time_call(
        partial(metrics.utility_calibration, probs, labels, "linear", UTILITIES), LINEAR_SECONDS
    )
    yield f"{UTILITIES:,} linear utilities", timing.format_seconds(ours.seconds)
    floors = {
        "product and `np.argsort`": lambda: (tables @ wide.T).argsort(axis=1),
        "product and in-place sort of the values alone": lambda: (tables @ wide.T).sort(axis=1),
    }
    for name, call in floors.items():
        floor = timing.time_call(call, LINEAR_SECONDS).seconds
        yield name, f"{timing.format_seconds(floor)} (ours takes {ours.seconds / floor:.2f}x)"


def cost_rows(probs: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, str, str]]:
    calls: dict[str, Callable[..., Any]] = {
        "ECE": metrics.ece,
        "Brier": metrics.brier,
        "class-wise ECE": metrics.classwise_ece,
        "bootstrap of four measures": metrics.bootstrap,
        "noise floor of ECE": metrics.noise_floor,
    }
    for family in ("class-wise", "top-k", "linear", "rank", "decision"):
        calls[f"utilities: {family}"] = partial(metrics.utility_calibration, family=family)
    for name, metric in calls.items():
        call = partial(metric, probs, labels)
        seconds = timing.format_seconds(timing.time_call(call).seconds)
        yield name, seconds, f"{timing.peak_bytes(call) / probs.nbytes:.2f}x"


def main(options: Options) -> None:
    warnings.simplefilter("ignore")  # peers warn about float32 sums and absent classes
    cells: dict[str, list[str]] = {}
    for size in timing.SIZES:
        _, probs, labels = timing.synthetic_predictions(*size)
        races = multiclass_races(probs, labels) | two_class_races(probs, labels)
        for name, race in races.items():
            if name in options.only or not options.only:
                cells.setdefault(name, []).append(race_cell(race, options.seconds))
    header = [
        "Time, and lead over the fastest peer",
        *(timing.format_size(*s) for s in timing.SIZES),
    ]
    timing.print_markdown(header, ([name, *row] for name, row in cells.items()))
    if not options.only:
        size = max(timing.SIZES, key=lambda size: size[1])
        _, probs, labels = timing.synthetic_predictions(*size)
        title = timing.format_size(*size)
        timing.print_markdown([title, "Time"], linear_utility_rows(probs, labels))
        timing.print_markdown([title, "Time", "Peak memory / input"], cost_rows(probs, labels))


if __name__ == "__main__":
    main(tyro.cli(Options))
