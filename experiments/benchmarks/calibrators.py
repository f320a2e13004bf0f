"""Time each calibrator's fit beside probmetrics, scikit-learn and netcal, and print Markdown.

    python -m experiments.benchmarks.calibrators [--sizes 5000x10 ...] [--methods ts auto ...]

It needs the `bench` extra. Times include input checks. Each peer gets the input form that it
works on, ready made, and both fits are scored by one function in float64.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import tyro
from threadpoolctl import threadpool_limits

from experiments.benchmarks import timing
from experiments.benchmarks.timing import Synthetic, format_seconds, format_size
from oko_jax import calibrators, metrics
from oko_jax.calibrators.linear import MAX_COEFFICIENTS

_MATRIX_METHODS = ("ms", "sms", "dirichlet")
_WITHOUT_PEERS = ("dirichlet", "irm", "irova-ts", "ts-tva", "mcct-i")
_BY_BRIER = ("ets", "irova")
_ON_PROBS = ("ets", "svs", "sms", "irova")  # as their peers are
_LARGE_CELLS = 10**6
_SAME_OBJECTIVE = 1e-7


class Peer(NamedTuple):
    name: str
    fit: Callable[[Synthetic], Any]
    predict: Callable[[Any, Synthetic], np.ndarray]
    dtype: Any = np.float32
    most_cells: float = math.inf  # beyond this it takes too long to run by default


class PeerResult(NamedTuple):
    seconds: float
    name: str
    objective: float


def _probmetrics(name: str) -> Peer:
    def fit(data: Synthetic) -> Any:
        from probmetrics import calibrators as peers

        return getattr(peers, name)().fit(data.probs, data.labels)

    return Peer("probmetrics", fit, lambda fitted, data: fitted.predict_proba(data.probs))


def _probmetrics_on_logits(name: str) -> Peer:
    def logits(data: Synthetic) -> Any:
        import torch
        from probmetrics.distributions import CategoricalLogits

        return CategoricalLogits(torch.from_numpy(data.logits))

    def fit(data: Synthetic) -> Any:
        import torch
        from probmetrics import calibrators as peers

        return getattr(peers, name)().fit_torch(logits(data), torch.from_numpy(data.labels))

    def predict(fitted: Any, data: Synthetic) -> np.ndarray:
        return metrics.softmax(fitted.predict_proba_torch(logits(data)).get_logits().detach())

    return Peer("probmetrics", fit, predict)


def _sklearn_temperature() -> Peer:
    def fit(data: Synthetic) -> Any:
        # The class behind CalibratedClassifierCV, without that wrapper's overhead.
        from sklearn.calibration import _TemperatureScaling

        return _TemperatureScaling().fit(data.logits, data.labels)

    return Peer(
        "scikit-learn", fit, lambda fitted, data: metrics.softmax(data.logits * float(fitted.beta_))
    )


def _sklearn_isotonic() -> Peer:
    def fit(data: Synthetic) -> Any:
        from sklearn.isotonic import IsotonicRegression

        return [
            IsotonicRegression(out_of_bounds="clip").fit(column, data.labels == label)
            for label, column in enumerate(data.probs.T)
        ]

    def predict(curves: Any, data: Synthetic) -> np.ndarray:
        pairs = zip(curves, data.probs.T, strict=True)
        return np.transpose([curve.predict(column) for curve, column in pairs])

    # Given float32, it pools values within 1e-6 of each other, which is another problem.
    return Peer("scikit-learn", fit, predict, float)


def _netcal(module: str, name: str, most_cells: float = math.inf) -> Peer:
    def fit(data: Synthetic) -> Any:
        return getattr(import_module(f"netcal.{module}"), name)().fit(data.probs, data.labels)

    # Given float32, its scaling methods return at once without having fitted anything.
    return Peer("netcal", fit, lambda fitted, data: fitted.transform(data.probs), float, most_cells)


PEERS = {
    "ts": [
        _probmetrics_on_logits("TemperatureScalingCalibrator"),
        _sklearn_temperature(),
        _netcal("scaling", "TemperatureScaling"),
    ],
    "ets": [_probmetrics("ETSCalibrator")],
    "vs": [
        _probmetrics_on_logits("VectorScalingCalibrator")._replace(most_cells=10**7),
        _netcal("scaling", "LogisticCalibration", most_cells=10**5),
    ],
    "ms": [_probmetrics_on_logits("MatrixScalingCalibrator")],
    "svs": [_probmetrics("SVSCalibrator")],
    "sms": [_probmetrics("SMSCalibrator")],
    "irova": [_sklearn_isotonic(), _netcal("binning", "IsotonicRegression")],
}


@dataclass(frozen=True)
class Options:
    sizes: tuple[str, ...] = tuple(f"{rows}x{classes}" for rows, classes in timing.SIZES)
    """Rows x classes."""
    methods: tuple[str, ...] = (*PEERS, "auto", *_WITHOUT_PEERS)
    all_peers: bool = False
    """Also run the peers' vector scaling at the sizes where it is very slow."""
    peers: bool = True
    """Without them, only this project's times and memory are measured."""


def _objective(method: str, probs: np.ndarray, labels: np.ndarray, *fitted: np.ndarray) -> float:
    """What the method minimises; `fitted` is the weights and bias of a penalised one."""
    if method in _BY_BRIER:
        return metrics.brier(probs, labels)
    penalty = 0.0
    if fitted:
        weights, bias = (np.asarray(part, float) for part in fitted)
        rows, classes = probs.shape
        diagonal = weights if weights.ndim == 1 else weights.diagonal()
        others = np.square(weights).sum() - np.square(diagonal).sum()
        squares = np.square(diagonal - 1).sum() + np.square(bias).sum() + (classes - 1) * others
        penalty = squares * classes / rows
    return metrics.nll(probs, labels) + penalty


def _peer_coefficients(method: str, fitted: Any) -> tuple[np.ndarray, ...]:
    if method == "svs":
        return fitted.v_, fitted.b_
    return (fitted.W_[:, :-1], fitted.W_[:, -1]) if method == "sms" else ()


def _run_peer(method: str, peer: Peer, data: Synthetic) -> PeerResult:
    import torch

    peer.fit(timing.synthetic_predictions(200, 3))  # so that no import is timed
    data = data._replace(probs=data.probs.astype(peer.dtype, copy=False))
    fit, cores = partial(peer.fit, data), torch.get_num_threads()
    timings = [timing.time_call(fit, budget=0.5)]
    if data.logits.size <= _LARGE_CELLS:  # where threads can cost a peer more than they save
        with threadpool_limits(1):
            torch.set_num_threads(1)
            timings.append(timing.time_call(fit, budget=0.5))
        torch.set_num_threads(cores)
    seconds, fitted = min(timings, key=lambda result: result.seconds)
    probs = np.asarray(peer.predict(fitted, data), float)
    probs /= probs.sum(axis=1, keepdims=True)
    objective = _objective(method, probs, data.labels, *_peer_coefficients(method, fitted))
    return PeerResult(seconds, peer.name, objective)


def _measure(method: str, data: Synthetic, peers: Callable[[str], list[PeerResult]]) -> list[str]:
    scores: Any = {"probs": data.probs} if method in _ON_PROBS else {"logits": data.logits}
    fit = partial(calibrators.fit, method, labels=data.labels, **scores)
    seconds, fitted = timing.time_call(fit, budget=0.5)
    memory = f"{timing.peak_bytes(fit) / data.logits.nbytes:.1f}x"
    results = peers("svs" if method == "auto" else method)
    if not results:
        return [format_seconds(seconds), "", "", "", "", memory]
    best = min(results)
    name, verdict = f"{best.name} SVS", ""
    if method != "auto":
        coefficients = fitted.steps[-1] if method in ("svs", "sms") else ()
        ours = _objective(method, fitted.predict_proba(**scores), data.labels, *coefficients)
        gap = ours - min(result.objective for result in results)
        name, verdict = best.name, "same" if abs(gap) <= _SAME_OBJECTIVE else f"{gap:+.0e}"
    ratio = f"{best.seconds / seconds:.1f}x"
    return [format_seconds(seconds), name, format_seconds(best.seconds), ratio, verdict, memory]


def _peer_results(data: Synthetic, options: Options, method: str) -> list[PeerResult]:
    cells = 0 if options.all_peers else data.logits.size
    peers = PEERS.get(method, []) if options.peers else []
    return [_run_peer(method, peer, data) for peer in peers if cells <= peer.most_cells]


def _rows(options: Options) -> Iterator[list[str]]:
    for size in options.sizes:
        rows, classes = map(int, size.split("x"))
        data = timing.synthetic_predictions(rows, classes)
        peers = cache(partial(_peer_results, data, options))
        for method in options.methods:
            if method not in _MATRIX_METHODS or classes * (classes + 1) <= MAX_COEFFICIENTS:
                measured = _measure(method, data, peers)
                yield [format_size(rows, classes), f"`{method}`", *measured]


def main() -> None:
    options = tyro.cli(Options, description=__doc__)
    warnings.filterwarnings("ignore", category=UserWarning)
    header = ["Size", "Method", "Fit", "Fastest peer", "Its fit", "Speed-up", "Objective", "Memory"]
    timing.print_markdown(header, _rows(options))


if __name__ == "__main__":
    main()
