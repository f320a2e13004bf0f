"""Measuring a call's time and memory, and printing what was measured."""

import ctypes
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Call = Callable[[], Any]

_STATUS = Path("/proc/self/status")
_SLOW_SECONDS = 1.0
# The child reports its own peak, since the one that the kernel reports includes its parent's.
_REPORT_PEAK = f"import atexit; atexit.register(lambda: print(open({str(_STATUS)!r}).read()))\n"


class Timing(NamedTuple):
    seconds: float
    result: Any


class Finished(NamedTuple):
    """A process, with the most bytes that it held."""

    peak: float


def time_once(call: Call) -> Timing:
    start = time.perf_counter()
    result = call()
    return Timing(time.perf_counter() - start, result)


def time_call(call: Call, budget: float = 0.15) -> Timing:
    """The best time of as many calls as fit in `budget` seconds, and the call's result.

    There are at least two calls, so one is warm, unless the first takes over a second.
    """
    times: list[float] = []
    while sum(times) < budget or (len(times) < 2 and times[0] < _SLOW_SECONDS):
        seconds, result = time_once(call)
        times.append(seconds)
    return Timing(min(times), result)


def time_cold(call: Call) -> tuple[Timing, float]:
    """One call that finds no freed memory to reuse, and the bytes it added (NaN off Linux)."""
    if not _STATUS.exists():
        return time_once(call), math.nan
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = _peak(_STATUS.read_text())
    timing = time_once(call)
    if isinstance(timing.result, Finished):
        return timing, timing.result.peak
    return timing, _peak(_STATUS.read_text()) - before


def run_python(code: str, *args: object, folder: Path) -> Finished:
    """Run code in a new process, which has `folder` to work in and for its compilation cache."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.02"  # as the commands set it
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", _REPORT_PEAK * _STATUS.exists() + code, *map(str, args)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        failure = ImportError if "ModuleNotFoundError" in done.stderr else RuntimeError
        raise failure(done.stderr)
    return Finished(_peak(done.stdout) if _STATUS.exists() else math.nan)


def _peak(status: str) -> int:
    return 1024 * int(status.rpartition("VmHWM:")[2].split()[0])


def format_seconds(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.0009995 else f"{seconds * 1e6:.3g} µs"


def print_markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
