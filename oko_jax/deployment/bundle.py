"""The file that `oko calibrate` writes. It is a calibrator file, with more in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oko_jax import calibrators, limits, storage
from oko_jax.calibrators import Calibrator, Conformal
from oko_jax.calibrators.priors import check_prior
from oko_jax.deployment.acting import Outcome, Policy, act
from oko_jax.errors import InputError
from oko_jax.predictions import Columns, Predictions, classes, read_predictions
from oko_jax.wording import some

_FIELD = "deployment"
_ONE_NAME = ("label_column", "score_column", "positive_class")
_MANY_NAMES = ("prob_columns", "logit_columns")


@dataclass(frozen=True, eq=False)
class Bundle:
    """A calibrator, with what was learnt from its rows besides.

    `prior` holds their class frequencies, `conformal` their held-out scores for prediction sets,
    and `columns` the options that read their file. A bare calibrator's file has none of these.
    """

    calibrator: Calibrator
    prior: np.ndarray | None = None
    conformal: Conformal | None = None
    columns: Columns = field(default_factory=Columns)
    weighted: bool = False  # the rows had sample weights, which `prior` reflects

    def save(self, path: storage.PathLike) -> None:
        fields, arrays = self.calibrator.to_record()
        fields[_FIELD] = {
            "prior": None if self.prior is None else self.prior.tolist(),
            "weighted": self.weighted,
            "has_sets": self.conformal is not None,
            **{name: getattr(self.columns, name) for name in (*_ONE_NAME, *_MANY_NAMES)},
        }
        arrays |= self.conformal.to_arrays() if self.conformal else {}
        storage.save_record(path, calibrators.KIND, calibrators.VERSION, fields, arrays)

    @classmethod
    def load(cls, path: storage.PathLike) -> "Bundle":
        fields, arrays = storage.load_record(path, calibrators.KIND, calibrators.VERSION)
        calibrator = Calibrator.from_record(fields, arrays, origin=str(path))
        if _FIELD not in fields:
            return cls(calibrator)
        try:
            saved = fields[_FIELD]
            prior = saved["prior"] and check_prior(saved["prior"], calibrator.num_classes)
            conformal = Conformal.from_arrays(arrays) if saved["has_sets"] else None
            return cls(calibrator, prior, conformal, _saved_columns(saved), bool(saved["weighted"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is a damaged calibrator: {error}") from error

    def read(self, path: storage.PathLike, columns: Columns | None = None) -> Predictions:
        """New predictions, which need no labels, read as the calibration file was."""
        known = self.calibrator.class_names
        return read_predictions(
            path, columns, need_labels=False, known_classes=known, fallback=self.columns
        )

    def apply(self, predictions: Predictions, policy: Policy | None = None) -> Outcome:
        """Calibrate and act. The outcome has the classes in the order of `predictions`."""
        ((kind, scores),) = predictions.scores.items()
        limits.check_probabilities(len(scores), scores.shape[1], scores.itemsize, fitting=False)
        order = self._order_of(predictions.class_names)
        prior, conformal = self.prior, self.conformal
        if order is None:
            probs = self.calibrator.predict_proba(**{kind: scores}, dtype=scores.dtype)
        else:
            back = np.argsort(order)
            probs = self.calibrator.predict_proba(**{kind: scores[:, order]}, dtype=scores.dtype)
            probs, prior = probs[:, back], None if prior is None else prior[back]
            conformal = conformal and conformal._replace(labels=order[conformal.labels])
        names, sets_prior = predictions.class_names, prior if self.weighted else None
        outcome = act(probs, names, policy or Policy(), prior, conformal, sets_prior)
        changed = int(np.count_nonzero(outcome.probs.argmax(axis=1) != scores.argmax(axis=1)))
        note = f"The top-1 prediction changed in {changed:,} of {len(scores):,} rows."
        return replace(outcome, notes=[*outcome.notes, note])

    def _order_of(self, names: tuple[str, ...]) -> np.ndarray | None:
        """Where the calibrator's classes stand among `names`; None if they are in order."""
        count = self.calibrator.num_classes
        if len(names) != count:
            raise InputError(
                f"the calibrator was fitted on {count} classes, "
                f"but these predictions have {len(names)}"
            )
        numbers = classes.numbered(count)
        known = self.calibrator.class_names or numbers
        order = classes.positions(known, names)
        if set(order) == set(range(count)):
            return None if order == list(range(count)) else np.array(order)
        if numbers in (known, names):
            return None
        unmatched = [name for name, place in zip(known, order, strict=True) if place is None]
        raise InputError(
            f"the calibrator has the class {some(unmatched or known)}, "
            f"but the classes of these predictions are {some(names)}"
        )


def _saved_columns(saved: Mapping[str, Any]) -> Columns:
    options: dict[str, Any] = {name: saved[name] and str(saved[name]) for name in _ONE_NAME}
    options |= {name: tuple(map(str, saved[name])) for name in _MANY_NAMES}
    return Columns(**options)
