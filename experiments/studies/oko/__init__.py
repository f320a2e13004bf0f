"""The `oko` study: methods x sizes x distributions x seeds, on any supported data."""

from experiments.studies.grid.options import parse
from experiments.studies.grid.runner import conduct
from experiments.studies.oko.options import Options
from experiments.studies.oko.plan import OkoStudy
from experiments.studies.oko.presets import PRESETS
from oko_jax.training import METHODS


def main(args: list[str]) -> None:
    options, overrides = parse(Options, args, "[oko|open-set|cord|utility]", PRESETS, METHODS)
    conduct(options.hosts, lambda: OkoStudy(options, options.grid(PRESETS), overrides))
