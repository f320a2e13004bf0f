"""A study's run on disk.

run.json          what was trained, and how long it took; written last, so it marks the end
predictions.npz   test-set `logits`, `labels` and `class_names`, as `oko audit` reads them
validation.npz    the same for the rows that fit the temperature
weights.npz       the trained network, unless the study was told not to keep it
checkpoint/       only while training
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oko_jax import storage
from oko_jax.data import Examples
from oko_jax.errors import DivergenceError, InputError
from oko_jax.training.config import Config
from oko_jax.training.model import Model, flatten, unflatten
from oko_jax.training.registry import METHODS, Methods, saved_method
from oko_jax.training.trainer import Trainer

VERSION = 1
_WEIGHTS = "trained network"


@dataclass(frozen=True)
class SavedRun:
    model: Model
    record: dict[str, Any]

    @property
    def dataset(self) -> str:
        """The name or path that the run was trained on."""
        return self.record["source"]

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        return self.model.logits(inputs)


def save_run(
    folder: Path,
    record: dict[str, Any],
    model: Model,
    held_out: dict[str, Examples],
    keep_weights: bool,
) -> None:
    """`held_out` maps file names, without the suffix, to the examples to predict."""
    for name, examples in held_out.items():
        logits = model.logits(examples.inputs)
        if not np.isfinite(logits).all():
            raise DivergenceError("training diverged: logits are not finite. Lower learning_rate")
        arrays = {"logits": logits, "labels": examples.labels, "class_names": record["class_names"]}
        storage.write_npz(folder / f"{name}.npz", arrays)
    if keep_weights:
        shape, arrays = {"input_shape": model.input_shape}, flatten(model.variables)
        storage.save_record(folder / "weights.npz", _WEIGHTS, VERSION, shape, arrays)
    storage.write_json(folder / "run.json", {"version": VERSION, **record})


def read_record(folder: Path) -> dict[str, Any] | None:
    """The contents of run.json, or None if the run has not finished."""
    if not (path := folder / "run.json").exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        newer = record["version"] > VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged; delete {folder} to train that run again") from error
    if newer:
        raise InputError(f"{path} was saved by a newer oko_jax; upgrade to open it")
    return record


def load_run(
    folder: storage.PathLike, method: str | None = None, methods: Methods = METHODS
) -> SavedRun:
    """Open a finished run, to predict on other inputs.

    Give `method` as `module:function` if it is your own, and `open_set.METHODS` as `methods` for
    a run of the open-set study.
    """
    folder = Path(folder)
    if (record := read_record(folder)) is None or not (folder / "weights.npz").exists():
        raise InputError(f"{folder} is not a finished run with its weights")
    choice = saved_method(record["method"], record["method_settings"], method, folder, methods)
    trainer = Trainer(choice, Config().override(**record["config"]), record["class_names"])
    fields, arrays = storage.load_record(folder / "weights.npz", _WEIGHTS, VERSION)
    return SavedRun(trainer.model(unflatten(arrays), tuple(fields["input_shape"])), record)
