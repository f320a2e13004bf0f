"""Time the product beside its peers, and rank the gaps: `python -m experiments.benchmarks`."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from experiments.benchmarks import parts
from experiments.benchmarks.cases import Row
from experiments.benchmarks.printing import print_gaps, print_rows
from oko_jax.errors import InputError, plain_errors

_PARTS_HELP = f"By default {', '.join(parts.DEFAULT)}. Only by name: {', '.join(parts.BY_NAME)}."


@dataclass(frozen=True)
class Options:
    """Time the product beside its peers (the `bench` extra), and rank the gaps.

    Any other option goes to the part; `PART --help` lists them.
    """

    parts: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(help=_PARTS_HELP)] = ()
    only: tuple[str, ...] = ()
    """Time only the rows whose name and input hold all these texts, such as `ece ties`."""
    peers: bool = True
    """Without them, rows stand beside their baselines."""
    out: Path | None = None
    """Also write every row's figures to this CSV file."""


def main(args: list[str]) -> None:
    if args[1:] == ["--help"] and args[0] in parts.PARTS:
        parts.run(args[0], args[1:], (), peers=False)
    options, others = tyro.cli(
        Options, args=args, prog=f"python -m {__package__}", return_unknown_args=True
    )
    if unknown := [name for name in options.parts if name not in parts.PARTS]:
        raise InputError(f"no part is called {unknown[0]!r}; choose from {', '.join(parts.PARTS)}")
    rows: list[Row] = []
    for part in options.parts or parts.DEFAULT:
        print(f"## {part}\n", flush=True)
        # A new process, so that first calls are first, and no part inherits another's threads.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found = process.submit(parts.run, part, others, options.only, options.peers).result()
        if found:
            print_rows(found)
        rows += found
    if rows:
        print("## Gaps\n")
        print_gaps(rows)
    if options.out:
        from oko_jax.csv_files import write_csv

        write_csv(options.out, {name: [getattr(row, name) for row in rows] for name in Row._fields})


if __name__ == "__main__":
    with plain_errors():
        main(sys.argv[1:])
