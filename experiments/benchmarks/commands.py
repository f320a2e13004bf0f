"""The commands and studies as a user runs them: each in a new process.

A first run finds nothing compiled, and later ones find the compilation cache.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from experiments.benchmarks.cases import Case, Prepare, Rival, baseline
from experiments.benchmarks.inputs import Input, Photographs, Scored, Table
from experiments.benchmarks.timing import Call, run_python

_OKO = "from oko_jax.cli import main; main()"
_STUDY = "import sys; from experiments.run import main; main(sys.argv[1:])"
_READ = """
import sys, numpy as np
if sys.argv[1].endswith(".csv"):
    import pandas as pd
    table = pd.read_csv(sys.argv[1])
    probs, labels = table.filter(like="prob_").to_numpy(), table["label"].to_numpy()
else:
    arrays = np.load(sys.argv[1])
    probs, labels = arrays["probs"], arrays["labels"]
"""
_SCORE = """
from sklearn import calibration, metrics
classes, hits = np.arange(probs.shape[1]), probs.argmax(axis=1) == labels
print(hits.mean(), metrics.log_loss(labels, probs, labels=classes))
print(metrics.brier_score_loss(labels, probs, labels=classes))
curve = calibration.calibration_curve(hits, probs.max(axis=1).clip(max=1), n_bins=15)
"""
_DRAW = """
from matplotlib.figure import Figure
figure = Figure()
figure.add_subplot().plot(*curve)
figure.savefig("peer.svg")
"""
_FIT = """
from sklearn.calibration import _TemperatureScaling
print(_TemperatureScaling().fit(np.log(probs.clip(1e-12)), labels).beta_)
"""
_APPLY = """
probs = probs ** 0.5
probs /= probs.sum(axis=1, keepdims=True)
if sys.argv[1].endswith(".csv"):
    import pyarrow, pyarrow.csv
    table[table.filter(like="prob_").columns] = probs
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table), "peer.csv")
else:
    np.savez("peer.npz", probs=probs, labels=labels)
"""
_STUDIES = {
    "oko": "--methods oko-pooled vanilla --train-sizes 100 --distributions uniform --seeds 0"
    " --steps 100",
    "open-set": "--methods calimatch-plus --seeds 0 --steps 100",
    "cord": "--calibrators ts irova --splits 1 --no-sweep",
    "utility": "--calibrators ts irova --splits 1 --utilities 100 --draws 5 --rounds 5",
}


class Digits(Input):
    def __str__(self) -> str:
        return "digits"


def _python(code: str, arguments: Callable[[Any], Sequence[object]] = lambda _: ()) -> Prepare:
    return lambda data: partial(run_python, code, *arguments(data), folder=data.folder)


def _script(name: str, code: str) -> Rival:
    """What a user would write instead. It does less than the command, so it is no peer."""
    return baseline(name, _python(_READ + code, lambda data: [data.file]))


def _oko(line: str, after: Prepare | None = None, made: str = "") -> Prepare:
    """`oko` with this line, where {} is the input's file; first `after`, unless `made` exists."""

    def prepare(data: Any) -> Call:
        if after and not (data.folder / made).exists():
            after(data)()
        return _python(_OKO, lambda data: [w.format(data.file) for w in line.split()])(data)

    return prepare


_CALIBRATE = _oko("calibrate {} --out model.cal --overwrite")
_TRAIN = _oko("train {} --out model --overwrite")
_START_JAX = baseline("importing JAX, Flax and Optax", _python("import jax, flax.linen, optax"))


def post_hoc_cases(data: Scored) -> Iterator[Case]:
    report = _oko("audit {} --report page.html --overwrite")
    apply = _oko(
        f"apply model.cal {{}} --out out{data.suffix} --overwrite", _CALIBRATE, "model.cal"
    )
    yield Case("`oko audit`", data, _oko("audit {}"), [_script("four scores", _SCORE)])
    yield Case("`oko audit --report`", data, report, [_script("and one figure", _SCORE + _DRAW)])
    yield Case("`oko calibrate`", data, _CALIBRATE, [_script("one temperature", _FIT)])
    yield Case("`oko apply`", data, apply, [_script("applying it", _APPLY)])


def post_hoc() -> Iterator[Case]:
    """`oko audit`, `calibrate` and `apply`, beside short scripts on pandas and scikit-learn."""
    small = Scored(10_000, 10, suffix=".npz")
    for module in ("metrics", "calibrators"):
        peer = "sklearn.metrics" if module == "metrics" else "sklearn.calibration"
        rival = Rival("scikit-learn", _python(f"import {peer}"))
        yield Case(f"importing `{module}`", small, _python(f"import oko_jax.{module}"), [rival])
    yield from post_hoc_cases(small)
    yield from post_hoc_cases(Scored(10_000, 10, suffix=".csv"))
    yield from post_hoc_cases(Scored(1_000_000, 10, suffix=".csv"))
    yield from post_hoc_cases(Scored(25_000, 1_000, suffix=".npz"))


def _training_cases(to_train: Table | Photographs, to_predict: Table | Photographs) -> list[Case]:
    def predicting(_: Any) -> Call:
        if not (model := to_train.folder / "model").exists():
            _TRAIN(to_train)()
        arguments = ["predict", model, to_predict.file, "--out", "out.csv", "--overwrite"]
        return _python(_OKO, lambda _: arguments)(to_predict)

    return [
        Case("`oko train`", to_train, _TRAIN, [_START_JAX]),
        Case("`oko predict`", to_predict, predicting, [_START_JAX]),
    ]


def train() -> Iterator[Case]:
    """`oko train` and `oko predict` on tables."""
    small = Table(1_500)
    yield from _training_cases(small, small)
    yield _training_cases(small, Table(1_000_000))[1]
    pool = Table(3_000)

    def with_pool(_: Table) -> Call:
        arguments = [
            "train",
            small.file,
            "--unlabelled",
            pool.file,
            "--out",
            "model",
            "--overwrite",
        ]
        return _python(_OKO, lambda _: arguments)(pool)

    yield Case("`oko train --unlabelled`, 3,000 more rows", small, with_pool, [_START_JAX])


def scaling() -> Iterator[Case]:
    """`oko train` and `oko predict` at a usual size and at ten times it."""
    for factor in (1, 10):
        yield from _training_cases(Table(1_500 * factor), Table(200_000 * factor))
    for factor in (1, 10):
        photographs = Photographs(400 * factor, (640, 480))
        yield from _training_cases(photographs, photographs)


def studies() -> Iterator[Case]:
    """Each study at about its smallest, where starting and compiling take most of the time."""

    def prepare(study: str, data: Digits) -> Call:
        def run() -> Any:
            shutil.rmtree(data.folder / "out", ignore_errors=True)  # or it would be resumed
            arguments = [study, *_STUDIES[study].split(), "--out", "out"]
            return run_python(_STUDY, *arguments, folder=data.folder)

        return run

    for study in _STUDIES:
        yield Case(f"the `{study}` study", Digits(), partial(prepare, study), [_START_JAX])
