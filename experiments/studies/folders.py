"""What all studies do with their output folder."""

import time
from collections.abc import Iterable
from pathlib import Path

from oko_jax.errors import InputError

RESULTS = "results.csv"
SUMMARY_FILES = (RESULTS, "report.html", "config.json")


def refuse_others_files(out: Path, names: Iterable[str], study: str) -> None:
    """For a folder that holds no results of this study."""
    for path in (out / name for name in names):
        if path.exists():
            raise InputError(f"{path} is not from the {study} study; choose another --out")


def set_aside(out: Path, names: Iterable[str]) -> None:
    """Move the results, and those of `names` that exist, into a dated folder."""
    # The table names the folder and moves last, so that a stopped move can be completed.
    written = time.localtime((out / RESULTS).stat().st_mtime)
    kept = out / "earlier" / time.strftime("%Y-%m-%d-%H%M%S", written)
    kept.mkdir(parents=True, exist_ok=True)
    for name in sorted(set(names), key=lambda name: name == RESULTS):
        if (out / name).exists():
            (out / name).replace(kept / name)
    print(f"the earlier results and report are now in {kept}")
