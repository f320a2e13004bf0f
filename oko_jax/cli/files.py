"""What the commands share about the files that they are given."""

from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from oko_jax.errors import InputError

PredictionsFile = Annotated[Positional[Path], arg(metavar="PREDICTIONS")]


def check_output(path: Path, overwrite: bool, *inputs: Path | None) -> None:
    """Refuse, before any work, to replace an input at all, or another file unasked."""
    if not path.exists():
        return
    if any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is an input of this command; write to another file")
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    if not overwrite:
        raise InputError(f"{path} already exists; choose another name, or pass --overwrite")
