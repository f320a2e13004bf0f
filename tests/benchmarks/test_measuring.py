"""Rows, their tables and the ranking."""

import sys
import time

import numpy as np
import pandas as pd
import pytest

from experiments.benchmarks import __main__ as command
from experiments.benchmarks import printing, timing
from experiments.benchmarks.cases import Case, Rival, Row, baseline, measure
from oko_jax.errors import InputError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


def sleeping(seconds):
    return lambda _: lambda: time.sleep(seconds)


def absent(_):
    raise ImportError


def test_a_row_stands_beside_the_fastest_peer_and_not_a_faster_baseline():
    rivals = [baseline("floor", sleeping(0)), Rival("slow", sleeping(0.15))]
    row = measure(Case("f", "x", sleeping(0), [*rivals, Rival("quick", sleeping(0.001))]))
    assert (row.rival, row.is_peer, row.note) == ("quick", True, "")
    assert row.rival_seconds >= 0.001


def test_a_missing_peer_is_named_and_the_baseline_takes_its_place():
    row = measure(Case("f", "x", sleeping(0), [Rival("gone", absent), baseline("b", sleeping(0))]))
    assert (row.rival, row.is_peer, row.note) == ("b", False, "gone is not installed")


@on_linux
def test_peak_memory_counts_what_was_freed_again(tmp_path):
    _, peak = timing.time_cold(lambda: np.ones(10**7).sum())
    assert 7e7 < peak < 1e8
    _, peak = timing.time_cold(lambda: timing.run_python("b'x' * 10**8", folder=tmp_path))
    assert 1e8 < peak < 1.5e8


def test_gaps_are_peers_under_the_goal_and_then_each_names_worst_baseline():
    def row(name, lead, is_peer):
        return Row(name, "x", 1.0, rival="r", rival_seconds=lead, is_peer=is_peer)

    peers = [row("won", 2, True), row("close", 1.9, True), row("lost", 0.5, True)]
    baselines = [row("far", 0.2, False), row("far", 0.1, False), row("ahead", 1.5, False)]
    ranked = printing.gaps([*baselines, Row("alone", "x", 1.0), *peers])
    assert [(r.name, r.lead) for r in ranked] == [("lost", 0.5), ("close", 1.9), ("far", 0.1)]


def test_a_table_has_a_column_for_each_input_and_never_rounds_a_lead_up(capsys):
    small = Row("f", "small", 1e-5, 0.002, 1e6, "peer", 1.96e-5, is_peer=True)
    printing.print_rows([small, Row("f", "large", 2.0, 3.0, 5e8, "copy", 0.5)])
    header, _, line = capsys.readouterr().out.splitlines()[:3]
    assert header == "|  | small | large | First call | Peak | Beside |"
    assert line == "| f | 10 µs **1.9x** | 2 s (0.25x) | 2 ms to 3 s | 500 MB | peer, copy |"


def test_the_command_narrows_to_a_row_and_saves_it(tmp_path, capsys):
    out = tmp_path / "rows.csv"
    command.main(["decisions", "--only", "shift_prior", "5,000 x 100", "--out", str(out)])
    assert "## Gaps" in capsys.readouterr().out
    (row,) = pd.read_csv(out).itertuples()
    assert (row.name, row.input, row.rival) == ("`shift_prior`", "5,000 x 100", "a float64 copy")
    with pytest.raises(InputError, match="no part is called 'metric'"):
        command.main(["metric"])
