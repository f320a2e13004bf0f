"""The predictions that a study runs on: files, the runs of an `oko` study, or digits."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from oko_jax import calibrators, metrics
from oko_jax.csv_files import open_csv
from oko_jax.data import Examples, load_dataset, split_for_study
from oko_jax.errors import InputError
from oko_jax.predictions import Columns, read_predictions
from oko_jax.wording import some

MIN_ROWS = 20
Scores = dict[str, Any]  # {"probs": [N, C]} or {"logits": [N, C]}, passed on as keywords


class SourceModel(NamedTuple):
    """The model behind a source, and the examples that the source's rows are about."""

    examples: Examples
    score: Callable[[np.ndarray], Scores]


@dataclass(frozen=True, eq=False)
class Source:
    """One model's predictions on labelled rows that it was not trained on."""

    name: str
    scores: Scores
    labels: np.ndarray
    class_names: tuple[str, ...]
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    load_classifier: Callable[[], SourceModel] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def probs(self) -> np.ndarray:
        if "probs" in self.scores:
            return self.scores["probs"]
        return metrics.softmax(self.scores["logits"])

    def take(self, rows: np.ndarray) -> Self:
        weights, groups = (None if a is None else a[rows] for a in (self.weights, self.groups))
        scores = {kind: values[rows] for kind, values in self.scores.items()}
        return type(self)(self.name, scores, self.labels[rows], self.class_names, weights, groups)

    def fit(self, name: str, **options: Any) -> calibrators.Calibrator | None:
        """The calibrator fitted on these rows; None, with a warning, if it does not suit them."""
        rows = {"labels": self.labels, "sample_weight": self.weights, **self.scores}
        try:
            return calibrators.fit(name, class_names=self.class_names, **rows, **options)
        except InputError as error:
            warnings.warn(f"{name} is left out: {error}", stacklevel=2)
            return None

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a calibration half and an evaluation half, shuffled. Groups stay whole."""
        rng = np.random.default_rng(seed)
        units = np.arange(len(self)) if self.groups is None else self.groups
        units = np.unique(units, return_inverse=True)[1]
        if not units.any():
            raise InputError(f"{self.name}: all rows are in one group, so none can be held out")
        places = rng.permutation(units.max() + 1)[units]
        cuts = np.cumsum(np.bincount(places))[:-1]
        cut = cuts[np.abs(cuts - len(self) // 2).argmin()]
        order = np.argsort(places, kind="stable")
        return order[:cut], order[cut:]


def load_sources(
    paths: Sequence[Path], runs: Sequence[str] = (), columns: Columns | None = None
) -> list[Source]:
    """One source for each predictions file, and for each chosen run of each study's folder.

    `runs` are names or patterns such as `oko*`; without any, a study gives the runs of its first
    seed. Without paths, the sources are two scikit-learn models on digits, trained now.
    """
    if runs and not any(path.is_dir() for path in paths):
        raise InputError("--runs chooses among a finished study's runs, but no study was given")
    if not paths:
        return list(_digits_sources())
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"a path is given twice among {some([str(path) for path in paths])}")
    found = [
        (path, source)
        for path in paths
        for source in (
            _study_sources(path, runs) if path.is_dir() else [read_source(path, columns)]
        )
    ]
    uses = Counter(source.name for _, source in found)

    def unambiguous(path: Path, source: Source) -> Source:
        full_name = str(path / source.name if path.is_dir() else path)
        return source if uses[source.name] == 1 else replace(source, name=full_name)

    return [unambiguous(path, source) for path, source in found]


def read_source(file: Path, columns: Columns | None = None) -> Source:
    found = read_predictions(file, columns)
    assert found.labels is not None
    if len(found.labels) < MIN_ROWS:
        raise InputError(f"{file} has {len(found.labels)} rows; a study needs at least {MIN_ROWS}")
    return Source(
        file.stem, found.scores, found.labels, found.class_names, found.weights, found.groups
    )


def _study_sources(folder: Path, patterns: Sequence[str]) -> Iterator[Source]:
    if not (folder / "results.csv").is_file() or not (folder / "runs").is_dir():
        raise InputError(f"{folder} is not a finished `oko` study: it needs results.csv and runs/")
    table = open_csv(folder / "results.csv", expected=("run",))
    rows = table.read()
    names = [str(name) for name in rows.text(table.require("run"))]
    if not names:
        raise InputError(f"{folder} has no finished runs")
    if patterns:
        chosen = [name for name in names if any(fnmatchcase(name, each) for each in patterns)]
    else:
        seeds = rows.text(table.require("seed"))
        chosen = [name for name, seed in zip(names, seeds, strict=True) if seed == seeds[0]]
    if not chosen:
        raise InputError(f"no run of {folder} matches {some(patterns)}; it has {some(names)}")
    for name in chosen:
        run = folder / "runs" / name
        source = read_source(run / "predictions.npz")
        yield replace(source, name=name, load_classifier=partial(_trained_classifier, run))


def _trained_classifier(folder: Path) -> SourceModel:
    from oko_jax.training.runs import load_run  # imports JAX, which only a shift needs

    run = load_run(folder)
    test = _test_set(run.dataset, **run.record["reading"])
    return SourceModel(test, lambda images: {"logits": np.asarray(run.logits(images))})


@lru_cache(maxsize=1)  # a study's runs follow one another by data set
def _test_set(dataset: str, **reading: Any) -> Examples:
    return split_for_study(load_dataset(dataset, **reading))[2]


def _digits_sources() -> Iterator[Source]:
    """An overconfident and an underconfident model, trained on a sixth of the digits."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import Pipeline, make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    digits = load_dataset("digits")
    in_training = np.arange(len(digits.train)) % 6 == 0
    train, test = digits.train.take(in_training), digits.train.take(~in_training)
    models = {
        "digits-logistic": LogisticRegression(max_iter=1000),
        "digits-forest": RandomForestClassifier(random_state=0),
    }

    def source(name: str, model: Pipeline) -> Source:
        classifier = SourceModel(test, lambda images: {"probs": model.predict_proba(images)})
        scores = classifier.score(test.inputs)
        return Source(
            name, scores, test.labels, digits.class_names, load_classifier=lambda: classifier
        )

    # Large inputs weaken the logistic model's penalty, which makes it overconfident.
    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1) / 8)
    for name, model in models.items():
        yield source(name, make_pipeline(flatten, model).fit(train.inputs, train.labels))
