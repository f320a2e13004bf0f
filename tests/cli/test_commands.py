import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from oko_jax import calibrators, metrics
from oko_jax.cli import main
from oko_jax.deployment import Bundle

NAMES = np.array(["cat", "dog", "owl"])
COLUMNS = [f"prob_{name}" for name in NAMES]


@pytest.fixture
def oko(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder; gives its output, or its error if it `fails`."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        if not fails:
            main(shlex.split(line))
            out = capsys.readouterr().out
            return json.loads(out) if "--json" in line else out
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        assert stop.value.code == 2
        return capsys.readouterr().err

    return run


def animals(path, rows=600, seed=0, prior=(1 / 3,) * 3, trained_for=None):
    """A model whose logits are twice too large."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=prior)
    features = rng.normal(size=(rows, 3)) + 1.5 * np.eye(3)[labels]
    probs = softmax(2 * (1.5 * features + np.log(trained_for or prior)), axis=1)
    table = pd.DataFrame(probs, columns=COLUMNS).assign(label=NAMES[labels])
    table.insert(0, "id", [f"{row:05}" for row in rng.permutation(rows)])
    table.to_csv(path, index=False)
    return table, probs, labels


def load(path):
    return pd.read_csv(path, dtype={"id": str})


def test_three_commands_repair_an_overconfident_model(oko):
    animals("fit.csv", 2000)
    new, probs, _ = animals("new.csv", 2000, seed=1)
    assert oko("audit new.csv").startswith("Overconfident by")
    assert "did not see" in oko("calibrate fit.csv --out model.cal")
    oko("apply model.cal new.csv --out out.csv")
    assert oko("audit out.csv").startswith("No miscalibration beyond noise")
    out = load("out.csv")
    assert list(out) == [*new, "predicted"]
    pd.testing.assert_frame_equal(out[["id", "label"]], new[["id", "label"]])
    assert_array_equal(out.predicted, NAMES[probs.argmax(axis=1)])
    assert_allclose(out[COLUMNS], calibrators.load("model.cal").predict_proba(probs=probs))


@pytest.mark.parametrize(
    ("name", "kind", "reference", "brier_after"),
    [
        ("cifar10", "overconfident", (0.929400, 0.109952, 0.032588), 0.1025),
        ("20news", "underconfident", (0.923394, 0.192912, 0.201136), 0.125),
        ("imdb", "overconfident", (0.895760, 0.158957, 0.040377), 0.1542),
    ],
)
def test_real_predictions(oko, real_data, name, kind, reference, brier_after):
    path = real_data / "predictions" / f"{name}.npz"
    found = oko(f"audit {path} --json")
    assert found["verdict"]["kind"] == kind
    assert_allclose([found["accuracy"], found["brier"], found["ece"]], reference, atol=1e-6)
    with np.load(path) as saved:
        probs, labels = saved["probs"], saved["labels"]
    np.savez("even.npz", probs=probs[::2], labels=labels[::2])
    np.savez("odd.npz", probs=probs[1::2], labels=labels[1::2])
    oko("calibrate even.npz --out model.cal")
    oko("apply model.cal odd.npz --out out.csv")
    assert oko("audit out.csv --json")["brier"] <= brier_after
    written = pd.read_csv("out.csv").filter(like="prob_").to_numpy()
    assert_array_equal(written.argmax(axis=1), probs[1::2].argmax(axis=1))


def test_csv_gives_what_npz_gives(oko):
    table, probs, labels = animals("pandas.csv")
    table.to_csv("excel.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    np.savez("arrays.npz", probs=probs, labels=labels, class_names=NAMES)
    for command in ("audit {} --json", "calibrate {} --json --out model.cal --overwrite"):
        expected = oko(command.format("arrays.npz"))
        assert oko(command.format("pandas.csv")) == oko(command.format("excel.csv")) == expected


def test_reported_results_come_from_rows_that_the_fit_did_not_see(oko):
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(100, 6)), rng.integers(6, size=100)
    np.savez("noise.npz", logits=logits, labels=labels)
    after = oko("calibrate noise.npz --method ms --out a.cal --json")["after"]["nll"]
    seen = metrics.nll(calibrators.load("a.cal").predict_proba(logits=logits), labels)
    assert seen < np.log(6) < after
    copies = {"logits": logits.repeat(5, axis=0), "labels": labels.repeat(5)}
    np.savez("copies.npz", **copies, groups=np.arange(500) // 5)
    assert oko("calibrate copies.npz --method ms --out b.cal --json")["after"]["nll"] > np.log(6)


@pytest.mark.parametrize("method", ["irova", "vs"])
def test_keep_top1_survives_in_float32_and_csv(oko, method):
    _, probs, labels = animals("p.csv", prior=(0.7, 0.2, 0.1), trained_for=(1, 1, 1))
    np.savez("p.npz", probs=probs.astype(np.float32), labels=labels)
    assert oko(f"calibrate p.npz --method {method} --out free.cal --json")["tpcr"] > 0
    assert oko(f"calibrate p.npz --method {method} --keep-top1 --out m.cal --json")["tpcr"] == 0
    oko("apply m.cal p.npz --out out.npz")
    oko("apply m.cal p.csv --out out.csv")
    with np.load("out.npz") as saved:
        assert saved["probs"].dtype == np.float32
        for written in (saved["probs"], pd.read_csv("out.csv")[COLUMNS].to_numpy()):
            assert_array_equal(written.argmax(axis=1), probs.argmax(axis=1))


def risks(path, rate, log_odds_shift, rows=20_000):
    rng = np.random.default_rng(0)
    fraud = rng.random(rows) < rate
    log_odds = 2 * (rng.normal(size=rows) + 2 * fraud) - 2 + np.log(rate / (1 - rate))
    table = pd.DataFrame({"risk": expit(log_odds + log_odds_shift)})
    table.assign(outcome=np.where(fraud, "fraud", "ok")).to_csv(path, index=False)
    return table


RISK = "--score-column risk --label-column outcome --positive-class fraud"


def test_one_score_column_of_a_class_weighted_model(oko):
    risks("fit.csv", 0.01, np.log(99)).to_csv("new.csv", index=False)
    assert "'fraud' is overstated" in oko(f"audit fit.csv {RISK}")
    assert not oko(f"calibrate fit.csv {RISK} --out model.cal --json")["keeps_top1"]
    oko("apply model.cal new.csv --out new-out.csv")
    out = load("new-out.csv")
    assert list(out) == ["risk", "prob_ok", "prob_fraud", "predicted"]
    assert_array_equal(out.risk, out.prob_fraud)
    assert_allclose(out.risk.mean(), 0.01, atol=0.002)
    for name in ("out.csv", "out.npz"):
        oko(f"apply model.cal fit.csv --out {name}")
        for options in (RISK, "--label-column outcome"):
            found = oko(f"audit {name} {options} --json")
            assert (found["verdict"]["kind"], found["positive_class"]) == ("calibrated", "fraud")


def test_understated_rare_class_is_called_miscalibrated(oko):
    risks("p.csv", 0.002, -np.log(5))
    found = oko(f"audit p.csv {RISK} --json --report page.html")
    assert found["ece"] < 0.003
    assert found["verdict"]["kind"] == "miscalibrated"
    assert "is understated" in Path("page.html").read_text()


def test_apply_matches_classes_by_name_and_needs_no_labels(oko):
    table, *_ = animals("fit.csv", prior=(0.6, 0.3, 0.1), trained_for=(1, 1, 1))
    oko("calibrate fit.csv --method vs --out model.cal")
    table[["prob_owl", "prob_cat", "prob_dog"]].assign(label="?").to_csv("new.csv", index=False)
    for name in ("fit", "new"):
        policy = "--prior owl=1 cat=2 dog=3 --coverage 0.8 --per-class"
        oko(f"apply model.cal {name}.csv --out {name}-out.csv {policy}")
    same, shuffled = load("fit-out.csv"), load("new-out.csv")
    assert_allclose(shuffled[COLUMNS], same[COLUMNS])
    assert (shuffled.label == "?").all()
    sets = [[set(text.split("|")) for text in out.prediction_set] for out in (same, shuffled)]
    assert sets[0] == sets[1]


def test_given_prior_with_a_calibrator_saved_from_python(oko):
    calibrators.fit("none", probs=[[0.2, 0.8]], labels=[0]).save("bare.cal")
    np.savez("p.npz", probs=[[0.2, 0.8]])
    line = "apply bare.cal p.npz --out out.csv"
    assert "--source-prior" in oko(f"{line} --prior 0.9 0.1", fails=True)
    assert "oko calibrate" in oko(f"{line} --coverage 0.9", fails=True)
    oko(f"{line} --prior 0.9,0.1 --source-prior uniform")
    assert_allclose(load("out.csv")[["prob_0", "prob_1"]], [[9 / 13, 4 / 13]])


def test_estimated_prior_follows_the_unlabelled_rows(oko):
    animals("fit.csv", 3000)
    table, *_ = animals("new.csv", 3000, seed=1, prior=(0.8, 0.15, 0.05), trained_for=(1, 1, 1))
    table.drop(columns="label").to_csv("new.csv", index=False)
    oko("calibrate fit.csv --out model.cal --keep-top1")
    oko("apply model.cal new.csv --out out.csv --prior estimate")
    assert_allclose(load("out.csv")[COLUMNS].mean(), [0.8, 0.15, 0.05], atol=0.03)


def coverages(oko, options, labels):
    oko(f"apply model.cal new.csv --out out.npz --overwrite --coverage 0.9 {options}")
    with np.load("out.npz") as saved:
        covered = saved["prediction_set"][np.arange(len(labels)), labels]
    return covered.mean(), np.bincount(labels, covered) / np.bincount(labels)


def test_sets_cover_overall_or_in_every_class(oko):
    animals("fit.csv", 4000, prior=(0.8, 0.15, 0.05))
    *_, labels = animals("new.csv", 8000, seed=1, prior=(0.8, 0.15, 0.05))
    oko("calibrate fit.csv --out model.cal")
    overall, by_class = coverages(oko, "", labels)
    assert 0.885 < overall < 0.93
    assert by_class[2] < 0.7
    assert_allclose(coverages(oko, "--per-class", labels)[1], 0.9, atol=0.06)


def test_sets_cover_the_rows_that_the_weights_stand_for(oko):
    table, _, labels = animals("fit.csv", 3000, trained_for=(0.1, 0.1, 0.8))
    table.assign(sample_weight=np.array([1, 1, 8])[labels]).to_csv("fit.csv")
    *_, labels = animals("new.csv", 8000, seed=1, prior=(0.1, 0.1, 0.8))
    oko("calibrate fit.csv --out model.cal")
    assert 0.88 < coverages(oko, "", labels)[0] < 0.93


def test_class_too_rare_to_rule_out_is_in_every_set_and_named(oko, capsys):
    table, _, labels = animals("new.csv")
    table.drop(np.flatnonzero(labels == 2)[5:]).to_csv("fit.csv")
    oko("calibrate fit.csv --out model.cal")
    main(shlex.split("apply model.cal new.csv --out out.csv --coverage 0.9 --per-class"))
    assert "warning: class owl will be in every set" in capsys.readouterr().err
    assert load("out.csv").prediction_set.str.contains("owl").all()


def test_decisions_have_the_least_expected_cost(oko):
    animals("p.csv")
    Path("costs.csv").write_text("true class,feed,walk,ask\nowl,9,9,1\nCat,0,4,1\ndog,3,0,1\n")
    oko("calibrate p.csv --out model.cal")
    oko("apply model.cal p.csv --out out.csv --costs costs.csv --prior 3 2 1")
    out = load("out.csv")
    expected = out[COLUMNS].to_numpy() @ [[0, 4, 1], [3, 0, 1], [9, 9, 1]]
    assert_array_equal(out.decision, np.array(["feed", "walk", "ask"])[expected.argmin(axis=1)])
    assert out.decision.nunique() == 3


BAD_FILES = {
    "two.csv": "prob_cat,prob_dog\n.5,.5\n",
    "other.csv": "prob_cat,prob_dog,prob_bat\n.5,.5,0\n",
    "single.csv": "label,prob\n1,.5\n",
    "grid.csv": "cat,dog,owl\n0,1,1\n1,0,1\n1,1,0\n",
    "short.csv": "class,a,b\ncat,0,1\ndog,1,0\n",
    "words.csv": "class,a,b\ncat,0,1\ndog,1,high\nowl,1,1\n",
}
APPLY = "apply model.cal p.csv --out out.csv"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audti p.csv", "no command 'audti'"),
        ("audit missing.npz", "missing.npz does not exist"),
        ("audit p.csv --report p.csv --overwrite", "is an input"),
        ("audit p.csv --report page.pdf", ".html"),
        ("calibrate p.csv --out model.cal", "--overwrite"),
        ("calibrate p.csv --out ./p.csv --overwrite", "is an input"),
        ("calibrate p.csv --out new.cal --method platt", "no calibrator 'platt'"),
        ("calibrate single.csv --out new.cal", "one row is too few"),
        ("apply model.cal p.csv --out two.csv", "already exists"),
        ("apply model.cal p.csv --out p.csv --overwrite", "is an input"),
        ("apply model.cal p.csv --out out.txt", ".csv or .npz"),
        ("apply model.cal two.csv --out out.csv", "3 classes, but these predictions have 2"),
        ("apply model.cal other.csv --out out.csv", "class 'owl'"),
        ("apply cut.cal p.csv --out out.csv", "cut.cal is not a readable"),
        ("apply missing.cal p.csv --out out.csv", "missing.cal"),
        (f"{APPLY} --coverage 90", "between 0 and 1"),
        (f"{APPLY} --per-class", "needs --coverage"),
        (f"{APPLY} --prior 0.5 0.5", "each of the 3 classes"),
        (f"{APPLY} --prior cat=1 dog=1 bat=1", "'bat' is not one of"),
        (f"{APPLY} --prior flat", "`uniform`"),
        (f"{APPLY} --costs grid.csv", "first column must name"),
        (f"{APPLY} --costs short.csv", "nothing is given for the class 'owl'"),
        (f"{APPLY} --costs words.csv", "line 3"),
    ],
)
def test_bad_input_is_named_and_no_file_changes(oko, tmp_path, line, message):
    _, probs, labels = animals("p.csv", 30)
    calibrator = calibrators.fit("ts", probs=probs, labels=labels, class_names=NAMES)
    Bundle(calibrator, prior=np.ones(3)).save("model.cal")
    Path("cut.cal").write_bytes(Path("model.cal").read_bytes()[:200])
    for name, text in BAD_FILES.items():
        Path(name).write_text(text)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    error = oko(line, fails=True)
    assert error.startswith("error: ")
    assert message in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_matrix_calibrator_too_large_to_fit(oko):
    np.savez("wide.npz", logits=np.zeros((10, 5000)), labels=np.arange(10))
    assert "5,000 classes" in oko("calibrate wide.npz --method ms --out m.cal", fails=True)


def test_audit_imports_nothing_heavy(tmp_path):
    animals(tmp_path / "p.csv")
    command = [sys.executable, "-X", "importtime", "-m", "oko_jax", "audit", tmp_path / "p.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"jax", "pandas", "scipy", "sklearn", "matplotlib"}


def test_a_negative_seed_is_refused(oko):
    animals("fit.csv", 50)
    assert "seed must be" in oko("calibrate fit.csv --seed -1 --out c", fails=True)


def test_a_positive_class_that_contradicts_the_class_names_is_refused(oko):
    np.savez("p.npz", probs=[0.9, 0.2], labels=[0, 1], class_names=["fraud", "ok"])
    assert "second of the class_names" in oko("audit p.npz --positive-class fraud", fails=True)
    assert oko("audit p.npz --positive-class ok --json")["positive_class"] == "ok"


def test_unnamed_classes_are_not_guessed_from_numbers_in_another_order(oko):
    calibrators.fit("none", labels=[0], probs=[0.3], class_names="10").save("c")
    np.savez("p.npz", probs=[[0.1, 0.9]], labels=[1])
    assert "does not name its classes" in oko("apply c p.npz --out out.csv", fails=True)


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (np.array(["caf\u00e9".encode()]), "caf\u00e9"),
        (np.array([2.5], ">f8"), "2.5"),
        (np.array([3], "m8[D]"), "3 days"),
        (np.array([1 + 2j]), "(1+2j)"),
    ],
)
def test_any_array_becomes_a_column(oko, values, text):
    calibrators.fit("none", labels=[0], probs=[0.3]).save("c")
    np.savez("p.npz", probs=[0.3], note=values)
    oko("apply c p.npz --out out.csv")
    assert pd.read_csv("out.csv", dtype=str).note.tolist() == [text]


def test_no_column_is_lost_to_one_of_the_same_name(oko):
    calibrators.fit("none", labels=[0], probs=[0.3]).save("c")
    Path("p.csv").write_text("prob_0,prob_1,probs,class_names\n0.7,0.3,a,b\n")
    oko("apply c p.csv --out out.npz")
    out = np.load("out.npz")
    assert [*out["original_probs"], *out["original_class_names"]] == ["a", "b"]

    Path("q.csv").write_text("predicted,prob_1,original_prob_1\n0.3,0.4,0.5\n")
    oko("apply c q.csv --score-column predicted --out out.csv")
    columns = ["predicted", "original_prob_1_2", "original_prob_1", "predicted_2"]
    assert_allclose(load("out.csv")[columns], [[0.3, 0.4, 0.5, 0]])

    np.savez("r.npz", probs=[0.3], labels=[1], label=["mine"])
    oko("apply c r.npz --out both.csv")
    assert load("both.csv")[["labels", "label"]].to_numpy().tolist() == [[1, "mine"]]
