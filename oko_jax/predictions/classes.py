"""Matching the class names in labels, column headings and options, as tools respell them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from oko_jax.errors import InputError
from oko_jax.wording import some

_MISSING = ("", "na", "n/a", "nan", "null", "#n/a", "<na>")
_NEGATIVE_AND_POSITIVE = (
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("negative", "positive"),
    ("neg", "pos"),
)


def numbered(count: int) -> tuple[str, ...]:
    """The names of classes that have none."""
    return tuple(map(str, range(count)))


def plain(name: str) -> str:
    """Without letter case, and without the decimals that pandas gives to whole numbers."""
    folded = unicodedata.normalize("NFC", name.strip().casefold())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", folded)


def _punctuation_aside(name: str) -> str:
    # R turns each space or sign in a heading into a dot.
    return re.sub(r"[\W_]", ".", plain(name))


def _truth_as_number(name: str) -> str:
    return {"false": "0", "true": "1"}.get(plain(name), plain(name))


def positions(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Where each name stands among `classes`: by its exact spelling, or by the one like it."""
    found: list[int | None] = [None] * len(names)
    for respell in (str, plain, _truth_as_number, _punctuation_aside):
        spellings = [respell(name) for name in classes]
        counts = Counter(spellings)
        index = {name: place for place, name in enumerate(spellings) if counts[name] == 1}
        found = [
            index.get(respell(name)) if place is None else place
            for name, place in zip(names, found, strict=True)
        ]
        if None not in found:
            break
    return found


def is_missing(label: str) -> bool:
    return plain(label) in _MISSING


def usual_pair(names: Sequence[str]) -> tuple[str, str] | None:
    """The negative and the positive class, if these are names such as 0 and 1, or no and yes."""
    spelled = {plain(name): name if name.isalpha() else plain(name) for name in names}
    for negative, positive in _NEGATIVE_AND_POSITIVE:
        if set(spelled) <= {negative, positive}:
            return spelled.get(negative, negative), spelled.get(positive, positive)
    return None


def two_classes(seen: Sequence[str], positive: str | None, origin: str) -> tuple[str, str]:
    """The negative and the positive class of one column of scores, from the labels `seen`."""
    seen = list({plain(name): name for name in seen if not is_missing(name)}.values())
    if len(seen) > 2:
        raise InputError(
            f"{origin}: one column of scores means two classes, but the labels have {len(seen)}: "
            f"{some(seen)}"
        )
    pair = usual_pair(seen if len(seen) == 2 or positive is None else [*seen, positive])
    if positive is None:
        if pair is None:
            raise InputError(
                f"{origin}: say which of the classes {some(seen)} the scores are for, "
                "with --positive-class"
            )
        return pair
    names = list(pair or seen)
    (place,) = positions([positive], names)
    if place is None and len(names) == 2:
        raise InputError(f"{origin}: the positive class {positive!r} is not one of {some(names)}")
    if place is not None:
        positive = names.pop(place)
    return names[0] if names else f"not {positive}", positive


def each_once(names: Sequence[str], classes: Sequence[str], origin: str) -> np.ndarray:
    """For each class, the position of its entry among `names`, which must name each class once."""
    places = positions(names, classes)
    if unknown := [name for name, place in zip(names, places, strict=True) if place is None]:
        raise InputError(f"{origin}: {some(unknown)} is not one of the classes {some(classes)}")
    counts = Counter(places)
    if repeated := [name for place, name in enumerate(classes) if counts[place] > 1]:
        raise InputError(f"{origin}: the class {some(repeated)} is given more than once")
    if absent := [name for place, name in enumerate(classes) if not counts[place]]:
        raise InputError(f"{origin}: nothing is given for the class {some(absent)}")
    return np.argsort(np.array(places))
