"""The size limits. Each compares the memory that an input needs with what this process may use.

They are checked before the memory is spent, since the system ends a process that takes too much
without a word.
"""

import gzip
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from oko_jax.errors import InputError

# Working memory, in bytes for each byte, cell or row of the input.
_PER_LOADED_BYTE = 2
_PER_TRAINING_BYTE = 4
_PER_CSV_BYTE, _PER_CSV_CELL = 2, 40
_PER_SCORE_BYTE, _PER_FITTED_SCORE_BYTE, _PER_SCORED_ROW = 5, 8, 256

_ASSUMED_MEMORY = 16 << 30  # where the system does not tell
_SAMPLE_BYTES = 1 << 20


def memory() -> int:
    """Bytes: the machine's memory, or less in a container, a batch job or under `ulimit`."""
    if sys.platform == "win32":
        return _ASSUMED_MEMORY
    import resource

    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(cap for cap in caps if cap > 0), *_cgroup_caps()])


def _cgroup_caps(root: Path = Path("/")) -> Iterator[int]:
    """Linux's limits on this process's control group and on those above it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if file := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
                group = Path(name.lstrip("/"))
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):  # no such file, or the word "max"
                        yield int((root / "sys/fs/cgroup" / controller / folder / file).read_text())


def check_loading(what: object, size: float, advice: str) -> None:
    """`size` is the bytes of arrays or decoded images that are held whole."""
    _check(f"loading {what}", _PER_LOADED_BYTE * size, advice)


def check_training(size: float) -> None:
    """`size` is the bytes that the networks read: images, features or an encoded table."""
    advice = "use fewer rows, fewer columns or a smaller image size"
    _check("training on this data", _PER_TRAINING_BYTE * size, advice)


def check_probabilities(rows: int, classes: int, itemsize: int = 8, fitting: bool = True) -> None:
    """Fitting a calibrator takes more than auditing predictions or applying one."""
    copies = _PER_FITTED_SCORE_BYTE if fitting else _PER_SCORE_BYTE
    needed = rows * (copies * classes * itemsize + _PER_SCORED_ROW)
    _check(f"working on {rows:,} rows of {classes:,} classes", needed, "use fewer rows")


def check_csv(path: Path, columns: int) -> None:
    """For a file that is read whole. Its first megabyte stands for the rest."""
    with path.open("rb") as file:
        try:
            sample = (gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file).read(
                _SAMPLE_BYTES
            )
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return  # reading it will say so
        times = path.stat().st_size / max(file.tell(), 1)
    rows = times * max(sample.count(b"\n"), sample.count(b"\r"))
    needed = _PER_CSV_BYTE * times * len(sample) + _PER_CSV_CELL * rows * columns
    what = f"reading {path}, with about {float(f'{rows:.2g}'):,.0f} rows of {columns:,} columns,"
    _check(what, needed, "use fewer rows or columns, or save its numbers as an .npz file")


def _check(what: str, needed: float, advice: str) -> None:
    if needed > (limit := memory()):
        raise InputError(
            f"{what} would take {needed / 1e9:,.1f} GB of memory, "
            f"but this process may use {limit / 1e9:,.1f} GB; {advice}"
        )
