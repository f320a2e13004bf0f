"""The figures that training studies share. Each draws on one axis."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from oko_jax.report.style import GUIDE_COLOR, series_style

_CURVE_NAMES = {"raw": "raw", "scaled": "after temperature scaling"}


def plot_pooled_reliability(curves: Mapping[str, np.ndarray], ax: Axes, title: str = "") -> None:
    """Each curve is [3, bins]: counts, summed confidence and summed hits."""
    counts = curves["raw"][0]
    edges = np.linspace(0, 1, len(counts) + 1)
    ax.stairs(counts / counts.sum(), edges, fill=True, color=GUIDE_COLOR, alpha=0.2)
    draw_diagonal(ax)
    for place, (name, sums) in enumerate(curves.items()):
        count, confidence, hits = sums[:, sums[0] > 0]
        ax.plot(confidence / count, hits / count, label=_CURVE_NAMES[name], **series_style(place))
    ax.set(title=title, xlabel="confidence", ylabel="accuracy", xlim=(0, 1.02), ylim=(0, 1.02))
    ax.label_outer()
    ax.set_xlabel("confidence")
    ax.tick_params(labelbottom=True)  # the panel below may be missing


def draw_diagonal(ax: Axes) -> None:
    ax.axline((0, 0), slope=1, color=GUIDE_COLOR, linewidth=0.8, linestyle=":")
