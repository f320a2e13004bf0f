"""Work on all cores, for functions that release the interpreter lock."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MIN_ITEMS_FOR_THREADS = 4
_MAX_THREADS = 8


@cache
def _helpers(process_id: int) -> ThreadPoolExecutor:
    """Threads are kept, as new ones take longer to reach a free core than most jobs last."""
    return ThreadPoolExecutor(_MAX_THREADS - 1, f"oko-{process_id}")


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order, on all cores. `np.errstate` does not reach the threads.

    The caller works too and never waits for a helper to start, so calls may be nested.
    Of several errors, that of the earliest item is raised.
    """
    if len(items) < _MIN_ITEMS_FOR_THREADS:
        return [function(item) for item in items]
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        with suppress(IndexError):  # nothing is left
            while not errors:
                index, item = waiting.popleft()
                try:
                    results[index] = function(item)
                except BaseException as error:
                    errors[index] = error

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = min(cores, _MAX_THREADS, len(items))
    helpers = [_helpers(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
