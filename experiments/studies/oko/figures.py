"""The study's figures. Each draws on one axis; `style` is as for `ax.plot`."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from numpy.typing import ArrayLike

from experiments.studies.grid.figures import draw_diagonal
from oko_jax.report.style import GUIDE_COLOR, PALETTE


def plot_against_size(curve: np.ndarray, ax: Axes, offset: float = 0, **style: Any) -> None:
    """`curve` is [4, sizes]: the sizes, and the mean with its interval's ends at each.

    `offset`, within ±0.5, moves it sideways, so that methods do not hide each other's intervals.
    """
    sizes, mean, low, high = curve
    ticks = np.union1d(sizes, ax.get_xticks() if ax.lines else [])
    ax.set(xlim=(ticks[0] / 1.15, ticks[-1] * 1.15), xlabel="training examples")
    ax.set_xscale("log")
    places = sizes * 1.15**offset
    ax.errorbar(places, mean, [mean - low, high - mean], capsize=3, elinewidth=0.8, **style)
    ax.set_xticks(ticks, [f"{n / 1000:g}k" if n >= 1000 else f"{n:g}" for n in ticks])
    ax.xaxis.set_minor_locator(NullLocator())


def plot_trend(x: ArrayLike, y: ArrayLike, ax: Axes, **style: Any) -> None:
    """Points with their least-squares line."""
    x, y = np.asarray(x), np.asarray(y)
    style["linestyle"] = "none"
    ax.plot(x, y, **style)
    if len(x) > 2 and np.ptp(x) > 0:
        line = np.polynomial.Polynomial.fit(x, y, 1)
        ax.plot(*line.linspace(2), color=style["color"], linewidth=1, alpha=0.7)


def plot_against_diagonal(x: ArrayLike, y: ArrayLike, ax: Axes, **style: Any) -> None:
    if not ax.lines:
        draw_diagonal(ax)
    style["linestyle"] = "none"
    ax.plot(x, y, **style)


def plot_entropies(
    histograms: Mapping[tuple[str, str], np.ndarray], largest: float, ax: Axes, title: str = ""
) -> None:
    """Histograms keyed by ("right" or "wrong", "head", "tail" or "all"), over [0, largest]."""
    for (outcome, group), counts in histograms.items():
        ax.stairs(
            counts / max(1, counts.sum()),
            np.linspace(0, largest, len(counts) + 1),
            color=PALETTE[outcome == "wrong"],
            linestyle="--" if group == "tail" else "-",
            linewidth=1.3,
            label=outcome if group == "all" else f"{outcome}, {group}",
        )
    ax.set(title=title, xlabel="entropy (nats)")
    if ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
        ax.set_ylabel("share of predictions")


def plot_landscape(
    right: np.ndarray, wrong: np.ndarray, risk: np.ndarray, paths: np.ndarray, ax: Axes, title: str
) -> None:
    ax.contourf(right, wrong, np.log(risk), levels=14, cmap="Blues", alpha=0.8)
    for path in paths:
        ax.plot(*path.T, color=PALETTE[1], linewidth=1.3)
    ax.plot(*paths[:, 0].T, "o", color=PALETTE[1], markerfacecolor="white", markersize=5)
    ax.plot(*paths[:, -1].T, "o", color=PALETTE[1], markersize=5)
    ax.set(title=title, xlabel="logit of its own class", ylabel="logit of another class")
    ax.set(xlim=right[[0, -1]], ylim=wrong[[0, -1]])
    ax.grid(visible=False)


def plot_method(ax: Axes) -> None:
    """The diagram of training on a set and predicting on one example."""

    def box(x: float, y: float, text: str, color: str = GUIDE_COLOR) -> Any:
        frame = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": color}
        return ax.text(x, y, text, ha="center", va="center", bbox=frame)

    def chain(*boxes: Any) -> None:
        for start, end in itertools.pairwise(boxes):
            ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
            arrow = {"arrowstyle": "->", "color": GUIDE_COLOR, **ends}
            ax.annotate("", end.get_position(), start.get_position(), arrowprops=arrow, zorder=4)

    total = box(6.2, 3, "sum of logits")
    for y, name, color in ((4, "pair: cat", 0), (3, "pair: cat", 0), (2, "odd: dog", 1)):
        chain(box(1.9, y, name, PALETTE[color]), box(4, y, "network"), total)
    chain(total, box(8.7, 3, "cross-entropy for cat", PALETTE[0]))
    steps = ((1.9, "one image"), (4, "network"), (6.2, "softmax"), (8.7, "probabilities"))
    chain(*(box(x, 0.6, text) for x, text in steps))
    for row, name in ((3.0, "Training"), (0.6, "Prediction")):
        ax.text(0, row, name, va="center", fontweight="bold")
    ax.set(xlim=(0, 10), ylim=(0, 4.6))
    ax.set_axis_off()
