"""Each calibrator beside probmetrics, scikit-learn and netcal.

Each peer gets the input form that it works on, ready made. Both fits are scored by one function in
float64, and a row gets a note if its loss is above a peer's.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks.cases import Case, Rival, baseline, limit
from experiments.benchmarks.inputs import Scored, Synthetic, scored_inputs, synthetic_predictions
from experiments.benchmarks.timing import Call
from oko_jax import calibrators, metrics
from oko_jax.calibrators.linear import MAX_COEFFICIENTS

_MATRIX_METHODS = ("ms", "sms", "dirichlet")
_BY_BRIER = ("ets", "irova")
_ON_PROBS = ("ets", "svs", "sms", "irova")  # as their peers are
_APPLIED = ("ts", "svs", "irova")
_SHORTENED: dict[str, dict[str, Any]] = {"adats": {"epochs": 2}, "patching": {"max_rounds": 5}}
_MOST_ROWS = {"adats": 5_000, "patching": 100_000}
_MOST_CELLS_IF_SHORTENED = 10**6
_SAME_OBJECTIVE = 1e-6


class Peer(NamedTuple):
    name: str
    fit: Callable[[Synthetic], Any]
    predict: Callable[[Any, Synthetic], np.ndarray]
    dtype: Any = None  # the only one in which it solves the same problem
    most_cells: float = math.inf  # beyond this it takes too long to run by default

    def arrays(self, data: Scored) -> Synthetic:
        return data.arrays._replace(probs=data.probs.astype(self.dtype or data.dtype, copy=False))

    def fitting(self, data: Scored) -> Call:
        self.fit(synthetic_predictions(200, 3))  # so that no import is timed
        return partial(self.fit, self.arrays(data))

    def applying(self, data: Scored) -> Call:
        arrays = self.arrays(data)
        return partial(self.predict, self.fit(_first_rows(arrays)), arrays)


def _first_rows(arrays: Synthetic) -> Synthetic:
    """Enough to fit a calibrator whose predictions are to be timed."""
    return Synthetic(*(part[:5000] for part in arrays))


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
        return fitted.predict_proba_torch(logits(data)).get_probs().detach().numpy()

    return Peer("probmetrics", fit, predict)


def _sklearn_temperature() -> Peer:
    def fit(data: Synthetic) -> Any:
        # The class behind CalibratedClassifierCV, without that wrapper's overhead.
        from sklearn.calibration import _TemperatureScaling

        return _TemperatureScaling().fit(data.logits, data.labels)

    return Peer("scikit-learn", fit, lambda fitted, data: fitted.predict(data.logits))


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


def _scores(method: str, data: Scored | Synthetic) -> dict[str, Any]:
    return {"probs": data.probs} if method in _ON_PROBS else {"logits": data.logits}


def _fitting(method: str, data: Scored | Synthetic) -> Call:
    options = _scores(method, data) | _SHORTENED.get(method, {})
    return partial(calibrators.fit, method, labels=data.labels, **options)


def _applying(method: str, data: Scored) -> Call:
    fitted = _fitting(method, _first_rows(data.arrays))()
    return partial(fitted.predict_proba, **_scores(method, data), dtype=data.dtype)


def _compare_losses(
    method: str, peers: Mapping[Rival, Peer], data: Scored, fitted: Any, theirs: Mapping[Rival, Any]
) -> str:
    coefficients = fitted.steps[-1] if method in ("svs", "sms") else ()
    ours = _objective(
        method, fitted.predict_proba(**_scores(method, data)), data.labels, *coefficients
    )
    notes = []
    for rival in theirs.keys() & peers.keys():
        peer, fit = peers[rival], theirs[rival]
        probs = np.asarray(peer.predict(fit, peer.arrays(data)), float)
        if probs.ndim == 2:  # netcal gives two classes one column
            probs /= probs.sum(axis=1, keepdims=True)
        gap = ours - _objective(method, probs, data.labels, *_peer_coefficients(method, fit))
        if gap > _SAME_OBJECTIVE:
            notes.append(f"the loss is {gap:.0e} above {peer.name}'s")
    return "; ".join(notes)


def _saving_and_loading(data: Scored) -> Call:
    fitted, path = _fitting("irova", data)(), data.folder / "model.cal"
    return lambda: (fitted.save(path), calibrators.load(path))


def _interpolating(data: Scored) -> Call:
    curves = _fitting("irova", _first_rows(data.arrays))().steps[-1]
    knots, levels = (np.split(part, curves.ends[:-1]) for part in (curves.knots, curves.levels))
    columns = np.ascontiguousarray(data.probs.T, float)
    return lambda: [np.interp(*curve) for curve in zip(columns, knots, levels, strict=True)]


_SOFTMAX = baseline("`softmax`", lambda data: partial(metrics.softmax, data.logits))
_TEMPERATURE = baseline("fitting `ts`", partial(_fitting, "ts"))
_ISOTONIC = baseline("fitting `irova`", partial(_fitting, "irova"))


def cases(data: Scored, all_peers: bool = False) -> Iterator[Case]:
    cells = data.rows * data.classes
    for method in calibrators.NAMES:
        if method in _MATRIX_METHODS and data.classes * (data.classes + 1) > MAX_COEFFICIENTS:
            continue
        if method in _SHORTENED and (
            cells > _MOST_CELLS_IF_SHORTENED or data.rows > _MOST_ROWS[method]
        ):
            continue
        peers = {
            Rival(peer.name, peer.fitting): peer
            for peer in PEERS.get(method, [])
            if all_peers or cells <= peer.most_cells
        }
        rivals = [*peers, _SOFTMAX if method in ("ts", "none") else _TEMPERATURE]
        if method == "auto":  # it fits that calibrator among others, several times
            rivals.insert(0, baseline("probmetrics' `svs`", PEERS["svs"][0].fitting))
        settings = "".join(f", {k}={v}" for k, v in _SHORTENED.get(method, {}).items())
        check = partial(_compare_losses, method, peers) if peers else None
        yield Case(f"`fit` `{method}`{settings}", data, partial(_fitting, method), rivals, check)
    for method in _APPLIED:
        rivals = [Rival(peer.name, peer.applying) for peer in PEERS[method]]
        ours = partial(_applying, method)
        yield Case(f"`predict_proba` of `{method}`", data, ours, [*rivals, _SOFTMAX])
    yield Case("`save` and `load` of `irova`", data, _saving_and_loading, [_ISOTONIC])
    yield limit("`np.interp` of each column, one core", data, _interpolating)


def main(all_peers: bool = False) -> Iterator[Case]:
    """Fitting every calibrator, and applying three.

    Args:
        all_peers: also run the peers' vector scaling at the sizes where it takes minutes.
    """
    for data in scored_inputs():
        yield from cases(data, all_peers)
