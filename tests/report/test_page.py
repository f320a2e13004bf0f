import base64
import re
import sys
from xml.etree import ElementTree

import numpy as np

from oko_jax.report.page import Page
from oko_jax.report.style import PALETTE, add_legend, panels, series_style, shared_legend, to_svg
from oko_jax.report.tables import Table, format_table

AWKWARD_NAMES = ["$5-$10", r"$\frac$", "_other", "<b>&", "猫"]


def texts(svg):
    return {"".join(node.itertext()) for node in ElementTree.fromstring(svg).findall(".//{*}text")}


def test_users_text_stays_text_in_every_block():
    name = '<i class="x">A & B</i>'
    page = Page(name, name)
    page.section(name)
    page.paragraph(name)
    page.bullets([name])
    page.callout(name, [name])
    page.code(name)
    page.table(Table([name, name], [[name, name]], name, bold={(0, 1)}), folded_under=name)
    page.figure(panels()[0], name, name)
    html = page.html()
    assert "<i " not in html
    assert html.count("&lt;i class=&#34;x&#34;&gt;A &amp; B") == 17
    assert html.count("<strong>") == 1


def test_page_is_one_file_with_its_figures_inside(tmp_path):
    figure, (ax,) = panels()
    ax.set_title("inside")
    page = Page("Title")
    page.figure(figure, "caption", "alt")
    page.write(tmp_path / "page.html")
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]
    (source,) = re.findall(r'(?:src|href)="([^"]*)"', (tmp_path / "page.html").read_text())
    assert "inside" in texts(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))


def test_names_in_figures_are_never_read_as_math():
    figure, (bars, lines, titled) = panels(3)
    bars.barh(AWKWARD_NAMES, range(5))
    add_legend(lines, lines.plot(np.eye(5)), [f"{name}!" for name in AWKWARD_NAMES])
    titled.set_title(r"$\oops$")
    expected = {*AWKWARD_NAMES, *(f"{name}!" for name in AWKWARD_NAMES), r"$\oops$"}
    assert expected <= texts(to_svg(figure))


def test_log_axes_have_plain_numbers_and_legends_name_each_series_once():
    figure, axes = panels(2)
    for ax in axes:
        ax.semilogx([10, 1000], [0, 1], label="series", **series_style(0))
    shared_legend(figure)
    svg = to_svg(figure)
    assert {"10", "100", "1000"} <= texts(svg)
    assert svg.count(b">series<") == 1


def test_drawing_leaves_matplotlib_as_it_was():
    matplotlib = sys.modules["matplotlib"]
    names = ["font.size", "axes.grid", "text.parse_math", "svg.fonttype"]
    before = [matplotlib.rcParams[name] for name in names]
    figure, _ = panels(4, columns=3)
    to_svg(figure)
    assert [matplotlib.rcParams[name] for name in names] == before
    assert len(figure.axes) == 4
    assert figure.canvas.manager is None


def test_series_differ_in_colour_and_marker():
    assert len(set(PALETTE)) >= 10
    assert len({(series_style(i)["color"], series_style(i)["marker"]) for i in range(40)}) == 40


def test_terminal_table_is_aligned_and_inert():
    table = Table(["name", "rows", "ece"], [["a\x1b[0m", np.int64(1200), 0.5], ["b", 3, np.nan]])
    assert format_table(table).splitlines() == [
        "name    rows     ece",
        "-----  -----  ------",
        "a [0m  1,200  0.5000",
        "b          3       -",
    ]
