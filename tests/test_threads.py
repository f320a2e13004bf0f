import threading

import pytest

from oko_jax.threads import in_threads


def test_threads_can_be_nested():
    totals = in_threads(lambda n: sum(in_threads(abs, range(n))), range(40))
    assert totals == [n * (n - 1) // 2 for n in range(40)]


def test_the_earliest_items_error_wins_even_if_it_comes_last():
    second_failed = threading.Event()

    def fail(item):
        if item == 0:
            second_failed.wait(timeout=1)
        second_failed.set()
        raise IndexError(f"item {item}")

    with pytest.raises(IndexError, match="item 0"):
        in_threads(fail, range(8))
