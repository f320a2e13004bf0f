"""Time `oko audit`, `oko calibrate` and `oko apply` as a user runs them: each in a new process."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from experiments.benchmarks import timing
from oko_jax.predictions import Predictions, write_predictions

FILES = (
    (10_000, 10, ".npz"),
    (10_000, 10, ".csv"),
    (1_000_000, 10, ".csv"),
    (25_000, 1000, ".npz"),
)
COMMANDS = {
    "`audit`": "audit in{suffix}",
    "`audit --report`": "audit in{suffix} --report page.html --overwrite",
    "`calibrate`": "calibrate in{suffix} --out model.cal --overwrite",
    "`apply`": "apply model.cal in{suffix} --out out{suffix} --overwrite",
}


def _rows(folder: Path) -> Iterator[list[str]]:
    for rows, classes, suffix in FILES:
        _, probs, labels = timing.synthetic_predictions(rows, classes)
        names = tuple(np.arange(classes).astype(str))
        others = {"label": labels}
        predictions = Predictions({"probs": probs}, names, others=others, label_column="label")
        write_predictions(folder / f"in{suffix}", predictions)
        cells = [f"{timing.format_size(rows, classes)}, {suffix}"]
        for line in COMMANDS.values():
            command = [sys.executable, "-m", "oko_jax", *line.format(suffix=suffix).split()]
            run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
            cells.append(f"{timing.time_call(run).seconds:.2f} s")
        yield cells


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        timing.print_markdown(["Rows x classes", *COMMANDS], _rows(Path(folder)))


if __name__ == "__main__":
    main()
