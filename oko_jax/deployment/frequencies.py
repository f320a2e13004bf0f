"""Class frequencies as people type and read them."""

from collections.abc import Sequence

import numpy as np

from oko_jax.calibrators.priors import check_prior
from oko_jax.errors import InputError
from oko_jax.predictions.classes import each_once
from oko_jax.wording import some

_CLASSES_LISTED = 10


def parse_frequencies(words: Sequence[str], class_names: Sequence[str], option: str) -> np.ndarray:
    """`uniform`, a number for each class in order, or `name=number` for each; counts will do."""
    count = len(class_names)
    if list(words) == ["uniform"]:
        return np.full(count, 1 / count)
    entries = words[0].split(",") if len(words) == 1 else words
    names, _, numbers = zip(*(entry.rpartition("=") for entry in entries), strict=True)
    if len({number.endswith("%") for number in numbers}) > 1:
        raise InputError(f"{option}: write every frequency as a percentage, or none")
    try:
        values = np.array([float(number.removesuffix("%")) for number in numbers])
    except ValueError:
        raise InputError(
            f"{option} takes `uniform`, or a number for each class, as in `0.9 0.1` or "
            f"`cat=90 dog=10`{', or `estimate`' * (option == '--prior')}; got {' '.join(words)!r}"
        ) from None
    if any(names):
        values = values[each_once(names, class_names, option)]
    if len(values) != count:
        raise InputError(
            f"{option} needs a frequency for each of the {count} classes "
            f"({some(class_names)}), but has {len(values)}"
        )
    return check_prior(values, count, option)


def describe_frequencies(prior: np.ndarray, before: np.ndarray, class_names: Sequence[str]) -> str:
    """With many classes, those that moved most."""
    moved = np.sort(np.argsort(-abs(prior - before), kind="stable")[:_CLASSES_LISTED])
    listed = ", ".join(
        f"{class_names[k]!r} {100 * prior[k]:.3g}% (was {100 * before[k]:.3g}%)" for k in moved
    )
    return listed + (f" and {len(prior) - len(moved):,} more" if len(moved) < len(prior) else "")
