import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from oko_jax import OkoClassifier, metrics
from oko_jax.cli import main, predict, train
from oko_jax.report.page import Page
from oko_jax.training import Trainer

QUICK = ["--model", "linear", "--folds", "2", "--set", "steps=100", "learning_rate=0.02"]
PROBS = ["prob_<b>ill", "prob_well"]


def oko(*args):
    main([str(arg) for arg in args])


def patients(path, rows, seed):
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < 0.2
    table = {
        "id": [f"00{row}" for row in range(rows)],
        "patient": np.arange(rows) // 2,
        "marker": np.where(rng.random(rows) < 0.05, np.nan, rng.normal(3.0 * ill)),
        "site": rng.choice(["north", "south"], rows),
        "outcome": np.where(ill, "<b>ill", "well"),
    }
    pd.DataFrame(table).to_csv(path, index=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    patients(folder / "train.csv", 300, seed=0)
    patients(folder / "new.csv", 500, seed=1)
    options = ["--label", "outcome", "--group", "patient", "--test", folder / "new.csv"]
    oko("train", folder / "train.csv", "--out", folder / "model", *options, *QUICK)
    return folder


def test_the_model_folder_has_the_report_and_predictions_that_audit_reads(folder, capsys):
    page = (folder / "model" / "report.html").read_text()
    assert "300 rows in 150 groups" in page and "The test set" in page
    assert "&lt;b&gt;ill" in page and "<b>ill" not in page
    assert len(list((folder / "model").iterdir())) == 4
    assert "of the 500 test rows repeat a training row or share its group" in page
    for name in ("out_of_fold.csv", "test.csv"):
        capsys.readouterr()
        oko("audit", folder / "model" / name, "--json")
        accuracy = json.loads(capsys.readouterr().out)["accuracy"]
        assert accuracy > 0.88 and f"{accuracy:.4f}" in page


def test_labelled_predictions_keep_their_groups_for_the_audit(folder, tmp_path, capsys):
    out, columns = tmp_path / "new.csv", ["--label", "outcome", "--group", "patient"]
    oko("predict", folder / "model", folder / "new.csv", "--out", out, *columns)
    assert out.read_text() == (folder / "model" / "test.csv").read_text()
    oko("audit", out)
    assert "250 groups" in capsys.readouterr().out
    out.write_text(out.read_text().replace("groups", "group", 1))
    oko("audit", out)
    assert "pass --group-column group" in capsys.readouterr().err


def test_a_moved_model_predicts_the_same_in_a_new_process(folder, tmp_path):
    shutil.copytree(folder / "model", tmp_path / "elsewhere")
    command = ["predict", "elsewhere", folder / "new.csv", "--out", "p.csv"]
    subprocess.run([sys.executable, "-m", "oko_jax", *command], cwd=tmp_path, check=True)
    found = pd.read_csv(tmp_path / "p.csv", dtype={"id": str})
    assert found.columns.tolist() == ["id", *PROBS, "predicted"] and found.id[7] == "007"
    assert_allclose(found[PROBS], pd.read_csv(folder / "model" / "test.csv")[PROBS], atol=1e-6)


def test_priors_sets_and_decisions_are_the_same_in_any_batches(folder, tmp_path, monkeypatch):
    (tmp_path / "costs.csv").write_text("class,treat,wait\n<b>ill,0,9\nwell,1,0\n")
    options = ["--prior", "uniform", "--coverage", "0.95", "--costs", tmp_path / "costs.csv"]
    oko("predict", folder / "model", folder / "new.csv", "--out", tmp_path / "p.csv", *options)
    monkeypatch.setattr(predict, "_ROWS_AT_ONCE", 128)
    oko("predict", folder / "model", folder / "new.csv", "--out", tmp_path / "p.npz", *options)
    table, arrays = pd.read_csv(tmp_path / "p.csv"), np.load(tmp_path / "p.npz")
    assert_allclose(arrays["probs"], table[PROBS], atol=1e-6)
    assert ((table.decision == "treat") == (table[PROBS[0]] > 0.1)).all()
    assert (arrays["prediction_set"][:, 0] == table.prediction_set.str.contains("ill")).all()

    counts = pd.read_csv(folder / "train.csv").outcome.value_counts()[["<b>ill", "well"]]
    shifted = pd.read_csv(folder / "model" / "test.csv")[PROBS].to_numpy() / counts.to_numpy()
    assert_allclose(table[PROBS], shifted / shifted.sum(axis=1, keepdims=True), atol=1e-6)


def test_image_folders_of_mixed_files_train_and_predict(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "model_page", lambda *_: Page("blank"))
    rng = np.random.default_rng(0)
    for label, name in enumerate(["1", "10", "2"]):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number, mode in enumerate(["RGB", "RGBA", "P"] * 2):
            pixels = rng.integers(60, size=(9 + number, 12, 3)) + 190 * np.eye(3)[label]
            image = Image.fromarray(pixels.astype(np.uint8)).convert(mode)
            image.save(tmp_path / "photos" / name / f"{number}.png")
    monkeypatch.chdir(tmp_path)
    oko("train", "photos", "--out", "out/m", *QUICK)
    oko("predict", "out/m", "photos", "--out", "p.csv")
    found = pd.read_csv("p.csv", dtype=str)
    assert len(found) == 18 and (found.id.str.split("/").str[0] == found.predicted).all()


def test_a_stopped_overwrite_keeps_the_old_model_and_the_users_files(
    folder, tmp_path, monkeypatch, capsys
):
    def stop(*_):
        raise KeyboardInterrupt

    out = shutil.copytree(folder / "model", tmp_path / "model")
    (out / "unfinished").mkdir()
    (notes := out / "unfinished" / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in out.glob("*.*")}
    command = ["train", folder / "train.csv", "--out", out, "--label", "outcome", "--overwrite"]
    monkeypatch.setattr(train, "model_page", stop)
    with pytest.raises(SystemExit):
        oko(*command, *QUICK)
    assert before == {path: path.read_bytes() for path in before}

    monkeypatch.setattr(train, "model_page", lambda *_: Page("blank"))
    monkeypatch.setattr(Trainer, "check", stop)  # both networks were kept
    oko(*command, *QUICK)
    assert notes.exists() and not (out / "test.csv").exists()

    shutil.copy(folder / "new.csv", out / "test.csv")
    with pytest.raises(SystemExit):
        oko(*command, *QUICK)
    assert "test.csv would be replaced" in capsys.readouterr().err


def test_the_account_names_a_class_that_was_never_held_out(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(train, "model_page", lambda *_: Page("blank"))
    table = pd.read_csv(folder / "train.csv").assign(label=["rare", *["common"] * 299])
    table.to_csv(tmp_path / "t.csv", index=False)
    oko("train", tmp_path / "t.csv", "--out", tmp_path / "model", *QUICK)
    assert "No example of 'rare' could be held out" in capsys.readouterr().out


def test_an_unseen_category_is_named_once_and_dates_and_totals_are_read(
    tmp_path, monkeypatch, capsys
):
    days = pd.date_range("2024-01-01", periods=140)
    weekend = np.where(days.day_of_week >= 5, "shut", "open")
    table = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "site": "north", "sales": 2})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train, "model_page", lambda *_: Page("blank"))
    table.assign(label=weekend).to_csv("days.csv", index=False)
    oko("train", "days.csv", "--out", "m", *QUICK)
    Path("new.csv").write_text(
        "day,site,sales\n01/06/2024,east,2\n05/06/2024,North,2\n02/06/2024,west,2\nTotal,,6\n"
    )
    monkeypatch.setattr(predict, "_ROWS_AT_ONCE", 1)
    capsys.readouterr()
    oko("predict", "m", "new.csv", "--out", "p.csv")
    totals, unseen = capsys.readouterr().err.splitlines()
    assert "totals" in totals and "column 'site' holds 'east'" in unseen
    assert pd.read_csv("p.csv").predicted.tolist() == ["shut", "open", "shut"]


def test_a_model_in_the_first_format_still_opens():
    saved = Path(__file__).with_name("model_format_1")
    rows = pd.read_csv(saved / "rows.csv")
    classifier = OkoClassifier.load(saved)
    with pytest.warns(UserWarning, match="'site' holds 'east'"):
        assert_allclose(classifier.predict_proba(rows), rows[PROBS], atol=1e-5)
    assert metrics.accuracy(*classifier.assess().audit.data[:2]) > 0.85


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("train train.csv --out model --label outcome", "already holds a model"),
        ("train train.csv --out other", "'label'"),
        ("train train.csv --out other --label marker", "marker"),
        ("train train.csv --out other --label outcome --test some/where.csv", "where.csv"),
        ("train train.csv --out other --label outcome --prior 1 2 3", "2 classes"),
        ("train train.csv --out train.csv", "is a file"),
        ("train . --out deep/model", "would be read as a class"),
        ("train model/test.csv --out model --overwrite", "is an input"),
        ("train not/read/yet --out other --set step=5", "did you mean steps"),
        ("predict . new.csv --out p.csv", "no finished model"),
        ("predict model model/test.csv --out p.csv", "lacks columns"),
        ("predict model new.csv --out new.csv --overwrite", "is an input"),
        ("predict model new.csv --out p.csv --coverage 90", "between 0 and 1"),
    ],
)
def test_bad_input_is_named_and_nothing_changes(folder, monkeypatch, capsys, args, message):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    monkeypatch.chdir(folder)
    before = contents()
    with pytest.raises(SystemExit):
        oko(*args.split())
    assert message in capsys.readouterr().err and contents() == before
