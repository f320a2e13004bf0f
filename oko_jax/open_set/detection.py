"""Scoring and flagging inputs of unknown classes, with a trained network of any method."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax.errors import require
from oko_jax.open_set.method import OpenSetMethod, Score, Threshold
from oko_jax.open_set.neighbourhood import Neighbourhood, graph_of
from oko_jax.training import Job, Method, Model

Readings = dict[str, np.ndarray]

SCORES = get_args(Score)
_MOST_EXAMPLES = 10_000  # that distances are measured to
_THRESHOLD_ROWS = 2000
_BLOCK = 2000


@dataclass(frozen=True, eq=False)
class Detector:
    """Scores lie in [0, 1]; those above `threshold` are flagged. They are not probabilities."""

    score: Score
    threshold: float
    arrays: dict[str, np.ndarray]
    own: Callable[[Any], jax.Array]  # the method's score; code, so it is never saved

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"score": np.array(self.score), "threshold": np.array(self.threshold), **self.arrays}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], method: Method) -> "Detector":
        rest = dict(arrays)
        return cls(
            rest.pop("score").item(),
            rest.pop("threshold").item(),
            rest,
            OpenSetMethod.of(method).unknown,
        )

    def read(self, model: Model, inputs: np.ndarray) -> Readings:
        """One pass of the network, which serves a detector of any score."""
        return model.read(inputs, _reader(self.own, model.predict))

    def scores(
        self, model: Model, inputs: np.ndarray, readings: Readings | None = None
    ) -> np.ndarray:
        """`readings` is `read` of the same inputs, for a caller that has it already."""
        if self.score == "neighbours":
            return Neighbourhood(**self.arrays).unknown(model, inputs)
        readings = readings or self.read(model, inputs)
        if self.score != "distance":
            return readings[self.score].astype(float)
        features, known = readings["features"], self.arrays["features"].T
        blocks = np.array_split(features, -(-len(features) // _BLOCK))
        return (1 - np.concatenate([(b @ known).max(axis=1) for b in blocks]).clip(max=1)) / 2


def fit_detector(method: Method, model: Model, job: Job, score: Score | None = None) -> Detector:
    """The method's own detector, or one with another `score`. Thresholds come from `job` alone."""
    method = OpenSetMethod.of(method)
    score = score or method.score
    require(score in SCORES, f"the score is one of {', '.join(SCORES)}, not {score!r}")
    if score == "neighbours":
        return Detector(score, 0.5, graph_of(model, job).neighbourhood._asdict(), method.unknown)

    def some_of(inputs: np.ndarray, most: int = _MOST_EXAMPLES) -> np.ndarray:
        return inputs[np.random.default_rng(job.seed).permutation(len(inputs))[:most]]

    rules: dict[str, Threshold] = {
        "own": method.threshold,
        "energy": "log-otsu",
        "distance": "otsu",
    }
    detector = Detector(score, 0, {}, method.unknown)
    if score == "distance":
        detector.arrays["features"] = detector.read(model, some_of(job.inputs))["features"]
    if not isinstance(rule := rules[score], str):
        return replace(detector, threshold=rule)
    scores = detector.scores(model, some_of(job.pool, _THRESHOLD_ROWS))
    threshold = otsu(scores) if rule == "otsu" else np.exp(otsu(np.log(scores.clip(min=1e-38))))
    return replace(detector, threshold=float(threshold))


def otsu(values: np.ndarray) -> float:
    """The cut that leaves the least variance within its two sides (Otsu, 1979)."""
    ordered = np.sort(values).astype(float)
    if ordered[0] == ordered[-1]:
        return float(ordered[0])
    below = np.arange(1, len(ordered))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    return float(ordered[between.argmax() :][:2].mean())


@functools.lru_cache(maxsize=32)  # so that its compiled program is found again
def _reader(own: Any, predict: Any) -> Callable[[jax.Array, Any], dict[str, jax.Array]]:
    def read(features: jax.Array, outputs: Any) -> dict[str, jax.Array]:
        return {
            "own": own(outputs),
            "energy": jax.nn.sigmoid(-jax.nn.logsumexp(predict(outputs), axis=1)),
            "features": features / jnp.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12),
        }

    return read
