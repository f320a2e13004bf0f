"""The study's command line."""

from dataclasses import dataclass

from experiments.studies.grid.options import StudyOptions
from oko_jax.errors import require


@dataclass(frozen=True)
class Options(StudyOptions):
    """Compare odd-k-out training with other ways to learn from few or imbalanced labels."""

    train_sizes: tuple[int, ...] = ()
    """Numbers of training examples."""
    distributions: tuple[str, ...] = ()
    """uniform, heavy-tailed or natural."""
    head_mass: float = 0.9
    """The share of a heavy-tailed subset that its three head classes take."""
    calibration_size: int = 1000
    """At most this many validation labels fit each run's temperature."""

    def check(self) -> None:
        super().check()
        require(self.calibration_size >= 1, "--calibration-size must be at least 1")
