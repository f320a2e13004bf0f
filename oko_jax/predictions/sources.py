"""A predictions file as named columns, whether it is a CSV table or NumPy arrays."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oko_jax.errors import InputError
from oko_jax.metrics.inputs import as_numbers
from oko_jax.storage import read_npz


class Coded(NamedTuple):
    """A column's different texts, and each row's position among them."""

    texts: list[str]
    codes: np.ndarray
    are_numbers: bool = False


class CsvSource:
    noun = "column"

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        # Arrow takes longer to import than a usual .npz takes to read.
        from oko_jax.csv_files import open_csv

        self.path = path
        self._file = open_csv(path, expected)
        self._scores: Sequence[str] = ()
        self.names = self._file.names

    def expect_scores(self, names: Sequence[str]) -> None:
        """Before any column is read, name those whose text will not be wanted."""
        self._scores = names

    @cached_property
    def _rows(self) -> Any:
        return self._file.read(numbers=self._scores)

    def find(self, name: str) -> str | None:
        return self._file.find(name)

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        return self._rows.numbers(names)

    def coded(self, name: str, rows: int) -> Coded:
        return Coded(*self._rows.distinct(name))

    def column(self, name: str) -> Any:
        return self._rows.column(name)

    def where(self, row: int) -> str:
        return self._rows.where(row)


class ArraySource:
    noun = "array"

    def __init__(self, path: Path, arrays: dict[str, np.ndarray]) -> None:
        self.path = path
        self._arrays = arrays
        self.names = list(arrays)

    def expect_scores(self, names: Sequence[str]) -> None:
        """Arrays are numbers already."""

    def find(self, name: str) -> str | None:
        return name if name in self._arrays else None

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        arrays = [as_numbers(self._arrays[name], f"{self.path}: {name}") for name in names]
        if len(arrays) == 1:
            return arrays[0]
        if any(array.shape != (arrays[0].size,) for array in arrays):
            raise InputError(f"{self.path}: {', '.join(names)} must each hold one number a row")
        return np.stack(arrays, axis=1)

    def coded(self, name: str, rows: int) -> Coded:
        values = self._arrays[name]
        if values.shape not in ((rows,), (rows, 1)):
            raise InputError(
                f"{self.path}: {name} must hold one value for each of the {rows:,} rows, "
                f"but has shape {values.shape}"
            )
        distinct, codes = np.unique(values.ravel(), return_inverse=True)
        return Coded(as_texts(distinct), codes, values.dtype.kind in "biuf")

    def column(self, name: str) -> Any:
        return self._arrays[name]

    def where(self, row: int) -> str:
        return f"{self.path}, row {row} (counting from 0)"


Source = CsvSource | ArraySource


def as_texts(values: np.ndarray) -> list[str]:
    return [
        (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
        for value in values.ravel().tolist()
    ]


def open_source(
    path: Path, expected: Sequence[str], npy_name: str | None, labels_file: Path | None
) -> Source:
    """`npy_name` is the name under which the one array of an .npy file appears."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        arrays = read_npz(_existing(path))
    elif suffix == ".npy":
        arrays = {npy_name or path.stem: _map_npy(path)}
    elif suffix in (".xlsx", ".xls", ".ods", ".parquet", ".pt", ".pth", ".pkl", ".json"):
        raise InputError(
            f"{path}: {suffix} files are not read; save the predictions as CSV or .npz"
        )
    elif labels_file is not None:
        raise InputError(f"{path}: a CSV file holds its labels in a column, not in --labels")
    else:
        return CsvSource(path, expected)
    if labels_file is not None:
        arrays = {name: array for name, array in arrays.items() if name != "label"}
        arrays["labels"] = _map_npy(labels_file)
    return ArraySource(path, arrays)


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    return path


def _map_npy(path: Path) -> np.ndarray:
    _existing(path)
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a readable .npy file: {error}") from error
