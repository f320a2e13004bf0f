import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from experiments.run import main
from experiments.studies.open_set.options import Options
from experiments.studies.open_set.plan import OpenSetStudy
from experiments.studies.open_set.presets import PRESETS
from oko_jax import data, open_set
from oko_jax.training import Task, choose_method
from oko_jax.training.runs import load_run

SMALL = ["--model", "linear", "--steps", "100", "--epochs", "2", "--learning-rate", "0.2"]
SMALL += ["--weight-decay", "0.05"]  # at that rate, the recipe's would leave nothing confident


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng, labels = np.random.default_rng(0), np.arange(800) % 4
    frame = pd.DataFrame(5 * np.eye(4)[labels] + rng.normal(size=(800, 4))).add_prefix("x")
    path = tmp_path_factory.mktemp("open") / "blobs.csv"
    frame.assign(label=np.array(["<a>", "b", "c", "d"])[labels]).to_csv(path, index=False)
    return path


def study(table, out, *args):
    main(["open-set", "--dataset", str(table), *SMALL, "--seeds", "0", "--out", str(out), *args])
    return pd.read_csv(out / "results.csv").set_index(["method", "budget"])


@pytest.fixture(scope="module")
def finished(table):
    out = table.parent / "study"
    methods = ["--methods", "calimatch-plus", "calimatch", "supervised"]
    return out, study(table, out, *methods, "--budgets", "shared", "spent")


def test_detection_scores_agree_with_scikit_learn(finished):
    out, results = finished
    for row in results.itertuples():
        saved = np.load(out / "runs" / row.run / "detection.npz")
        chosen = saved[str(saved["chosen"])]
        assert row.auroc == pytest.approx(roc_auc_score(saved["unknown"], chosen))
        assert row.f1 == pytest.approx(f1_score(saved["unknown"], saved["flagged"]))
    plus = results.loc["calimatch-plus", "shared"]
    assert plus.accuracy > 0.95 and plus.auroc == plus.auroc_neighbours > 0.97


def test_every_row_states_the_labels_that_it_used(finished):
    columns = ["train_size", "labels_used", "ts_labels"]
    assert finished[1][columns].apply(tuple, axis=1).to_dict() == {
        ("calimatch-plus", "shared"): (20, 20, 20),
        ("calimatch-plus", "spent"): (40, 40, 0),
        ("calimatch", "shared"): (20, 40, 20),
        ("calimatch", "spent"): (20, 40, 20),
        ("supervised", "shared"): (20, 20, 20),
        ("supervised", "spent"): (40, 40, 0),
    }
    assert finished[1].temperature.min() > 0.1  # although no validation row is wrong
    assert (finished[1].ece_ts.isna() == (finished[1].ts_labels == 0)).all()


def test_the_curves_show_the_gate_keeping_unseen_inputs_out(finished):
    out, results = finished
    plus = results.loc["calimatch-plus", "shared"]
    saved = json.loads((out / "runs" / plus.run / "curves.json").read_text())
    assert [row[0] for row in saved["rows"]] == [1, 2]
    assert plus.pseudo_label_accuracy > 0.95 and plus.unseen_among_selected < 0.02
    plain = results.loc["supervised", "shared"]
    assert plain.unseen_among_selected == plain.unseen_among_confident > 0.02


def test_the_page_shows_class_names_as_text(finished):
    page = (finished[0] / "report.html").read_text()
    assert "Seen classes: &lt;a&gt;, b" in page and "<a>" not in page


def test_a_saved_run_predicts_as_it_did(finished, table):
    folder = finished[0] / "runs" / finished[1].run["calimatch", "shared"]
    options = Options(dataset=(str(table),))
    plan = OpenSetStudy(options, options.grid(PRESETS), {})
    run, test = plan.run(next(plan.cells())), plan.sources["blobs"].parts[1]
    encoder = data.TableEncoder.fit(run.source.parts[0].take(run.rows).inputs)
    inputs = encoder.transform(test.take(test.labels < 2).inputs)
    logits = load_run(folder, methods=open_set.METHODS).logits(inputs)
    np.testing.assert_allclose(logits, np.load(folder / "predictions.npz")["logits"], atol=1e-5)


def test_development_runs_never_see_the_test_set(table):
    def parts(development):
        options = Options(dataset=(str(table),), development=development)
        source = OpenSetStudy(options, options.grid(PRESETS), {}).sources["blobs"]
        return [set(part.inputs["x0"]) for part in source.parts]

    assert not set.union(*parts(True)) & parts(False)[1]


def test_the_papers_recipe_has_its_sizes_and_weights(tmp_path):
    labels = np.arange(45_000) % 10
    images = np.zeros((len(labels), 2, 2, 3), np.uint8)
    path = tmp_path / "cifar10.npz"
    np.savez(path, x_train=images, y_train=labels, x_test=images[:10], y_test=labels[:10])
    options = Options(preset="paper", dataset=(str(path),), mismatch=(0.6,), seeds=(0,))
    plan = OpenSetStudy(options, options.grid(PRESETS), {})
    runs = {cell.method: plan.run(cell) for cell in plan.cells()}
    run = runs["calimatch"]
    assert (len(run.rows), len(run.validation), len(run.pool)) == (2400, 3000, 19_998)
    assert (run.config.model, run.config.steps, run.config.epoch_end(1)) == (
        "wrn28-2",
        500_000,
        5000,
    )
    assert run.method.settings["normalise"] and run.method.settings["detector_weight"] == 0.1
    assert not runs["openmatch"].method.settings["normalise"]
    assert runs["mtc"].config.epoch_end(1) == 500
    assert {run.details()["labels_used"] for run in runs.values()} == {5400}


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_name_methods_that_exist(preset):
    for spec in PRESETS[preset].methods:
        method = choose_method(spec, methods=open_set.METHODS)(Task(6, 50, 1000, 10))
        assert isinstance(method, open_set.OpenSetMethod)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--pool-size", "0"], "would be empty"),
        (["--mismatch", "0.99", "--pool-size", "600"], "only 160 to spare"),
        (["--validation-per-class", "0"], "calimatch needs labels to hold out"),
        (["--labels-per-class", "155"], "too few to train on 155 and hold out 10"),
        (["--seen", "b", "z"], "no class is called"),
        (["--recipe", "paper"], "is for images"),
    ],
)
def test_bad_options_fail_before_anything_is_written(table, tmp_path, capsys, args, message):
    with pytest.raises(SystemExit):
        study(table, tmp_path / "out", *args)
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_another_study_does_not_take_over_the_folder(finished, capsys):
    with pytest.raises(SystemExit):
        main(["--out", str(finished[0])])
    assert "another kind of study" in capsys.readouterr().err
