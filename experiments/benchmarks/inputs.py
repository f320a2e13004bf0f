"""The benchmark's inputs, all generated. Each prints as its label and is built on first use."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oko_jax import metrics
from oko_jax.predictions import Predictions, write_predictions

_VOTERS = 20


class Synthetic(NamedTuple):
    logits: np.ndarray
    probs: np.ndarray
    labels: np.ndarray


def synthetic_predictions(
    rows: int, classes: int, *, scale: float = 2.0, dtype: Any = np.float32, seed: int = 0
) -> Synthetic:
    """Predictions about 80% accurate, with logits `scale` times the calibrated ones."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    # With the true class shifted by m, the posterior of unit Gaussians is softmax(m x).
    margin = 1.7 + 0.36 * float(np.log(classes))
    logits = rng.standard_normal((rows, classes), dtype=np.float32).astype(dtype, copy=False)
    logits[np.arange(rows), labels] += margin
    logits *= scale * margin
    return Synthetic(logits, np.ascontiguousarray(metrics.softmax(logits), dtype), labels)


class Input:
    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="oko-benchmark-")

    @property
    def folder(self) -> Path:
        """A folder that is deleted with this input."""
        return Path(self._scratch.name)


@dataclass
class Scored(Input):
    """Overconfident predictions. With `ties` they are shares of 20 votes, as a forest's are."""

    rows: int
    classes: int
    dtype: Any = np.float32
    ties: bool = False
    suffix: str = ""

    def __str__(self) -> str:
        traits = ["float64" * (self.dtype != np.float32), "ties" * self.ties, self.suffix]
        return " ".join([f"{self.rows:,} x {self.classes:,}", *filter(None, traits)])

    @cached_property
    def arrays(self) -> Synthetic:
        smooth = synthetic_predictions(self.rows, self.classes, dtype=self.dtype)
        if not self.ties:
            return smooth
        votes = np.random.default_rng(0).multinomial(_VOTERS, metrics.softmax(smooth.logits))
        probs = (votes / _VOTERS).astype(self.dtype)
        return Synthetic(np.log(probs.clip(min=1e-3)), probs, smooth.labels)

    @property
    def logits(self) -> np.ndarray:
        return self.arrays.logits

    @property
    def probs(self) -> np.ndarray:
        return self.arrays.probs

    @property
    def labels(self) -> np.ndarray:
        return self.arrays.labels

    @cached_property
    def recalibrated(self) -> np.ndarray:
        """Softer probabilities, tilted by class so that some predictions change."""
        tilt = np.random.default_rng(1).normal(0, 0.5, self.classes).astype(self.dtype)
        return np.ascontiguousarray(metrics.softmax(self.logits / 2 + tilt), self.dtype)

    @cached_property
    def predictions(self) -> Predictions:
        names, others = tuple(map(str, range(self.classes))), {"label": self.labels}
        scores = {"probs": self.probs}
        return Predictions(scores, names, self.labels, others=others, label_column="label")

    @cached_property
    def file(self) -> Path:
        path = self.folder / f"predictions{self.suffix}"
        write_predictions(path, self.predictions)
        return path


def scored_inputs() -> Iterator[Scored]:
    """The smallest comes first, so its first call is the one that pays for imports."""
    yield Scored(5_000, 10)
    yield Scored(5_000, 100)
    yield Scored(25_000, 1_000)
    yield Scored(1_000_000, 10)
    yield Scored(100_000, 2, np.float64)
    yield Scored(100_000, 10, ties=True)


@dataclass
class Table(Input):
    """Three classes, from 18 columns of numbers and 2 of categories."""

    rows: int
    gaps: float = 0.0  # the share of the numbers that are missing

    def __str__(self) -> str:
        return f"table of {self.rows:,} rows" + ", with gaps" * bool(self.gaps)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(self.rows)
        labels = rng.integers(3, size=self.rows)
        numbers = rng.standard_normal((18, self.rows)) + np.eye(18, 3)[:, labels] * 2
        columns = {f"x{n}": column for n, column in enumerate(numbers.round(4))}
        towns = np.array([f"town {n}" for n in range(12)], object)
        columns |= {name: rng.choice(towns, self.rows) for name in ("home", "work")}
        for name in list(columns)[: len(numbers)] if self.gaps else ():
            columns[name][rng.random(self.rows) < self.gaps] = np.nan
        return columns | {"label": labels}

    @cached_property
    def file(self) -> Path:
        from oko_jax.csv_files import write_csv

        write_csv(self.folder / "table.csv", self.columns)
        return self.folder / "table.csv"


@dataclass
class Photographs(Input):
    """A folder of two classes: random crops of scikit-learn's two sample photographs."""

    count: int
    size: tuple[int, int]
    suffix: str = ".jpg"

    def __str__(self) -> str:
        return f"{self.count:,} {self.suffix} of {self.size[0]} x {self.size[1]}"

    @cached_property
    def file(self) -> Path:
        from PIL import Image
        from sklearn.datasets import load_sample_images

        root, rng = self.folder / "photographs", np.random.default_rng(0)
        for label, pixels in enumerate(load_sample_images().images):
            scene = Image.fromarray(pixels)
            (root / str(label)).mkdir(parents=True)
            for number, (left, top) in enumerate(rng.uniform(0, 200, (self.count // 2, 2))):
                crop = scene.resize(self.size, 0, (left, top, left + 300, top + 225))
                crop.save(root / str(label) / f"{number}{self.suffix}")
        return root
