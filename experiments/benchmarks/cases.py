"""A case says what to time and beside what; measuring it gives a row."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from experiments.benchmarks import timing
from experiments.benchmarks.timing import Call, Timing

Prepare = Callable[[Any], Call]
"""From a case's input to the call that is timed. Imports and conversions here are not timed."""

_REPEAT_SECONDS = 0.02
_REMATCHES = 2
_CLOSE_LEAD = 3
_REMATCH_BELOW = 0.25
_THREADS_MAY_COST_BELOW = 0.02


class Rival(NamedTuple):
    """A peer does the same job, and is to be beaten twice over. Any other rival is a baseline."""

    name: str
    prepare: Prepare
    is_peer: bool = True


class Case(NamedTuple):
    """`input` prints as its label, and builds its arrays or files only when they are asked for.

    `check` compares the result with the rivals' results, and returns a note if it is worse.
    """

    name: str
    input: Any
    prepare: Prepare
    rivals: Sequence[Rival]
    check: Callable[[Any, Any, Mapping[Rival, Any]], str] | None = None


class Row(NamedTuple):
    """Seconds and bytes. `rival` is the fastest peer or, without any, the fastest baseline."""

    name: str
    input: str
    warm: float
    first: float = math.nan
    peak: float = math.nan
    rival: str = ""
    rival_seconds: float = math.nan
    is_peer: bool = False
    note: str = ""

    @property
    def lead(self) -> float:
        return self.rival_seconds / self.warm


def baseline(name: str, prepare: Prepare) -> Rival:
    return Rival(name, prepare, is_peer=False)


def limit(name: str, data: Any, prepare: Prepare) -> Case:
    """A step that the product cannot do without. Where it takes half a peer's time, 2x is out."""
    return Case(f"*limit: {name}*", data, prepare, ())


def measure(case: Case, peers: bool = True) -> Row:
    ours = case.prepare(case.input)
    first, peak = timing.time_cold(ours)
    warm = timing.time_once(ours).seconds
    if warm < _REMATCH_BELOW:
        warm = min(warm, timing.time_call(ours, _REPEAT_SECONDS).seconds)
    row = Row(case.name, str(case.input), warm, first.seconds, peak)
    timings: dict[Rival, Timing] = {}
    notes = []
    for rival in sorted(case.rivals, key=lambda rival: not rival.is_peer):
        if (rival.is_peer and not peers) or (timings and not rival.is_peer):
            continue
        try:
            timings[rival] = _time_rival(rival.prepare(case.input))
        except ImportError:
            notes.append(f"{rival.name} is not installed")
        except ValueError as error:
            notes.append(f"{rival.name} fails: {error}")
    if not timings:
        return row._replace(note="; ".join(notes))
    if case.check:
        results = {rival: found.result for rival, found in timings.items()}
        notes.append(case.check(case.input, first.result, results))
    best = min(timings, key=lambda rival: timings[rival].seconds)
    seconds = timings[best].seconds
    if best.is_peer and seconds < min(_CLOSE_LEAD * warm, _REMATCH_BELOW):  # noise could decide
        theirs = best.prepare(case.input)
        for _ in range(_REMATCHES):
            warm = min(warm, timing.time_call(ours, _REPEAT_SECONDS).seconds)
            seconds = min(seconds, _time_rival(theirs).seconds)
    note = "; ".join(filter(None, notes))
    return row._replace(
        warm=warm, rival=best.name, rival_seconds=seconds, is_peer=best.is_peer, note=note
    )


def _time_rival(call: Call) -> Timing:
    """On all threads and, where they may only stall each other, on one."""
    best = timing.time_call(call, _REPEAT_SECONDS)
    if best.seconds > _THREADS_MAY_COST_BELOW:
        return best
    with _one_thread():
        return min(best, timing.time_call(call, _REPEAT_SECONDS), key=lambda found: found.seconds)


@cache
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def _one_thread() -> Iterator[None]:
    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    with _thread_pools(len(sys.modules)).limit(limits=1):
        if torch:
            torch.set_num_threads(1)
        yield
    if torch:
        torch.set_num_threads(threads)
