"""Time and peak memory of `oko train` and `oko predict`, at a usual size and at ten times it."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images, make_classification

from experiments.benchmarks.timing import print_markdown
from oko_jax.csv_files import write_csv

# The child reports its own peak, since the one that the kernel reports includes its parent's.
_MEASURED = "from oko_jax.cli import main; main(); print(open('/proc/self/status').read())"


def scaling() -> None:
    """Each command in a new process, on made-up data. Needs Linux."""
    cases = (
        ("photographs, 640 x 480", _photographs, 400, 400),
        ("table rows, 20 columns", _table, 1500, 200_000),
    )

    def rows(folder: Path) -> Iterator[list[str]]:
        for name, make, to_train, to_predict in cases:
            for factor in (1, 10):
                model, out = folder / "model", folder / "out.csv"
                trained = _run("train", make(folder, factor * to_train), "--out", model)
                predicted = _run("predict", model, make(folder, factor * to_predict), "--out", out)
                yield [
                    name,
                    f"{factor * to_train:,}",
                    trained,
                    f"{factor * to_predict:,}",
                    predicted,
                ]

    with tempfile.TemporaryDirectory() as folder:
        header = ["Data", "Trained on", "`oko train`", "Predicted", "`oko predict`"]
        print_markdown(header, rows(Path(folder)))


def _run(*args: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURED, *map(str, args), "--overwrite"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    kilobytes = int(printed.partition("VmHWM:")[2].split()[0])
    return f"{time.perf_counter() - start:.1f} s, {kilobytes / 1e6:.2f} GB"


def _photographs(folder: Path, count: int) -> Path:
    """Random crops of scikit-learn's two sample photographs."""
    folder, rng = folder / f"photographs-{count}", np.random.default_rng(0)
    scenes = [Image.fromarray(image) for image in load_sample_images().images]
    for number in range(0 if folder.exists() else count):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        left, top = rng.uniform(0, 200, 2)
        crop = scenes[number % 2].resize((640, 480), 0, (left, top, left + 300, top + 225))
        crop.save(folder / str(number % 2) / f"{number}.jpg")
    return folder


def _table(folder: Path, rows: int) -> Path:
    x, y = make_classification(rows, 20, n_informative=6, n_classes=3, random_state=0)
    columns = {f"x{n}": column for n, column in enumerate(x.T.round(4))}
    write_csv(folder / f"table-{rows}.csv", columns | {"label": y})
    return folder / f"table-{rows}.csv"
