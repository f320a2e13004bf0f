import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from experiments import run
from experiments.studies import cord
from experiments.studies.cord import shift
from experiments.studies.posthoc.sources import Source, SourceModel, read_source
from oko_jax import calibrators, metrics
from oko_jax.data import Examples
from oko_jax.errors import InputError

ROWS = 300
QUICK = ["--calibrators", "vs", "--splits", "1", "--no-sweep"]


def save_predictions(path, noise=0.0, classes=3, order=slice(None), **more):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=ROWS)
    signal = 1.5 * np.eye(classes)[labels] + rng.normal(size=(ROWS, classes))
    logits = 3 * signal + np.arange(classes) + noise * rng.normal(size=signal.shape)
    np.savez(path, logits=logits[order], labels=labels[order], **more)
    return str(path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cord")
    clean = save_predictions(folder / "a&b.npz", sample_weight=1 + np.arange(ROWS) % 3)
    shifted = [save_predictions(folder / f"{level}.npz", noise=level) for level in range(1, 6)]
    names = ["ts", "vs", "irova", "auto"]
    inputs = ["--predictions", clean, "--shifted", *shifted, "--calibrators", *names]
    run.main(["cord", *inputs, "--splits", "2", "--out", str(folder)])
    return folder


def test_every_experiment_is_recorded_and_no_repair_changes_a_prediction(finished):
    results = pd.read_csv(finished / "results.csv")
    assert set(results.severity) == set(range(6))
    assert sorted(set(results.calibration_rows)) == list(range(15, 151, 15))
    assert set(results.repair) == {"direct", "cord", "minimal", "independent"}
    assert (results.query("repair != 'direct'").tpcr == 0).all()
    assert (results.query("repair == 'direct' and calibrator == 'vs'").tpcr > 0).all()
    assert json.loads((finished / "config.json").read_text())["options"]["splits"] == 2


def test_the_figures_are_those_of_a_fit_on_one_half_scored_on_the_other(finished):
    source = read_source(finished / "a&b.npz")
    seen, unseen = (source.take(rows) for rows in source.split(0))
    training = {"labels": seen.labels, "sample_weight": seen.weights, **seen.scores}
    outputs = [
        calibrators.fit("vs", keep_top1=keep, **training).predict_proba(**unseen.scores)
        for keep in (False, True)
    ]
    scores = [metrics.nll(probs, unseen.labels, sample_weight=unseen.weights) for probs in outputs]
    results = pd.read_csv(finished / "results.csv").query(
        "split == 0 and calibration_share == 1 and severity == 0 and calibrator == 'vs'"
    )
    assert list(results.set_index("repair").nll[["direct", "cord"]]) == pytest.approx(scores)
    intervals = pd.read_csv(finished / "intervals.csv").set_index(["calibrator", "metric"])
    expected = metrics.paired_bootstrap(
        *outputs, unseen.labels, "nll", comparisons=len(intervals), sample_weight=unseen.weights
    )
    found = intervals.loc[("vs", "nll"), ["estimate", "low", "high"]]
    assert list(found) == pytest.approx(expected["nll"])


def test_the_page_shows_every_part(finished):
    page = (finished / "report.html").read_text(encoding="utf-8")
    for text in ("Of 6 comparisons", "a&amp;b", "irova + CORD", "minimal", "Calibration size"):
        assert text in page
    assert "Only versions of evaluation rows" in page
    assert page.count("<img") == 3


def test_with_no_files_it_runs_on_digits_with_corruptions(tmp_path, capsys):
    cord.main([*QUICK, "--out", str(tmp_path)])
    assert "digits-forest" in capsys.readouterr().out
    results = pd.read_csv(tmp_path / "results.csv").query("repair == 'cord'")
    accuracy = results.groupby("severity").accuracy.mean()
    assert accuracy[0] > 0.9 > 0.8 > accuracy[5]


def test_it_runs_on_a_finished_oko_study(tmp_path):
    study, out = tmp_path / "study", tmp_path / "cord"
    grid = ["--methods", "vanilla", "--seeds", "0", "--train-sizes", "100", "--steps", "30"]
    run.main([*grid, "--distributions", "uniform", "--out", str(study)])
    cord.main(["--predictions", str(study), *QUICK, "--out", str(out)])
    results = pd.read_csv(out / "results.csv")
    assert set(results.source) == set(pd.read_csv(study / "results.csv").run)
    assert set(results.severity) == set(range(6))

    next(study.glob("runs/*/weights.npz")).unlink()
    with pytest.warns(UserWarning, match="no shift is measured.*weights"):
        cord.main(["--predictions", str(study), *QUICK, "--out", str(out)])
    (earlier,) = out.glob("earlier/*")
    assert pd.read_csv(earlier / "results.csv").equals(results) and len([*earlier.iterdir()]) == 4
    with pytest.raises(InputError, match="another study's results"):
        cord.main(["--predictions", str(study), "--out", str(study)])


def test_shifted_versions_of_calibration_rows_are_never_scored(tmp_path):
    save_predictions(tmp_path / "clean.npz")
    source = read_source(tmp_path / "clean.npz")
    twice = source.take(np.tile(np.arange(ROWS), 2))
    rows = shift.held_out(twice, source, np.array([7, 2]))
    assert_array_equal(rows.probs, source.probs[[7, 2, 7, 2]])

    save_predictions(tmp_path / "reversed.npz", order=slice(None, None, -1))
    with pytest.warns(UserWarning, match="not in the order of clean"):
        (level,) = shift.read_shift(source, [tmp_path / "reversed.npz"]).levels
    assert len(shift.held_out(level, source, np.array([7, 2]))) == ROWS


def test_cifar10_c_gives_each_image_one_corruption_at_each_severity(monkeypatch):
    labels, images = np.arange(20) % 10, np.zeros((20, 32, 32, 3), np.uint8)
    shades = {
        f"cifar10_corrupted/{kind}_{n}": base + n
        for kind, base in [("fog", 10), ("snow", 20)]
        for n in range(1, 6)
    }
    monkeypatch.setattr(
        shift, "load_test_set", lambda name, *_: Examples(images + shades[name], labels)
    )
    classifier = SourceModel(Examples(images, labels), lambda x: {"logits": x[:, 0, :10, 0]})
    source = Source("net", classifier.score(images), labels, tuple("0123456789"))
    source = replace(source, load_classifier=lambda: classifier)
    levels = shift.make_shift(source, "cifar10-c", ["fog", "snow"], seed=0).levels
    assert [list(level.scores["logits"][:3, 0]) for level in levels] == [
        [10 + n, 20 + n, 10 + n] for n in range(1, 6)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--calibrators", "platt"], "no calibrator is called 'platt'"),
        (["--calibrators", "ts"], "nothing to repair"),
        (["--splits", "0"], "--splits"),
        (["--shift", "cifar10-c"], "needs a run trained on CIFAR-10"),
        (["--shifted", "four.npz"], "four.npz must hold the same classes"),
        (["four.npz", "--shifted", "four.npz"], "one source, but there are 2"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(
    tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    save_predictions("four.npz", classes=4)
    with pytest.raises(InputError, match=message):
        cord.main(["--predictions", save_predictions("three.npz"), *options])
    assert not (tmp_path / "results").exists()
