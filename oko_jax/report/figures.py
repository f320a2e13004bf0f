"""Figures of calibration. Each draws on the axis given, or on a new one, and returns it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oko_jax.metrics import ReliabilityCurve
from oko_jax.report.style import GUIDE_COLOR, PALETTE, add_legend, axis_or_new, series_style
from oko_jax.report.tables import shorten

_COUNTS_HEIGHT = 0.18  # of the axis
_COUNTS_COLOR = "#CBD2D9"


def plot_reliability(
    curve: ReliabilityCurve, ax: Axes | None = None, title: str = "", zoom: bool = False
) -> Axes:
    """Observed frequency against stated probability, with 95% bands and each bin's count.

    `zoom` fits the axes to the data, as when all of a rare class's probabilities are small.
    """
    ax = axis_or_new(ax)
    filled = curve.counts > 0
    stated, observed = curve.confidence[filled], curve.accuracy[filled]
    low, high = curve.low[filled], curve.high[filled]
    ends = (0.0, 1.0)
    if zoom:
        first, last = min(stated.min(), low.min()), max(stated.max(), high.max())
        ends = max(0, first - (last - first) / 20), min(1, last + (last - first) / 20)
    _draw_counts(ax, curve)
    ax.plot(ends, ends, color=GUIDE_COLOR, linestyle="--", linewidth=1)
    ax.fill_between(stated, low, high, color=PALETTE[0], alpha=0.13, linewidth=0)
    ax.vlines(stated, low, high, color=PALETTE[0], alpha=0.45, linewidth=1)
    ax.plot(stated, observed, clip_on=False, **series_style(0))
    ax.set(xlim=ends, ylim=ends, xlabel="Stated probability", ylabel="Observed frequency")
    _set_title(ax, title)
    return ax


def _draw_counts(ax: Axes, curve: ReliabilityCurve) -> None:
    widths = np.diff(curve.edges)
    if not np.allclose(widths, widths[0]):
        counts = curve.counts[curve.counts > 0]
        spread = dict.fromkeys([_compact(counts.min()), _compact(counts.max())])
        note = f"{' to '.join(spread)} rows a bin"
        ax.text(0.98, 0.03, note, transform=ax.transAxes, ha="right", color=GUIDE_COLOR, size=8)
        return
    heights = _COUNTS_HEIGHT * curve.counts / curve.counts.max()
    along_x = ax.get_xaxis_transform()
    ax.stairs(heights, curve.edges, fill=True, color=_COUNTS_COLOR, transform=along_x, zorder=0.8)
    for bin_ in np.flatnonzero(curve.counts):
        ax.text(
            curve.edges[bin_] + widths[bin_] / 2,
            heights[bin_] + 0.012,
            _compact(curve.counts[bin_]),
            transform=along_x,
            rotation=90,
            ha="center",
            va="bottom",
            color=GUIDE_COLOR,
            size=7,
            clip_on=True,
        )


def _compact(count: float) -> str:
    if count >= 10_000:
        return f"{count / 1000:,.0f}k"
    return f"{count:.0f}" if count >= 10 else f"{count:.2g}"


def plot_ecdf(errors: Mapping[str, Any], ax: Axes | None = None, title: str = "") -> Axes:
    """For each named set of utility calibration errors, the share at or below each value."""
    ax = axis_or_new(ax)
    unmarked: dict[str, Any] = {"marker": ""}
    lines = [
        ax.ecdf(np.asarray(values), label=name, **series_style(index) | unmarked)
        for index, (name, values) in enumerate(errors.items())
    ]
    add_legend(ax, lines, list(errors), loc="lower right")
    ax.set(ylim=(0, 1.02), xlabel="Utility calibration error", ylabel="Share of utilities")
    ax.set_xlim(left=0)
    ax.locator_params(axis="x", nbins=5)
    _set_title(ax, title)
    return ax


def plot_class_errors(
    names: Sequence[str], errors: Any, noise: Any, ax: Axes | None = None, title: str = ""
) -> Axes:
    """A bar for each class's calibration error, and a mark at the most that noise explains."""
    ax = axis_or_new(ax)
    places = np.arange(len(names))
    colors = [PALETTE[1] if beyond else PALETTE[5] for beyond in np.greater(errors, noise)]
    ax.barh(places, errors, height=0.7, color=colors)
    ax.vlines(noise, places - 0.45, places + 0.45, color="black", linewidth=1.5)
    ax.set_yticks(places, [shorten(name) for name in names], parse_math=False)
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel="Utility calibration error")
    ax.grid(False, axis="y")
    _set_title(ax, title)
    return ax


def _set_title(ax: Axes, title: str) -> None:
    if title:
        ax.set_title(title, parse_math=False)
