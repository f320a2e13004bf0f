"""Training a network for each fold, so that every row also serves to calibrate and to assess."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oko_jax import data, limits, storage
from oko_jax.classifier.calibration import fit_calibration
from oko_jax.classifier.design import Design
from oko_jax.classifier.ensemble import Ensemble, Member, OutOfFold, PoolSummary
from oko_jax.classifier.members import Folds
from oko_jax.data import Dataset, Examples, InputForm
from oko_jax.errors import require
from oko_jax.training.model import evaluate, flatten
from oko_jax.training.progress import Progress
from oko_jax.training.provenance import digest

# With this many rows, and enough of every class in a tenth of them, one held-out tenth will do.
_LARGE = 20_000
_ENOUGH_OF_A_CLASS = 20
_CALIBRATION_FOLDS = 5
_POOL_ROWS_SCORED = 2000
_NEARLY_ALL = 0.98
_MANY_FALSE_ALARMS = 0.25


def cross_fit(
    dataset: Dataset,
    design: Design,
    num_folds: int | None,
    seed: int,
    work_folder: Path | None = None,
    quiet: bool = True,
    unlabelled: Any = None,
) -> Ensemble:
    """With a `work_folder`, the same call continues where a stopped one left off."""
    examples, names = dataset.train, dataset.class_names
    form, units = InputForm.of(dataset), data.related_rows(examples)
    pool = None if unlabelled is None else _without_labelled(unlabelled, examples)
    if num_folds is None:
        folds = _default_folds(examples, units, design.default_folds, seed, names)
    else:
        folds = data.assign_folds(examples, num_folds, seed, names, units)
    count = folds.max() + 1
    limits.check_probabilities(int((folds >= 0).sum()), len(names))
    folder = work_folder and work_folder / _identity(examples, pool, design, folds, seed)

    with Progress(count * design.config.steps, quiet) as progress:
        if design.frozen_backbone:
            examples = _backbone_features(examples, "labelled", design, folder, progress)
            pool = pool and _backbone_features(pool, "unlabelled", design, folder, progress)
        unlabelled = pool and pool.inputs
        members = Folds(examples, folds, unlabelled, form, names, design, seed, folder).train(
            progress
        )
    logits = np.zeros((len(examples), len(names)), np.float32)
    for fold, member in enumerate(members):
        logits[folds == fold] = member.logits(examples.take(folds == fold).inputs)

    rows, counts = np.flatnonzero(folds >= 0), np.bincount(examples.labels)
    logits, labels = logits[rows], examples.labels[rows]
    parts = folds[rows] if count > 1 else _deal(units[rows], seed)
    probs = np.empty(logits.shape)
    for part in np.unique(parts):
        own = parts == part
        probs[own] = fit_calibration(logits[~own], labels[~own], counts).probs(logits[own])
    ensemble = Ensemble(
        design=design,
        form=form,
        class_names=names,
        counts=counts,
        members=members,
        calibration=fit_calibration(logits, labels, counts),
        held_out=OutOfFold(rows, probs, labels, units[rows]),
        pool=_describe_pool(pool, examples, folds, members) if pool else None,
    )
    if pool:
        ensemble.warn_of_unseen_categories(pool.inputs)
    if ensemble.pool and ensemble.pool.flagged > _NEARLY_ALL > 2 * ensemble.pool.false_alarms:
        warnings.warn(
            "nearly all unlabelled inputs look unknown. Were they prepared like the labelled ones? "
            "A Pipeline transforms them only with transform_input=['unlabelled']",
            stacklevel=2,
        )
    if ensemble.pool and ensemble.pool.false_alarms > _MANY_FALSE_ALARMS:
        warnings.warn(
            f"the unknown-class flag is unreliable: it takes {ensemble.pool.false_alarms:.0%} of "
            "the labelled rows for unknown. It needs more labels or more unlabelled inputs",
            stacklevel=2,
        )
    return ensemble


def _without_labelled(unlabelled: Any, labelled: Examples) -> Examples:
    """Held-out rows that were also in the pool would flatter the out-of-fold figures."""
    require(len(unlabelled) > 0, "the unlabelled data is empty")
    pool = data.unlabelled_examples(unlabelled)
    new = ~data.seen_in_training(pool, labelled)
    require(
        bool(new.any()), "the unlabelled data holds nothing but copies of the labelled examples"
    )
    return pool if new.all() else pool.take(new)


def _describe_pool(
    pool: Examples, examples: Examples, folds: np.ndarray, members: list[Member]
) -> PoolSummary:
    """Each network scores its own held-out rows, and a part of the pool."""
    rows = np.random.default_rng(0).permutation(len(pool))[:_POOL_ROWS_SCORED]
    parts = np.array_split(rows, len(members))
    flagged = [m.flags(pool.take(p).inputs) for m, p in zip(members, parts, strict=True) if len(p)]
    alarms = [m.flags(examples.take(folds == fold).inputs) for fold, m in enumerate(members)]
    return PoolSummary(
        len(pool), *(float(np.concatenate(flags).mean()) for flags in (flagged, alarms))
    )


def _default_folds(
    examples: Examples, units: np.ndarray, num_folds: int, seed: int, names: tuple[str, ...]
) -> np.ndarray:
    """Each row's fold, or -1 if every network trains on it."""
    folds = data.assign_folds(examples, num_folds, seed, names, units)
    if len(examples) >= _LARGE and (folds >= 0).all():
        tenth = data.assign_folds(examples, 10, seed, names, units) == 0
        cases = np.unique([examples.labels[tenth], units[tenth]], axis=1)
        if np.bincount(cases[0], minlength=len(names)).min() >= _ENOUGH_OF_A_CLASS:
            return np.where(tenth, 0, data.ALWAYS_TRAIN)
    return folds


def _deal(units: np.ndarray, seed: int) -> np.ndarray:
    distinct, units = np.unique(units, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[units] % _CALIBRATION_FOLDS


def _backbone_features(
    examples: Examples, kind: str, design: Design, folder: Path | None, progress: Progress
) -> Examples:
    assert design.backbone is not None
    path = folder and folder / f"{kind}-features.npz"
    if path and path.exists():
        return replace(examples, inputs=storage.read_npz(path)["x"])
    with progress.side_task(f"reading {kind} images", len(examples)) as on_progress:
        variables, images = design.backbone_variables, examples.inputs
        features = evaluate(design.backbone, variables, images, on_progress=on_progress)
    if path:
        storage.write_npz(path, {"x": features})
    return replace(examples, inputs=features)


def _identity(
    examples: Examples, pool: Examples | None, design: Design, folds: np.ndarray, seed: int
) -> str:
    """Unfinished work is taken up only by a call that would have done the same."""
    weights = [float(array.sum()) for array in flatten(design.backbone_variables).values()]
    network = [design.config.settings(), design.backbone, design.fine_tune, design.own_encoder]
    method = [design.method.code, design.method.settings]
    inputs = [data.fingerprint(examples), pool and data.fingerprint(pool)]
    return digest([inputs, folds.tolist(), seed, network, method, weights])
