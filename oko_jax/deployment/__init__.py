"""From labelled predictions to a saved calibrator, and from that to probabilities to act on."""

from oko_jax.deployment.acting import Outcome, Policy, act
from oko_jax.deployment.bundle import Bundle
from oko_jax.deployment.held_out import HeldOut, calibrate

__all__ = ["Bundle", "HeldOut", "Outcome", "Policy", "act", "calibrate"]
