"""The study's report: which tables and figures appear, and what is said about them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.studies.grid.scores import Scored
from experiments.studies.grid.summary import add_configuration, add_reliability, add_up, subtitle
from experiments.studies.oko import figures as draw
from experiments.studies.oko import summary
from oko_jax import theory
from oko_jax.report.page import Page
from oko_jax.report.style import panels, series_style, shared_legend
from oko_jax.report.tables import Table

Settings = Mapping[str, pd.DataFrame]
_LONGEST_OPEN_TABLE = 30
_HOW_TO_READ = (
    "Rows are the models as trained; bold marks the best mean at each size, which need not be "
    "beyond noise. ECE is the average gap between confidence and accuracy, and NLL the "
    "cross-entropy; lower is better for both. Methods share their subsets, so the paired gaps "
    "below are the sharper comparison: one whose interval excludes 0 is beyond seed noise."
)


def build(scored: list[Scored], command: Mapping[str, Any]) -> Page:
    settings = dict(summary.settings(scored))
    page = Page(
        f"Odd-k-out training on {', '.join(dict.fromkeys(run.row['dataset'] for run in scored))}",
        subtitle(scored, command),
    )
    _add_results(page, settings)
    _add_curves(page, settings)
    _add_head_and_tail(page, settings)
    _add_confidence(page, settings, scored)
    _add_method(page)
    add_configuration(page, scored, command)
    return page


def _add_results(page: Page, settings: Settings) -> None:
    for place, (title, runs) in enumerate(settings.items()):
        page.section(f"Results: {title}")
        table = summary.main_table(title, runs)
        folded = place > 0 and len(table.rows) > _LONGEST_OPEN_TABLE
        page.table(table, folded_under=title if folded else "")
        if place == 0:
            page.paragraph(_HOW_TO_READ)
        page.table(summary.across_sizes_table(title, runs))


def _add_curves(page: Page, settings: Settings) -> None:
    page.section("Accuracy and calibration")
    page.figure(
        _against_size(settings, {"accuracy": "test accuracy", "ece": "ECE"}),
        "Accuracy and ECE against the number of training examples, with 95% intervals over seeds.",
        "Accuracy and calibration error by training size, a line for each method",
    )

    def error_against_ece(ax: Axes, runs: pd.DataFrame, **style: Any) -> None:
        draw.plot_trend(1 - runs["accuracy"], runs["ece"], ax, **style)
        ax.set(xlabel="test error", ylabel="ECE")

    def loss_against_entropy(ax: Axes, runs: pd.DataFrame, **style: Any) -> None:
        draw.plot_against_diagonal(runs["entropy"], runs["nll"], ax, **style)
        ax.set(xlabel="mean entropy", ylabel="mean cross-entropy")

    page.figure(
        _grid(settings, [error_against_ece, loss_against_entropy]),
        "A point for each run. Left: ECE against error, with each method's least-squares line; "
        "the lower left is best. Right: a calibrated model's cross-entropy equals its entropy; "
        "points above the diagonal are overconfident, and those below underconfident.",
        "Scatter plots of ECE against error, and of cross-entropy against entropy",
    )


def _add_head_and_tail(page: Page, settings: Settings) -> None:
    skewed = {title: runs for title, runs in settings.items() if runs["head_nll"].notna().all()}
    if not skewed:
        return
    page.section("Head and tail classes")
    page.paragraph("Head classes are the common ones in a training subset; the rest are its tail.")
    for title, runs in skewed.items():
        table = summary.head_and_tail_table(title, runs)
        page.table(table, folded_under=title if len(table.rows) > _LONGEST_OPEN_TABLE else "")
    page.figure(
        _against_size(skewed, {"head_accuracy": "head accuracy", "tail_accuracy": "tail accuracy"}),
        "Accuracy on test examples of the head classes and of the tail classes.",
        "Head and tail accuracy by training size, a line for each method",
    )


def _add_confidence(page: Page, settings: Settings, scored: list[Scored]) -> None:
    for title, runs in settings.items():
        page.section(f"Confidence: {title}")
        by_method = runs.groupby("method", sort=False)
        groups = {str(method): [scored[row] for row in own.index] for method, own in by_method}
        add_reliability(page, groups, f"{title}: reliability, pooled over sizes and seeds.")
        entropy, axes = panels(len(groups), columns=4, size=(2.5, 2.6), sharey=True)
        for ax, (method, own) in zip(axes, groups.items(), strict=True):
            largest = np.log(len(own[0].record["class_names"]))
            draw.plot_entropies(add_up([run.plotted for run in own]), largest, ax, method)
        shared_legend(entropy)
        page.figure(
            entropy,
            f"{title}: entropy of the predictions, from certain (0) to uniform (log C). "
            "Wrong answers should lie to the right.",
            "Entropy histograms of right and wrong predictions for each method",
        )


def _add_method(page: Page) -> None:
    page.section("How OKO works")
    page.paragraph("This section is computed from the loss alone, not from the runs above.")
    figure, (ax,) = panels(size=(9, 2.6))
    draw.plot_method(ax)
    page.figure(
        figure,
        "Training sums the logits of a set, two examples of one class and k of others, and asks "
        "for the pair's class. Prediction uses the same network on a single example.",
        "Diagram of training on sets and of predicting on one example",
    )
    landscapes = theory.landscapes()
    figure, axes = panels(len(landscapes), size=(4.2, 3.2), sharey=True)
    for ax, (name, landscape) in zip(axes, landscapes.items(), strict=True):
        draw.plot_landscape(*landscape, ax=ax, title=name)
    page.figure(
        figure,
        "Gradient descent on two logits of one example, with three classes and all other logits "
        "held at 0. Cross-entropy drives them apart without end; OKO has a finite optimum.",
        "Contours of both risks with gradient-descent paths",
    )
    rarities = (0.5, 0.1, 0.01, 0.001)
    rows = [[f"OKO, ε = {e}", *theory.rare_input_optimum(e)[0]] for e in rarities]
    caption = (
        "Two equally likely classes both emit x = 0, except that with probability ε the first "
        "emits 1 and the second 2. The rarer an input, the less sure OKO's optimum is of it."
    )
    header = ["optimum of", *(f"P(first class | x = {x})" for x in range(3))]
    page.table(Table(header, [["cross-entropy, any ε", 0.5, 1.0, 0.0], *rows], caption))


def _against_size(settings: Settings, labels: Mapping[str, str]) -> Figure:
    methods = _methods(settings)

    def panel(name: str) -> Callable[..., None]:
        def plot(ax: Axes, runs: pd.DataFrame, **style: Any) -> None:
            place = methods.index(style["label"]) - (len(methods) - 1) / 2
            draw.plot_against_size(summary.curve(runs, name), ax, place / len(methods), **style)
            ax.set_ylabel(labels[name])

        return plot

    return _grid(settings, [panel(name) for name in labels])


def _grid(settings: Settings, plots: list[Callable[..., None]]) -> Figure:
    """A row for each setting and a column for each plot, with every method in every panel."""
    methods = _methods(settings)
    figure, axes = panels(len(settings) * len(plots), columns=len(plots), size=(4.6, 3.1))
    cells = ((title, runs, plot) for title, runs in settings.items() for plot in plots)
    for ax, (title, runs, plot) in zip(axes, cells, strict=True):
        ax.set_title(title)
        for method, own in runs.groupby("method", sort=False):
            plot(ax, own, label=method, **series_style(methods.index(method)))
    shared_legend(figure, columns=4)
    return figure


def _methods(settings: Settings) -> list[str]:
    return list(pd.concat(settings.values()).sort_index()["method"].unique())
