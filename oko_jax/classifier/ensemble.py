"""The fitted model: fold networks, their preprocessing and their calibration."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oko_jax import calibrators
from oko_jax.classifier.calibration import Calibration
from oko_jax.classifier.design import Design
from oko_jax.data import InputForm, TableEncoder
from oko_jax.training.model import Model, evaluate


@dataclass(frozen=True, eq=False)
class Member:
    model: Model
    table_encoder: TableEncoder | None

    def logits(self, inputs: Any) -> np.ndarray:
        encoded = self.table_encoder.transform(inputs) if self.table_encoder else inputs
        return self.model.logits(encoded)


class HeldOut(NamedTuple):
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
    held_out: HeldOut

    def probs(self, inputs: Any, prior: np.ndarray) -> np.ndarray:
        return self.probs_of_features(self.features(inputs), prior)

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
        backbone = self.design.frozen_backbone
        return evaluate(backbone, self.design.backbone_variables, inputs) if backbone else inputs

    def probs_of_features(self, features: Any, prior: np.ndarray) -> np.ndarray:
        logits = np.mean([member.logits(features) for member in self.members], axis=0)
        return shift(self.calibration.probs(logits), prior)


def shift(probs: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """From equally frequent classes to the frequencies `prior`."""
    return calibrators.shift_prior(probs, np.ones(len(prior)), prior)
