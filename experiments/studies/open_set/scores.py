"""A finished run's numbers: those of any classifier, and those of its detector."""

from pathlib import Path

import numpy as np

from experiments.studies.grid import scores
from experiments.studies.grid.scores import Scored
from experiments.studies.open_set import curves
from experiments.studies.open_set.cell import Cell
from oko_jax import metrics, open_set, storage
from oko_jax.classifier.calibration import fit_calibration

_SCORE_BINS = 20


def score(folder: Path, bins: int) -> Scored:
    scored, _, _ = scores.score(folder, Cell._fields, bins, _temperature)
    record, detection = scored.record, storage.read_npz(folder / "detection.npz")
    unknown, flagged = detection["unknown"], detection["flagged"]
    chosen, truth = detection[str(detection["chosen"])], unknown.astype(int)
    history = curves.load(folder)
    row = scored.row | {
        "train_size": record["train_examples"],
        "distribution": "uniform",
        "labels_used": record["labels_used"],
        "labels_used_ts": record["train_examples"] + scored.row["ts_labels"],
        "pool_size": record["pool_size"],
        "auroc": metrics.auroc(chosen, truth),
        "f1": 2 * (flagged & unknown).sum() / (flagged.sum() + unknown.sum()),
        "false_alarms": flagged[~unknown].mean(),
        "detection_ece": metrics.ece(np.c_[1 - chosen, chosen], truth, bins),
        **{f"auroc_{name}": metrics.auroc(detection[name], truth) for name in open_set.SCORES},
        **dict(zip(curves.NAMES, history[-1, 1:], strict=True)),
    }
    plotted = {
        name: np.histogram(chosen[rows], _SCORE_BINS, (0, 1))[0]
        for name, rows in (("seen", ~unknown), ("unseen", unknown))
    }
    return scored._replace(row=row, plotted=plotted | {"epochs": history})


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Under a mild prior, since a few dozen rows without an error would drive it to zero."""
    return fit_calibration(logits, labels, np.ones(logits.shape[1])).temperature
