"""The `oko` study: methods x sizes x distributions x seeds, on any supported data."""

from experiments.studies.oko.options import parse


def main(args: list[str]) -> None:
    options, overrides = parse(args)
    from experiments.studies.oko.study import run

    run(options, overrides)
