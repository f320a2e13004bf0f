"""What the parts of this benchmark share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from experiments.benchmarks.timing import print_markdown
from oko_jax import OkoClassifier, metrics
from oko_jax.training import Trainer

MEASURES = ("accuracy", "ece", "nll")


def scores(probs: np.ndarray, labels: np.ndarray) -> list[float]:
    return [getattr(metrics, name)(probs, labels) for name in MEASURES]


def variants(
    fitted: OkoClassifier, x: np.ndarray, y: np.ndarray, test_x: np.ndarray
) -> dict[str, np.ndarray]:
    """The model's probabilities, and those of one network refitted on all rows in its place."""
    ensemble, design = fitted.ensemble_, fitted.ensemble_.design
    model, _ = Trainer(design.method, design.config, ensemble.class_names).fit(x, y)
    refitted = replace(ensemble, members=[replace(ensemble.members[0], model=model)])
    return {
        "`oko train`": fitted.predict_proba(test_x),
        "one network refitted on all rows": refitted.probs(test_x, fitted.prior_),
    }


def print_scores(results: Mapping[str, Sequence[Sequence[float]]]) -> None:
    def cell(values: np.ndarray, scale: float, decimals: int) -> str:
        mean, _, high = metrics.mean_interval(scale * values)
        return f"{mean:.{decimals}f} ± {high - mean:.{decimals}f}"

    print_markdown(
        ["Model", "Accuracy %", "ECE", "NLL"],
        (
            [name, *map(cell, np.array(runs).T, (100, 1, 1), (1, 3, 3))]
            for name, runs in results.items()
        ),
    )
