"""From labels as people write them to class names and class indices."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np

from oko_jax.errors import InputError
from oko_jax.wording import some

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_WHOLE_DECIMAL = re.compile(r"(-?\d+)[.,]0+")
_FEW_CLASSES = 20
_SAMPLE = 1000


def encode_labels(
    values: Any,
    class_names: Sequence[str] | None = None,
    *,
    origin: str = "the labels",
    others: bool = False,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Text, numbers or one-hot rows -> int32 class indices [N], and the class names.

    Without `class_names`, the classes are those present, sorted (numbers by value). With `others`,
    a value that is none of the `class_names` gets -1, unless it differs from one in case alone.
    """
    distinct, inverse = _distinct(_one_per_row(values, origin))
    if not distinct.size:
        raise InputError(f"{origin}: there are no examples")
    names = [as_text(value) for value in distinct.tolist()]
    if "" in names:
        row = np.flatnonzero(np.isin(inverse, np.flatnonzero(np.array(names) == "")))[0]
        raise InputError(f"{origin}: the label of row {row} (counting from 0) is missing")
    if class_names is None:
        class_names = sort_names(set(names))
        _check_are_classes(class_names, len(inverse), origin)
    if len(class_names) < 2:
        raise InputError(
            f"{origin}: only one class, {some(class_names)}; a classifier needs two or more"
        )
    index = {as_text(name): position for position, name in enumerate(class_names)}
    index |= {name: position for position, name in enumerate(class_names)}
    if others:
        folded = {name.casefold() for name in index}
        index |= {name: -1 for name in names if name.casefold() not in folded}
    if unknown := [name for name in names if name not in index]:
        raise InputError(
            f"{origin}: no training example has the class {some(unknown)}; "
            f"the classes are {some(class_names)}"
        )
    return np.array([index[name] for name in names], np.int32).take(inverse), tuple(class_names)


def sort_names(names: Iterable[str]) -> list[str]:
    ordered = sorted(names)
    return sorted(ordered, key=_value) if all(map(_NUMBER.fullmatch, ordered)) else ordered


def _value(name: str) -> float:
    return float(name.replace(",", "."))


def as_text(value: Any) -> str:
    """A label or category as trimmed text; empty for NaN."""
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    if value != value:
        return ""
    # pandas writes class 1 as 1.0 once its column has had an empty cell.
    whole = _WHOLE_DECIMAL.fullmatch(text)
    return whole[1] if whole else normalize("NFC", text)


def _distinct(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values, and each row's place among them."""
    if labels.dtype.kind not in "SU" or len(labels) < 4 * _SAMPLE:
        return np.unique(labels, return_inverse=True)
    # Text is slow to sort, and a sample holds all but the rarest classes.
    distinct = np.unique(labels[:: len(labels) // _SAMPLE])
    places = distinct.searchsorted(labels)
    if (missed := np.flatnonzero(distinct.take(places, mode="clip") != labels)).size:
        sampled, distinct = distinct, np.union1d(distinct, labels[missed])
        places = distinct.searchsorted(sampled).take(places, mode="clip")
        places[missed] = distinct.searchsorted(labels[missed])
    return distinct, places


def _one_per_row(values: Any, origin: str) -> np.ndarray:
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.dtype == object and labels.ndim == 1:
        from pandas import isna

        return np.where(isna(labels), "", labels).astype(str)
    if labels.ndim == 1:
        return labels
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return labels.argmax(axis=1)
    raise InputError(f"{origin}: need one label per example, got an array of shape {labels.shape}")


def _check_are_classes(names: Sequence[str], rows: int, origin: str) -> None:
    many, mostly_unique = len(names) > _FEW_CLASSES, len(names) > rows / 2
    if all(map(_NUMBER.fullmatch, names)):
        numbers = np.array([_value(name) for name in names])
        if (numbers != np.round(numbers)).any():
            measured = many or mostly_unique
        else:
            numbered = numbers[0] in (0, 1) and numbers[-1] <= 1.1 * len(names)
            measured = many and (mostly_unique or (not numbered and len(names) > rows / 10))
        if measured:
            raise InputError(
                f"{origin}: these look like measurements, not classes ({len(names)} different "
                f"numbers in {rows} rows, from {names[0]} to {names[-1]}); choose another label, "
                "group the values into ranges or, if they are classes, write them as text"
            )
    elif many and len(names) > 0.9 * rows:
        raise InputError(
            f"{origin}: these look like identifiers, not classes "
            f"({len(names)} different values in {rows} rows)"
        )
    # Short codes may differ in case alone, as the genotypes Aa and aa do.
    plain = {
        name: normalize("NFKC", name).casefold().rstrip(".") for name in names if len(name) > 2
    }
    spellings = Counter(plain.values())
    if alike := [name for name, spelling in plain.items() if spellings[spelling] > 1]:
        raise InputError(
            f"{origin}: {some(alike)} look like spellings of one class; write them alike or, "
            "if the classes differ, give them names that differ more"
        )
