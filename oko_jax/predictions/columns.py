"""Which columns of a predictions file hold what. Names declare it; values are never a clue."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from oko_jax.errors import InputError
from oko_jax.predictions.sources import Source
from oko_jax.wording import some

Kind = Literal["probs", "logits"]

_WORDS: dict[Kind, str] = {
    "probs": "probs?|probas?|probability|probabilities",
    "logits": "logits?",
}
# pandas and R turn "prob cat" into "prob.cat"; a spreadsheet's author may type either.
_PREFIXED = {"probs": re.compile("(?is)prob[_. ](.+)"), "logits": re.compile("(?is)logit[_. ](.+)")}


@dataclass(frozen=True)
class Columns:
    """How to read a predictions file. In an .npz file, the names are those of arrays."""

    label_column: str | None = None
    """The true classes; by default `label` or `labels`."""
    score_column: str | None = None
    """For two classes: one column with the probability of the positive class."""
    positive_class: str | None = None
    """For two classes: the one that is scored; by default 1, true or yes."""
    prob_columns: tuple[str, ...] = ()
    """One column of probabilities for each class, named after it; by default `prob_<class>`."""
    logit_columns: tuple[str, ...] = ()
    """Likewise for logits, or one column of log-odds; by default `logit_<class>`."""
    weight_column: str | None = None
    """Sample weights; by default `sample_weight`, if there is one."""
    group_column: str | None = None
    """Marks related rows, such as one patient's; by default `groups`, if there is one."""
    kind: Kind | None = None
    """What an .npy file holds, or which to read from a file that has both."""
    labels: Path | None = None
    """An .npy file of labels, for scores in an .npy or .npz file."""

    def expected_names(self) -> list[str]:
        """What tells a CSV file's header from a title above it."""
        given = [self.label_column, self.score_column, *self.prob_columns, *self.logit_columns]
        return ["label", "labels", "prob_*", "logit_*", *filter(None, given)]


class ScoreColumns(NamedTuple):
    """`classes` is None where the columns' names do not say which class each one is."""

    kind: Kind
    names: list[str]
    classes: list[str] | None


def kind_in_name(path: Path) -> Kind | None:
    """The kind that a name such as `test_logits.npy` declares."""
    words = re.findall("[a-z]+", path.stem.lower())
    kinds = [kind for kind in _WORDS if any(re.fullmatch(_WORDS[kind], word) for word in words)]
    return kinds[0] if len(kinds) == 1 and "log" not in words else None


def standard_scores(source: Source) -> list[ScoreColumns]:
    """The probabilities and the logits that have the usual names."""
    found = []
    for kind in _WORDS:
        by_class = [name for name in source.names if _class_in(name, kind)]
        whole = list(filter(re.compile(_WORDS[kind], re.IGNORECASE).fullmatch, source.names))
        if whole and (source.noun == "array" or not by_class):
            found.append(ScoreColumns(kind, whole[:1], None))
        elif by_class:
            found.append(ScoreColumns(kind, by_class, [_class_in(name, kind) for name in by_class]))
    return found


def find_scores(source: Source, columns: Columns) -> list[ScoreColumns]:
    """The columns to read: one entry, or two if the file has both kinds and none was chosen."""
    choices: list[tuple[Kind, Sequence[str]]] = [
        ("probs", [columns.score_column] if columns.score_column else []),
        ("probs", columns.prob_columns),
        ("logits", columns.logit_columns),
    ]
    given = [(kind, names) for kind, names in choices if names]
    if len(given) > 1:
        raise InputError("give only one of --score-column, --prob-columns and --logit-columns")
    if given:
        kind, names = given[0]
        if columns.kind not in (None, kind):
            raise InputError(f"--kind {columns.kind} contradicts the option that names the {kind}")
        return [_named_scores(source, kind, names)]
    if found := [each for each in standard_scores(source) if columns.kind in (None, each.kind)]:
        return found
    if source.path.suffix.lower() == ".npy":
        raise InputError(f"{source.path}: say what it holds, with --kind probs or --kind logits")
    usual = "probs or logits" if source.noun == "array" else "prob_<class> or logit_<class>"
    raise InputError(
        f"{source.path} has no {source.noun} of {columns.kind or 'scores'} named {usual}; "
        f"it has {some(source.names)}. "
        "Name the scores with --score-column, --prob-columns or --logit-columns"
    )


def find_column(source: Source, given: str | None, *usual: str) -> str | None:
    """The column that the user named, which must exist, or else one with a usual name."""
    if given is None:
        return next(filter(None, map(source.find, usual)), None)
    return _require(source, given)


def unused(name: str, taken: Collection[str | None]) -> str:
    """`name`, with a number if need be: a new column never replaces one of the user's."""
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(free for free in (name, *numbered) if free not in taken)


def _named_scores(source: Source, kind: Kind, given: Sequence[str]) -> ScoreColumns:
    # `oko apply` turns a column `cat` into `prob_cat`; the same options then read its output.
    written = {name: source.find(f"prob_{name}") for name in given if kind == "probs"}
    names = [source.find(name) or written.get(name) or _require(source, name) for name in given]
    if len(set(names)) < len(names):
        raise InputError(f"a score {source.noun} is named twice: {some(given)}")
    classes = [_class_in(name, kind) for name in names]
    if all(classes):
        return ScoreColumns(kind, names, classes)
    return ScoreColumns(kind, names, names if len(names) > 1 else None)


def _class_in(name: str, kind: Kind) -> str:
    prefixed = _PREFIXED[kind].fullmatch(name)
    return prefixed[1].strip() if prefixed else ""


def _require(source: Source, name: str) -> str:
    found = source.find(name)
    if found is None:
        raise InputError(
            f"{source.path} has no {source.noun} {name!r}; it has {some(source.names, 20)}"
        )
    return found
