"""Post-hoc calibration: fit a calibrator, keep the top-1, shift priors, form sets, decide."""

from oko_jax.calibrators.conformal import Conformal, fit_conformal
from oko_jax.calibrators.cord import (
    Cord,
    fit_cord,
    independent_repair,
    minimal_repair,
    protect_top1,
)
from oko_jax.calibrators.decisions import expected_costs, least_cost_decisions
from oko_jax.calibrators.fitted import KIND, VERSION, Calibrator, load
from oko_jax.calibrators.methods import KEEPS_TOP1, NAMES, fit
from oko_jax.calibrators.priors import estimate_prior, shift_prior

__all__ = [
    "KEEPS_TOP1",
    "KIND",
    "NAMES",
    "VERSION",
    "Calibrator",
    "Conformal",
    "Cord",
    "estimate_prior",
    "expected_costs",
    "fit",
    "fit_conformal",
    "fit_cord",
    "independent_repair",
    "least_cost_decisions",
    "load",
    "minimal_repair",
    "protect_top1",
    "shift_prior",
]
