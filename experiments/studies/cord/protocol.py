"""The CORD paper's protocol: fit on half of the rows, and score each repair on the others."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.studies.cord.shift import Shift, held_out
from experiments.studies.posthoc.sources import Source
from oko_jax import arrays, calibrators, metrics
from oko_jax.calibrators.cord import Cord, fit_cord, independent_repair, minimal_repair

Row = dict[str, Any]

COMPARED = ("ece", "nll", "brier")
SHARES = tuple(tenths / 10 for tenths in range(1, 10))


class Fitted(NamedTuple):
    calibrator: calibrators.Calibrator
    cord: Cord

    def outputs(self, source: Source, ablations: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        direct = self.calibrator.predict_proba(**source.scores)
        yield "direct", direct
        yield "cord", self.cord.repair(source.probs, direct)
        if ablations:
            yield "minimal", minimal_repair(source.probs, direct)
            yield "independent", independent_repair(source.probs, direct)


def needs_repair(name: str) -> bool:
    """`auto` is apart from the published calibrators: it decides on repair by itself."""
    return name != "auto" and name not in calibrators.KEEPS_TOP1


class Split:
    """One source cut in two, with the calibrators fitted on its calibration half."""

    def __init__(self, source: Source, names: Sequence[str], seed: int) -> None:
        self.source, self.seed = source, seed
        self.calibration_rows, self.evaluation_rows = source.split(seed)
        self.evaluation = source.take(self.evaluation_rows)
        self.fitted = _fit_all(names, source.take(self.calibration_rows))
        self.repairable = {name: fit for name, fit in self.fitted.items() if needs_repair(name)}
        # Patching is not among the paper's calibrators. It is slow, and its overfitting would
        # swamp their means in CORD's favour.
        in_paper = {name: fit for name, fit in self.repairable.items() if name != "patching"}
        self.averaged = in_paper or self.repairable

    def clean(self) -> Iterator[Row]:
        original = _scores(self.evaluation.probs, self.evaluation)
        yield self._setting() | {"calibrator": "uncalibrated", "repair": "direct"} | original
        yield from _score_all(self.fitted, self.evaluation, self._setting(), ablations=True)

    def smaller(self) -> Iterator[Row]:
        """Refit both stages on nested parts of the calibration half."""
        for share in SHARES:
            rows = self.calibration_rows[: max(2, round(share * len(self.calibration_rows)))]
            fitted = _fit_all(list(self.averaged), self.source.take(rows))
            setting = self._setting() | {"calibration_share": share, "calibration_rows": len(rows)}
            yield from _score_all(fitted, self.evaluation, setting)

    def shifted(self, shift: Shift) -> Iterator[Row]:
        """Score what was fitted on clean rows at each severity."""
        for severity, level in enumerate(shift.levels, start=1):
            rows = held_out(level, self.source, self.evaluation_rows)
            yield from _score_all(self.averaged, rows, self._setting() | {"severity": severity})

    def intervals(self, comparisons: int) -> Iterator[Row]:
        """Direct minus repaired, over resamples of the evaluation rows."""
        rows = self.evaluation
        for name, fitted in self.repairable.items():
            outputs = dict(fitted.outputs(rows))
            intervals = metrics.paired_bootstrap(
                outputs["direct"],
                outputs["cord"],
                rows.labels,
                COMPARED,
                comparisons=comparisons,
                groups=rows.groups,
                sample_weight=rows.weights,
                seed=self.seed,
            )
            for metric, interval in intervals.items():
                yield {
                    "source": rows.name,
                    "calibrator": name,
                    "metric": metric,
                } | interval._asdict()

    def _setting(self) -> Row:
        return {
            "source": self.source.name,
            "split": self.seed,
            "calibration_share": 1.0,
            "calibration_rows": len(self.calibration_rows),
            "severity": 0,
        }


def _fit_all(names: Sequence[str], rows: Source) -> dict[str, Fitted]:
    fitted = {}
    for name in names:
        if calibrator := rows.fit(name):
            direct = calibrator.predict_proba(**rows.scores)
            fitted[name] = Fitted(calibrator, fit_cord(rows.probs, direct, rows.weights))
    return fitted


def _score_all(
    fits: Mapping[str, Fitted], rows: Source, setting: Row, ablations: bool = False
) -> Iterator[Row]:
    top = arrays.row_argmax(rows.probs)
    for name, fitted in fits.items():
        confidences = {}
        for repair, probs in fitted.outputs(rows, ablations and needs_repair(name)):
            confidences[repair] = arrays.weighted_mean(
                arrays.take_columns(probs, top), rows.weights
            )
            gap = abs(confidences[repair] - confidences["direct"])
            yield {
                **setting,
                "calibrator": name,
                "repair": repair,
                **_scores(probs, rows),
                "confidence_gap": None if repair == "direct" else gap,
                "eta": fitted.cord.eta if repair == "cord" else None,
            }


def _scores(probs: np.ndarray, rows: Source) -> Row:
    labels, weights = rows.labels, rows.weights
    changed = metrics.tpcr_split(rows.probs, probs, labels, sample_weight=weights)
    return {
        "accuracy": metrics.accuracy(probs, labels, sample_weight=weights),
        "ece": metrics.ece(probs, labels, sample_weight=weights),
        "ece_mass": metrics.ece(probs, labels, strategy="mass", sample_weight=weights),
        "smooth_ece": metrics.smooth_ece(probs, labels, sample_weight=weights),
        "nll": metrics.nll(probs, labels, sample_weight=weights),
        "brier": metrics.brier(probs, labels, sample_weight=weights),
        "tpcr": sum(changed),
        **changed._asdict(),
    }
