"""What is done with calibrated probabilities: a prior shift, prediction sets and decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oko_jax import calibrators
from oko_jax.calibrators import Conformal
from oko_jax.deployment.costs import read_costs
from oko_jax.deployment.frequencies import describe_frequencies, parse_frequencies
from oko_jax.errors import InputError

_ACTIONS_LISTED = 8


@dataclass(frozen=True)
class Policy:
    """How the calibrated probabilities are to be used."""

    prior: tuple[str, ...] = ()
    """Shift to these class frequencies: `uniform`, `estimate`, `0.9 0.1` or `cat=90 dog=10`."""
    source_prior: tuple[str, ...] = ()
    """The frequencies that the calibrated probabilities assume, if not the calibration rows'."""
    coverage: float | None = None
    """Add sets of classes that hold the true one in about this share of rows, such as 0.9."""
    per_class: bool = False
    """Reach that coverage within every class, so that rare classes get it too."""
    costs: Path | None = None
    """Add least-cost decisions, from a CSV with a row per true class and a column per action."""

    def check(self) -> None:
        """Refuse options that make no sense, which a command does before any long work."""
        if self.per_class and self.coverage is None:
            raise InputError("--per-class needs --coverage, such as --coverage 0.9")
        if self.coverage is not None and not 0 < self.coverage < 1:
            raise InputError(f"--coverage must lie between 0 and 1, not {self.coverage:g}")
        if self.source_prior and not self.prior:
            raise InputError("--source-prior needs a --prior to shift to")


@dataclass(frozen=True, eq=False)
class Outcome:
    """probs: [N, C]. sets: bool [N, C]. decisions: names of actions [N]. notes: what was done."""

    probs: np.ndarray
    prior: np.ndarray | None = None
    sets: np.ndarray | None = None
    decisions: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)


def act(
    probs: np.ndarray,
    class_names: Sequence[str],
    policy: Policy,
    source_prior: np.ndarray | None = None,
    conformal: Conformal | None = None,
    sets_prior: np.ndarray | None = None,
) -> Outcome:
    """Follow `policy` with probabilities that are calibrated under `source_prior`.

    Without a shift, sets cover rows with the frequencies `sets_prior`, or else `conformal`'s own.
    """
    policy.check()
    costs = read_costs(policy.costs, class_names) if policy.costs else None
    if policy.coverage is not None and conformal is None:
        raise InputError("prediction sets need held-out scores: fit with `oko calibrate`")
    shifted, prior, sets, decisions, notes = probs, None, None, None, []

    if policy.prior:
        if policy.source_prior:
            source_prior = parse_frequencies(policy.source_prior, class_names, "--source-prior")
        if source_prior is None:
            raise InputError(
                "this calibrator does not record its class frequencies; "
                "give them with --source-prior"
            )
        if estimated := policy.prior == ("estimate",):
            prior = calibrators.estimate_prior(probs, source_prior)
        else:
            prior = parse_frequencies(policy.prior, class_names, "--prior")
        shifted = calibrators.shift_prior(probs, source_prior, prior)
        notes.append(
            f"Shifted to the {'estimated' if estimated else 'given'} class frequencies: "
            f"{describe_frequencies(prior, source_prior, class_names)}."
        )

    if policy.coverage is not None and conformal is not None:
        sets_prior = sets_prior if prior is None else prior
        sets = conformal.predict_sets(
            probs, policy.coverage, policy.per_class, sets_prior, class_names=class_names
        )
        notes.append(
            f"Prediction sets for about {100 * policy.coverage:g}% coverage "
            f"{'within each class' if policy.per_class else 'over all rows'} "
            f"hold {sets.sum() / len(sets):.2f} classes on average."
        )

    if costs is not None:
        chosen = calibrators.least_cost_decisions(shifted, costs.matrix)
        decisions = np.array(costs.actions)[chosen]
        counts = np.bincount(chosen, minlength=len(costs.actions))
        commonest = np.argsort(-counts, kind="stable")[:_ACTIONS_LISTED]
        listed = ", ".join(f"{costs.actions[a]} {counts[a]:,}" for a in commonest)
        notes.append(f"Least-cost decisions: {listed}{', ...' * (len(counts) > len(commonest))}.")
    return Outcome(shifted, prior, sets, decisions, notes)
