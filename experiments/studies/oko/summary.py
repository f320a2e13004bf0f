"""Tables of means over seeds, with 95% intervals."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.studies.oko.scores import Scored
from oko_jax import metrics
from oko_jax.report.tables import Table, print_table


class Column(NamedTuple):
    heading: str
    scale: float = 1.0
    decimals: int = 3
    best: str = "min"  # or "max", or "" where neither is better

    def format(self, values: pd.Series, sign: str = "") -> str:
        if (values := values.dropna()).empty:
            return "-"
        mean, _, high = metrics.mean_interval(self.scale * values.to_numpy())
        text = f"{mean:{sign}.{self.decimals}f}"
        return text if np.isnan(high) else f"{text} ± {high - mean:.{self.decimals}f}"


def _percent(heading: str) -> Column:
    return Column(heading, 100, 2, "max")


_OVERALL = {"accuracy": _percent("accuracy %"), "ece": Column("ECE"), "nll": Column("NLL")}
_MAIN = _OVERALL | {"ece_ts": Column("ECE, scaled"), "nll_ts": Column("NLL, scaled")}
_HEAD_AND_TAIL = {
    "head_accuracy": _percent("head accuracy %"),
    "tail_accuracy": _percent("tail accuracy %"),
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
    several = runs["seed"].nunique() > 1
    spread = (
        "means ± 95% intervals over seeds" if several else "scores of one seed, so no intervals"
    )
    caption = (
        f"{title}: test-set {spread}. "
        f'"Scaled" is after a temperature fitted on {runs["ts_labels"].iloc[0]:,} further labels.'
    )
    if (extra := (runs["train_examples"] - runs["train_size"]).max()) > 0:
        caption += f" Topping up rare classes raises n by up to {extra:,}."
    return _by_size(runs, _MAIN, caption)


def head_and_tail_table(title: str, runs: pd.DataFrame) -> Table:
    caption = (
        f"{title}. Accuracy and relative cross-entropy (RC; above 0 is overconfident) are over "
        "examples of those classes, and ECE over predictions of them."
    )
    return _by_size(runs, _HEAD_AND_TAIL, caption)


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


def _by_size(runs: pd.DataFrame, columns: Mapping[str, Column], caption: str) -> Table:
    rows: list[list[object]] = []
    bold = set()
    for size, at_size in runs.groupby("train_size"):
        by_method = at_size.groupby("method", sort=False)
        for place, (name, column) in enumerate(columns.items(), start=3):
            means = by_method[name].mean().to_numpy()
            if column.best and len(means) > 1 and not np.isnan(means).all():
                best = np.nanmax(means) if column.best == "max" else np.nanmin(means)
                tied = np.flatnonzero(np.isclose(means, best, rtol=1e-6))
                bold |= {(len(rows) + row, place) for row in tied.tolist()}
        for method, seeds in by_method:
            cells = [column.format(seeds[name]) for name, column in columns.items()]
            rows.append([size, method, len(seeds), *cells])
    header = ["n", "method", "seeds", *(column.heading for column in columns.values())]
    return Table(header, rows, caption, label_columns=2, bold=bold)
