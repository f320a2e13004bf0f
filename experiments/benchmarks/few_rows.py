"""What `auto` does with 100 labelled rows: `python -m experiments.benchmarks few-rows`.

The classes are Gaussian, so the true probabilities are known, and each NLL is an expectation
over the label of new rows.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from experiments.benchmarks import timing
from oko_jax import calibrators, metrics

ROWS = 100
TRIALS = 400
_TEST_ROWS = 1000


class Losses(NamedTuple):
    ideal: float
    uncalibrated: float
    after_auto: float  # the mean over trials


def gaussian_logits(
    rng: np.random.Generator, rows: int, classes: int, accuracy: float = 0.8
) -> tuple[np.ndarray, np.ndarray]:
    """Exactly calibrated logits, and labels, of a model with this accuracy."""
    labels = rng.integers(classes, size=rows)
    logits, margin = rng.standard_normal((rows, classes)), _margin(classes, accuracy)
    logits[np.arange(rows), labels] += margin
    return logits * margin, labels


def expected_nlls(classes: int, accuracy: float, scale: float, trials: int) -> Losses:
    """For logits that are `scale` times the calibrated ones."""
    rng = np.random.default_rng(100)
    test, _ = gaussian_logits(rng, _TEST_ROWS, classes, accuracy)
    truth = metrics.softmax(test)

    def nll(probs: np.ndarray) -> float:
        return -(truth * np.log(probs.clip(min=1e-12))).sum(axis=1).mean()

    def trial() -> float:
        logits, labels = gaussian_logits(rng, ROWS, classes, accuracy)
        fitted = calibrators.fit(labels=labels, logits=scale * logits)
        return nll(fitted.predict_proba(logits=scale * test))

    after_auto = sum(trial() for _ in range(trials)) / trials
    return Losses(nll(truth), nll(metrics.softmax(scale * test)), after_auto)


@cache
def _margin(classes: int, accuracy: float) -> float:
    """How far the true class's mean must lie above the others' to win this often."""
    noise, margins = np.linspace(-8, 8, 161), np.linspace(0, 8, 81)
    mass = 0.1 * np.exp(-(noise**2) / 2) / np.sqrt(2 * np.pi)
    wins = ndtr(noise + margins[:, None]) ** (classes - 1) @ mass
    return float(np.interp(accuracy, wins, margins))


def _rows() -> Iterator[tuple[object, ...]]:
    for accuracy, classes in product((0.7, 0.9, 0.99), (2, 3, 10)):
        ideal, _, harmed = expected_nlls(classes, accuracy, 1, TRIALS)
        _, raw, mended = expected_nlls(classes, accuracy, 3, TRIALS)
        recovered = (raw - mended) / (raw - ideal)
        yield f"{accuracy:.0%}", classes, f"{harmed / ideal - 1:+.1%}", f"{recovered:.0%}"


def main() -> None:
    header = ["Accuracy", "Classes", "NLL, if calibrated", "Loss recovered, if logits are tripled"]
    timing.print_markdown(header, _rows())
