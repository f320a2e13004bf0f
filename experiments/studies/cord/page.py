"""The study's report: which tables and figures appear, and what is said about them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.studies.cord.findings import SourceFindings
from experiments.studies.posthoc.findings import add_warnings, best_cells
from oko_jax.metrics import Interval
from oko_jax.report.page import Page
from oko_jax.report.style import GUIDE_COLOR, PALETTE, panels, series_style, shared_legend
from oko_jax.report.tables import Table, format_cell

_COMPARED = {"ece": "ECE", "nll": "NLL", "brier": "Brier"}
_ERRORS = {"ece": "ECE", "ece_mass": "Equal-mass ECE", "smooth_ece": "Smooth ECE"} | _COMPARED
_CHANGES = {
    "tpcr": "TPCR",
    "corrected": "Corrected",
    "broken": "Broken",
    "still_wrong": "Still wrong",
}
_REPAIRS = {
    "direct": "no repair",
    "minimal": "minimal",
    "independent": "independent",
    "cord": "CORD",
}
_ROUNDING = 1e-7  # a smaller difference comes from CORD's margins, not from a changed prediction


def headline_table(findings: Sequence[SourceFindings]) -> Table:
    rows = [
        [
            each.name,
            *(_percent(each.ablations.tpcr[repair]) for repair in ("direct", "cord")),
            *(_interval(each.reduction[metric]) for metric in _COMPARED),
        ]
        for each in findings
    ]
    averaged = dict.fromkeys(name for each in findings for name in each.averaged)
    return Table(
        ["Source", "TPCR", "With CORD", *(f"{name} reduction" for name in _COMPARED.values())],
        rows,
        f"Means over {', '.join(averaged)}. TPCR is the share of predictions changed.\n"
        "A positive reduction favours CORD. Brackets are 95% t intervals over splits of the same "
        "rows, Bonferroni-corrected.",
    )


def build(findings: Sequence[SourceFindings]) -> Page:
    page = Page(
        "Calibrating without changing predictions",
        "Each calibrator's output, direct and after CORD's repair, on rows that no fit saw",
    )
    intervals = pd.concat(each.intervals for each in findings)
    better, worse = (intervals.low > _ROUNDING).sum(), (intervals.high < -_ROUNDING).sum()
    before, after = (max(each.ablations.tpcr[r] for each in findings) for r in ("direct", "cord"))
    page.callout(
        f"Of {len(intervals)} comparisons, CORD is clearly better in {better}, "
        f"clearly worse in {worse}, and within noise in {len(intervals) - better - worse}.",
        [
            "A comparison is one source, one calibrator and one of ECE, NLL and Brier. It is "
            "clear when its bootstrap interval, corrected for all the others, leaves out 0.",
            f"Averaged over calibrators, calibration changed up to {_percent(before)} of a "
            f"source's predictions, and {_percent(after)} after repair.",
        ],
    )
    # A zero-width space lets the long names of runs wrap.
    wrapping = [replace(each, name=each.name.replace("_", "_\u200b")) for each in findings]
    page.table(headline_table(wrapping))
    for each in findings:
        _add_source(page, each)
    return page


def _add_source(page: Page, found: SourceFindings) -> None:
    page.section(found.name)
    rows, classes = found.shape
    page.paragraph(
        f"{rows:,} rows and {classes:,} classes, cut at random into a calibration half and an "
        f"evaluation half. Tables give means over {found.splits} such "
        f"{'split' if found.splits == 1 else 'splits'}. ECE has 15 bins; NLL floors "
        "probabilities at 1e-12."
    )
    page.table(_repair_table(found))
    page.figure(
        _interval_figure(found),
        "Reduction by CORD on the first split, with 95% bootstrap intervals over evaluation rows "
        "that hold for the whole page at once (Bonferroni). Right of 0 favours CORD.",
        "For each calibrator, the reduction in ECE, NLL and Brier with its interval",
    )
    page.table(_preserving_table(found))
    page.table(_ablation_table(found))
    if found.by_size.index.get_level_values(0).nunique() > 1:
        page.figure(
            _trend_figure(found.by_size, "Share of the calibration half"),
            "Calibration size. Both stages are refitted on nested subsets; the evaluation rows "
            "stay the same. Above 0 favours CORD.",
            "Changed predictions and CORD's reductions against the number of calibration rows",
        )
    if found.shift:
        page.figure(
            _trend_figure(found.by_severity, "Severity (0 is clean)"),
            f"Shift. Everything is fitted on clean rows. {found.shift} Above 0 favours CORD.",
            "Changed predictions and CORD's reductions against the severity of the shift",
        )
    else:
        page.paragraph("No shift was measured: that takes an image model, or files in --shifted.")
    add_warnings(page, found)


def _repair_table(found: SourceFindings) -> Table:
    rows, bold = [], set()
    for row, name in enumerate(found.repaired):
        direct, repaired = (found.scores.loc[name, repair] for repair in ("direct", "cord"))
        cells = [name, *(_percent(direct[change]) for change in _CHANGES)]
        for metric in _COMPARED:
            pair = [direct[metric], repaired[metric]]
            if format_cell(pair[0]) != format_cell(pair[1]):
                bold.add((row, len(cells) + int(np.argmin(pair))))
            cells += pair
        rows.append(cells)
    paired = [heading for name in _COMPARED.values() for heading in (name, "+ CORD")]
    caption = (
        "Calibrators that can change a prediction: the share that each changed, split by outcome, "
        "and its errors before and after repair. The lower of a pair is bold."
    )
    return Table(["Calibrator", *_CHANGES.values(), *paired], rows, caption, bold=bold)


def _preserving_table(found: SourceFindings) -> Table:
    direct, repaired = (found.scores.xs(repair, level="repair") for repair in ("direct", "cord"))
    repaired = repaired.loc[found.repaired].rename(index="{} + CORD".format)
    caption = (
        "Ways to keep the predictions: calibrators that do so by design, beside the repaired "
        "ones. Only auto may change some, when keeping them clearly costs calibration."
    )
    return _score_table(
        "Method", pd.concat([direct.drop(found.repaired), repaired]), _ERRORS, caption
    )


def _ablation_table(found: SourceFindings) -> Table:
    scores = found.ablations.loc[list(_REPAIRS)].rename(index=_REPAIRS)
    caption = (
        f"Ablations, as means over {', '.join(found.averaged)}. Minimal repair only lifts a lost "
        "top class back; independent repair is CORD with η = 0. The gap is how far the mean "
        "probability of the original top class moved from the calibrator's."
    )
    return _score_table("Repair", scores, _COMPARED | {"confidence_gap": "Gap"}, caption)


def _score_table(
    heading: str, scores: pd.DataFrame, errors: Mapping[str, str], caption: str
) -> Table:
    rows = [
        [name, _percent(row.accuracy), _percent(row.tpcr), *row[list(errors)]]
        for name, row in scores.iterrows()
    ]
    bold = best_cells(scores[list(errors)], first_column=3)
    return Table([heading, "Accuracy", "TPCR", *errors.values()], rows, caption, bold=bold)


def _interval_figure(found: SourceFindings) -> Figure:
    figure, axes = panels(len(_COMPARED), size=(3.3, 1 + 0.2 * len(found.repaired)), sharey=True)
    for ax, (metric, name) in zip(axes, _COMPARED.items(), strict=True):
        rows = found.intervals[found.intervals.metric == metric]
        clear = [rows.low > _ROUNDING, rows.high < -_ROUNDING]
        colors = np.select(clear, [PALETTE[0], PALETTE[1]], GUIDE_COLOR).tolist()
        places = np.arange(len(rows))
        ax.axvline(0, color=GUIDE_COLOR, linewidth=1)
        ax.hlines(places, rows.low, rows.high, colors=colors)
        ax.scatter(rows.estimate, places, c=colors, s=16, zorder=3)
        ax.set_yticks(places, rows.calibrator)
        ax.set(xlabel=f"{name} reduction", ylim=(len(rows) - 0.5, -0.5))
        ax.locator_params(axis="x", nbins=4)
        ax.label_outer()
    return figure


def _trend_figure(reductions: pd.DataFrame, xlabel: str) -> Figure:
    titles = {"tpcr": "TPCR before repair"} | {m: f"{n} reduction" for m, n in _COMPARED.items()}
    figure, axes = panels(len(titles), columns=4, size=(2.6, 2.8))
    for ax, (metric, title) in zip(axes, titles.items(), strict=True):
        ax.axhline(0, color=GUIDE_COLOR, linewidth=1)
        lines = reductions[metric].unstack(sort=False).sort_index()
        for index, (name, line) in enumerate(lines.items()):
            ax.plot(line, label=name, **series_style(index))
        ax.set(title=title, xlabel=xlabel)
    shared_legend(figure, columns=8)
    return figure


def _percent(share: float) -> str:
    return f"{share:.2%}"


def _interval(interval: Interval) -> str:
    estimate, low, high = (f"{value:+z.4f}" for value in interval)
    return estimate if np.isnan(interval.low) else f"{estimate} [{low}, {high}]"
