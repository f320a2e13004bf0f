"""The fitted model: fold networks, their preprocessing and their calibration."""

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from oko_jax import calibrators
from oko_jax.classifier.calibration import Calibration
from oko_jax.classifier.design import Design
from oko_jax.data import InputForm, TableEncoder
from oko_jax.data.table_encoder import unseen_categories
from oko_jax.errors import InputError
from oko_jax.open_set import Detector
from oko_jax.training import Trainer
from oko_jax.training.model import Model, evaluate
from oko_jax.wording import some


@dataclass(frozen=True, eq=False)
class Member:
    model: Model
    table_encoder: TableEncoder | None
    detector: Detector | None  # if it was trained with unlabelled data

    @classmethod
    def of(
        cls,
        trainer: Trainer,
        variables: dict[str, Any],
        input_shape: tuple[int, ...],
        table_encoder: TableEncoder | None,
        detector_arrays: dict[str, np.ndarray] | None,
    ) -> "Member":
        detector = (
            Detector.from_arrays(detector_arrays, trainer.method) if detector_arrays else None
        )
        return cls(trainer.model(variables, input_shape), table_encoder, detector)

    def logits(self, inputs: Any) -> np.ndarray:
        return self.model.logits(self._encoded(inputs))

    def unknown(self, inputs: Any) -> tuple[np.ndarray, float]:
        """Unknown-class scores, and the threshold above which they are flagged."""
        if self.detector is None:
            raise InputError("only a model that was trained with unlabelled data flags unknowns")
        scores = self.detector.scores(self.model, self._encoded(inputs))
        return scores, self.detector.threshold

    def flags(self, inputs: Any) -> np.ndarray:
        return np.greater(*self.unknown(inputs))

    def _encoded(self, inputs: Any) -> np.ndarray:
        return self.table_encoder.transform(inputs) if self.table_encoder else inputs


class PoolSummary(NamedTuple):
    """The unlabelled data that a model learnt from."""

    size: int
    flagged: float  # its share that looks unknown
    false_alarms: float  # the share of held-out labelled rows that do


class Unknown(NamedTuple):
    score: np.ndarray  # [N] in [0, 1], higher for an input of none of the classes
    flagged: np.ndarray  # [N] bool


class OutOfFold(NamedTuple):
    """Training rows as predicted by a network, and a calibration, that never saw them."""

    rows: np.ndarray  # positions in the training data
    probs: np.ndarray  # for equally frequent classes
    labels: np.ndarray
    units: np.ndarray  # equal for related or identical rows


@dataclass(frozen=True, eq=False)
class Ensemble:
    design: Design
    form: InputForm
    class_names: tuple[str, ...]
    counts: np.ndarray  # training examples of each class
    members: list[Member]
    calibration: Calibration
    held_out: OutOfFold
    pool: PoolSummary | None = None
    _columns_warned_of: set[str] = field(default_factory=set, init=False, repr=False)

    def probs(self, inputs: Any, prior: np.ndarray) -> np.ndarray:
        return self.probs_of_features(self.features(inputs), prior)

    def unknown(self, inputs: Any) -> Unknown:
        return self.unknown_of_features(self.features(inputs))

    def held_out_probs(self, prior: np.ndarray) -> np.ndarray:
        """The held-out rows under `prior`. If that is the training frequencies, a row does not
        count towards its own class's, which would flatter it; equal counts were set by design.
        """
        probs, labels, counts = self.held_out.probs.copy(), self.held_out.labels, self.counts
        if np.ptp(counts) and np.allclose(prior, counts / counts.sum()):
            probs[np.arange(len(labels)), labels] *= 1 - 1 / counts[labels]
        return shift(probs / probs.sum(axis=1, keepdims=True), prior)

    def features(self, inputs: Any) -> Any:
        """What the members read: a frozen backbone's features, or else the inputs."""
        self.warn_of_unseen_categories(inputs)
        backbone = self.design.frozen_backbone
        return evaluate(backbone, self.design.backbone_variables, inputs) if backbone else inputs

    def warn_of_unseen_categories(self, inputs: Any) -> None:
        """Once for each column, however many batches follow."""
        encoders = [member.table_encoder for member in self.members if member.table_encoder]
        for name, values in unseen_categories(encoders, inputs).items():
            if name not in self._columns_warned_of:
                self._columns_warned_of.add(name)
                warnings.warn(
                    f"column {name!r} holds {some((v or '(empty)' for v in values), 3)}, which "
                    "training saw never or too seldom; such values count as none of its categories",
                    stacklevel=2,
                )

    def probs_of_features(self, features: Any, prior: np.ndarray) -> np.ndarray:
        logits = np.mean([member.logits(features) for member in self.members], axis=0)
        return shift(self.calibration.probs(logits), prior)

    def unknown_of_features(self, features: Any) -> Unknown:
        scores, thresholds = zip(*(m.unknown(features) for m in self.members), strict=True)
        score = np.mean(scores, axis=0)
        return Unknown(score, score > np.mean(thresholds))


def shift(probs: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """From equally frequent classes to the frequencies `prior`."""
    return calibrators.shift_prior(probs, np.ones(len(prior)), prior)
