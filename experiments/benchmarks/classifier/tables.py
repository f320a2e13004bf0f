"""`oko train` on scikit-learn's tables, beside its calibrated classifiers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.benchmarks.timing import print_markdown
from oko_jax import OkoClassifier, metrics

_TABLES = {
    "digits": datasets.load_digits,
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
}
_RARE_SHARE = 0.2


def tables(seeds: tuple[int, ...] = (0, 1, 2, 3, 4)) -> None:
    """Mean test NLL over 70/30 splits. Imbalanced: the first half of the classes keep a fifth."""
    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    peers = {
        f"{name}, {method}": CalibratedClassifierCV(model, method=method)
        for name, model in (("logistic", linear), ("boosting", HistGradientBoostingClassifier()))
        for method in ("sigmoid", "temperature")
    }

    def rows() -> Iterator[list[str]]:
        for name, load in _TABLES.items():
            for imbalanced in (False, True):
                splits = [_split(load(), imbalanced, seed) for seed in seeds]
                losses = [
                    np.mean(
                        [metrics.nll(model.fit(x, y).predict_proba(u), v) for x, u, y, v in splits]
                    )
                    for model in (OkoClassifier(), *peers.values())
                ]
                cells = [f"**{n:.3f}**" if n == min(losses) else f"{n:.3f}" for n in losses]
                yield [name + ", imbalanced" * imbalanced, *cells]

    print_markdown(["Table", "`oko train`", *peers], rows())


def _split(table: Any, imbalanced: bool, seed: int) -> list[Any]:
    x, y = table.data, table.target
    if imbalanced:
        shuffled = np.random.default_rng(seed).permutation(len(y))
        members = [shuffled[y[shuffled] == label] for label in np.unique(y)]
        rare = [rows[: round(_RARE_SHARE * len(rows))] for rows in members[: len(members) // 2]]
        kept = np.concatenate([*rare, *members[len(rare) :]])
        x, y = x[kept], y[kept]
    return train_test_split(pd.DataFrame(x), y, test_size=0.3, stratify=y, random_state=seed)
