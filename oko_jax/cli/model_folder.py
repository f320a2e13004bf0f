"""The folder that `oko train` writes. Its files arrive together, or the old ones stay."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oko_jax import storage
from oko_jax.classifier.saving import FILE as MODEL
from oko_jax.cli.files import check_output
from oko_jax.errors import InputError

REPORT, HELD_OUT, TEST = "report.html", "out_of_fold.csv", "test.csv"
# These are deleted at the end, so they must be no names of a user's.
_WORK, _FINISHED = ".oko-unfinished", ".oko-finished"


def check_folder(out: Path, overwrite: bool, sources: list[Path]) -> None:
    """Refuse, before any work, a folder in which something would be lost."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; a model needs a folder")
    for source in sources:
        if source.is_dir() and source.resolve() in out.resolve().parents:
            raise InputError(f"{out} would be read as a class of {source}; choose a folder outside")
    if (out / storage.LOCK).exists() or (out / _FINISHED).exists():
        with storage.exclusive(out):
            _deliver(out)
    _check_contents(out, overwrite, sources)


@contextmanager
def work_folder(out: Path, overwrite: bool) -> Iterator[Path]:
    """A folder that outlasts a stop. Once the block completes, its files replace those in `out`."""
    with storage.exclusive(out):
        _check_contents(out, overwrite, [])  # another command may have finished meanwhile
        for name in (MODEL, REPORT, HELD_OUT, TEST):  # a stopped command's, perhaps of other data
            (out / _WORK / name).unlink(missing_ok=True)
        yield out / _WORK
        (out / _WORK).rename(out / _FINISHED)
        _deliver(out)


def _deliver(out: Path) -> None:
    """If this is stopped at any point, calling it again completes it."""
    if not (finished := out / _FINISHED).exists():
        return
    if (finished / HELD_OUT).exists():  # nothing has moved yet
        (out / TEST).unlink(missing_ok=True)
    for name in (HELD_OUT, TEST, REPORT, MODEL):
        if (finished / name).exists():
            (finished / name).replace(out / name)
    shutil.rmtree(finished)


def _check_contents(out: Path, overwrite: bool, sources: list[Path]) -> None:
    has_model = (out / MODEL).exists()
    if has_model and not overwrite:
        raise InputError(f"{out} already holds a model; choose another, or pass --overwrite")
    for name in (MODEL, REPORT, HELD_OUT, TEST):
        check_output(out / name, True, *sources)
    for path in (out / REPORT, out / HELD_OUT, out / TEST):
        if path.exists() and not (has_model and (path.name == REPORT or _has_our_header(path))):
            raise InputError(f"{path} would be replaced; move it, or choose another folder")


def _has_our_header(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline().strip()
    return header.startswith(b"id,label,") and header.endswith(b",predicted")
