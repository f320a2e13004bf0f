import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from oko_jax import OkoClassifier, data, metrics
from oko_jax.cli import main
from oko_jax.errors import InputError

SETTINGS = {"steps": 100, "epochs": 2, "learning_rate": 0.03}
QUICK = ["--model", "linear", "--folds", "2", "--set", *(f"{k}={v}" for k, v in SETTINGS.items())]


def parts(rows, kinds, seed):
    rng, labels = np.random.default_rng(seed), np.arange(rows) % kinds
    frame = pd.DataFrame(6 * np.eye(3)[labels] + rng.normal(size=(rows, 3))).add_prefix("x")
    return frame.assign(label=np.array(["bolt", "nut", "stone"])[labels])


def oko(*args):
    main([str(arg) for arg in args])


def quick(method="auto"):
    return OkoClassifier(method, model="linear", folds=2, settings=SETTINGS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unlabelled")
    parts(60, 2, seed=0).to_csv(folder / "train.csv", index=False)
    parts(600, 3, seed=1).drop(columns="label").to_csv(folder / "pool.csv", index=False)
    parts(300, 3, seed=2).to_csv(folder / "new.csv", index=False)
    pool = ["--unlabelled", folder / "pool.csv"]
    oko("train", folder / "train.csv", *pool, "--out", folder / "model", *QUICK)
    return folder


def test_predict_flags_the_class_that_had_no_labels(folder, capsys):
    oko("predict", folder / "model", folder / "new.csv", "--out", folder / "p.csv")
    found, truth = pd.read_csv(folder / "p.csv"), pd.read_csv(folder / "new.csv").label
    assert list(found) == ["id", "prob_bolt", "prob_nut", "unknown_score", "unknown", "predicted"]
    known = truth != "stone"
    assert found.unknown[~known].mean() > 0.95 and found.unknown[known].mean() < 0.15
    assert (found.predicted == truth)[known].mean() > 0.98
    assert f"{found.unknown.sum()} of them are flagged" in capsys.readouterr().out
    page = (folder / "model" / "report.html").read_text()
    assert "calimatch-plus" in page and "of the 600 unlabelled inputs are flagged" in page


def test_a_test_set_with_other_classes_measures_the_flag(folder, tmp_path, capsys):
    command = ["train", folder / "train.csv", "--test", folder / "new.csv", *QUICK]
    oko(*command, "--unlabelled", folder / "pool.csv", "--out", tmp_path / "model")
    new = pd.read_csv(folder / "new.csv")
    unknown = OkoClassifier.load(tmp_path / "model").predict_unknown(new)
    found = unknown.flagged[new.label == "stone"].mean()
    said = f"In the test set, {found:.0%} of the 100 rows of other classes are flagged"
    assert said in (tmp_path / "model" / "report.html").read_text()
    assert set(pd.read_csv(tmp_path / "model" / "test.csv").label) == {"bolt", "nut"}
    with pytest.raises(SystemExit):
        oko(*command, "--out", tmp_path / "without")
    assert "no training example has the class 'stone'" in capsys.readouterr().err


def test_a_column_that_varies_only_in_the_unknown_class_flags_it():
    def rows(count, kinds, seed):
        table = parts(count, kinds, seed).drop(columns="x2")
        table.loc[table.label == "stone", "x0"] += 6  # among the bolts
        return table.assign(faults=(table.label == "stone") * (20 + np.arange(count) % 40))

    train, pool, new = rows(60, 2, 0), rows(600, 3, 1), rows(300, 3, 2)
    fitted = quick().fit(train.drop(columns="label"), train.label, unlabelled=pool)
    flagged = fitted.predict_unknown(new).flagged
    assert flagged[new.label == "stone"].mean() > 0.95 and flagged[new.faults == 0].mean() < 0.15


def test_python_gives_what_the_commands_do(folder):
    train, pool, new = (pd.read_csv(folder / f"{n}.csv") for n in ("train", "pool", "new"))
    fitted = quick().fit(train.drop(columns="label"), train.label, unlabelled=pool)
    loaded = OkoClassifier.load(folder / "model")
    assert_allclose(fitted.predict_proba(new), loaded.predict_proba(new), atol=1e-5)
    assert_allclose(fitted.predict_unknown(new).score, loaded.predict_unknown(new).score, atol=1e-5)
    assert fitted.ensemble_.pool.flagged == pytest.approx(1 / 3, abs=0.1)


@pytest.mark.parametrize("method", ["calimatch", "oko-pooled"])
def test_other_methods_take_a_pool_and_are_saved_with_their_detector(method, tmp_path):
    train, pool = parts(80, 2, seed=0), parts(300, 3, seed=1).drop(columns="label").to_numpy()
    fitted = quick(method).fit(train.drop(columns="label").to_numpy(), train.label, unlabelled=pool)
    fitted.save(tmp_path)
    scores = OkoClassifier.load(tmp_path).predict_unknown(pool).score
    assert_allclose(scores, pickle.loads(pickle.dumps(fitted)).predict_unknown(pool).score)
    assert metrics.auroc(scores, (np.arange(300) % 3 == 2).astype(int)) > 0.7


def test_digits_with_five_labels_a_class():
    digits = data.load_dataset("digits").train
    x, y = digits.inputs, digits.labels
    labelled = np.concatenate([np.flatnonzero(y == digit)[:5] for digit in range(2, 8)])
    classifier = OkoClassifier(model="linear", folds=2, settings={"steps": 200, "epochs": 2})
    classifier.fit(x[labelled], y[labelled], unlabelled=x[:1200])
    assert classifier.ensemble_.pool.size == 1200 - len(labelled)  # copies of labelled rows go
    known = np.isin(y[1200:], range(2, 8))
    assert metrics.auroc(classifier.predict_unknown(x[1200:]).score, (~known).astype(int)) > 0.9
    assert classifier.score(x[1200:][known], y[1200:][known]) > 0.8


def test_a_pipeline_transforms_the_pool_only_when_asked():
    train, pool = parts(60, 2, seed=0), parts(600, 3, seed=1).drop(columns="label") + 100
    x, y = train.drop(columns="label") + 100, train.label
    with pytest.warns(UserWarning, match="nearly all unlabelled inputs look unknown"):
        make_pipeline(StandardScaler(), quick()).fit(x, y, okoclassifier__unlabelled=pool)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = StandardScaler(), quick().set_fit_request(unlabelled=True)
        pipeline = make_pipeline(*steps, transform_input=["unlabelled"]).fit(x, y, unlabelled=pool)
    assert pipeline[-1].ensemble_.pool.flagged == pytest.approx(1 / 3, abs=0.12)


def test_bad_pools_are_refused():
    train = parts(20, 2, seed=0)
    x, y = train.drop(columns="label").to_numpy(), train.label
    for pool, message in [
        (x[:0], "unlabelled has no rows"),
        (x[:, :2], "unlabelled has 2 features"),
        (x[::-1], "nothing but copies of the labelled"),
        (np.full((5, 3), np.nan), "unlabelled"),
    ]:
        with pytest.raises(InputError, match=message):
            quick().fit(x, y, unlabelled=pool)
    with pytest.raises(InputError, match="learns from unlabelled data"):
        quick("calimatch").fit(x, y)
    with pytest.raises(InputError, match="too few labels to hold any out: calimatch needs"):
        quick("calimatch").fit(x[:4], y[:4], unlabelled=x[4:])
    with pytest.raises(InputError, match="trained with unlabelled data"):
        quick().fit(x, y).predict_unknown(x)
