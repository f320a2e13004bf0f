"""The experiments of Hegazy et al. on one split: fit on half of the rows, score on the others."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from experiments.studies.posthoc.sources import Source
from oko_jax import metrics
from oko_jax.metrics.binned import STRATEGIES
from oko_jax.metrics.utilities import misaligned_family

Row = dict[str, Any]

UNCALIBRATED = "uncalibrated"
RANDOM_FAMILIES = ("linear", "rank", "decision", "aligned", "misaligned")
SAMPLE_SIZES = (100, 250, 500, 1000, 2500, 5000)
BIN_COUNTS = (5, 10, 15, 20, 30, 50, 100)
_ALIGNED_POOL = 32
# An aligned utility costs rows x classes² products, so with many classes fewer are drawn.
_ALIGNED_PRODUCTS = 10**11
_FEWEST_ALIGNED = 4


def _worst(family: Any, probs: np.ndarray, labels: np.ndarray, **weights: Any) -> float:
    return float(metrics.utility_calibration(probs, labels, family, **weights).max())


_BINNED = {"ece": metrics.ece, "classwise_ece": metrics.classwise_ece}
_ERRORS = {name: partial(error, strategy="mass") for name, error in _BINNED.items()} | {
    "uc_top_class": partial(_worst, "top-class"),
    "uc_class_wise": partial(_worst, "class-wise"),
    "uc_top_k": partial(_worst, "top-k"),
}


class Split:
    """One source cut in two. Every split and calibrator meets the utilities of `utility_seed`."""

    def __init__(
        self, source: Source, names: Sequence[str], seed: int, utility_seed: int, rounds: int
    ) -> None:
        self.seed, self.utility_seed, self.rounds = seed, utility_seed, rounds
        self.calibration, self.evaluation = map(source.take, source.split(seed))
        classes = len(source.class_names)
        self.most_aligned = max(_FEWEST_ALIGNED, _ALIGNED_PRODUCTS // (len(source) * classes**2))
        pool_size = min(_ALIGNED_POOL, self.most_aligned)
        self.pools = {
            "aligned": list(metrics.utility_family("aligned", classes, pool_size, utility_seed)),
            "misaligned": misaligned_family(classes, 1, utility_seed)[0],
        }
        fits = {name: self.calibration.fit(name) for name in names} | {
            f"patching-{family}": self.calibration.fit(
                "patching", utilities=pool, max_rounds=rounds
            )
            for family, pool in self.pools.items()
        }
        self.fitted = {name: fit for name, fit in fits.items() if fit is not None}

    def outputs(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each calibrator's evaluation probabilities, one at a time to spare memory."""
        yield UNCALIBRATED, self.evaluation.probs
        for name, calibrator in self.fitted.items():
            yield name, calibrator.predict_proba(**self.evaluation.scores)

    def scores(self, probs: np.ndarray) -> Iterator[Row]:
        measures = (
            {"accuracy": metrics.accuracy, "nll": metrics.nll, "brier": metrics.brier}
            | _ERRORS
            | {f"uc_{family}": partial(_worst, pool) for family, pool in self.pools.items()}
        )
        yield {name: _on(self.evaluation, measure, probs) for name, measure in measures.items()}

    def by_bins(self, probs: np.ndarray) -> Iterator[Row]:
        for strategy, bins in product(STRATEGIES, BIN_COUNTS):
            binning = {"strategy": strategy, "bins": bins}
            yield binning | {
                name: _on(self.evaluation, error, probs, **binning)
                for name, error in _BINNED.items()
            }

    def by_utility(self, probs: np.ndarray, count: int) -> Iterator[Row]:
        for family in RANDOM_FAMILIES:
            drawn = min(count, self.most_aligned) if family == "aligned" else count
            options = {"family": family, "count": drawn, "seed": self.utility_seed}
            errors = _on(self.evaluation, metrics.utility_calibration, probs, **options)
            for index, error in enumerate(errors):
                yield {"family": family, "utility": index, "error": error}

    def by_sample_size(self, probs: np.ndarray, draws: int) -> Iterator[Row]:
        labels, weights = self.evaluation.labels, self.evaluation.weights
        usable = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
        sizes = [size for size in SAMPLE_SIZES if size < len(usable)] or [len(usable) // 2 + 1]
        rng = np.random.default_rng(self.seed)
        for size, draw in product(sizes, range(draws)):
            rows = rng.choice(usable, size, replace=False)
            chosen = None if weights is None else weights[rows]
            yield {"rows": size, "draw": draw} | {
                name: error(probs[rows], labels[rows], sample_weight=chosen)
                for name, error in _ERRORS.items()
            }

    def by_round(self) -> Iterator[Row]:
        """Both families' worst error as patching for either goes on. A finished fit stays put."""
        halves = {"calibration": self.calibration, "evaluation": self.evaluation}
        stops = sorted({0, *np.geomspace(1, self.rounds, 8).round().astype(int).tolist()})
        for patched_for, stop, half in product(self.pools, stops, halves):
            rows = halves[half]
            patched = self.fitted[f"patching-{patched_for}"].first_rounds(stop)
            probs = patched.predict_proba(**rows.scores)
            yield {"patched_for": patched_for, "half": half, "round": stop} | {
                f"uc_{family}": _on(rows, partial(_worst, pool), probs)
                for family, pool in self.pools.items()
            }


def _on(rows: Source, metric: Any, probs: np.ndarray, **options: Any) -> Any:
    return metric(probs, rows.labels, sample_weight=rows.weights, **options)
