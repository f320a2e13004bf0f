"""The manual's examples and commands run, and its links lead somewhere.

Models are trained for a few steps. Studies and benchmarks, which take minutes, are only planned.
"""

import re
import runpy
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pandas as pd
import pytest
import tyro
from markdown_it import MarkdownIt
from PIL import Image

from oko_jax import cli, data

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_RUN = re.compile(r"<!-- not run: \S.*-->", re.DOTALL)
BRIEFLY = ["--model", "linear", "--folds", "2", "--set", "steps=2", "epochs=1"]

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def run_examples(page):
    """Run a page's blocks in order. Those in Python share a namespace, which is returned."""
    namespace, previous = {"__name__": "__main__"}, ""
    for token in parse(page):
        is_run = token.type == "fence" and not NOT_RUN.fullmatch(previous.strip())
        if is_run and token.info == "sh":
            for line in token.content.replace("\\\n", "").splitlines():
                run_command(line)
        if is_run and token.info == "python":
            # The padding makes a traceback point at the line of the page.
            exec(compile("\n" * (token.map[0] + 1) + token.content, page, "exec"), namespace)
        previous = token.content
    return namespace


def run_command(line):
    match shlex.split(line, comments=True):
        case ["oko", "train", *args]:
            cli.main(["train", *args, *BRIEFLY])
        case ["oko", *args]:
            cli.main(args)
        case ["python", "-m", module, *args, "--help"]:
            with pytest.raises(SystemExit, match="0"):
                plan(module, [*args, "--help"])
        case ["python", "-m", module, *args]:
            plan(module, args)
        case ["make", *args]:
            subprocess.run(["make", "--dry-run", "-C", ROOT, *args], check=True)
        case [_, *_]:
            subprocess.run(line, shell=True, check=True)


class Parsed(Exception):
    pass


def plan(module, args):
    """Check a training study's options against digits, and that any other command parses."""
    parse_options, digits = tyro.cli, data.load_dataset("digits")

    def build_runs(hosts, make_study):
        study = make_study()
        for run in map(study.run, study.cells()):
            run.method.build(run.config, len(run.class_names))

    def stop_after_parsing(*args, **options):
        parsed = parse_options(*args, **options)
        if options.get("return_unknown_args") and module == "experiments.run":
            return parsed
        raise Parsed

    with pytest.MonkeyPatch.context() as patch, suppress(Parsed):
        for study in ("oko", "open_set"):
            patch.setattr(import_module(f"experiments.studies.{study}"), "conduct", build_runs)
        patch.setattr(data, "load_dataset", lambda *args, **options: digits)
        patch.setattr(tyro, "cli", stop_after_parsing)
        patch.setattr(sys, "argv", [module, *args])
        patch.delitem(sys.modules, module, raising=False)
        runpy.run_module(module, run_name="__main__")


def make_the_readers_files():
    """What the manual assumes that its reader has."""
    rng = np.random.default_rng(0)
    for folder in ("photos/cat", "photos/dog", "new_photos", "unsorted"):
        Path(folder).mkdir(parents=True)
        for number in range(8):
            Image.fromarray(rng.integers(256, size=(8, 8), dtype="u1")).save(
                f"{folder}/{number}.png"
            )
    scores = rng.random(200)
    table = pd.DataFrame({"label": 1 * (rng.random(200) < scores), "prob_0": 1 - scores})
    for name in ("validation.csv", "new.csv"):
        table.assign(prob_1=scores).to_csv(name, index=False)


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
    make_the_readers_files()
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
        "```text\nran.append(5)\n```\n"
    )
    assert run_examples(page)["ran"] == [1, 3, 4]


@pytest.mark.parametrize(
    "command",
    [
        "oko audit missing.csv",
        "python -m experiments.run --stepz 3",
        "python -m experiments.run open-set --methods nonesuch",
        "python -m experiments.run cord --nonesuch",
    ],
)
def test_a_wrong_command_is_caught(command):
    with pytest.raises(SystemExit):
        run_command(command)


def test_missing_files_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# How `auto` chooses\n"
        "[a](page.md#how-auto-chooses) [b](#gone) [c](gone.md) ![d](gone.png) `[e](code)`"
    )
    assert list(broken_links(page)) == ["#gone", "gone.md", "gone.png"]
