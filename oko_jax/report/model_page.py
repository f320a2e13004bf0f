"""A trained model's account of itself, as a page and as text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oko_jax.audit import Audit, curves
from oko_jax.report.audit_page import add_verdict, audit_page
from oko_jax.report.audit_text import METRIC_NAMES, class_table, format_range, scores_table, wrap
from oko_jax.report.figures import plot_reliability
from oko_jax.report.page import Page
from oko_jax.report.style import panels
from oko_jax.report.tables import Table, format_table
from oko_jax.wording import some

if TYPE_CHECKING:
    from oko_jax.classifier.assessment import Assessment, FlagResult
    from oko_jax.classifier.ensemble import Ensemble

_CLASSES_IN_A_TERMINAL = 20


def model_page(
    name: str,
    model: "Ensemble",
    prior: np.ndarray,
    assessment: "Assessment",
    test: Audit | None,
    leaks: Sequence[str] = (),
    flag: "FlagResult | None" = None,
) -> Page:
    """`leaks` are sentences on what the test set shares with the training data."""

    def summary(page: Page) -> None:
        page.section("How good it is")
        page.table(_headline_table(assessment.audit, test))
        page.bullets([*leaks, *_account(model, prior, flag)])
        page.table(_recall_table(model, prior, assessment))

    page = audit_page(assessment.audit, f"A model of {name}", "Out-of-fold predictions", summary)
    if test:
        page.section("The test set")
        add_verdict(page, test)
        page.paragraph(
            f"{' '.join(leaks) or 'The whole model, on data that it never saw.'} If the test "
            "set's class frequencies are not the prior's, that alone shows as miscalibration."
        )
        page.table(scores_table(test))
        page.table(class_table(test, test.worst_classes()), folded_under="Test results by class")
        figure, (ax,) = panels(size=(4.6, 3.9))
        plot_reliability(curves.reliability(test, test.positive_class), ax, "Test set")
        page.figure(figure, "Reliability on the test set.", test.verdict.headline)
    return page


def format_model(
    model: "Ensemble",
    prior: np.ndarray,
    assessment: "Assessment",
    test: Audit | None,
    flag: "FlagResult | None" = None,
) -> str:
    recalls = _recall_table(model, prior, assessment)
    if len(recalls.rows) > _CLASSES_IN_A_TERMINAL:
        rarest = np.argsort(model.counts, kind="stable")[:_CLASSES_IN_A_TERMINAL]
        caption = f"The {len(rarest)} rarest classes; the report has all."
        recalls = replace(recalls, rows=[recalls.rows[row] for row in rarest], caption=caption)
    parts = [
        "\n".join(wrap(line, "- ") for line in _account(model, prior, flag)),
        format_table(_headline_table(assessment.audit, test)),
        format_table(recalls),
        wrap(f"Out of fold: {assessment.audit.verdict.headline}"),
        *([wrap(f"On the test set: {test.verdict.headline}")] if test else []),
    ]
    return "\n" + "\n\n".join(parts)


def _account(model: "Ensemble", prior: np.ndarray, flag: "FlagResult | None") -> list[str]:
    networks, held, total = len(model.members), len(model.held_out.rows), model.counts.sum()
    if np.allclose(prior, model.counts / total):
        frequencies = "the training data's class frequencies"
    else:
        kind = "equally frequent classes" if np.ptp(prior) < 1e-12 else "the given frequencies"
        frequencies = f"{kind}; out-of-fold rows are weighted to match"
    singly = f"the {networks} fold networks one at a time; the model itself averages them"
    subject = singly if networks > 1 else "the model"
    lines = [
        f"Trained on {total:,} examples: {model.design.describe()}.",
        f"Prior: probabilities are for {frequencies}.",
        f"Out-of-fold figures come from {held:,} rows, each predicted by a network and a "
        f"calibration that never saw it. They describe {subject}.",
    ]
    if pool := model.pool:
        lines.append(
            f"Unknown classes: {pool.flagged:.0%} of the {pool.size:,} unlabelled inputs are "
            f"flagged, and so are {pool.false_alarms:.0%} of the labelled rows, out of fold. "
            "Probabilities and all other figures are for inputs of the known classes."
        )
    if flag:
        lines.append(
            f"In the test set, {flag.found:.0%} of the {flag.others:,} rows of other classes are "
            f"flagged, and {flag.false_alarms:.0%} of the rest. The AUROC is {flag.auroc:.3f}."
        )
    if len(unseen := np.delete(model.class_names, model.held_out.labels)):
        lines.append(
            f"No example of {some(unseen)} could be held out, so the out-of-fold figures leave "
            "out every mistake on them."
        )
    return lines


def _headline_table(held_out: Audit, test: Audit | None) -> Table:
    audits = {"Out of fold": held_out} | ({"Test set": test} if test else {})
    rows = []
    for name in ("accuracy", "ece", "nll", "brier"):
        intervals = (audit.intervals[name] for audit in audits.values())
        cells = (cell for each in intervals for cell in (each.estimate, format_range(each)))
        rows.append([METRIC_NAMES[name], *cells])
    return Table(["", *(cell for title in audits for cell in (title, "95% interval"))], rows)


def _recall_table(model: "Ensemble", prior: np.ndarray, assessment: "Assessment") -> Table:
    recalls = assessment.recall_at_train, assessment.recall_at_uniform
    return Table(
        ["Class", "Examples", "Prior", "Recall, train prior", "Recall, uniform prior"],
        list(zip(model.class_names, model.counts, prior, *recalls, strict=True)),
        "Out-of-fold recall: the share of a class's examples that are predicted to be it.",
    )
