"""The study's figures. Each draws on one axis; `style` is as for `ax.plot`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from oko_jax.report.style import PALETTE

_MOST_MARKERS = 10


def plot_over_training(
    done: ArrayLike, values: ArrayLike, ax: Axes, title: str, **style: Any
) -> None:
    ax.plot(done, values, markevery=max(1, np.size(done) // _MOST_MARKERS), **style)
    ax.set(title=title, xlabel="share of training done", xlim=(0, 1.02))


def plot_score_histograms(counts: Mapping[str, Any], ax: Axes, title: str) -> None:
    """Counts over equal bins of [0, 1], by name."""
    for color, (name, heights) in zip(PALETTE, counts.items(), strict=False):
        edges = np.linspace(0, 1, len(heights) + 1)
        ax.stairs(heights / heights.sum(), edges, color=color, linewidth=1.3, label=name)
    ax.set(title=title, xlabel="unknown-class score", xlim=(0, 1))
    if ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
        ax.set_ylabel("share of inputs")
