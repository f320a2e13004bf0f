"""The builder of self-contained HTML pages: no scripts, no links to other files."""

import base64
from collections.abc import Iterable
from importlib import resources
from typing import Any, Literal

import jinja2
from matplotlib.figure import Figure

from oko_jax.report.style import to_svg
from oko_jax.report.tables import Table
from oko_jax.storage import PathLike, write_text

Tone = Literal["good", "bad", "neutral"]


class Page:
    """Blocks appear in the order in which they are added. All text is shown as written."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self.title = title
        self.subtitle = subtitle
        self._blocks: list[dict[str, Any]] = []

    def section(self, heading: str) -> None:
        self._add("section", heading=heading)

    def paragraph(self, text: str) -> None:
        self._add("paragraph", text=text)

    def bullets(self, lines: Iterable[str]) -> None:
        self._add("bullets", lines=list(lines))

    def callout(self, headline: str, lines: Iterable[str] = (), tone: Tone = "neutral") -> None:
        """A box for the finding that a reader should not miss."""
        self._add("callout", headline=headline, lines=list(lines), tone=tone)

    def code(self, text: str) -> None:
        self._add("code", text=text)

    def table(self, table: Table, folded_under: str = "") -> None:
        """With `folded_under`, a long table stays hidden until that line is clicked."""
        self._add("table", table=table, summary=folded_under)

    def figure(self, figure: Figure, caption: str, alt: str) -> None:
        """Render `figure` now. `alt` tells someone who cannot see it what it shows."""
        svg = base64.b64encode(to_svg(figure)).decode()
        self._add("figure", svg=svg, caption=caption, alt=alt)

    def html(self) -> str:
        source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        template = jinja2.Template(
            source,
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return template.render(title=self.title, subtitle=self.subtitle, blocks=self._blocks)

    def write(self, path: PathLike) -> None:
        write_text(path, self.html())

    def _add(self, kind: str, **content: Any) -> None:
        self._blocks.append({"kind": kind, **content})
