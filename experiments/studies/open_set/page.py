"""The study's report: which tables and figures appear, and what is said about them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from experiments.studies.grid import summary
from experiments.studies.grid.scores import Scored
from experiments.studies.grid.summary import Column
from experiments.studies.open_set import curves
from experiments.studies.open_set import figures as draw
from oko_jax import open_set
from oko_jax.report.page import Page
from oko_jax.report.style import panels, series_style, shared_legend
from oko_jax.report.tables import Table, print_table, shorten

_MAIN = {
    "labels_used": Column("labels", decimals=0, best=""),
    "accuracy": summary.percent("accuracy %"),
    "ece": Column("ECE"),
    "auroc": Column("AUROC", best="max"),
    "f1": Column("F1", best="max"),
}
_SCALED = {
    "labels_used_ts": Column("labels", decimals=0, best=""),
    "ece": Column("ECE"),
    "ece_ts": Column("ECE, scaled"),
    "nll": Column("NLL"),
    "nll_ts": Column("NLL, scaled"),
}
_SCORES = {f"auroc_{score}": Column(score, best="max") for score in open_set.SCORES}
_FLAGS = {
    "f1": _MAIN["f1"],
    "false_alarms": Column("seen flagged", best=""),
    "detection_ece": Column("detection ECE"),
}
_FURTHER_TABLES = (
    (_SCALED, "Before and after a temperature fitted on the validation labels, if any are left."),
    (
        _SCORES,
        "AUROC of four scores on each trained network: its own head's, its logits' energy, the "
        "distance to the nearest labelled features, and the neighbour graph.",
    ),
    (_FLAGS, "Each method's flag. Detection ECE reads its score as a probability."),
)
_HOW_TO_READ = (
    "Accuracy and ECE are on test inputs of the seen classes. AUROC and F1 are for telling the "
    "unseen classes from them, by each method's score and flag; an AUROC of 0.5 is chance. "
    '"Labels" counts every label that shaped the model. Under the shared budget all methods train '
    "on the same labels, and under the spent one they all use the same total. Bold marks the best "
    "mean, which need not be beyond noise."
)


def build(scored: list[Scored], command: Mapping[str, Any]) -> Page:
    names = ", ".join(dict.fromkeys(run.row["dataset"] for run in scored))
    on = "development rows" if command["options"]["development"] else "the test set"
    page = Page(
        f"Open-set learning on {names}", f"{summary.subtitle(scored, command)}; scored on {on}"
    )
    for place, (title, runs) in enumerate(_settings(scored)):
        first = scored[runs.index[0]].record
        page.section(title)
        page.paragraph(
            f"Seen classes: {', '.join(first['class_names'])}. The pool holds "
            f"{first['pool_size']:,} unlabelled inputs."
        )
        page.table(_main_table(runs))
        if place == 0:
            page.paragraph(_HOW_TO_READ)
        for columns, caption in _FURTHER_TABLES:
            page.table(summary.compare(runs, "budget", "budget", columns, caption))
        several = runs["budget"].nunique() > 1
        labels = runs["method"] + (", " + runs["budget"] if several else "")
        groups = {
            str(label): [scored[row] for row in own.index]
            for label, own in runs.groupby(labels, sort=False)
        }
        _add_curves(page, groups)
        summary.add_reliability(page, groups, "Reliability on the seen classes, pooled over seeds.")
        _add_scores(page, groups)
    summary.add_configuration(page, scored, command)
    return page


def print_tables(scored: list[Scored]) -> None:
    for title, runs in _settings(scored):
        print(f"\n{title}")
        print_table(_main_table(runs))
    print()


def _settings(scored: list[Scored]) -> Iterator[tuple[str, pd.DataFrame]]:
    results = pd.DataFrame([run.row for run in scored])
    keys = ["dataset", "labels_per_class", "validation_per_class", "mismatch"]
    for key, runs in results.groupby(keys, sort=False):
        yield "{}: {} training and {} validation labels a class, mismatch {:g}".format(*key), runs


def _main_table(runs: pd.DataFrame) -> Table:
    return summary.compare(runs, "budget", "budget", _MAIN, f"{summary.spread(runs).capitalize()}.")


def _add_curves(page: Page, groups: Mapping[str, list[Scored]]) -> None:
    figure, axes = panels(len(curves.NAMES), columns=2, size=(4.6, 2.8))
    for place, (label, runs) in enumerate(groups.items()):
        history = pd.DataFrame(np.concatenate([run.plotted["epochs"] for run in runs]))
        means = history.groupby(0).mean()
        for ax, title, column in zip(axes, curves.NAMES.values(), means, strict=True):
            done = means.index / means.index.max()
            draw.plot_over_training(
                done, means[column], ax, title, label=label, **series_style(place)
            )
    shared_legend(figure, columns=3)
    page.figure(
        figure,
        "The pool after each epoch, as shares, averaged over seeds. Confident means a top "
        "probability of 0.95 or more. The second gate is the method's test for a known class.",
        "Four curves of pseudo-label quality over training, a line for each method",
    )


def _add_scores(page: Page, groups: Mapping[str, list[Scored]]) -> None:
    figure, axes = panels(len(groups), columns=5, size=(2.0, 2.0), sharey=True)
    for ax, (label, runs) in zip(axes, groups.items(), strict=True):
        counts = {name: sum(run.plotted[name] for run in runs) for name in ("seen", "unseen")}
        draw.plot_score_histograms(counts, ax, shorten(label))
    shared_legend(figure)
    page.figure(
        figure,
        "Unknown-class scores of seen and unseen inputs. Unseen ones should lie to the right.",
        "Histograms of each method's unknown-class score",
    )
