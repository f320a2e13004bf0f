"""The look that all figures share. Figures are plain objects: pyplot is never involved."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import LogFormatterMathtext, NullFormatter, StrMethodFormatter

# Okabe and Ito's colours, then some of Paul Tol's. No palette this long is safe for every kind of
# colour blindness, so `series_style` varies the marker and the dashes too.
PALETTE = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9",
    "#332288", "#882255", "#999933", "#000000", "#44AA99", "#888888",
)  # fmt: skip
GUIDE_COLOR = "#6B7280"
_TITLE_SIZE = 10
_MARKERS = "os^Dv<>PXph"
_DASHES = ("-", "--", "-.", ":")

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GUIDE_COLOR,
    "axes.titley": 1.0,  # finding the title's height would measure every tick label again
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=PALETTE),
    "grid.color": "#E8EAED",
    "text.parse_math": False,
    "text.usetex": False,
    # The browser sets the text, which is faster and shows class names in any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "oko",
}


def series_style(index: int) -> dict[str, Any]:
    """Keywords for `ax.plot` or `ax.errorbar` that tell series `index` from the others."""
    return {
        "color": PALETTE[index % len(PALETTE)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // 4 % len(_DASHES)],
        "markersize": 4,
        "linewidth": 1.4,
    }


def panels(
    count: int = 1,
    columns: int = 3,
    size: tuple[float, float] = (3.3, 2.9),
    sharex: bool = False,
    sharey: bool = False,
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes in reading order, each `size` inches, at most `columns` a row."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        axes: list[Axes] = []
        for index in range(count):
            first = axes[0] if axes else None
            shared = {"sharex": first if sharex else None, "sharey": first if sharey else None}
            axes.append(figure.add_subplot(rows, columns, index + 1, **shared))
    return figure, axes


def axis_or_new(ax: Axes | None) -> Axes:
    return panels(size=(4.6, 4.0))[1][0] if ax is None else ax


def add_legend(
    target: Axes | Figure, handles: Sequence[Artist], labels: Sequence[str], **options: Any
) -> None:
    """A legend that shows its labels as written, even `$5-$10` and `_other`."""
    options = {"frameon": False, "fontsize": 8, **options}
    legend = target.legend(handles, ["label"] * len(labels), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)


def shared_legend(figure: Figure, columns: int = 5) -> None:
    """One legend under all the panels, with each label once."""
    handles: dict[str, Artist] = {}
    for ax in figure.axes:
        found, labels = ax.get_legend_handles_labels()
        handles.update(zip(labels, found, strict=True))
    add_legend(
        figure, list(handles.values()), list(handles), loc="outside lower center", ncols=columns
    )


def to_svg(figure: Figure) -> bytes:
    """Render `figure`, treating all its text as plain text."""
    for ax in figure.axes:
        ax.title.set_fontsize(_TITLE_SIZE)
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
                axis.set_major_formatter(StrMethodFormatter("{x:g}"))
            if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
                axis.set_minor_formatter(NullFormatter())
    svg = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for text in figure.findobj(Text):
            text.set_parse_math(False)
        _lay_out(figure)
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return svg.getvalue()


def _lay_out(figure: Figure) -> None:
    """Fix the layout now. Left to `savefig`, it costs a further drawing of the whole figure."""
    if engine := figure.get_layout_engine():
        FigureCanvasSVG(figure)
        figure.set_dpi(FigureCanvasSVG.fixed_dpi)
        engine.execute(figure)
        figure.set_layout_engine(None)
