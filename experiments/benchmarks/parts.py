"""The parts of the benchmark, and running one of them.

A part is a function whose parameters are its options. It gives `Case`s to measure, or `Row`s that
it measured itself. A check of quality prints its own table and returns None.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from importlib import import_module

import tyro

from experiments.benchmarks.cases import Case, Row, measure
from experiments.benchmarks.printing import format_cell
from oko_jax.errors import plain_errors

DEFAULT = {
    "metrics": "metrics:main",
    "calibrators": "calibrators:main",
    "decisions": "decisions:main",
    "losses": "losses:main",
    "data": "data:main",
    "csv": "files:csv",
    "images": "files:images",
    "commands": "commands:post_hoc",
    "train": "commands:train",
    "studies": "commands:studies",
}
BY_NAME = {
    "scaling": "commands:scaling",
    "training": "training:main",
    "open-set-step": "open_set:main",
    "accelerator": "accelerator:main",
    "few-rows": "few_rows:main",
    "imbalanced": "classifier.images:imbalanced",
    "few-photographs": "classifier.images:few_photographs",
    "backbones": "classifier.images:backbones",
    "tables": "classifier.tables:tables",
    "unlabelled": "classifier.unlabelled:unlabelled",
    "pools": "classifier.unlabelled:pools",
    "honesty": "classifier.honesty:honesty",
}
PARTS = DEFAULT | BY_NAME


def load(part: str) -> Callable[..., Iterable[Case | Row] | None]:
    module, _, function = PARTS[part].partition(":")
    return getattr(import_module(f"{__package__}.{module}"), function)


def run(part: str, args: Sequence[str], only: Sequence[str], peers: bool) -> list[Row]:
    """With `only`, just the cases whose name or input holds each of those texts."""

    def wanted(item: Case | Row) -> bool:
        return all(text in f"{item.name} {item.input}" for text in only)

    with plain_errors():
        warnings.simplefilter("ignore")  # about float32 sums, absent classes and peers' defaults
        items = tyro.cli(load(part), args=args, prog=f"python -m {__package__} {part}") or ()
        rows = []
        for item in filter(wanted, items):
            with redirect_stdout(sys.stderr):  # some peers print their warnings
                rows.append(row := measure(item, peers) if isinstance(item, Case) else item)
            print(f"{row.name}, {row.input}: {format_cell(row)}", file=sys.stderr)
        return rows
