"""`oko apply`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from oko_jax.cli.files import PredictionsFile, check_output
from oko_jax.deployment import Bundle, Policy
from oko_jax.errors import InputError
from oko_jax.predictions import Columns, write_predictions
from oko_jax.predictions.writing import check_output_name
from oko_jax.report.audit_text import wrap


@dataclass(frozen=True)
class Options:
    calibrator: Annotated[Positional[Path], arg(metavar="CALIBRATOR")]
    """A file from `oko calibrate`, or from a calibrator's `save`."""
    predictions: PredictionsFile
    """A CSV, .npz or .npy file of predictions by the same model. It needs no labels."""
    out: Path
    """The .csv or .npz file to write."""
    overwrite: bool = False
    """Replace that file if it exists."""
    policy: Policy = field(default_factory=Policy)
    columns: Columns = field(default_factory=Columns)


def run(options: Options) -> None:
    inputs = (options.calibrator, options.predictions, options.columns.labels, options.policy.costs)
    options.policy.check()
    check_output_name(options.out)
    check_output(options.out, options.overwrite, *inputs)
    if options.calibrator.is_dir():
        raise InputError(f"{options.calibrator} is no calibrator; for a model, use `oko predict`")
    bundle = Bundle.load(options.calibrator)
    predictions = bundle.read(options.predictions, options.columns)
    outcome = bundle.apply(predictions, options.policy)
    calibrated = replace(predictions, scores={"probs": outcome.probs})
    write_predictions(options.out, calibrated, sets=outcome.sets, decisions=outcome.decisions)
    print(*map(wrap, outcome.notes), sep="\n")
    print(f"Wrote {options.out}")
