"""An audit's tables, and the audit as text for a terminal."""

import shutil
import textwrap
from collections.abc import Iterable

from oko_jax.audit import Audit
from oko_jax.audit.verdict import amount
from oko_jax.metrics import Interval
from oko_jax.report.tables import Table, format_table, printable

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "confidence": "Mean confidence",
    "overconfidence": "Confidence minus accuracy",
    "ece": "ECE, top label",
    "smooth_ece": "Smooth ECE, top label",
    "classwise_ece": "ECE, mean over classes",
    "positive_class_ece": "ECE, positive class",
    "nll": "NLL",
    "brier": "Brier score",
    "auroc": "AUROC",
    "average_precision": "Average precision",
}
_CLASSES_IN_A_TERMINAL = 10
_LONGEST_LINE = 100


def format_range(interval: Interval) -> str:
    return f"{interval.low:.4f} to {interval.high:.4f}"


def scores_table(audit: Audit) -> Table:
    rows: list[list[object]] = []
    for name, label in METRIC_NAMES.items():
        if name in audit.intervals:
            interval = audit.intervals[name]
            rows.append([label, interval.estimate, format_range(interval)])
        elif name in audit.scores and (name != "classwise_ece" or audit.positive_class is None):
            rows.append([label, audit.scores[name], ""])
    return Table(["Metric", "Value", "95% interval"], rows)


def class_table(audit: Audit, indices: Iterable[int], caption: str = "") -> Table:
    rows = []
    for result in (audit.classes[index] for index in indices):
        error, noise = result.finding.error, result.finding.noise
        counts = [amount(result.observed), amount(result.expected)]
        flag = "yes" if result.finding.beyond_noise else "no"
        rows.append([result.name, *counts, result.recall, result.ece, error, noise, flag])
    header = ["Class", "Observed", "Expected", "Recall", "ECE", "Error", "Noise", "Miscalibrated"]
    bold = {(row, len(header) - 1) for row, cells in enumerate(rows) if cells[-1] == "yes"}
    return Table(header, rows, caption, bold=bold)


def describe_rows(audit: Audit) -> str:
    rows = f"{audit.rows:,} {'rows' if audit.data.weights is None else 'weighted rows'}"
    groups = "" if audit.group_count is None else f" in {audit.group_count:,} groups"
    return f"{rows}{groups}, {len(audit.classes):,} classes"


def wrap(text: str, bullet: str = "") -> str:
    width = min(shutil.get_terminal_size((_LONGEST_LINE, 0)).columns, _LONGEST_LINE)
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def format_audit(audit: Audit) -> str:
    verdict = [wrap(audit.verdict.headline), *(wrap(line, "- ") for line in audit.verdict.details)]
    parts = ["\n".join(verdict), f"{describe_rows(audit)}\n{format_table(scores_table(audit))}"]
    if audit.positive_class is None:
        worst = audit.worst_classes()[:_CLASSES_IN_A_TERMINAL]
        caption = (
            "Error: the largest bias over any range of probabilities. Noise: the most by chance."
        )
        if len(worst) < len(audit.classes):
            caption = f"The worst {len(worst)} of {len(audit.classes):,} classes.\n{caption}"
        parts.append(format_table(class_table(audit, worst, caption)))
    return "\n\n".join(parts)
