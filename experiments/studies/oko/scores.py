"""A finished run's numbers: those of any classifier, and those of its head and tail classes."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from experiments.studies.grid import scores
from experiments.studies.grid.scores import Scored
from experiments.studies.oko.cell import Cell
from oko_jax import calibrators, metrics

ENTROPY_BINS = 20


def score(folder: Path, bins: int) -> Scored:
    scored, logits, labels = scores.score(folder, Cell._fields, bins, _temperature)
    row, record, probs = scored.row, scored.record, metrics.softmax(logits)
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

    groups = {"head": is_head[labels], "tail": ~is_head[labels]} if is_head.any() else {"all": True}
    shares = metrics.entropies(probs) / np.log(probs.shape[1])
    entropies = {
        (outcome, group): np.histogram(shares[hits & rows].clip(0, 1), ENTROPY_BINS, (0, 1))[0]
        for outcome, hits in (("right", predicted == labels), ("wrong", predicted != labels))
        for group, rows in groups.items()
    }
    return scored._replace(plotted=entropies)


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    with warnings.catch_warnings(action="ignore"):  # a poor run shows in its temperature
        temperature = calibrators.fit("ts", labels=labels, logits=logits).temperature
    assert temperature is not None
    return temperature


def _if_any(rows: np.ndarray, metric: Any, scores: np.ndarray, labels: Any, *options: Any) -> float:
    return metric(scores[rows], labels[rows], *options) if rows.any() else np.nan
