"""From a raw table to float32 features, by rules learned from training rows only."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from oko_jax import limits
from oko_jax.data import dates
from oko_jax.data.columns import as_floats, column_kinds, feature_columns, match_columns
from oko_jax.data.labels import as_text
from oko_jax.errors import InputError

_FORMAT_VERSION = 2  # the first had no dates
_MOST_CATEGORIES = 100
# A column that barely varies in training would otherwise give later rows enormous values.
_LARGEST_Z = 10
_UNSEEN_Z = 3
_DAY, _WEEK, _YEAR = 1.0, 7.0, 365.2425


@dataclass(frozen=True)
class _Numbers:
    """Standardised. Gaps take the median, and are flagged if training rows had any."""

    median: float
    mean: float
    deviation: float
    flag_gaps: bool

    @classmethod
    def fit(cls, column: Any, unlabelled: Any) -> Self:
        ordered = np.sort(_numbers(column))  # quicker than `np.median`, and it puts gaps last
        known = ordered[: ordered.searchsorted(np.inf)]
        if not (count := len(known)):
            return cls(0.0, 0.0, 0.0, False)
        median, mean = (known[(count - 1) // 2] + known[count // 2]) / 2, known.sum() / count
        deviation = known.std(mean=mean) if known[0] < known[-1] else 0.0
        if not deviation and unlabelled is not None:  # it may be what marks an unknown class
            distances = np.abs(_numbers(unlabelled) - known[0])
            if (distances > 0).any():
                deviation = np.median(distances[distances > 0]) / _UNSEEN_Z
        return cls(float(median), float(mean), float(deviation), count < len(ordered))

    @property
    def width(self) -> int:
        return 1 + self.flag_gaps

    def write(self, column: Any, out: np.ndarray) -> None:
        values = _numbers(column)
        gaps = np.isnan(values)
        if self.deviation:
            z = values - self.mean
            z[gaps] = self.median - self.mean
            z /= self.deviation
            out[:, 0] = z.clip(-_LARGEST_Z, _LARGEST_Z, out=z)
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
class _Dates:
    """The place within the training period, and within each cycle that the period covers.

    Later dates count as its end, since nothing shows that a trend goes on. Gaps are all zeros.
    """

    kind: str
    first: float  # days since 1970
    last: float
    cycles: list[float]
    flag_gaps: bool

    @classmethod
    def fit(cls, column: Any, kind: str) -> Self:
        days = _days(column, kind)
        known = days[~np.isnan(days)]
        if not known.size:
            return cls(kind, 0.0, 0.0, [], False)
        # A placeholder such as 9999-12-31 must not squeeze the real dates together.
        first, last = np.quantile(known, [0.01, 0.99], method="nearest").tolist()
        cycles = [n for n in (_DAY, _WEEK, _YEAR) if last - first >= n and np.ptp(known % n) > 1e-6]
        return cls(kind, first, last, cycles, len(known) < len(days))

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles) + self.flag_gaps

    def write(self, column: Any, out: np.ndarray) -> None:
        days = _days(column, self.kind)
        gaps = np.isnan(days)
        # The square roots give evenly spread dates a variance of one, as numbers have.
        if self.last > self.first:
            out[:, 0] = np.interp(days, [self.first, self.last], [-(3**0.5), 3**0.5])
        angles = 2 * np.pi * days[:, None] / self.cycles
        out[:, 1 : 1 + 2 * len(self.cycles)] = 2**0.5 * np.c_[np.sin(angles), np.cos(angles)]
        out[gaps] = 0
        if self.flag_gaps:
            out[:, -1] = gaps


_Rule = _Numbers | _Categories | _Dates


@dataclass(frozen=True)
class TableEncoder:
    """Fit it inside each fold: `TableEncoder.fit(training_rows).transform(any_rows)`."""

    columns: Mapping[str, _Rule]

    @classmethod
    def fit(
        cls, table: Any, kinds: Mapping[str, str] | None = None, unlabelled: Any = None
    ) -> Self:
        """`kinds`, the whole table's `InputForm.columns`, makes every fold read it alike.

        `unlabelled` rows give a scale to the numbers that never vary in `table`.
        """
        if not len(table):
            raise InputError("the table has no rows")
        table = table.rename(columns=str)
        kinds = kinds or column_kinds(feature_columns(table))

        def rule(column: Any, kind: str) -> _Rule:
            if dates.is_date(kind):
                return _Dates.fit(column, kind)
            if kind == "number":
                return _Numbers.fit(column, None if unlabelled is None else unlabelled[column.name])
            return _Categories.fit(column)

        return cls({name: rule(table[name], kind) for name, kind in kinds.items()})

    @property
    def num_features(self) -> int:
        return sum(rule.width for rule in self.columns.values())

    def transform(self, table: Any) -> np.ndarray:
        """A DataFrame with the training columns, in any order -> float32 [N, num_features]."""
        present = {str(name): column for name, column in table.items()}
        names = match_columns(self.columns, list(present), "the table")
        size, advice = 4 * len(table) * self.num_features, "use fewer rows or text columns"
        limits.check_loading(f"the table's {self.num_features:,} features", size, advice)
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
        rules: dict[str, _Rule] = {}
        for column in map(dict, fields["columns"]):
            name = column.pop("name")
            rule = _Categories if "values" in column else _Dates if "kind" in column else _Numbers
            rules[name] = rule(**column)
        return cls(rules)


def unseen_categories(encoders: Sequence[TableEncoder], table: Any) -> dict[str, list[str]]:
    """By column, the values that none of these encoders has a feature for; a gap is ""."""
    known: dict[str, set[str]] = {}
    for encoder in encoders:
        for name, rule in encoder.columns.items():
            if isinstance(rule, _Categories):
                known.setdefault(name, set()).update(rule.values)
    unseen = {}
    for name, values in known.items():
        texts, codes = _categories(table[name])
        present = dict.fromkeys(texts if (codes < 0).any() else texts[:-1])
        unseen[name] = [text for text in present if text not in values]
    return {name: texts for name, texts in unseen.items() if texts}


def _days(column: Any, kind: str) -> np.ndarray:
    return (dates.read_dates(column, kind)[0] - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def _numbers(column: Any) -> np.ndarray:
    try:
        values = as_floats(column)
    except (TypeError, ValueError) as error:
        raise InputError(f"column {column.name!r} held numbers in training: {error}") from None
    if (infinite := np.isinf(values)).any():
        row = column.index[infinite.argmax()]
        raise InputError(f"column {column.name!r} is infinite in row {row}")
    return values


def _categories(column: Any) -> tuple[list[str], np.ndarray]:
    """The column's different values as text, and each row's position; gaps are the last, -1."""
    codes, values = column.factorize()
    texts = [as_text(value) for value in values]
    # Male and male are one category; the grades or codes a and A may be two.
    return [text.casefold() if len(text) > 1 else text for text in texts] + [""], codes
