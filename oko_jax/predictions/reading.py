"""Read a predictions file into checked arrays."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from oko_jax import arrays
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import RowError, Scores, check_scores, check_weights
from oko_jax.predictions import classes
from oko_jax.predictions.columns import (
    Columns,
    ScoreColumns,
    find_column,
    find_scores,
    kind_in_name,
    standard_scores,
    unused,
)
from oko_jax.predictions.sources import Coded, Source, as_texts, open_source
from oko_jax.storage import PathLike
from oko_jax.wording import some

_AGREEMENT = 1e-3  # between probabilities and the softmax of logits that were rounded when saved


@dataclass(frozen=True, eq=False)
class Predictions:
    """The checked contents of a predictions file.

    `scores` is {"probs": [N, C]} or {"logits": [N, C]}, to be passed on as keywords.
    `positive_class` is an index, for two classes of which the file or the user singled one out.
    `others` holds the file's other columns unchanged, and the scores stood before the one at
    `scores_at`. `score_column` is the name of a lone column of probabilities.
    """

    scores: dict[str, np.ndarray]
    class_names: tuple[str, ...]
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    positive_class: int | None = None
    others: dict[str, Any] = field(default_factory=dict)
    scores_at: int = 0
    label_column: str | None = None
    score_column: str | None = None

    @cached_property
    def probs(self) -> np.ndarray:
        if "probs" in self.scores:
            return self.scores["probs"]
        return arrays.map_blocks(arrays.softmax, self.scores["logits"])


def read_predictions(
    path: PathLike,
    columns: Columns | None = None,
    *,
    need_labels: bool = True,
    known_classes: Sequence[str] | None = None,
    fallback: Columns | None = None,
) -> Predictions:
    """Read a CSV, .npz or memory-mapped .npy file.

    Without `need_labels`, labels that are absent or incomplete are not an error, and give None.
    `known_classes` names the classes of a file that does not. `fallback` holds the options that
    read an earlier file, which stand in for those not given where this file has the same columns.
    """
    file, columns, fallback = Path(path), columns or Columns(), fallback or Columns()
    expected = [*columns.expected_names(), *fallback.expected_names()]
    source = open_source(file, expected, columns.kind or kind_in_name(file), columns.labels)
    candidates = _candidates(source, columns, fallback)
    source.expect_scores(candidates[-1].names)
    with _naming_rows(source):
        scores, lone = _read_scores(source, candidates)
    found, (rows, count) = candidates[-1], scores.values.shape

    usual = ["labels", "label"] if source.noun == "array" else ["label", "labels"]
    earlier = [fallback.label_column] if fallback.label_column else []
    label_column = find_column(source, columns.label_column, *earlier, *usual)
    if label_column is None and need_labels:
        raise _no_labels(source, usual[0])
    coded = source.coded(label_column, rows) if label_column else None

    names = found.classes or _stored_names(source, count)
    positive = columns.positive_class
    known = list(known_classes) if known_classes and len(known_classes) == count else None
    named_by_labels = lone and (not names or len(names) == 1)
    if named_by_labels:
        positive = _lone_positive(source, names, positive) or fallback.positive_class
        seen = known or (coded.texts if coded else ())
        names = list(classes.two_classes(seen, positive, str(file)))
    elif lone and names and positive and _positive_index(source, names, positive) == 0:
        raise InputError(
            f"{file}: one score a row belongs to the second of the class_names {some(names)}, "
            f"but --positive-class is {positive!r}; save a column for each class"
        )
    names = names or _assumed_names(file, known, count)
    if len(set(names)) < len(names):
        raise InputError(f"{file}: two classes have the same name, among {some(names)}")

    labels = None
    try:
        labels = _encode_labels(source, coded, names, named_by_labels) if coded else None
    except InputError:
        if need_labels:
            raise
    weights, groups = _weights_and_groups(source, columns, rows) if need_labels else (None, None)
    place = min(map(source.names.index, found.names))
    return Predictions(
        scores={found.kind: scores.values},
        class_names=tuple(names),
        labels=labels,
        weights=weights,
        groups=groups,
        positive_class=1 if lone else _positive_index(source, names, positive),
        others=_other_columns(source, found),
        scores_at=place,
        label_column=label_column,
        score_column=found.names[0] if lone and found.kind == "probs" else None,
    )


@contextmanager
def _naming_rows(source: Source) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise InputError(f"{source.where(error.row)}: {error.problem}") from None


def _candidates(source: Source, columns: Columns, fallback: Columns) -> list[ScoreColumns]:
    chosen = columns.score_column or columns.prob_columns or columns.logit_columns or columns.kind
    saved = [fallback.score_column or "", *fallback.prob_columns, *fallback.logit_columns]
    saved = list(filter(None, saved))
    if not chosen and saved and all(map(source.find, saved)):
        return find_scores(source, replace(fallback, kind=None))
    return find_scores(source, columns)


def _read_scores(source: Source, candidates: list[ScoreColumns]) -> tuple[Scores, bool]:
    """The last candidate's scores, and whether they were a lone column."""
    checked = []
    for found in candidates:
        values = source.numbers(found.names)
        try:
            checked.append(check_scores(**{found.kind: values}))
        except RowError:
            raise
        except InputError as error:
            raise InputError(f"{source.path}: {error}") from None
    first, last = checked[0], checked[-1]

    def agree(rows: slice) -> bool:
        return np.allclose(first.probs(rows), last.probs(rows), rtol=0, atol=_AGREEMENT)

    if first is not last and not (
        first.values.shape == last.values.shape
        and candidates[0].classes == candidates[-1].classes
        and all(arrays.over_blocks(agree, first.values))
    ):
        raise InputError(
            f"{source.path} has both probabilities and logits, and they differ; "
            "choose with --kind probs or --kind logits"
        )
    return last, values.size == len(values)


def _no_labels(source: Source, usual: str) -> InputError:
    if source.path.suffix.lower() == ".npy":
        return InputError(f"{source.path} holds no labels; give them with --labels FILE.npy")
    return InputError(
        f"{source.path} has no {source.noun} {usual!r} with the true classes; "
        f"it has {some(source.names)}. Name it with --label-column"
    )


def _stored_names(source: Source, count: int) -> list[str] | None:
    if source.noun != "array" or not source.find("class_names"):
        return None
    names = as_texts(source.column("class_names"))
    if len(names) != count:
        raise InputError(f"{source.path} has {len(names)} class_names for {count} classes")
    return names


def _assumed_names(file: Path, known: list[str] | None, count: int) -> list[str]:
    """The classes of a file that names none."""
    numbers = list(classes.numbered(count))
    if known and known != numbers and set(known) == set(numbers):
        raise InputError(
            f"{file} does not name its classes, which could be 0, 1, ... or in the calibrator's "
            f"order {some(known)}; save the scores in an .npz file with class_names"
        )
    return known or numbers


def _lone_positive(source: Source, heading: list[str] | None, given: str | None) -> str | None:
    if heading and given and classes.positions([given], heading) != [0]:
        raise InputError(
            f"{source.path}: the scores are headed as class {heading[0]!r}, "
            f"but --positive-class is {given!r}"
        )
    return heading[0] if heading else given


def _positive_index(source: Source, names: list[str], given: str | None) -> int | None:
    if given is None:
        pair = classes.usual_pair(names) if len(names) == 2 else None
        return classes.positions(pair, names)[1] if pair else None
    (place,) = classes.positions([given], names)
    if place is None or len(names) != 2:
        raise InputError(
            f"{source.path}: --positive-class must be one of two classes, "
            f"but is {given!r}, and the classes are {some(names)}"
        )
    return place


def _encode_labels(source: Source, coded: Coded, names: list[str], by_name: bool) -> np.ndarray:
    """Text is a class name. Numbers in an array, or that match no name, count columns from 0."""
    indices = classes.numbered(len(names))
    places = classes.positions(coded.texts, names)
    by_index = classes.positions(coded.texts, indices)
    if coded.are_numbers and not by_name:
        if None not in by_index or None in places:
            places, names = by_index, list(indices)
    elif all(place is None for place in places) and 0 in by_index:
        places = by_index
    labels = np.array([-1 if place is None else place for place in places])[coded.codes]
    if labels.min() >= 0:
        return labels
    row = int(labels.argmin())
    label = coded.texts[coded.codes[row]]
    if classes.is_missing(label):
        problem = "the label is missing"
    elif tuple(names) == indices:
        problem = f"the label {label!r} is not a class in the range 0..{len(names) - 1}"
    else:
        problem = f"the label {label!r} is not one of the classes {some(names)}"
    raise InputError(f"{source.where(row)}: {problem}")


def _weights_and_groups(
    source: Source, columns: Columns, rows: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    weights = groups = None
    if name := find_column(source, columns.weight_column, "sample_weight"):
        with _naming_rows(source):
            weights = check_weights(source.numbers([name]), rows, f"{source.path}: {name}")
    if name := find_column(source, columns.group_column, "groups"):
        texts, groups, _ = source.coded(name, rows)
        if "" in texts:
            row = int(np.argmax(groups == texts.index("")))
            raise InputError(f"{source.where(row)}: the group in {name!r} is missing")
    elif name := source.find("group"):  # as often a grouping to compare as one of related rows
        warnings.warn(
            f"{source.path}: rows count as independent; if {name!r} marks related ones, such as "
            f"one patient's, pass --group-column {name}",
            stacklevel=3,
        )
    return weights, groups


def _other_columns(source: Source, used: ScoreColumns) -> dict[str, Any]:
    """Scores that were not read get a prefix, so that they cannot pass for the new ones."""
    stale = {name for found in standard_scores(source) for name in found.names}
    dropped = {*used.names, "class_names" if source.noun == "array" else None}
    return {
        unused(f"original_{name}", source.names) if name in stale else name: source.column(name)
        for name in source.names
        if name not in dropped
    }
