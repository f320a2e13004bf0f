"""From a raw table to float32 features, by rules learned from training rows only."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from oko_jax.data.columns import column_kinds, feature_columns, match_columns
from oko_jax.data.labels import as_text
from oko_jax.errors import InputError

_FORMAT_VERSION = 1
_MOST_CATEGORIES = 100
# A column that barely varies in training would otherwise give later rows enormous values.
_LARGEST_Z = 10


@dataclass(frozen=True)
class _Numbers:
    """Standardised. Gaps take the median, and are flagged if training rows had any."""

    median: float
    mean: float
    deviation: float
    flag_gaps: bool

    @classmethod
    def fit(cls, column: Any) -> Self:
        values = _numbers(column)
        known = values[~np.isnan(values)]
        if not known.size:
            return cls(0.0, 0.0, 0.0, False)
        deviation = float(known.std()) if known.min() < known.max() else 0.0
        return cls(
            float(np.median(known)), float(known.mean()), deviation, len(known) < len(values)
        )

    @property
    def width(self) -> int:
        return 1 + self.flag_gaps

    def write(self, column: Any, out: np.ndarray) -> None:
        values = _numbers(column)
        gaps = np.isnan(values)
        if self.deviation:
            z = (np.where(gaps, self.median, values) - self.mean) / self.deviation
            out[:, 0] = z.clip(-_LARGEST_Z, _LARGEST_Z)
        if self.flag_gaps:
            out[:, 1] = gaps


@dataclass(frozen=True)
class _Categories:
    """One-hot over the commonest values, the gap among them. Any other value is all zeros."""

    values: list[str]

    @classmethod
    def fit(cls, column: Any) -> Self:
        texts, codes = _categories(column)
        names, merged = np.unique(np.array(texts, object), return_inverse=True)
        counts = np.bincount(merged[codes], minlength=len(names))
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        return cls(names[commonest[counts[commonest] > 0]].tolist())

    @property
    def width(self) -> int:
        return len(self.values)

    def write(self, column: Any, out: np.ndarray) -> None:
        texts, codes = _categories(column)
        index = {value: position for position, value in enumerate(self.values)}
        positions = np.array([index.get(text, -1) for text in texts])[codes]
        rows = np.flatnonzero(positions >= 0)
        out[rows, positions[rows]] = 1


@dataclass(frozen=True)
class TableEncoder:
    """Fit it inside each fold: `TableEncoder.fit(training_rows).transform(any_rows)`."""

    columns: Mapping[str, _Numbers | _Categories]

    @classmethod
    def fit(cls, table: Any, kinds: Mapping[str, str] | None = None) -> Self:
        """`kinds`, the whole table's `InputForm.columns`, makes every fold read it alike."""
        if not len(table):
            raise InputError("the table has no rows")
        table = table.rename(columns=str)
        kinds = kinds or column_kinds(feature_columns(table))
        return cls(
            {
                name: (_Numbers if kind == "number" else _Categories).fit(table[name])
                for name, kind in kinds.items()
            }
        )

    @property
    def num_features(self) -> int:
        return sum(rule.width for rule in self.columns.values())

    def transform(self, table: Any) -> np.ndarray:
        """A DataFrame with the training columns, in any order -> float32 [N, num_features]."""
        present = {str(name): column for name, column in table.items()}
        names = match_columns(self.columns, list(present), "the table")
        features, start = np.zeros((len(table), self.num_features), np.float32), 0
        for name, rule in self.columns.items():
            rule.write(present[names[name]], features[:, start : start + rule.width])
            start += rule.width
        return features

    def to_json(self) -> dict[str, Any]:
        columns = [{"name": name, **asdict(rule)} for name, rule in self.columns.items()]
        return {"version": _FORMAT_VERSION, "columns": columns}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        if fields["version"] > _FORMAT_VERSION:
            raise InputError("this table encoder was saved by a newer oko_jax; upgrade to open it")
        rules: dict[str, _Numbers | _Categories] = {}
        for column in map(dict, fields["columns"]):
            name = column.pop("name")
            rules[name] = _Categories(**column) if "values" in column else _Numbers(**column)
        return cls(rules)


def _numbers(column: Any) -> np.ndarray:
    try:
        values = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"column {column.name!r} held numbers in training: {error}") from None
    if (infinite := np.flatnonzero(np.isinf(values))).size:
        raise InputError(f"column {column.name!r} is infinite in row {column.index[infinite[0]]}")
    return values


def _categories(column: Any) -> tuple[list[str], np.ndarray]:
    """The column's different values as text, and each row's position; gaps are the last, -1."""
    codes, values = column.factorize()
    texts = [as_text(value) for value in values]
    # Male and male are one category; the grades or codes a and A may be two.
    return [text.casefold() if len(text) > 1 else text for text in texts] + [""], codes
