"""The tables and figures in which training studies compare methods over seeds."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.studies.grid.figures import plot_pooled_reliability
from experiments.studies.grid.scores import Scored
from oko_jax import metrics
from oko_jax.report.page import Page
from oko_jax.report.style import panels, shared_legend
from oko_jax.report.tables import Table, shorten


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


def percent(heading: str) -> Column:
    return Column(heading, 100, 2, "max")


def spread(runs: pd.DataFrame) -> str:
    several = runs["seed"].nunique() > 1
    return "means ± 95% intervals over seeds" if several else "scores of one seed, so no intervals"


def compare(
    runs: pd.DataFrame, by: str, heading: str, columns: Mapping[str, Column], caption: str
) -> Table:
    """A row for each value of `by` and method, with the best mean among those methods in bold."""
    rows: list[list[object]] = []
    bold = set()
    for value, alike in runs.groupby(by):
        by_method = alike.groupby("method", sort=False)
        for place, (name, column) in enumerate(columns.items(), start=3):
            means = by_method[name].mean().to_numpy()
            if column.best and len(means) > 1 and not np.isnan(means).all():
                best = np.nanmax(means) if column.best == "max" else np.nanmin(means)
                tied = np.flatnonzero(np.isclose(means, best, rtol=1e-6))
                bold |= {(len(rows) + row, place) for row in tied.tolist()}
        for method, seeds in by_method:
            cells = [
                column.format(seeds[name]) if column.decimals else int(seeds[name].max())
                for name, column in columns.items()
            ]
            rows.append([value, method, len(seeds), *cells])
    header = [heading, "method", "seeds", *(column.heading for column in columns.values())]
    return Table(header, rows, caption, label_columns=2, bold=bold)


def add_up(parts: list[dict[Any, np.ndarray]]) -> dict[Any, np.ndarray]:
    return {key: np.sum([part[key] for part in parts], axis=0) for key in parts[0]}


def subtitle(scored: list[Scored], command: Mapping[str, Any]) -> str:
    options = command["options"]
    backends = "; ".join(dict.fromkeys(run.row["backend"] for run in scored))
    return f"{len(scored)} runs, {options['recipe']} recipe, {options['bins']} ECE bins, {backends}"


def add_reliability(page: Page, groups: Mapping[str, list[Scored]], caption: str) -> None:
    figure, axes = panels(len(groups), columns=4, size=(2.5, 2.6), sharey=True)
    for ax, (label, runs) in zip(axes, groups.items(), strict=True):
        plot_pooled_reliability(add_up([run.curves for run in runs]), ax, shorten(label))
    shared_legend(figure)
    page.figure(
        figure,
        f"{caption} Points below the diagonal are overconfident. Bars give the share of raw "
        "predictions in each bin.",
        "Reliability diagrams of each method, raw and after temperature scaling",
    )


def add_configuration(page: Page, scored: list[Scored], command: Mapping[str, Any]) -> None:
    page.section("Configuration")
    rows = dict.fromkeys(
        (
            *(run.row[name] for name in ("dataset", "method", "train_size")),
            ", ".join(
                f"{name}={value}"
                for name, value in (run.record["method_settings"] | run.record["config"]).items()
                if value or name in run.record["method_settings"]
            ),
        )
        for run in scored
    )
    caption = "Settings that are not listed are zero or off."
    table = Table(["data", "method", "n", "settings"], list(rows), caption, label_columns=4)
    page.table(table, folded_under="Hyperparameters")
    page.paragraph(", ".join(f"{name} {number}" for name, number in command["versions"].items()))
    if command["overrides"]:
        page.code(f"overrides: {json.dumps(command['overrides'])}")
