"""An audit as a page."""

from collections.abc import Callable
from dataclasses import replace

from oko_jax.audit import Audit, curves
from oko_jax.report.audit_text import class_table, describe_rows, scores_table
from oko_jax.report.figures import plot_class_errors, plot_ecdf, plot_reliability
from oko_jax.report.page import Page, Tone
from oko_jax.report.style import panels
from oko_jax.report.tables import shorten

_CLASSES_IN_VIEW = 20
_CLASS_DIAGRAMS = 6
_FAMILY_TITLES = {
    "linear": "A payoff for each class",
    "rank": "A payoff for each rank",
    "decision": "A choice among three actions",
}


def audit_page(
    audit: Audit,
    title: str = "Calibration audit",
    subtitle: str = "",
    after_verdict: Callable[[Page], None] = lambda page: None,
) -> Page:
    """The verdict, scores and figures. Sections of your own can follow the verdict, or the rest."""
    page = Page(title, ": ".join(filter(None, [subtitle, describe_rows(audit)])))
    add_verdict(page, audit)
    after_verdict(page)
    _add_reliability(page, audit)
    _add_scores(page, audit)
    _add_classes(page, audit)
    _add_utilities(page, audit)
    return page


def add_verdict(page: Page, audit: Audit) -> None:
    verdict = audit.verdict
    tone: Tone = "good" if verdict.calibrated else "bad"
    page.callout(verdict.headline, verdict.details, tone if verdict.conclusive else "neutral")


def _independence_note(audit: Audit, subject: str) -> str:
    return "" if audit.group_count is None else f" {subject} the rows as unrelated."


def _add_reliability(page: Page, audit: Audit) -> None:
    page.section("Reliability")
    positive = audit.positive_class
    if positive is None:
        subject = "Top class"
        meaning = (
            "How often the most likely class is right, against the probability it was given. "
            "Points below the diagonal are overconfident, and points above it underconfident."
        )
    else:
        subject = f"Class {shorten(audit.classes[positive].name)}"
        meaning = (
            "How often the class occurs, against the probability it was given. "
            "Below the diagonal its chance is overstated, and above it understated."
        )
    figure, (by_width, by_mass) = panels(2, size=(4.6, 3.9))
    plot_reliability(curves.reliability(audit, positive), by_width, f"{subject}: equal-width bins")
    curve = curves.reliability(audit, positive, "mass")
    plot_reliability(curve, by_mass, f"{subject}: equal-count bins", zoom=True)
    page.figure(
        figure,
        f"{meaning} The band is each bin's 95% interval, and the grey bars count its rows."
        + _independence_note(audit, "The bands treat"),
        f"Two reliability diagrams. {audit.verdict.headline}",
    )


def _add_scores(page: Page, audit: Audit) -> None:
    page.section("Scores")
    unit = "rows" if audit.group_count is None else "whole groups"
    caption = (
        "ECE is the mean gap between stated probability and observed frequency, over 15 bins. "
        "Noise always adds to it, so judge it by the verdict above, not by its distance from 0. "
        "NLL and the Brier score (summed over classes) reward accuracy and calibration together; "
        f"lower is better. Intervals resample {unit}."
    )
    page.table(replace(scores_table(audit), caption=caption))


def _add_classes(page: Page, audit: Audit) -> None:
    page.section("Classes")
    ranked = audit.worst_classes()
    shown = ranked[:_CLASSES_IN_VIEW]
    caption = (
        "Expected is the sum of the class's probabilities. Error is the largest gap between "
        "observed and expected over any range of probabilities, as a share of all rows, and Noise "
        "is the most that chance explains, allowing for the number of classes. Worst first."
    )
    page.table(class_table(audit, shown, caption))
    if len(shown) < len(ranked):
        page.table(class_table(audit, range(len(ranked))), f"All {len(ranked):,} classes")
    if audit.positive_class is not None:
        return

    results = [audit.classes[index] for index in shown]
    figure, (ax,) = panels(size=(7.0, 0.9 + 0.22 * len(shown)))
    errors, noise = zip(*(result.finding[:2] for result in results), strict=True)
    plot_class_errors([result.name for result in results], errors, noise, ax)
    page.figure(
        figure,
        "Each class's error. A bar that passes its black mark is beyond noise.",
        f"A bar chart of calibration errors by class. The worst is {results[0].name}.",
    )
    figure, axes = panels(min(_CLASS_DIAGRAMS, len(ranked)))
    for ax, index in zip(axes, ranked, strict=False):
        title = f"Class {shorten(audit.classes[index].name)}"
        plot_reliability(curves.reliability(audit, index), ax, title)
    page.figure(
        figure,
        "The worst classes: how often each occurs, against the probability it was given.",
        f"Reliability diagrams of the {len(axes)} worst classes.",
    )


def _add_utilities(page: Page, audit: Audit) -> None:
    page.section("Decisions")
    page.paragraph(
        "Someone who acts on these probabilities uses them to predict a payoff, or utility. Its "
        "calibration error is the largest bias in that prediction over any range of its values. "
        f"Each panel tries {curves.UTILITIES} random utilities with payoffs between -1 and 1."
    )
    errors = curves.utility_errors(audit)
    figure, axes = panels(len(errors.model), sharey=True)
    for ax, family in zip(axes, errors.model, strict=True):
        series = {"This model": errors.model[family], "If calibrated": errors.calibrated[family]}
        plot_ecdf(series, ax, _FAMILY_TITLES[family])
    sampled = f" From {errors.rows:,} random rows." if errors.rows < audit.rows else ""
    page.figure(
        figure,
        "The share of utilities with at most a given error; further left is better. The second "
        "curve is what noise alone gives, with labels drawn from the model's own probabilities."
        + _independence_note(audit, "It treats")
        + sampled,
        "Cumulative distributions of utility calibration errors, for three families of utilities.",
    )
