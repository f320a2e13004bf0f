"""A command is killed, or its disk fills, and then it is run again."""

import errno
import functools
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import pytest

from oko_jax import storage
from oko_jax.errors import InputError
from oko_jax.training.checkpoints import Checkpoints
from oko_jax.training.step import State

resource = pytest.importorskip("resource")

# With the moments that are tried for each: a study takes longest to run again.
TRIES = {
    "train": 12,
    "overwrite": 12,
    "unlabelled": 2,
    "predict": 2,
    "calibrate": 2,
    "apply": 2,
    "oko-study": 3,
    "open-set-study": 1,
}
KILLED = """
import itertools, os, signal, sys
from importlib import import_module

moment, program, *args = sys.argv[1:]
count = itertools.count()
os.fsync = lambda _: next(count) == int(moment) and os.kill(os.getpid(), signal.SIGKILL)
import_module("oko_jax.cli" if program == "oko" else "experiments.run").main(args)
"""


class History(NamedTuple):
    before: dict
    after: dict
    moments: list  # copies of the folder
    writes: int


@pytest.fixture(scope="module")
def history(bench):
    """An undisturbed run. A kill leaves what is on disk, so each copy stands for one."""

    @functools.cache
    def record(command):
        folder, moments, lock = bench.start(command, "whole"), [], threading.RLock()
        before = bench.contents(folder)

        def watched(name, function):
            def call(*args, **named):
                with lock:
                    copy = bench.root / f"{command}-{len(moments)}-{name}"
                    with suppress(shutil.Error):  # Orbax renames its own files meanwhile
                        shutil.copytree(folder, copy)
                    moments.append(copy)
                    return function(*args, **named)

            return call

        with pytest.MonkeyPatch.context() as patch:
            for name in ("fsync", "replace", "rename", "unlink", "rmdir"):
                patch.setattr(os, name, watched(name, getattr(os, name)))
            assert bench.run(bench.commands[command], folder) == 0
        after = bench.contents(folder)
        assert after and "litter" not in after.values()
        return History(before, after, moments, sum(m.name.endswith("fsync") for m in moments))

    return record


def check_nothing_is_half_written(found, whole):
    for name, content in found.items():
        growing = name.name == "curves.json"
        assert growing or content in ("litter", whole.before.get(name), whole.after.get(name)), name


def check_running_again_completes(bench, command, folder, whole, capsys):
    networks, runs = (len([*folder.glob(f"out/{p}")]) for p in (".oko-un*/*/fold*", "*/*/run.json"))
    capsys.readouterr()
    status = bench.run(bench.commands[command], folder)
    out, err = capsys.readouterr()
    assert bench.contents(folder) == whole.after
    if status:
        assert "already" in err  # it had finished
    elif "study" in command:
        assert f" {runs} already finished" in out
    elif "--folds" in bench.commands[command]:
        assert err.count("trained network") == 2 - networks


@pytest.mark.parametrize("command", TRIES)
def test_a_stop_at_any_moment_loses_nothing(bench, history, capsys, command):
    whole = history(command)
    for moment in whole.moments:
        check_nothing_is_half_written(bench.contents(moment), whole)
    for moment in random.Random(0).sample(whole.moments, TRIES[command]):
        check_running_again_completes(bench, command, bench.folder("again", moment), whole, capsys)


@pytest.mark.parametrize("command", ["unlabelled", "calibrate", "oko-study"])
def test_a_killed_process_loses_nothing(bench, history, capsys, command):
    whole, folder = history(command), bench.start(command, "killed")
    moment = random.Random(1).randrange(whole.writes // 2 + 1)
    killed = [sys.executable, "-c", KILLED, str(moment), *bench.commands[command].split()]
    assert subprocess.run(killed, cwd=folder).returncode == -signal.SIGKILL
    found = bench.contents(folder)
    assert "litter" in found.values()
    check_nothing_is_half_written(found, whole)
    check_running_again_completes(bench, command, folder, whole, capsys)


@pytest.mark.parametrize("command", ["overwrite", "predict", "calibrate", "apply", "oko-study"])
def test_a_full_disk_is_named_and_loses_nothing(bench, history, capsys, monkeypatch, command):
    whole = history(command)
    writes = range(whole.writes)
    for full_at in random.Random(0).sample(writes, 1) if "study" in command else writes:
        folder, count = bench.start(command, "full"), itertools.count()

        def fsync(_, count=count, full_at=full_at):
            if next(count) >= full_at:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            assert bench.run(bench.commands[command], folder) == 2
        assert "error: cannot write out/" in capsys.readouterr().err
        found = bench.contents(folder)
        assert whole.before.items() <= found.items() and not any(folder.rglob(".partial*"))
        check_running_again_completes(bench, command, folder, whole, capsys)


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)  # Python 3.11 would keep a cut .pyc file
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["new.csv", "new.npz"])
def test_a_write_that_is_cut_short_keeps_the_old_file(bench, capsys, name):
    (old := bench.folder("cut") / name).write_text("old")
    line = f"oko apply ../calibrated/out/calibrator.npz ../scores.csv --out {name} --overwrite"
    with files_of_at_most(1000):
        status = bench.run(line, old.parent)
    assert status == 2 and f"cannot write {name}: File too large" in capsys.readouterr().err
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


def test_a_checkpoint_that_does_not_fit_keeps_the_one_before(tmp_path):
    def state(step):
        weights = {"w": np.random.default_rng(step).random(100_000)}
        return State(np.int32(step), np.zeros(2, np.uint32), weights, {}, (), {})

    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(state(1), 5.0)
    with files_of_at_most(200_000), pytest.raises(InputError, match="Make room"):
        checkpoints.save(state(2), 6.0)
    restored, seconds = checkpoints.restore(state(0))
    assert seconds == 5 and np.array_equal(restored.params["w"], state(1).params["w"])
    checkpoints.save(state(3), 7.0)
    assert [path.name for path in tmp_path.iterdir()] == ["3"]


def test_of_two_writers_of_one_file_the_first_is_told(tmp_path):
    path = tmp_path / "a.txt"
    with pytest.raises(InputError, match="another command"), storage.atomic_path(path) as partial:
        partial.write_text("first")
        storage.write_text(tmp_path / "b.txt", "another file")
        assert partial.exists()
        storage.write_text(path, "second")
    assert path.read_text() == "second"
