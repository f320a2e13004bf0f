"""The `open-set` study: few labels, and an unlabelled pool that holds unknown classes."""

from experiments.studies.grid.options import parse
from experiments.studies.grid.runner import conduct
from experiments.studies.open_set.options import Options
from experiments.studies.open_set.plan import OpenSetStudy
from experiments.studies.open_set.presets import PRESETS
from oko_jax.open_set import METHODS


def main(args: list[str]) -> None:
    options, overrides = parse(Options, args, "open-set", PRESETS, METHODS)
    conduct(options.hosts, lambda: OpenSetStudy(options, options.grid(PRESETS), overrides))
