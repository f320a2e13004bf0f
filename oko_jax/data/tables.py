"""CSV files as data sets: tables of features, and manifests that list image files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oko_jax.csv_files import CsvFile, Rows, open_csv
from oko_jax.csv_files.numbers import WRITTEN_GAPS
from oko_jax.data import dates
from oko_jax.data.columns import feature_columns, is_id_name, match_columns
from oko_jax.data.form import InputForm
from oko_jax.data.image_folders import is_image_name
from oko_jax.data.parts import Part, group_names
from oko_jax.data.text_numbers import has_mistakes
from oko_jax.data.totals import table_rows
from oko_jax.errors import InputError
from oko_jax.threads import in_threads

_ROWS_FOR_THREADS = 10_000


def read_labelled_csv(path: Path, label: str, group: str | None, form: InputForm | None) -> Part:
    file = open_csv(path, expected=(label, "path"))
    label, group = file.require(label), group and file.require(group)
    (rows,) = table_rows(file, whole=True)
    labels = _labels(rows, label)
    origin = f"{path}, column {label!r}"
    paths = None if form and form.columns else find_path_column(rows)
    if paths:
        group = group or file.find("group")
    groups = None
    if group:
        groups = group_names("" if name in WRITTEN_GAPS else name for name in rows.text(group))
    if paths:
        return Part(origin, image_files(rows, paths), labels, groups, rows.text(paths))
    if form:
        return Part(origin, table_like(rows, form), labels, groups, row_ids(rows))
    features = [name for name in file.names if name not in (label, group)]
    table = _frame(rows, features, lambda name: _guess_column(rows, name))
    return Part(origin, feature_columns(table, labels, rows.where), labels, groups, row_ids(rows))


def find_path_column(rows: Rows) -> str | None:
    """The column of image files that makes a file a manifest, if it has one."""
    named = rows.file.find("path")
    for name in ([named] if named else []) + rows.file.names:
        cells = [cell.strip() for cell in rows.table[name][:20].to_pylist()]
        images = [cell for cell in cells if is_image_name(cell)]
        if images and (name == named or _locate(rows.file.path.parent, images[0])):
            return name
    return None


def image_files(rows: Rows, column: str) -> list[str]:
    folder, files = rows.file.path.absolute().parent, []
    for row, name in enumerate(rows.text(column)):
        if not (file := _locate(folder, name)):
            raise InputError(
                f"{rows.where(row)}: there is no file {name!r} (paths start from {folder})"
            )
        files.append(file)
    return files


def table_like(rows: Rows, form: InputForm) -> Any:
    """The training columns, read as they were in training whatever these rows look like."""
    form.require("a table", rows.file.path)
    kinds = form.columns or {}
    names = match_columns(kinds, rows.file.names, rows.file.path)
    return _frame(rows, list(kinds), lambda name: _known_column(rows, names[name], kinds[name]))


def row_ids(rows: Rows) -> np.ndarray:
    """The file's own identifiers, or else row numbers from 0."""
    column = _id_column(rows.file)
    return rows.start + np.arange(len(rows)) if column is None else rows.text(column)


def _id_column(file: CsvFile) -> str | None:
    # Further to the right, a name like store_id is more often a category than the row's own name.
    leading = [name for name in reversed(file.names[:2]) if is_id_name(name)]
    own = [name for name in leading if name == file.names[0] or not file.names[0]]
    return file.find("id") or next(iter(own), None)


def _locate(folder: Path, name: str) -> str | None:
    # Strings, not Paths: a manifest may list a million files.
    file = os.path.join(folder, name.replace("\\", "/"))  # noqa: PTH118
    return file if os.path.isfile(file) else None  # noqa: PTH113


def _labels(rows: Rows, column: str) -> np.ndarray:
    values, codes = rows.distinct(column)
    for code, value in enumerate(values):
        if value in WRITTEN_GAPS:
            advice = f" ({value!r}; if that is a class, rename it)" if value else ""
            advice = advice or "; remove such rows, or move them to a file for --unlabelled"
            where = rows.where(int(np.argmax(codes == code)))
            raise InputError(f"{where}: the label in column {column!r} is missing{advice}")
    return np.array(values).take(codes)


def _frame(rows: Rows, names: list[str], read: Callable[[str], Any]) -> Any:
    def own(name: str) -> Any:
        column = read(name)  # what lies in Arrow's memory is read-only
        return np.require(column, requirements="W") if isinstance(column, np.ndarray) else column

    long = len(rows) > _ROWS_FOR_THREADS
    columns = in_threads(own, names) if long else map(own, names)
    # Left unstacked, each column is a block of its own, which is slow where there are thousands.
    return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=not long)


def _guess_column(rows: Rows, name: str) -> Any:
    values, text_rows = rows.try_numbers(name)
    if not text_rows.size:
        return _finite(rows, name, values)
    distinct, codes = _texts(rows, name)
    words = distinct[np.flatnonzero(np.bincount(codes[text_rows]))]
    if has_mistakes(name, values, len(text_rows), words):
        raise rows.not_a_number(name, text_rows[0])
    return _text_column(distinct, codes)


def _known_column(rows: Rows, name: str, kind: str) -> Any:
    if kind == "text":
        return _text_column(*_texts(rows, name))
    if dates.is_date(kind):
        return dates.read_dates(_text_column(*_texts(rows, name)).rename(name), kind, rows.where)[0]
    values, text_rows = rows.try_numbers(name)
    if text_rows.size:
        raise rows.not_a_number(name, text_rows[0])
    return _finite(rows, name, values)


def _finite(rows: Rows, name: str, values: np.ndarray) -> np.ndarray:
    if (infinite := np.flatnonzero(np.isinf(values))).size:
        raise InputError(f"{rows.where(infinite[0])}: column {name!r} is infinite")
    return values


def _texts(rows: Rows, name: str) -> tuple[np.ndarray, np.ndarray]:
    values, codes = rows.distinct(name)
    return np.array([None if value in WRITTEN_GAPS else value for value in values], object), codes


def _text_column(distinct: np.ndarray, codes: np.ndarray) -> Any:
    """pandas converts each different text once, not each row."""
    texts = pd.Series(distinct)
    return pd.Series(texts.array.take(codes), dtype=texts.dtype, copy=False)
