"""`oko train`."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from tyro.conf import Positional, arg

from oko_jax import data
from oko_jax.audit import Audit
from oko_jax.classifier.assessment import assess_flag, assess_on
from oko_jax.classifier.design import ALL_METHODS, MODELS, check_choices, image_side
from oko_jax.classifier.on_datasets import DatasetClassifier
from oko_jax.cli.model_folder import HELD_OUT, REPORT, TEST, check_folder, work_folder
from oko_jax.cli.row_columns import row_columns
from oko_jax.data import Examples
from oko_jax.errors import require
from oko_jax.predictions import Predictions, write_predictions
from oko_jax.report.model_page import format_model, model_page
from oko_jax.training import backend
from oko_jax.training.settings import parse_flags
from oko_jax.wording import some

_METHODS_HELP = (
    "By default oko-pooled, or calimatch-plus with --unlabelled. "
    f"One of: {', '.join(ALL_METHODS)}, or MODULE:FUNCTION."
)


@dataclass(frozen=True)
class Options:
    data: Annotated[Positional[str], arg(metavar="DATA")]
    """A folder of images by class, a CSV table or manifest, an .npz, `digits` or a TFDS name."""
    out: Path
    """The model's folder. After a stop, run the same command again to continue."""
    unlabelled: str | None = None
    """More inputs, without labels and of any class. The model learns from them, and will flag
    inputs that are of none of its classes."""
    test: str | None = None
    """Separate labelled data to score the model on; by default DATA's own test split, if any."""
    label: str = "label"
    """A CSV's label column."""
    group: str | None = None
    """A CSV's column of patients, sites or the like, whose rows are held out together."""
    prior: tuple[str, ...] = ("train",)
    """The class frequencies to predict for: `train`, `uniform`, `0.9 0.1` or `cat=90 dog=10`."""
    method: Annotated[str, arg(help=_METHODS_HELP)] = "auto"
    model: Annotated[str, arg(help=f"One of: {', '.join(MODELS)}.")] = "auto"
    backbone: str | None = None
    """Pretrained weights: resnet18 (the default for photographs), resnet50, or a folder."""
    fine_tune: bool = False
    """Train the backbone too, instead of freezing it. Slow without a GPU."""
    image_size: int | None = None
    """The side that larger images are reduced to: 224 with a backbone, and otherwise 64."""
    mirror: bool = False
    """Also train on mirrored images. Never use this for digits or text."""
    folds: int | None = None
    """Networks to cross-fit, 2 or more. By default 5; 10 if linear; one alone for large data."""
    set: Annotated[tuple[str, ...], arg(metavar="NAME=VALUE ...")] = ()
    """Hyperparameters to override, such as `steps=500 learning_rate=0.001`."""
    seed: int = 0
    """For the folds and the networks."""
    overwrite: bool = False
    """Replace the model in that folder, once the new one is trained."""


def run(options: Options) -> None:
    out = options.out
    sources = (options.data, options.test, options.unlabelled)
    check_folder(out, options.overwrite, [Path(source) for source in sources if source])
    settings = parse_flags([f"--{setting}" for setting in options.set])
    check_choices(options.method, options.model, settings, options.unlabelled is not None)
    print(f"backend: {backend.start()}")
    columns: dict[str, Any] = {"label": options.label, "group": options.group}
    side = image_side(options.model, options.image_size)
    dataset = data.load_dataset(options.data, image_size=side, **columns)
    test, form, pool = dataset.test, data.InputForm.of(dataset), None
    others = None  # test rows of no labelled class
    if options.unlabelled is not None:
        pool = data.load_inputs(options.unlabelled, form).inputs
    if options.test:
        names, is_open = dataset.class_names, pool is not None
        test = data.load_test_set(options.test, names, form, other_classes=is_open, **columns)
        if (is_other := test.labels < 0).any():
            require(not is_other.all(), f"{options.test} holds none of the classes {some(names)}")
            test, others = test.take(~is_other), test.take(is_other)
    leaks = _leaks(test, dataset.train, pool) if test else []
    for leak in leaks:
        warnings.warn(leak, stacklevel=1)

    classifier = DatasetClassifier(
        options.method,
        model=options.model,
        backbone=options.backbone,
        fine_tune=options.fine_tune,
        image_size=options.image_size,
        prior=",".join(options.prior),
        folds=options.folds,
        settings=settings | ({"mirror": True} if options.mirror else {}),
        random_state=options.seed,
        verbose=True,
    )
    with work_folder(out, options.overwrite) as work:
        classifier.fit_dataset(dataset, work, pool)
        ensemble, prior, assessment = classifier.ensemble_, classifier.prior_, classifier.assess()
        tested = assess_on(test, ensemble, prior) if test else None
        flag = assess_flag(test, others, ensemble) if test and others else None
        page = model_page(dataset.name, ensemble, prior, assessment, tested, leaks, flag)
        _write_rows(work / HELD_OUT, assessment.audit, dataset.train, ensemble.held_out.rows)
        if test and tested:
            _write_rows(work / TEST, tested, test, np.arange(len(test)))
        page.write(work / REPORT)
        classifier.save(work)
    print(format_model(ensemble, prior, assessment, tested, flag))
    print(f"\nWrote {out}. Its report: {out / REPORT}")


def _leaks(test: Examples, train: Examples, pool: Any) -> list[str]:
    known = {"repeat a training row or share its group": train}
    if pool is not None:
        known["are also among the unlabelled inputs"] = data.unlabelled_examples(pool)
    return [
        f"{seen:,} of the {len(test):,} test rows {how}, which flatters the test figures."
        for how, examples in known.items()
        if (seen := data.seen_in_training(test, examples).sum())
    ]


def _write_rows(path: Path, audit: Audit, examples: Examples, rows: np.ndarray) -> None:
    """The audited predictions, as a file that `oko audit` and `oko calibrate` read."""
    names = tuple(result.name for result in audit.classes)
    others = row_columns(examples, names, rows)
    if audit.data.weights is not None:
        others["sample_weight"] = audit.data.weights
    scores = {"probs": audit.data.probs}
    write_predictions(path, Predictions(scores, names, others=others, scores_at=len(others)))
