"""A finished run's numbers, computed from its saved predictions."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.studies.oko.plan import Cell
from oko_jax import calibrators, csv_files, metrics, storage
from oko_jax.training import runs

ENTROPY_BINS = 20


class Scored(NamedTuple):
    row: dict[str, Any]  # of results.csv
    record: dict[str, Any]
    curves: dict[str, np.ndarray]  # per bin: count, summed confidence and hits; they add over runs
    entropies: dict[tuple[str, str], np.ndarray]  # histograms by (right or wrong, classes)


def score(folder: Path, bins: int) -> Scored:
    record = runs.read_record(folder)
    assert record is not None
    test, held_out = (storage.read_npz(folder / f"{n}.npz") for n in ("predictions", "validation"))
    logits, labels = test["logits"], test["labels"]
    with warnings.catch_warnings(action="ignore"):  # a poor run shows in its temperature
        scaling = calibrators.fit("ts", labels=held_out["labels"], logits=held_out["logits"])
    probs, scaled = metrics.softmax(logits), scaling.predict_proba(logits=logits)
    nll, entropy = metrics.nll_from_logits(logits, labels), metrics.entropy(probs)

    row = {field: record[field] for field in Cell._fields} | {
        "accuracy": metrics.accuracy(probs, labels),
        "balanced_accuracy": metrics.balanced_accuracy(probs, labels),
        "ece": metrics.ece(probs, labels, bins),
        "smooth_ece": metrics.smooth_ece(probs, labels),
        "classwise_ece": metrics.classwise_ece(probs, labels, bins),
        "nll": nll,
        "brier": metrics.brier(probs, labels),
        "entropy": entropy,
        "relative_ce": nll - entropy,
        "ece_ts": metrics.ece(scaled, labels, bins),
        "nll_ts": metrics.nll_from_logits(logits / scaling.temperature, labels),
        "brier_ts": metrics.brier(scaled, labels),
        "temperature": scaling.temperature,
        "ts_labels": len(held_out["labels"]),
    }
    predicted = probs.argmax(axis=1)
    is_head = np.isin(np.arange(probs.shape[1]), record["head_classes"])
    for group, classes in (("head", is_head), ("tail", ~is_head & is_head.any())):
        own, called = classes[labels], classes[predicted]
        row |= {
            f"{group}_accuracy": _if_any(own, metrics.accuracy, probs, labels),
            f"{group}_nll": _if_any(own, metrics.nll_from_logits, logits, labels),
            f"{group}_relative_ce": _if_any(own, metrics.relative_cross_entropy, probs, labels),
            # Calibration is a promise about predictions, so these rows go by the predicted class.
            f"{group}_ece": _if_any(called, metrics.ece, probs, labels, bins),
        }
    row |= {name: record[name] for name in ("train_examples", "train_seconds", "backend")}
    row["run"] = folder.name

    groups = {"head": is_head[labels], "tail": ~is_head[labels]} if is_head.any() else {"all": True}
    shares = metrics.entropies(probs) / np.log(probs.shape[1])
    entropies = {
        (outcome, group): np.histogram(shares[hits & rows].clip(0, 1), ENTROPY_BINS, (0, 1))[0]
        for outcome, hits in (("right", predicted == labels), ("wrong", predicted != labels))
        for group, rows in groups.items()
    }
    curves = {"raw": _bin_sums(probs, labels, bins), "scaled": _bin_sums(scaled, labels, bins)}
    return Scored(row, record, curves, entropies)


def write_results(path: Path, scored: list[Scored]) -> None:
    columns = {name: np.array([run.row[name] for run in scored]) for name in scored[0].row}
    csv_files.write_csv(path, columns)


def listed_runs(path: Path) -> set[str]:
    return set(csv_files.open_csv(path, expected=("run",)).read().text("run"))


def _if_any(rows: np.ndarray, metric: Any, scores: np.ndarray, labels: Any, *options: Any) -> float:
    return metric(scores[rows], labels[rows], *options) if rows.any() else np.nan


def _bin_sums(probs: np.ndarray, labels: np.ndarray, bins: int) -> np.ndarray:
    curve = metrics.reliability_curve(probs, labels, bins)
    return curve.counts * np.nan_to_num([np.ones(bins), curve.confidence, curve.accuracy])
