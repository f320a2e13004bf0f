"""The study's command line."""

from dataclasses import dataclass
from pathlib import Path

from experiments.studies.posthoc.options import PosthocOptions
from oko_jax.metrics.inputs import check_count

_CALIBRATORS = ("auto", "ts", "ets", "vs", "dirichlet", "irm", "irova", "patching")


@dataclass(frozen=True)
class Options(PosthocOptions):
    """Compare calibrators by utility calibration, which needs no bins."""

    calibrators: tuple[str, ...] = _CALIBRATORS
    """The calibrators to compare. The first is also scored on smaller samples."""
    utilities: int = 1000
    """How many utilities to draw from each family for the eCDFs."""
    draws: int = 50
    """How many subsamples to score at each sample size."""
    rounds: int = 100
    """The most rounds of patching for aligned and for misaligned gains."""
    out: Path = Path("results/utility")
    """The folder for report.html, the CSV tables and config.json."""

    def check(self) -> None:
        super().check()
        for setting, least in {"utilities": 1, "draws": 2, "rounds": 1}.items():
            check_count(getattr(self, setting), f"--{setting}", least)
