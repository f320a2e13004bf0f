"""The study's report: which tables and figures appear, and what is said about them."""

from collections.abc import Sequence
from itertools import product

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from experiments.studies.posthoc.findings import add_warnings, best_cells
from experiments.studies.utility.findings import SourceFindings
from oko_jax.report.figures import plot_ecdf
from oko_jax.report.page import Page
from oko_jax.report.style import panels, series_style, shared_legend
from oko_jax.report.tables import Table, format_cell

_SCORES = {"accuracy": "Accuracy", "nll": "NLL", "brier": "Brier"}
_BINNED = {"ece": "ECE", "classwise_ece": "Class-wise ECE"}
_BIN_FREE = {
    "uc_top_class": "UC top-class",
    "uc_class_wise": "UC class-wise",
    "uc_top_k": "UC top-K",
}
_GAINS = {"uc_aligned": "UC aligned", "uc_misaligned": "UC misaligned"}
_COLUMNS = _SCORES | _BINNED | _BIN_FREE | _GAINS


def score_table(found: SourceFindings) -> Table:
    caption = (
        f"{found.name}: {found.shape[0]:,} rows, {found.shape[1]:,} classes. Means over "
        f"{found.splits} split(s), on the half that no calibrator saw. UC is the error of the "
        "family's worst utility; binned errors use 15 bins of equal mass."
    )
    scores = found.scores[list(_COLUMNS)].round(4)
    bold = best_cells(scores, first_column=1, higher_is_better=["accuracy"])
    return Table(["Calibrator", *_COLUMNS.values()], list(scores.itertuples()), caption, bold=bold)


def build(findings: Sequence[SourceFindings]) -> Page:
    page = Page(
        "Utility calibration", "Can the probabilities be trusted for what is done with them?"
    )
    page.paragraph(
        "A utility says what a user gains from a prediction once the label is known. The "
        "probabilities predict that gain. Utility calibration (UC) is the largest bias of that "
        "prediction over any interval of its values, as a share of all rows. Lower is better, and "
        "it needs no bins. Sampling noise keeps it above 0 even for a calibrated model."
    )
    for found in findings:
        _add_source(page, found)
    return page


def _add_source(page: Page, found: SourceFindings) -> None:
    page.section(f"{found.name}: calibrators compared")
    page.bullets([_leader(found, metric) for metric in ("brier", *_BIN_FREE, *_GAINS)])
    page.table(score_table(found))
    if found.splits > 1:
        caption = "The splits share their rows, so this shows the luck of the split alone."
        radii = list(found.radii[list(_COLUMNS)].itertuples())
        table = Table(["Calibrator", *_COLUMNS.values()], radii, caption)
        page.table(table, folded_under="Half-widths of the 95% intervals over splits")
    add_warnings(page, found)

    page.section(f"{found.name}: random utilities")
    page.figure(
        _ecdf_figure(found),
        "The share of drawn utilities with at most a given error, on the first split. Further left "
        "is better. Every calibrator meets the same draws; other members may do worse.",
        "Empirical distributions of utility calibration errors, a panel for each family",
    )
    page.section(f"{found.name}: sample size")
    page.figure(
        _size_figure(found),
        "Mean and standard deviation over subsamples of the first evaluation half. A curve that "
        "keeps falling is measuring noise; one that levels off has found a real error.",
        "Each error against the number of rows",
    )
    page.section(f"{found.name}: choice of bins")
    page.bullets([_leaders_by_bins(found, metric) for metric in _BINNED])
    page.figure(
        _bins_figure(found),
        "Binned errors under both schemes, beside utility calibration. Class-wise ECE is a mean "
        "over classes, and class-wise UC is that of the worst class.",
        "Binned errors against the number of bins",
    )
    page.section(f"{found.name}: patching for aligned and misaligned gains")
    page.figure(
        _rounds_figure(found),
        "Aligned gains reward little but the right answer; misaligned gains also reward choosing "
        "from one group of classes. The gap between the dotted and solid lines is overfitting.",
        "Each family's worst error against the rounds of patching",
    )


def _leader(found: SourceFindings, metric: str) -> str:
    scores = found.scores[metric]
    return (
        f"{_COLUMNS[metric]} is lowest for {scores.idxmin()}: {format_cell(scores.min())}, against "
        f"{format_cell(scores.iloc[0])} {scores.index[0]}."
    )


def _leaders_by_bins(found: SourceFindings, metric: str) -> str:
    wins = found.by_bins[metric].unstack("calibrator").idxmin(axis=1).value_counts()
    leaders = ", ".join(f"{name} in {count}" for name, count in wins.items())
    return f"Of {wins.sum()} ways of binning, {_BINNED[metric]} is lowest for {leaders}."


def _ecdf_figure(found: SourceFindings) -> Figure:
    families = found.errors.groupby("family", sort=False)
    figure, axes = panels(families.ngroups, sharey=True)
    for ax, (family, rows) in zip(axes, families, strict=True):
        errors = {str(name): each.error for name, each in rows.groupby("calibrator", sort=False)}
        plot_ecdf(errors, ax, f"{family} ({len(rows) // len(errors):,} draws)")
        if legend := ax.get_legend():
            legend.remove()
    shared_legend(figure, columns=6)
    return figure


def _size_figure(found: SourceFindings) -> Figure:
    titles = _BINNED | _BIN_FREE
    figure, axes = panels(len(titles), size=(3.3, 2.5))
    for ax, (metric, title) in zip(axes, titles.items(), strict=True):
        for name in found.size_means.index.unique("calibrator"):
            means, deviations = found.size_means[metric][name], found.size_deviations[metric][name]
            style = series_style(list(found.scores.index).index(name))
            ax.errorbar(means.index, means, deviations, label=name, capsize=2, **style)
        ax.set(title=title, xlabel="Rows", xscale="log")
        ax.set_xticks(means.index)
        ax.set_ylim(bottom=0)
    shared_legend(figure)
    return figure


def _bins_figure(found: SourceFindings) -> Figure:
    figure, axes = panels(4, columns=2, size=(4.9, 2.9))
    settings = product(
        zip(_BINNED, _BIN_FREE, strict=False), found.by_bins.index.unique("strategy")
    )
    for ax, ((metric, bin_free), strategy) in zip(axes, settings, strict=True):
        errors = found.by_bins[metric][strategy].unstack("calibrator")
        for index, name in enumerate(found.scores.index):
            ax.plot(errors.index.astype(str), errors[name], label=name, **series_style(index))
            ax.plot(["UC"], [found.scores[bin_free][name]], **series_style(index))
        ax.set(title=f"{_BINNED[metric]}, equal {strategy}", xlabel="Bins")
        if (errors > 0).all(axis=None):
            ax.set_yscale("log")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    shared_legend(figure, columns=6)
    return figure


def _rounds_figure(found: SourceFindings) -> Figure:
    figure, axes = panels(len(_GAINS), size=(4.9, 3.2))
    for ax, (metric, title) in zip(axes, _GAINS.items(), strict=True):
        for index, family in enumerate(found.by_round.index.unique("patched_for")):
            for half, dashes in ("evaluation", "-"), ("calibration", ":"):
                errors = found.by_round[metric].xs(family).xs(half)
                style = {**series_style(index), "linestyle": dashes}
                ax.plot(
                    errors.index.astype(str),
                    errors,
                    label=f"patched for {family}, {half} half",
                    **style,
                )
        ax.set(title=title, xlabel="Rounds")
        ax.set_ylim(bottom=0)
    shared_legend(figure, columns=2)
    return figure
