"""A finished run's numbers, computed from its saved predictions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oko_jax import csv_files, metrics, storage
from oko_jax.training import runs


class Scored(NamedTuple):
    row: dict[str, Any]  # of results.csv
    record: dict[str, Any]
    curves: dict[str, np.ndarray]  # per bin: count, summed confidence and hits; they add over runs
    plotted: dict[Any, np.ndarray]  # whatever else the study's figures show


def score(
    folder: Path,
    cell: Sequence[str],
    bins: int,
    fit_temperature: Callable[[np.ndarray, np.ndarray], float],
) -> tuple[Scored, np.ndarray, np.ndarray]:
    """Raw and, if there are validation rows, after a temperature; and the logits and labels."""
    record = runs.read_record(folder)
    assert record is not None
    test = storage.read_npz(folder / "predictions.npz")
    logits, labels = test["logits"], test["labels"]
    probs = metrics.softmax(logits)
    nll, entropy = metrics.nll_from_logits(logits, labels), metrics.entropy(probs)
    row = {field: record[field] for field in cell} | {
        "accuracy": metrics.accuracy(probs, labels),
        "balanced_accuracy": metrics.balanced_accuracy(probs, labels),
        "ece": metrics.ece(probs, labels, bins),
        "smooth_ece": metrics.smooth_ece(probs, labels),
        "classwise_ece": metrics.classwise_ece(probs, labels, bins),
        "nll": nll,
        "brier": metrics.brier(probs, labels),
        "entropy": entropy,
        "relative_ce": nll - entropy,
        **dict.fromkeys(("ece_ts", "nll_ts", "brier_ts", "temperature"), np.nan),
        "ts_labels": 0,
        **{name: record[name] for name in ("train_examples", "train_seconds", "backend")},
        "run": folder.name,
    }
    curves = {"raw": _bin_sums(probs, labels, bins)}
    if (folder / "validation.npz").exists():
        held_out = storage.read_npz(folder / "validation.npz")
        temperature = fit_temperature(held_out["logits"], held_out["labels"])
        scaled = metrics.softmax(logits.astype(float) / temperature)
        curves["scaled"] = _bin_sums(scaled, labels, bins)
        row |= {
            "ece_ts": metrics.ece(scaled, labels, bins),
            "nll_ts": metrics.nll_from_logits(logits / temperature, labels),
            "brier_ts": metrics.brier(scaled, labels),
            "temperature": temperature,
            "ts_labels": len(held_out["labels"]),
        }
    return Scored(row, record, curves, {}), logits, labels


def write_results(path: Path, scored: list[Scored]) -> None:
    columns = {name: np.array([run.row[name] for run in scored]) for name in scored[0].row}
    csv_files.write_csv(path, columns)


def _bin_sums(probs: np.ndarray, labels: np.ndarray, bins: int) -> np.ndarray:
    curve = metrics.reliability_curve(probs, labels, bins)
    return curve.counts * np.nan_to_num([np.ones(bins), curve.confidence, curve.accuracy])
