"""Preparing, encoding and splitting examples that are already in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.preprocessing import LabelEncoder, OneHotEncoder, StandardScaler

from experiments.benchmarks.cases import Case, Prepare, Rival, baseline
from experiments.benchmarks.inputs import Table
from experiments.benchmarks.timing import Call
from oko_jax import data

_CLASSES = 10
_DRAWN = 500


@dataclass
class Rows:
    """That many 28 x 28 images with their labels, and a table of as many rows."""

    rows: int

    def __str__(self) -> str:
        return f"{self.rows:,} examples"

    @cached_property
    def examples(self) -> data.Examples:
        rng = np.random.default_rng(0)
        images = rng.integers(256, size=(self.rows, 28, 28, 1), dtype=np.uint8)
        return data.Examples(images, rng.integers(_CLASSES, size=self.rows, dtype=np.int32))

    @property
    def dataset(self) -> data.Dataset:
        return data.Dataset("", tuple(map(str, range(_CLASSES))), self.examples)

    @cached_property
    def floats(self) -> np.ndarray:
        return self.examples.inputs / np.float32(255)

    @cached_property
    def names(self) -> np.ndarray:
        return np.array([f"class {n}" for n in range(_CLASSES)])[self.examples.labels]

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(Table(self.rows).columns).drop(columns="label")


def _sklearn_encoder(rows: Rows) -> Call:
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(sparse_output=False, dtype=np.float32),
    )
    return partial(encoder.fit_transform, rows.table)


def _encode_table(table: pd.DataFrame) -> np.ndarray:
    return data.TableEncoder.fit(table).transform(table)


def _stratified_folds(labels: np.ndarray) -> Any:
    return list(StratifiedKFold(5, shuffle=True).split(labels, labels))


def _stratified_rows(rows: Rows) -> Call:
    labels = rows.examples.labels
    return partial(train_test_split, np.arange(len(labels)), train_size=_DRAWN, stratify=labels)


_HASH = baseline("`fingerprint`", lambda rows: partial(data.fingerprint, rows.examples))
_COPY = baseline("a copy", lambda rows: rows.floats.copy)
_CASES: dict[str, tuple[Prepare, Rival]] = {
    "encode_labels": (
        lambda rows: partial(data.encode_labels, rows.names),
        Rival("scikit-learn", lambda rows: partial(LabelEncoder().fit_transform, rows.names)),
    ),
    "TableEncoder": (
        lambda rows: partial(_encode_table, rows.table),
        Rival("scikit-learn", _sklearn_encoder),
    ),
    "draw_subset": (
        lambda rows: partial(
            data.draw_subset, rows.examples.labels, _CLASSES, _DRAWN, "natural", 0
        ),
        Rival("scikit-learn", _stratified_rows),
    ),
    "assign_folds": (
        lambda rows: partial(data.assign_folds, rows.examples, 5, 0),
        baseline(
            "`StratifiedKFold`, which ignores duplicates",
            lambda rows: partial(_stratified_folds, rows.examples.labels),
        ),
    ),
    "split_for_study": (lambda rows: partial(data.split_for_study, rows.dataset), _HASH),
    "split_off_test": (lambda rows: partial(data.split_off_test, rows.dataset), _HASH),
    "related_rows": (lambda rows: partial(data.related_rows, rows.examples), _HASH),
    "seen_in_training": (
        lambda rows: partial(data.seen_in_training, rows.examples, rows.examples),
        _HASH,
    ),
    "fingerprint": (_HASH.prepare, _COPY),
    "find_pixel_range": (lambda rows: partial(data.find_pixel_range, rows.floats), _COPY),
    "prepare_array": (lambda rows: partial(data.prepare_array, rows.floats), _COPY),
}


def cases(rows: Rows) -> Iterator[Case]:
    return (Case(f"`{name}`", rows, ours, [rival]) for name, (ours, rival) in _CASES.items())


def main() -> Iterator[Case]:
    """Small and large sets of images, labels and table rows."""
    for rows in (Rows(1_000), Rows(100_000)):
        yield from cases(rows)
