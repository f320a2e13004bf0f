"""A fitted calibrator: applying it, saving it and loading it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from oko_jax import arrays, storage
from oko_jax.arrays import Array
from oko_jax.calibrators.adats import AdaptiveTemperature, check_features
from oko_jax.calibrators.cord import protect_top1, repair_block
from oko_jax.calibrators.isotonic import Isotonic
from oko_jax.calibrators.linear import Affine, LogProbabilities
from oko_jax.calibrators.patching import Patches
from oko_jax.calibrators.ranked import Ranked
from oko_jax.calibrators.steps import Step, run_steps, widened
from oko_jax.calibrators.temperature import Temperature
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import Scores, check_scores

KIND = "calibrator"
VERSION = 1

_FEWEST_BLOCK_CELLS, _MOST_BLOCK_CELLS = 2**16, 1_000_000
_ROWS_PER_CURVE = 2600  # columns a power of two apart would crowd each other out of the cache

_STEP_TYPES: dict[str, Any] = {
    "temperature": Temperature,
    "affine": Affine,
    "log-probabilities": LogProbabilities,
    "isotonic": Isotonic,
    "ranked": Ranked,
    "adaptive-temperature": AdaptiveTemperature,
    "patches": Patches,
}
_STEP_NAMES = {step_type: name for name, step_type in _STEP_TYPES.items()}


@dataclass(frozen=True, eq=False)
class Calibrator:
    """Plain data from `fit` or `load`. `method` is what `auto` chose, or else `name`."""

    name: str
    method: str
    num_classes: int
    class_names: tuple[str, ...] | None
    keeps_top1: bool
    eta: float | None  # CORD's, if the steps are followed by a repair
    needs: str | None  # "logits" or "probs", if the map depends on which it was fitted on
    explanation: str
    steps: tuple[Step, ...] = field(repr=False)

    @property
    def temperature(self) -> float | None:
        """The T of the first step, if that is temperature scaling."""
        first = self.steps[0] if self.steps else None
        return first.temperature if isinstance(first, Temperature) else None

    def predict_proba(
        self, *, logits: Any = None, probs: Any = None, features: Any = None, dtype: Any = None
    ) -> Array:
        """[N, C] calibrated probabilities, from logits or probabilities as declared.

        Host arrays give float64 and device arrays JAX's default float, unless `dtype` is set.
        Ask for float32 here: a later cast can turn a narrow lead into a tie.
        """
        values, are_logits = check_scores(probs=probs, logits=logits)
        if values.shape[1] != self.num_classes:
            raise InputError(
                f"the calibrator was fitted on {self.num_classes} classes, "
                f"but these predictions have {values.shape[1]}"
            )
        if self.needs == "logits" and not are_logits:
            raise InputError(
                f"this {self.name!r} calibrator was fitted on logits and depends on their offset, "
                "which probabilities have lost: give it logits, or fit it on probabilities"
            )
        if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
            raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        per_row = self._checked_features(features, len(values))
        apply = partial(self._apply, are_logits, dtype)
        return arrays.map_blocks(apply, values, *per_row, cells=self._block_cells(len(values)))

    def first_rounds(self, rounds: int) -> "Calibrator":
        """A `patching` calibrator as it stood after this many rounds."""
        if not self.steps or not isinstance(last := self.steps[-1], Patches):
            raise InputError(f"only 'patching' has rounds, not {self.name!r}")
        return replace(self, steps=(*self.steps[:-1], last.first(rounds)))

    def save(self, path: storage.PathLike) -> None:
        storage.save_record(path, KIND, VERSION, *self.to_record())

    def to_record(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON fields and named arrays, to save alone or inside a larger record."""
        record = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        record["steps"] = [_STEP_NAMES[type(step)] for step in self.steps]
        return record, {
            f"step{index}_{name}": np.asarray(value)
            for index, step in enumerate(self.steps)
            for name, value in step._asdict().items()
        }

    @classmethod
    def from_record(
        cls, record: Mapping[str, Any], saved: Mapping[str, np.ndarray], origin: str = "the record"
    ) -> "Calibrator":
        """The inverse of `to_record`. Fields and arrays that belong to others are ignored."""
        try:
            values = {entry.name: record[entry.name] for entry in fields(cls)}
            values["steps"] = tuple(
                _read_step(_STEP_TYPES[name], f"step{index}_", saved)
                for index, name in enumerate(record["steps"])
            )
            if record["class_names"] is not None:
                values["class_names"] = check_class_names(
                    record["class_names"], record["num_classes"]
                )
            calibrator = cls(**values)
            calibrator._try_out()
        except KeyError as error:
            raise InputError(f"{origin} is a damaged calibrator: it lacks {error}") from error
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise InputError(f"{origin} is a damaged calibrator: {error}") from error
        return calibrator

    def _apply(self, are_logits: bool, dtype: Any, block: Array, *features: Array) -> Array:
        scores = original = widened(block, are_logits)
        if self.needs == "probs":
            scores = Scores(original.probs(), are_logits=False)
        if features:
            scores = self.steps[0](scores, *features)  # type: ignore[call-arg]
        probs = run_steps(self.steps[len(features) :], scores).probs()
        if self.eta is not None:
            probs = repair_block(self.eta, original.probs(), probs)
        xp = arrays.namespace(probs)
        probs = xp.asarray(probs, dtype=dtype)
        if self.steps:
            probs = probs.clip(xp.finfo(probs.dtype).tiny, 1)
        if not self.keeps_top1:
            return probs
        return protect_top1(probs, arrays.row_argmax(original.values), probs.dtype)

    def _block_cells(self, rows: int) -> int:
        """Four blocks are enough for threads. A curve for each class costs a call a column."""
        quarter = math.ceil(rows / 4) * self.num_classes
        cells = min(max(quarter, _FEWEST_BLOCK_CELLS), arrays.BLOCK_CELLS)
        if any(isinstance(step, Isotonic) and len(step.ends) > 1 for step in self.steps):
            return max(cells, min(_ROWS_PER_CURVE * self.num_classes, _MOST_BLOCK_CELLS))
        return cells

    def _feature_width(self) -> int | None:
        first = self.steps[0] if self.steps else None
        needs_features = isinstance(first, AdaptiveTemperature) and first.needs_features
        return first.width if needs_features else None  # type: ignore[union-attr]

    def _checked_features(self, features: Any, rows: int) -> list[Array]:
        width = self._feature_width()
        if (width is None) != (features is None):
            fitted = "without" if width is None else "with"
            raise InputError(
                f"this calibrator was fitted {fitted} features=; apply it {fitted} them"
            )
        return [] if width is None else [check_features(features, rows, width)]

    def _try_out(self) -> None:
        """Apply the calibrator to one row, which shows whether its parts fit together."""
        width = self._feature_width()
        features = [] if width is None else [np.zeros((1, width))]
        with np.errstate(all="ignore"):
            probs = self._apply(True, None, np.zeros((1, self.num_classes)), *features)
        if probs.shape != (1, self.num_classes) or not abs(probs.sum() - 1) < 1e-6:
            raise ValueError("it does not give probabilities")


def load(path: storage.PathLike) -> Calibrator:
    """Read what `Calibrator.save` wrote."""
    return Calibrator.from_record(*storage.load_record(path, KIND, VERSION), origin=str(path))


def check_class_names(class_names: Any, classes: int) -> tuple[str, ...]:
    names = tuple(map(str, class_names))
    if len(names) != classes or len(set(names)) != classes:
        raise InputError(
            f"class_names must hold {classes} different names, "
            f"but has {len(set(names))} different ones among {len(names)}"
        )
    return names


def _read_step(step_type: Any, prefix: str, saved: Mapping[str, np.ndarray]) -> Step:
    values = {name: saved[prefix + name] for name in step_type._fields}
    for name, value in values.items():
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise ValueError(f"{name} holds NaN or an infinite value")
    if step_type is Temperature and not values["temperature"] > 0:
        raise ValueError("its temperature is not positive")
    return step_type(*(value if value.ndim else value.item() for value in values.values()))
