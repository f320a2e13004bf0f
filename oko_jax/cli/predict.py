"""`oko predict`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from tyro.conf import Positional, arg

from oko_jax import data
from oko_jax.classifier import saving
from oko_jax.classifier.ensemble import Ensemble
from oko_jax.classifier.on_datasets import DatasetClassifier
from oko_jax.cli.files import check_output
from oko_jax.cli.row_columns import row_columns
from oko_jax.deployment import Policy, act
from oko_jax.deployment.frequencies import describe_frequencies
from oko_jax.predictions import Predictions
from oko_jax.predictions.writing import Block, check_output_name, write_blocks
from oko_jax.report.audit_text import wrap
from oko_jax.training import backend

_ROWS_AT_ONCE = 16_384  # the readers stop sooner for large inputs


@dataclass(frozen=True)
class Options:
    model: Annotated[Positional[Path], arg(metavar="MODEL")]
    """A folder from `oko train`."""
    input: Annotated[Positional[str], arg(metavar="INPUT")]
    """An image, a folder of them, a CSV table or manifest, an .npy, or an .npz with `x`."""
    out: Path
    """The .csv or .npz file to write."""
    labelled: bool = False
    """INPUT is labelled data, as for `oko train`. Write its labels too, for `oko audit`."""
    label: str | None = None
    """Its label column, if that is not `label`."""
    group: str | None = None
    """Its column of patients, sites or the like, whose rows `oko audit` takes as related."""
    prior: tuple[str, ...] = ()
    """Predict for other class frequencies: `train`, `uniform`, `0.9 0.1` or `cat=90 dog=10`."""
    coverage: float | None = None
    """Add sets of classes that hold the true one in about this share of rows, such as 0.9."""
    per_class: bool = False
    """Reach that coverage within every class, so that rare classes get it too."""
    costs: Path | None = None
    """Add least-cost decisions, from a CSV with a row per true class and a column per action."""
    method: str | None = None
    """MODULE:FUNCTION, if the model was trained with a method of your own."""
    overwrite: bool = False
    """Replace the output file if it exists."""


def run(options: Options) -> None:
    policy = Policy(coverage=options.coverage, per_class=options.per_class, costs=options.costs)
    policy.check()
    sources = (options.model, options.model / saving.FILE, Path(options.input), options.costs)
    check_output_name(options.out)
    check_output(options.out, options.overwrite, *sources)
    print(f"backend: {backend.start()}")
    classifier = DatasetClassifier.load(options.model, method=options.method)
    if options.prior:
        classifier.prior = ",".join(options.prior)
    ensemble, prior, conformal = classifier.ensemble_, classifier.prior_, classifier.conformal()
    names = ensemble.class_names
    flagged: list[int] = []

    def blocks() -> Iterator[Block]:
        for inputs, others in _batches(options, ensemble):
            features, scores_at = ensemble.features(inputs), len(others)
            probs = ensemble.probs_of_features(features, prior)
            if ensemble.pool:
                others["unknown_score"], others["unknown"] = ensemble.unknown_of_features(features)
                flagged.append(others["unknown"].sum())
            outcome = act(probs, names, policy, conformal=conformal, sets_prior=prior)
            predictions = Predictions({"probs": probs}, names, others=others, scores_at=scores_at)
            yield Block(predictions, outcome.sets, outcome.decisions)

    rows = write_blocks(options.out, blocks())
    trained_on = ensemble.counts / ensemble.counts.sum()
    shifted = f"the class frequencies {describe_frequencies(prior, trained_on, names)}"
    assumed = "the training data's class frequencies" if classifier.prior == "train" else shifted
    print(wrap(f"Wrote {options.out}: {rows:,} rows, predicted for {assumed}."))
    if ensemble.pool:
        print(f"{sum(flagged):,} of them are flagged as of an unknown class.")


def _batches(options: Options, ensemble: Ensemble) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    """Inputs, and the columns that go before their probabilities."""
    source, form, names = options.input, ensemble.form, ensemble.class_names
    if not (options.labelled or options.label or options.group):
        for ids, inputs in data.iter_inputs(source, form, batch_size=_ROWS_AT_ONCE):
            yield inputs, {"id": ids}
        return
    label = options.label or "label"
    examples = data.load_test_set(source, names, form, label=label, group=options.group)
    yield examples.inputs, row_columns(examples, names, np.arange(len(examples)))
