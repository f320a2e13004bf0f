"""The options that every training study has, and its hyperparameter flags."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import tyro

from oko_jax.errors import require
from oko_jax.training import Config
from oko_jax.training.backend import Hosts
from oko_jax.training.registry import Methods, method_parameters
from oko_jax.training.settings import parse_flags

Grid = TypeVar("Grid")
Parsed = TypeVar("Parsed", bound="StudyOptions")


@dataclass(frozen=True)
class StudyOptions:
    preset: str = "quick"
    """A named grid, listed above. Other options change it."""
    dataset: tuple[str, ...] = ()
    """digits, a TFDS name, an .npz, a CSV, or a folder of images or idx files."""
    methods: tuple[str, ...] = ()
    """Names, or MODULE:FUNCTION for your own. Add @SETTING=VALUE,... to change one alone."""
    seeds: tuple[int, ...] = ()
    """Each fixes the subset, the initial weights and the batches."""
    recipe: str | None = None
    """modern or paper."""
    out: Path | None = None
    """The study's folder; by default one under results/. Run again to continue or extend it."""
    bins: int = 15
    """Equal-width bins for ECE."""
    image_size: int | None = None
    """Resize images from folders, manifests and TFDS to this side."""
    label: str = "label"
    """A CSV's label column."""
    group: str | None = None
    """A CSV's column of patients, sites or the like, whose rows are never split apart."""
    keep_weights: bool = True
    """Save each trained network."""
    together: int | None = None
    """How many runs of one configuration a single program trains; by default, by the hardware."""
    checkpoint_seconds: float = 30.0
    """Time between a run's checkpoints."""
    hosts: tyro.conf.OmitArgPrefixes[Hosts] = field(default_factory=Hosts)

    def check(self) -> None:
        require(self.bins >= 1, "--bins must be at least 1")
        require(self.together is None or self.together >= 1, "--together must be at least 1")
        in_range = all(0 <= seed < 2**31 for seed in self.seeds)
        require(in_range, "seeds must lie between 0 and 2,147,483,647")

    def grid(self, presets: Mapping[str, Grid]) -> Grid:
        """The preset, with whatever these options say of its fields."""
        choices = ", ".join(presets)
        require(self.preset in presets, f"no preset is called {self.preset!r}; choose {choices}")
        preset: Any = presets[self.preset]
        given = {f.name: getattr(self, f.name) for f in fields(preset)}
        return replace(preset, **{name: v for name, v in given.items() if v not in (None, ())})


def parse(
    kind: type[Parsed], args: list[str], prog: str, presets: Mapping[str, Any], methods: Methods
) -> tuple[Parsed, dict[str, str]]:
    """The options, and every other flag as a hyperparameter to override."""
    own = dict.fromkeys(name for method in methods.values() for name in method_parameters(method))
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in (*Config().settings(), *own))
    options, others = tyro.cli(
        kind,
        args=args,
        prog=f"python -m experiments.run {prog}",
        description=(
            f"{kind.__doc__} Writes results.csv and report.html.\n\n"
            f"Presets: {', '.join(presets)}.\n\nMethods: {', '.join(methods)}.\n\n"
            f"Any hyperparameter can be overridden, those of your own methods too: {flags}."
        ),
        return_unknown_args=True,
        console_outputs=True,
    )
    options.check()
    return options, parse_flags(others)
