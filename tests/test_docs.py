"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_RUN = re.compile(r"<!-- not run: \S.*-->", re.DOTALL)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def run_examples(page):
    """Run a page's Python blocks in order, in one namespace, which is returned."""
    namespace, previous = {"__name__": "__main__"}, ""
    for token in parse(page):
        is_python = token.type == "fence" and token.info.split()[:1] == ["python"]
        if is_python and not NOT_RUN.fullmatch(previous.strip()):
            # The padding makes a traceback point at the line of the page.
            exec(compile("\n" * (token.map[0] + 1) + token.content, page, "exec"), namespace)
        previous = token.content
    return namespace


def anchors(page):
    """The fragments that GitHub gives to a page's headings."""
    tokens = parse(page)
    titles = [tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for token in parse(page):
        targets = [child.attrGet("href") or child.attrGet("src") for child in token.children or []]
        for target in filter(None, targets):
            url = urlsplit(target)
            if url.scheme or url.netloc:
                continue
            path = page.parent / unquote(url.path) if url.path else page
            names_heading = url.fragment and path.suffix == ".md"
            if not path.exists() or (names_heading and unquote(url.fragment) not in anchors(path)):
                yield target


@every_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


@every_page
def test_relative_links_and_images_exist(page):
    assert list(broken_links(page)) == []


def test_only_blocks_marked_with_a_reason_are_skipped(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nran = [1]\n```\n"
        "<!-- not run: needs a GPU -->\n\n```python\nran.append(2)\n```\n"
        "```python\nran.append(3)\n```\n"
        "<!-- not run: -->\n```python\nran.append(4)\n```\n"
        "```sh\nran.append(5)\n```\n"
    )
    assert run_examples(page)["ran"] == [1, 3, 4]


def test_missing_files_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# How `auto` chooses\n"
        "[a](page.md#how-auto-chooses) [b](#gone) [c](gone.md) ![d](gone.png) `[e](code)`"
    )
    assert list(broken_links(page)) == ["#gone", "gone.md", "gone.png"]
