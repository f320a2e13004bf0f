import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from experiments.run import main
from experiments.studies.oko import page, scores, summary
from experiments.studies.oko.presets import PRESETS
from oko_jax import data, metrics
from oko_jax.errors import InputError
from oko_jax.report.page import Page
from oko_jax.training import Task, choose_method
from oko_jax.training.runs import load_run

SMALL = ["--model", "linear", "--steps", "100", "--train-sizes", "100", "--learning-rate", "0.03"]
MY_METHOD = """
from dataclasses import replace
from oko_jax import losses
from oko_jax.training import METHODS

def damped(task, *, penalty=0.1):
    def loss(batch):
        from my_helper import size
        logits = batch.logits()
        return losses.cross_entropy(logits, batch.labels) + penalty * size(logits)
    return replace(METHODS["balanced"](task), loss=loss)
"""


def study(out, *args):
    main([*SMALL, "--out", str(out), *args])
    return pd.read_csv(out / "results.csv")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    study(out, "--methods", "oko-pooled", "vanilla", "--seeds", "0", "1")
    return out


@pytest.fixture
def folder(finished, tmp_path, monkeypatch):
    """A copy of the finished study, whose reports are left blank to save time."""
    monkeypatch.setattr(page, "build", lambda *_: Page("blank"))
    return shutil.copytree(finished, tmp_path / "copy")


def test_results_follow_from_the_saved_predictions(finished):
    results = pd.read_csv(finished / "results.csv")
    assert results[["method", "seed"]].values.tolist() == [
        [method, seed] for method in ("oko-pooled", "vanilla") for seed in (0, 1)
    ]
    assert (results.accuracy > 0.6).all() and (results.ts_labels == 287).all()
    for row in results.itertuples():
        saved = np.load(finished / "runs" / row.run / "predictions.npz")
        probs, labels = metrics.softmax(saved["logits"]), saved["labels"]
        record = json.loads((finished / "runs" / row.run / "run.json").read_text())
        tail = ~np.isin(labels, record["head_classes"])
        assert row.accuracy == pytest.approx(np.mean(probs.argmax(axis=1) == labels))
        assert row.tail_accuracy == pytest.approx(np.mean((probs.argmax(axis=1) == labels)[tail]))
        assert row.nll == pytest.approx(log_loss(labels, probs))
        scaled = metrics.softmax(saved["logits"] / row.temperature)
        assert row.nll_ts == pytest.approx(log_loss(labels, scaled), rel=1e-5)
    config = json.loads((finished / "config.json").read_text())
    assert config["backend"].startswith("cpu") and "jax" in config["versions"]


def test_the_report_is_self_contained_and_leads_with_the_table(finished):
    html = (finished / "report.html").read_text()
    mean = 100 * pd.read_csv(finished / "results.csv").accuracy[:2].mean()
    assert html.index(f"{mean:.2f} ±") < html.index("<img")
    assert html.count("<img") == html.count('src="data:') == 7
    assert html.index("Results: digits, heavy-tailed") < html.index("<table")
    assert "Head and tail" in html and "<script" not in html


def made_up(*rows):
    runs = pd.DataFrame(rows, columns=["method", "train_size", "seed", "accuracy"])
    others = dict.fromkeys(["ece", "nll", "ece_ts", "nll_ts", "relative_ce", "train_seconds"], 0.1)
    return runs.assign(train_examples=runs.train_size + 25, ts_labels=10, **others)


def test_a_seed_added_at_one_size_does_not_move_the_mean_over_sizes():
    full = [(m, n, seed, n / 1000) for m in "ab" for n in (100, 900) for seed in (0, 1)]
    ragged = made_up(*full, ("a", 900, 2, 0.9), ("b", 900, 2, 1.0), ("c", 500, 7, 0.3))
    a, b, c = summary.across_sizes_table("", ragged).rows
    assert a[2] == b[2] == "50.00 ± 0.00" and b[5] == "+0.00 ± 0.00"
    assert (c[2], c[5]) == ("30.00", "-")


def test_the_table_marks_ties_and_claims_no_more_than_it_shows():
    table = summary.main_table(
        "", made_up(("a", 100, 0, 0.9), ("b", 100, 0, 0.8), ("c", 100, 0, 0.9))
    )
    assert sorted(row for row, column in table.bold if column == 3) == [0, 2]
    assert "95%" not in table.caption and "n by up to 25" in table.caption


def test_methods_do_not_hide_each_others_intervals(finished):
    scored = [scores.score(run, 15) for run in (finished / "runs").iterdir()]
    (ax,) = page._against_size(dict(summary.settings(scored)), {"accuracy": ""}).axes
    first, second = (bars.lines[0].get_xdata()[0] for bars in ax.containers)
    assert first < 100 < second and ax.get_xticks().tolist() == [100]


def test_a_saved_run_predicts_as_it_did(finished):
    run = next((finished / "runs").glob("*pooled*"))
    loaded = load_run(run)
    test = data.split_for_study(data.load_dataset(loaded.dataset))[2]
    assert np.array_equal(loaded.logits(test.inputs), np.load(run / "predictions.npz")["logits"])


def test_a_second_command_skips_finished_runs_and_extends_the_study(folder, capsys):
    before = pd.read_csv(folder / "results.csv")
    after = study(folder, "--methods", "vanilla", "--seeds", "1", "2")
    assert "1 to train, 1 already finished" in capsys.readouterr().out
    assert len(after) == 5 and len(after.merge(before)) == 4


def test_changed_settings_are_trained_again_and_nothing_is_lost(folder, capsys):
    before = pd.read_csv(folder / "results.csv")
    after = study(folder, "--methods", "oko-pooled", "--seeds", "0", "--k", "2")
    assert "left out: 2 earlier runs" in capsys.readouterr().out
    assert after.run.isin(before.run).tolist() == [False, True, True]  # vanilla has no k
    assert pd.read_csv(next(folder.glob("earlier/*/results.csv"))).equals(before)
    assert all((folder / "runs" / run / "run.json").exists() for run in before.run)


def test_a_researchers_method_is_trained_again_only_when_its_code_changes(tmp_path):
    def run(helper):
        (tmp_path / "my_helper.py").write_text(helper)
        args = ["--methods", "mine:damped", "--seeds", "0", "--penalty", "0.5", "--out", "out"]
        code = "from experiments.run import *; import experiments.studies.oko.page as p\n"
        code += f"p.build = lambda *_: p.Page(''); main({[*SMALL, *args]})"
        return subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, text=True)

    (tmp_path / "mine.py").write_text(MY_METHOD)
    assert "1 to train" in run("def size(z): return (z**2).mean(-1)")
    (saved,) = (tmp_path / "out" / "runs").iterdir()
    assert json.loads((saved / "run.json").read_text())["method_settings"] == {"penalty": 0.5}
    with pytest.raises(InputError, match="needs the method mine:damped"):
        load_run(saved)
    assert "0 to train" in run('def size(z):\n    "Squared."\n    return (z ** 2).mean(-1)  # L2')
    assert "1 to train" in run("def size(z): return abs(z).mean(-1)")


def test_a_killed_study_resumes_to_the_same_weights(tmp_path, monkeypatch):
    args = ["--model", "mlp", "--steps", "600", "--methods", "oko-pooled", "--seeds", "0"]
    command = [sys.executable, "-m", "experiments.run", *SMALL, *args, "--checkpoint-seconds", "0"]
    process, deadline = subprocess.Popen([*command, "--out", tmp_path / "a"]), time.time() + 200
    while not any(tmp_path.glob("a/runs/*/checkpoint/*0")) and time.time() < deadline:
        time.sleep(0.01)
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL and not any(tmp_path.glob("a/runs/*/run.json"))

    monkeypatch.setattr(page, "build", lambda *_: Page("blank"))
    (run,) = {study(tmp_path / name, *args).run[0] for name in "ab"}
    resumed, whole = (np.load(tmp_path / name / "runs" / run / "weights.npz") for name in "ab")
    assert all(np.array_equal(resumed[name], whole[name]) for name in whole)
    assert not any(tmp_path.glob("a/runs/*/checkpoint"))


def test_a_diverging_run_is_named_and_finished_runs_are_kept(folder, capsys):
    with pytest.raises(SystemExit):
        study(folder, "--methods", "vanilla@learning_rate=1e38", "focal", "--seeds", "0")
    assert "learning_rate=1e38, n = 100, heavy-tailed, seed 0: training diverged" in "".join(
        capsys.readouterr()
    )
    assert len(pd.read_csv(folder / "results.csv")) == 5


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--methods vanilla oko --k 10", "k = 10 is out of range"),
        ("--stepz 5", "did you mean steps?"),
        ("--hosts 2", "setting called hosts"),
        ("--train-sizes 5000", "size of the pool"),
        ("--distributions skewed", "unknown distribution"),
        ("--recipe old", "no recipe"),
        ("--preset all", "no preset"),
        ("--bins 0", "error: --bins must be at least 1"),
        ("--dataset some/where.npz", "does not exist"),
    ],
)
def test_bad_options_fail_before_any_work(tmp_path, capsys, args, message):
    with pytest.raises(SystemExit):
        study(tmp_path / "out", *args.split())
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_other_peoples_files_and_running_studies_are_left_alone(tmp_path, folder, capsys):
    for name in ("results.csv", "config.json"):
        (theirs := tmp_path / name[0]).joinpath("runs", "tensorboard").mkdir(parents=True)
        (theirs / name).write_text("mine")
        with pytest.raises(SystemExit):
            study(theirs)
        assert (theirs / name).read_text() == "mine" and not any(theirs.glob("runs/*seed*"))
    with filelock.FileLock(folder / ".lock"), pytest.raises(SystemExit):
        study(folder)
    assert "another command is working" in capsys.readouterr().err


def test_a_table_with_text_and_gaps_trains(folder, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.choice(["ill", "well"], 400)
    size = np.where(rng.random(400) < 0.1, np.nan, rng.normal(4.0 * (labels == "ill")))
    table = {"size": size, "site": rng.choice(["north", "south"], 400), "label": labels}
    pd.DataFrame(table).to_csv(tmp_path / "rows.csv", index=False)
    args = ["--dataset", str(tmp_path / "rows.csv"), "--methods", "oko", "--seeds", "0"]
    assert study(tmp_path / "out", *args).accuracy[0] > 0.85


@pytest.mark.parametrize("name", PRESETS)
def test_every_presets_methods_can_be_built(name):
    for spec in PRESETS[name].methods:
        assert callable(choose_method(spec)(Task(10, 64)).loss)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_study_runs_when_installed_elsewhere(tmp_path, source):
    checkout, site = Path(__file__).parents[2], tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    options = ["--no-deps", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *options, "-w", tmp_path, checkout], check=True)
    elif not (checkout / ".git").exists():
        pytest.skip("not a git checkout")
    package = next(tmp_path.glob("*.whl"), f"git+{checkout.as_uri()}")
    subprocess.run(
        [*pip, "install", *options, "--no-compile", "--target", site, package], check=True
    )

    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "mine.py").write_text("")
    args = [*SMALL, "--methods", "oko-pooled", "--seeds", "0"]
    code = (
        f"import sys; sys.path.insert(1, 'site'); sys.path.remove({str(checkout)!r})\n"
        f"import experiments.mine, experiments.run, oko_jax; experiments.run.main({args})\n"
        "assert 'site' in oko_jax.__file__"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "results" / "oko-digits-modern" / "report.html").exists()
