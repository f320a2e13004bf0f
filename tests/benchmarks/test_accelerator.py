import os
import sys

import numpy as np
import pytest

from experiments.benchmarks import accelerator
from experiments.benchmarks.accelerator_checks import CHECKS, Check


@pytest.fixture(autouse=True)
def untouched_process(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(accelerator.backend, "start", accelerator.backend.describe)


def test_a_small_trial_runs_on_the_cpu(capsys):
    accelerator.main(checks=("cord",), models=())
    printed = capsys.readouterr().out
    assert "| cord |" in printed and "20 linear utilities" in printed
    assert "H100" not in printed


def test_training_is_timed_at_every_pace(capsys, monkeypatch):
    linear = {"cnn": {"model": "linear", "steps": 2, "batch_size": 2}}
    monkeypatch.setattr(
        accelerator, "_SMALL", accelerator._SMALL._replace(seeds=1, settings=linear)
    )
    monkeypatch.setitem(sys.modules, "torch", None)
    accelerator.main(checks=(), models=("cnn",), utilities=False)
    printed = capsys.readouterr().out
    assert "step by step |" in printed and printed.count("(default)") == 1
    assert "PyTorch is not installed" in printed


@pytest.mark.parametrize("found", [1.01, np.nan])
def test_a_mismatch_fails_the_command(monkeypatch, found):
    check = Check(lambda reference: [np.ones(3), np.array(1.0 if reference else found)], 1e-3)
    monkeypatch.setitem(CHECKS, "broken", check)
    with pytest.raises(SystemExit, match="differs from the CPU: broken"):
        accelerator.main(checks=("broken",), models=(), utilities=False)
