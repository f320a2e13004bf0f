"""The options that every post-hoc study has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tyro
from rich.console import Console
from rich.markup import escape
from rich.progress import track

from oko_jax import calibrators
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import check_count
from oko_jax.predictions import Columns


@dataclass(frozen=True, kw_only=True)
class PosthocOptions:
    predictions: tuple[Path, ...] = ()
    """Predictions files, or folders of finished `oko` studies; by default two models on digits."""
    runs: tuple[str, ...] = ()
    """Names or patterns of a study's runs; by default those of its first seed."""
    splits: int = 5
    """How many times to cut the rows into a calibration and an evaluation half."""
    seed: int = 0
    """The seed of the first split and of all other draws. Further splits take the next seeds."""
    out: Path
    columns: tyro.conf.OmitArgPrefixes[Columns] = field(default_factory=Columns)

    def check(self) -> None:
        check_count(self.splits, "--splits")
        check_count(self.seed, "--seed", least=0)

    def split_seeds(self, title: str) -> Iterable[int]:
        """Each split's seed, under a progress bar."""
        seeds = range(self.seed, self.seed + self.splits)
        return track(seeds, escape(title), console=Console(stderr=True), transient=True)


def check_calibrator_names(names: Sequence[str]) -> list[str]:
    """The names in their order, each once."""
    for name in names:
        if name not in calibrators.NAMES:
            known = ", ".join(calibrators.NAMES)
            raise InputError(f"no calibrator is called {name!r}; choose from {known}")
    return list(dict.fromkeys(names))
