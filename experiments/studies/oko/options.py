"""The study's command line."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import tyro

from experiments.studies.oko.presets import PRESETS, Grid
from oko_jax.errors import InputError
from oko_jax.training import METHODS, Config
from oko_jax.training.backend import Hosts
from oko_jax.training.registry import method_parameters
from oko_jax.training.settings import parse_flags


@dataclass(frozen=True)
class Options:
    preset: str = "quick"
    """The grid that the next six options change: quick, paper, ablation-k, ablation-soft,
    ablation-auxiliary or ablation-equal-images."""
    dataset: tuple[str, ...] = ()
    """digits, a TFDS name, an .npz, a CSV, or a folder of images or idx files."""
    methods: tuple[str, ...] = ()
    """Names, or MODULE:FUNCTION for your own. Add @SETTING=VALUE,... to change one alone."""
    train_sizes: tuple[int, ...] = ()
    """Numbers of training examples."""
    distributions: tuple[str, ...] = ()
    """uniform, heavy-tailed or natural."""
    seeds: tuple[int, ...] = ()
    """Each fixes the subset, the initial weights and the batches."""
    recipe: str | None = None
    """modern or paper."""
    out: Path | None = None
    """The study's folder; by default one under results/. Run again to continue or extend it."""
    head_mass: float = 0.9
    """The share of a heavy-tailed subset that its three head classes take."""
    calibration_size: int = 1000
    """At most this many validation labels fit each run's temperature."""
    bins: int = 15
    """Equal-width bins for ECE. The OKO paper uses 10."""
    image_size: int | None = None
    """Resize images from folders, manifests and TFDS to this side."""
    label: str = "label"
    """A CSV's label column."""
    group: str | None = None
    """A CSV's column of patients, sites or the like, whose rows are never split apart."""
    keep_weights: bool = True
    """Save each trained network."""
    checkpoint_seconds: float = 30.0
    """Time between a run's checkpoints."""
    hosts: tyro.conf.OmitArgPrefixes[Hosts] = field(default_factory=Hosts)

    @property
    def grid(self) -> Grid:
        if self.preset not in PRESETS:
            raise InputError(f"no preset is called {self.preset!r}; choose {', '.join(PRESETS)}")
        given = {name: getattr(self, name) for name in asdict(Grid())}
        return replace(PRESETS[self.preset], **{name: v for name, v in given.items() if v})


def parse(args: list[str]) -> tuple[Options, dict[str, str]]:
    """The options, and every other flag as a hyperparameter to override."""
    own = dict.fromkeys(name for method in METHODS.values() for name in method_parameters(method))
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in (*Config().settings(), *own))
    options, others = tyro.cli(
        Options,
        args=args,
        prog="python -m experiments.run [oko|cord|utility]",
        description=(
            "Train and compare methods, and write results.csv and report.html.\n\n"
            f"Methods: {', '.join(METHODS)}.\n\n"
            f"Any hyperparameter can be overridden, those of your own methods too: {flags}."
        ),
        return_unknown_args=True,
        console_outputs=True,
    )
    for name in ("calibration_size", "bins"):
        if getattr(options, name) < 1:
            raise InputError(f"--{name.replace('_', '-')} must be at least 1")
    if not all(0 <= seed < 2**31 for seed in options.seeds):
        raise InputError("seeds must lie between 0 and 2,147,483,647")
    return options, parse_flags(others)
