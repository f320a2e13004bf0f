"""Training a network for each fold, so that every row also serves to calibrate and to assess."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from oko_jax import data, storage
from oko_jax.classifier.calibration import fit_calibration
from oko_jax.classifier.design import Design
from oko_jax.classifier.ensemble import Ensemble, HeldOut, Member
from oko_jax.data import Dataset, Examples, InputForm, TableEncoder
from oko_jax.training import Config, MethodChoice, Trainer
from oko_jax.training.checkpoints import Checkpoints
from oko_jax.training.model import evaluate, flatten, unflatten
from oko_jax.training.progress import Progress
from oko_jax.training.provenance import digest

# With this many rows, and enough of every class in a tenth of them, one held-out tenth will do.
_LARGE = 20_000
_ENOUGH_OF_A_CLASS = 20
_CALIBRATION_FOLDS = 5


def cross_fit(
    dataset: Dataset,
    design: Design,
    num_folds: int | None,
    seed: int,
    work_folder: Path | None = None,
    quiet: bool = True,
) -> Ensemble:
    """With a `work_folder`, the same call continues where a stopped one left off."""
    examples, names, config = dataset.train, dataset.class_names, design.config
    form, units = InputForm.of(dataset), data.related_rows(examples)
    if num_folds is None:
        folds = _default_folds(examples, units, design.default_folds, seed, names)
    else:
        folds = data.assign_folds(examples, num_folds, seed, names)
    count = folds.max() + 1
    folder = work_folder and work_folder / _identity(examples, design, folds, seed)
    # Rounding up lets the fits of a cross-validation share one compilation as well.
    capacity = -(-len(examples) // 256) * 256
    trainer = _trainer(design.method, config, names, design.encoder, capacity)
    logits, members = np.zeros((len(examples), len(names)), np.float32), []

    with Progress(count * config.steps, quiet) as progress:
        if design.frozen_backbone:
            examples = _backbone_features(examples, design, folder, progress)
        for fold in range(count):
            train, held = examples.take(folds != fold), folds == fold
            encoder = TableEncoder.fit(train.inputs, form.columns) if form.columns else None
            inputs = encoder.transform(train.inputs) if encoder else train.inputs
            with progress.run(f"network {fold + 1} of {count}", config.steps) as on_progress:
                fit = functools.partial(
                    trainer.fit,
                    inputs,
                    train.labels,
                    (1000 * seed + fold) % 2**31,
                    pretrained=design.backbone_variables if design.fine_tune else None,
                    checkpoints=Checkpoints(folder / f"checkpoint-{fold}") if folder else None,
                    on_progress=on_progress,
                )
                arrays = _kept(folder, f"fold-{fold}", lambda fit=fit: flatten(fit()[0].variables))
            members.append(Member(trainer.model(unflatten(arrays), inputs.shape[1:]), encoder))
            logits[held] = members[-1].logits(examples.take(held).inputs)
            progress.say(f"trained network {fold + 1} of {count}")

    rows, counts = np.flatnonzero(folds >= 0), np.bincount(examples.labels)
    logits, labels = logits[rows], examples.labels[rows]
    parts = folds[rows] if count > 1 else _deal(units[rows], seed)
    probs = np.empty(logits.shape)
    for part in np.unique(parts):
        own = parts == part
        probs[own] = fit_calibration(logits[~own], labels[~own], counts).probs(logits[own])
    return Ensemble(
        design=design,
        form=form,
        class_names=names,
        counts=counts,
        members=members,
        calibration=fit_calibration(logits, labels, counts),
        held_out=HeldOut(rows, probs, labels, units[rows]),
    )


def _default_folds(
    examples: Examples, units: np.ndarray, num_folds: int, seed: int, names: tuple[str, ...]
) -> np.ndarray:
    """Each row's fold, or -1 if every network trains on it."""
    folds = data.assign_folds(examples, num_folds, seed, names)
    if len(examples) >= _LARGE and (folds >= 0).all():
        tenth = data.assign_folds(examples, 10, seed, names) == 0
        cases = np.unique([examples.labels[tenth], units[tenth]], axis=1)
        if np.bincount(cases[0], minlength=len(names)).min() >= _ENOUGH_OF_A_CLASS:
            return np.where(tenth, 0, data.ALWAYS_TRAIN)
    return folds


def _deal(units: np.ndarray, seed: int) -> np.ndarray:
    distinct, units = np.unique(units, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[units] % _CALIBRATION_FOLDS


@functools.lru_cache(maxsize=4)
def _trainer(
    method: MethodChoice,
    config: Config,
    names: tuple[str, ...],
    encoder: nn.Module | None,
    capacity: int,
) -> Trainer:
    return Trainer(method, config, names, encoder=encoder, capacity=capacity)


def _backbone_features(
    examples: Examples, design: Design, folder: Path | None, progress: Progress
) -> Examples:
    def compute() -> dict[str, np.ndarray]:
        assert design.backbone is not None
        with progress.side_task("reading images with the backbone", len(examples)) as on_progress:
            variables, images = design.backbone_variables, examples.inputs
            return {"x": evaluate(design.backbone, variables, images, on_progress=on_progress)}

    return Examples(_kept(folder, "features", compute)["x"], examples.labels)


def _kept(folder: Path | None, name: str, compute: Callable[..., Any]) -> dict[str, np.ndarray]:
    if folder is None:
        return compute()
    if not (path := folder / f"{name}.npz").exists():
        storage.write_npz(path, compute())
    return storage.read_npz(path)


def _identity(examples: Examples, design: Design, folds: np.ndarray, seed: int) -> str:
    """Unfinished work is taken up only by a call that would have done the same."""
    weights = [float(array.sum()) for array in flatten(design.backbone_variables).values()]
    network = [design.config.settings(), design.backbone, design.fine_tune, design.own_encoder]
    method = [design.method.code, design.method.settings]
    return digest([data.fingerprint(examples), folds.tolist(), seed, network, method, weights])
