"""Tables of means over seeds, with 95% intervals."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from experiments.studies.grid.scores import Scored
from experiments.studies.grid.summary import Column, compare, percent, spread
from oko_jax import metrics
from oko_jax.report.tables import Table, print_table

_OVERALL = {"accuracy": percent("accuracy %"), "ece": Column("ECE"), "nll": Column("NLL")}
_MAIN = _OVERALL | {"ece_ts": Column("ECE, scaled"), "nll_ts": Column("NLL, scaled")}
_HEAD_AND_TAIL = {
    "head_accuracy": percent("head accuracy %"),
    "tail_accuracy": percent("tail accuracy %"),
    "head_ece": Column("head ECE"),
    "tail_ece": Column("tail ECE"),
    "head_relative_ce": Column("head RC", best=""),
    "tail_relative_ce": Column("tail RC", best=""),
}


def settings(scored: list[Scored]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The runs of each data set and distribution, indexed by their place in `scored`."""
    results = pd.DataFrame([run.row for run in scored])
    for key, runs in results.groupby(["dataset", "distribution"], sort=False):
        yield "{}, {}".format(*key), runs


def main_table(title: str, runs: pd.DataFrame) -> Table:
    caption = (
        f"{title}: test-set {spread(runs)}. "
        f'"Scaled" is after a temperature fitted on {runs["ts_labels"].iloc[0]:,} further labels.'
    )
    if (extra := (runs["train_examples"] - runs["train_size"]).max()) > 0:
        caption += f" Topping up rare classes raises n by up to {extra:,}."
    return compare(runs, "train_size", "n", _MAIN, caption)


def head_and_tail_table(title: str, runs: pd.DataFrame) -> Table:
    caption = (
        f"{title}. Accuracy and relative cross-entropy (RC; above 0 is overconfident) are over "
        "examples of those classes, and ECE over predictions of them."
    )
    return compare(runs, "train_size", "n", _HEAD_AND_TAIL, caption)


def across_sizes_table(title: str, runs: pd.DataFrame) -> Table:
    """Each method over all sizes, and its difference from the first on the same subsets."""
    runs = runs.assign(mae=runs["relative_ce"].abs())
    by_method = {
        method: rows.set_index(["seed", "train_size"])
        for method, rows in runs.groupby("method", sort=False)
    }
    first, reference = next(iter(by_method.items()))
    columns = {
        "accuracy": _OVERALL["accuracy"],
        "ece": _OVERALL["ece"],
        "mae": Column("MAE"),
    }
    table = []
    for method, rows in by_method.items():
        means = [c.format(_over_sizes(rows[name])) for name, c in columns.items()]
        gaps = [
            columns[name].format(_over_sizes(rows[name] - reference[name]), "+")
            for name in ("accuracy", "ece")
        ]
        sizes = rows.index.get_level_values("train_size").nunique()
        seconds = f"{rows['train_seconds'].median():.1f}"
        table.append([method, sizes, *means, *(["-", "-"] if method == first else gaps), seconds])
    caption = (
        f"{title}: means over the training sizes, of the seeds that have them all. MAE is a run's "
        f"|mean cross-entropy - mean entropy|. Gaps are from {first}, paired by size and seed."
    )
    headings = [column.heading for column in columns.values()]
    header = ["method", "sizes", *headings, "accuracy gap", "ECE gap", "median seconds"]
    return Table(header, table, caption)


def curve(runs: pd.DataFrame, name: str) -> np.ndarray:
    """[4, sizes]: the training sizes, and the mean, low and high of a column at each."""
    by_size = runs.groupby("train_size")[name]
    return np.array([(size, *metrics.mean_interval(v.to_numpy())) for size, v in by_size]).T


def print_tables(scored: list[Scored]) -> None:
    for title, runs in settings(scored):
        print(f"\n{title}")
        print_table(main_table(title, runs))
    print()


def _over_sizes(values: pd.Series) -> pd.Series:
    """Each seed's mean. One that lacks a size would look better or worse for that alone."""
    return values.dropna().unstack("train_size").dropna().mean(axis=1)
