"""`oko calibrate`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from oko_jax import calibrators
from oko_jax.cli.files import PredictionsFile, check_output
from oko_jax.deployment import calibrate
from oko_jax.errors import InputError
from oko_jax.predictions import Columns, read_predictions
from oko_jax.report.audit_text import wrap
from oko_jax.report.held_out_text import format_held_out


@dataclass(frozen=True)
class Options:
    predictions: PredictionsFile
    """A CSV, .npz or .npy file of labelled predictions, for rows the model was not trained on."""
    out: Path
    """The calibrator file to write."""
    method: Annotated[str, arg(help=f"One of: {', '.join(calibrators.NAMES)}.")] = "auto"
    keep_top1: bool = False
    """Never change a top-1 prediction. `auto` keeps them anyway, unless that clearly costs."""
    no_keep_top1: bool = False
    """Let `auto` change top-1 predictions wherever that helps."""
    json: bool = False
    """Print one JSON object instead of text."""
    overwrite: bool = False
    """Replace the calibrator file if it exists."""
    seed: int = 0
    """For the folds and the intervals."""
    columns: Columns = field(default_factory=Columns)


def run(options: Options) -> None:
    check_output(options.out, options.overwrite, options.predictions, options.columns.labels)
    if options.keep_top1 and options.no_keep_top1:
        raise InputError("give only one of --keep-top1 and --no-keep-top1")
    keep_top1 = options.keep_top1 if options.keep_top1 or options.no_keep_top1 else None
    predictions = read_predictions(options.predictions, options.columns)
    bundle, held_out = calibrate(
        predictions, options.method, keep_top1, options.columns, options.seed
    )
    bundle.save(options.out)
    calibrator = bundle.calibrator
    if options.json:
        about = {
            name: getattr(calibrator, name) for name in ("method", "keeps_top1", "explanation")
        }
        print(json.dumps(about | held_out.to_dict(), indent=2))
    else:
        saved = f"Wrote {options.out}, fitted on all rows."
        print(wrap(calibrator.explanation), format_held_out(held_out), saved, sep="\n\n")
