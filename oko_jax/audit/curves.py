"""The numbers behind an audit's figures, which only a page needs."""

from typing import NamedTuple

import numpy as np

from oko_jax import arrays, metrics
from oko_jax.audit.result import Audit
from oko_jax.metrics.utility import CheckedRows

UTILITY_FAMILIES = ("linear", "rank", "decision")
UTILITIES = 200
_MOST_UTILITY_ROWS = 20_000
_LABEL_DRAWS = 10


class UtilityErrors(NamedTuple):
    """By family: the model's errors, and those on labels drawn from its own probabilities."""

    model: dict[str, np.ndarray]
    calibrated: dict[str, np.ndarray]
    rows: int


def reliability(
    audit: Audit, of_class: int | None, strategy: str = "width"
) -> metrics.ReliabilityCurve:
    probs, labels, weights, _ = audit.data
    return metrics.reliability_curve(
        probs, labels, strategy=strategy, of_class=of_class, sample_weight=weights
    )


def utility_errors(audit: Audit) -> UtilityErrors:
    """Each utility costs a sort, so large inputs are sampled."""
    probs, labels, weights, _ = audit.data
    rng = np.random.default_rng(audit.seed)
    rows = np.arange(audit.rows) if weights is None else np.flatnonzero(weights)
    rows = np.sort(rng.permutation(rows)[:_MOST_UTILITY_ROWS])
    probs, labels, weights = probs[rows], labels[rows], None if weights is None else weights[rows]

    def draw_labels(block: np.ndarray, chances: np.ndarray) -> np.ndarray:
        edges = np.cumsum(block[:, :-1], axis=1)
        return np.stack([(edges <= draw[:, None]).sum(axis=1) for draw in chances.T], axis=1)

    drawn = arrays.map_blocks(draw_labels, probs, rng.random((len(rows), _LABEL_DRAWS))).T
    checked = CheckedRows(probs, labels, weights)
    model, calibrated = {}, {}
    for family in UTILITY_FAMILIES:
        members = list(metrics.utility_family(family, probs.shape[1], UTILITIES, audit.seed))
        model[family] = checked.worst_intervals(members).error
        # One draw of labels moves all errors together, so the utilities are shared among several.
        calibrated[family] = np.concatenate(
            [
                checked.relabelled(fake).worst_intervals(members[start::_LABEL_DRAWS]).error
                for start, fake in enumerate(drawn)
            ]
        )
    return UtilityErrors(model, calibrated, len(rows))
