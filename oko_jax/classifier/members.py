"""Training the folds' networks, and keeping each as soon as it is finished."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from oko_jax import data, limits, open_set, storage
from oko_jax.classifier.design import Design
from oko_jax.classifier.ensemble import Member
from oko_jax.data import Examples, InputForm, TableEncoder
from oko_jax.errors import require
from oko_jax.open_set.method import OpenSetMethod
from oko_jax.training import Config, Job, MethodChoice, Trainer
from oko_jax.training.checkpoints import Checkpoints
from oko_jax.training.model import flatten, unflatten
from oko_jax.training.progress import Progress

_VALIDATION_ONE_IN = 10


@dataclass(frozen=True, eq=False)
class Folds:
    """What the networks are trained on. With a `folder`, finished work is kept there."""

    examples: Examples
    folds: np.ndarray  # where each example is held out
    unlabelled: Any
    form: InputForm
    class_names: tuple[str, ...]
    design: Design
    seed: int
    folder: Path | None

    def train(self, progress: Progress) -> list[Member]:
        design, count = self.design, self.folds.max() + 1
        # Rounding up lets the fits of a cross-validation share one compilation as well.
        capacity = -(-len(self.examples) // 256) * 256
        trainer = _trainer(design.method, design.config, self.class_names, design.encoder, capacity)
        encoders = [self._table_encoder(fold) for fold in range(count)]
        rows = len(self.examples) + (0 if self.unlabelled is None else len(self.unlabelled))
        encoder, inputs = encoders[0], self.examples.inputs
        limits.check_training(rows * (4 * encoder.num_features if encoder else inputs[0].nbytes))
        paths = [self.folder and self.folder / f"fold-{fold}.npz" for fold in range(count)]
        done = {n: storage.read_npz(path) for n, path in enumerate(paths) if path and path.exists()}
        pending = [fold for fold in range(count) if fold not in done]

        def jobs() -> Iterator[Job]:
            for fold in pending:
                follow = progress.follow(f"network {fold + 1} of {count}", design.config.steps)
                yield replace(self._job(fold, encoders[fold], trainer), on_progress=follow)

        for fold, run in zip(pending, trainer.fit_many(jobs()), strict=True):
            model = run.result()[0]
            parts = {"variables": model.variables, "shape": np.array(model.input_shape)}
            if self.unlabelled is not None:
                method = OpenSetMethod.of(trainer.method, score="neighbours")
                parts["detector"] = open_set.fit_detector(method, model, run.job).to_arrays()
            done[fold] = flatten(parts)
            if path := paths[fold]:
                storage.write_npz(path, done[fold])
            progress.finish(f"network {fold + 1} of {count}")
            progress.say(f"trained network {fold + 1} of {count}")

        def member(parts: dict[str, Any], encoder: TableEncoder | None) -> Member:
            shape = tuple(parts["shape"].tolist())
            return Member.of(trainer, parts["variables"], shape, encoder, parts.get("detector"))

        return [member(unflatten(done[fold]), encoders[fold]) for fold in range(count)]

    def _table_encoder(self, fold: int) -> TableEncoder | None:
        if not self.form.columns:
            return None
        table = self.examples.take(self.folds != fold).inputs
        return TableEncoder.fit(table, self.form.columns, self.unlabelled)

    def _job(self, fold: int, encoder: TableEncoder | None, trainer: Trainer) -> Job:
        def encoded(inputs: Any) -> Any:
            return encoder.transform(inputs) if encoder and inputs is not None else inputs

        train, validation = self.examples.take(self.folds != fold), None
        # The fold's own rows will calibrate and assess the network, so it must not train by them.
        if OpenSetMethod.of(trainer.method).reads_validation or trainer.config.keep == "best":
            require(
                np.bincount(train.labels).max() > 1,
                f"too few labels to hold any out: {self.design.method_spec} needs validation "
                "labels here, and a fold has one example of each class",
            )
            held = data.assign_folds(train, _VALIDATION_ONE_IN, self.seed, self.class_names) == 0
            train, validation = train.take(~held), train.take(held)
        return Job(
            encoded(train.inputs),
            train.labels,
            (1000 * self.seed + fold) % 2**31,
            unlabelled=encoded(self.unlabelled),
            validation=validation and replace(validation, inputs=encoded(validation.inputs)),
            pretrained=self.design.backbone_variables if self.design.fine_tune else None,
            checkpoints=Checkpoints(self.folder / f"checkpoint-{fold}") if self.folder else None,
        )


@functools.lru_cache(maxsize=4)
def _trainer(
    method: MethodChoice,
    config: Config,
    names: tuple[str, ...],
    encoder: nn.Module | None,
    capacity: int,
) -> Trainer:
    return Trainer(method, config, names, encoder=encoder, capacity=capacity)
