"""The `oko` command. Each command is a module with `Options` and `run`, imported only if used."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from oko_jax.errors import InputError, plain_errors

COMMANDS = {
    "train": "Train a calibrated classifier on images, a table or features.",
    "predict": "Predict with a trained model; add prediction sets or decisions.",
    "audit": "Tell whether a classifier's probabilities can be trusted.",
    "calibrate": "Fit a calibrator on labelled predictions, and save it.",
    "apply": "Calibrate new predictions; add prediction sets or decisions.",
}


def main(args: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if args is None else args) or ["--help"]
    with plain_errors():
        if name in ("-h", "--help"):
            print(_usage())
        elif name == "--version":
            from importlib.metadata import version

            print(f"oko {version('oko_jax')}")
        elif name in COMMANDS:
            _run(name, rest, own_process=args is None)
        else:
            raise InputError(f"there is no command {name!r}; choose from {', '.join(COMMANDS)}")


def _usage() -> str:
    lines = [f"  {name:<11}{summary}" for name, summary in COMMANDS.items()]
    ending = "`oko COMMAND --help` lists a command's options."
    return "\n".join(["usage: oko COMMAND ...", "", *lines, "", ending])


def _run(name: str, args: Sequence[str], own_process: bool) -> None:
    # Imports make no garbage, and searching them for some, then and at exit, slows every command.
    if own_process:
        gc.disable()
    import tyro

    command = import_module(f"{__name__}.{name}")
    if own_process:
        gc.freeze()
        gc.enable()
    style = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    options = tyro.cli(
        command.Options, args=args, prog=f"oko {name}", description=COMMANDS[name], config=style
    )
    command.run(options)
