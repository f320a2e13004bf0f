"""A calibrator's results on held-out rows, as text for a terminal."""

from oko_jax.deployment import HeldOut
from oko_jax.report.audit_text import METRIC_NAMES, describe_rows, format_range, wrap
from oko_jax.report.tables import Table, format_table


def format_held_out(held_out: HeldOut) -> str:
    rows = [
        [label, held_out.before[name], held_out.after(name), format_range(held_out.changes[name])]
        for name, label in METRIC_NAMES.items()
        if name in held_out.before
    ]
    table = Table(["Metric", "Before", "After", "Change, 95% interval"], rows)
    rows_seen = describe_rows(held_out.audit)
    changed = f"{held_out.tpcr:.2%} of" if held_out.tpcr else "None of the"
    lines = [
        wrap(f"On rows that the fit did not see ({held_out.folds} folds of {rows_seen}):"),
        format_table(table),
        "",
        wrap(f"{changed} top-1 predictions changed."),
        wrap(f"After calibration: {held_out.audit.verdict.headline}"),
    ]
    if held_out.changes["nll"].low > 0:
        lines.append(wrap("The NLL got worse: these predictions are better left as they were."))
    return "\n".join(lines)
