"""`oko audit`."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from oko_jax import limits
from oko_jax.audit import audit
from oko_jax.cli.files import PredictionsFile, check_output
from oko_jax.errors import InputError
from oko_jax.predictions import Columns, read_predictions
from oko_jax.report.audit_text import format_audit


@dataclass(frozen=True)
class Options:
    predictions: PredictionsFile
    """A CSV, .npz or .npy file of predictions, with their true labels."""
    report: Path | None = None
    """Also write a self-contained page with figures, to this .html file."""
    json: bool = False
    """Print one JSON object instead of text."""
    overwrite: bool = False
    """Replace the report if it exists."""
    seed: int = 0
    """For the intervals and the noise floor."""
    columns: Columns = field(default_factory=Columns)


def run(options: Options) -> None:
    if options.report:
        check_output(options.report, options.overwrite, options.predictions, options.columns.labels)
        if options.report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{options.report}: the name of the report must end in .html")
    predictions = read_predictions(options.predictions, options.columns)
    (scores,) = predictions.scores.values()
    limits.check_probabilities(len(scores), scores.shape[1], scores.itemsize, fitting=False)
    result = audit(
        **predictions.scores,
        labels=predictions.labels,
        class_names=predictions.class_names,
        positive_class=predictions.positive_class,
        sample_weight=predictions.weights,
        groups=predictions.groups,
        seed=options.seed,
    )
    print(json.dumps(result.to_dict(), indent=2) if options.json else format_audit(result))
    if not (options.json or result.verdict.calibrated):
        print("\n`oko calibrate` fits a repair on a file like this one.")
    if options.report:
        # matplotlib takes longer to import than the audit takes to run.
        from oko_jax.report.audit_page import audit_page

        audit_page(result, subtitle=options.predictions.name).write(options.report)
        print(f"\nWrote {options.report}", file=sys.stderr if options.json else sys.stdout)
