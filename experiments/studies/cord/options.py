"""The study's command line."""

from dataclasses import dataclass
from pathlib import Path

from experiments.studies.cord.protocol import needs_repair
from experiments.studies.cord.shift import ShiftKind
from experiments.studies.posthoc.options import PosthocOptions, check_calibrator_names
from oko_jax import calibrators
from oko_jax.errors import InputError


@dataclass(frozen=True)
class Options(PosthocOptions):
    """Compare every calibrator with and without CORD, the repair that keeps each prediction."""

    calibrators: tuple[str, ...] = tuple(
        name for name in calibrators.NAMES if name not in ("none", "adats")
    )
    """The calibrators to compare."""
    adats: bool = False
    """Add AdaTS, on logits. It trains a network for each split, which takes minutes on a CPU."""
    sweep: bool = True
    """Also refit on 10% to 90% of the calibration half."""
    shift: ShiftKind = "corruptions"
    """For image models: corruptions applied here, or CIFAR-10-C downloaded through TFDS."""
    corruptions: tuple[str, ...] = ()
    """The kinds of corruption; by default all."""
    shifted: tuple[Path, ...] = ()
    """For one source: its predictions on shifted inputs, one file a severity, mildest first."""
    out: Path = Path("results/cord")
    """The folder for report.html, results.csv, intervals.csv and config.json."""

    def calibrator_names(self) -> list[str]:
        names = check_calibrator_names([*self.calibrators, *(["adats"] if self.adats else [])])
        if not any(map(needs_repair, names)):
            changing = ", ".join(filter(needs_repair, calibrators.NAMES))
            raise InputError(f"CORD has nothing to repair; add a calibrator from {changing}")
        return names
