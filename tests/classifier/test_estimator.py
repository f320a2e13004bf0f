import copy
import pickle

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from oko_jax import OkoClassifier, metrics
from oko_jax.classifier.calibration import fit_calibration
from oko_jax.errors import InputError
from oko_jax.training import Trainer

NAMES = np.array(["ant", "bee", "cow"])
FREQUENCIES = np.array([0.7, 0.2, 0.1])
QUICK = {"model": "linear", "folds": 3, "settings": {"steps": 150, "learning_rate": 0.02}}


def overlapping_classes(rows, seed, frequencies=FREQUENCIES):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=frequencies)
    return 1.5 * np.eye(3)[labels] + rng.normal(size=(rows, 3)), labels


@pytest.fixture(scope="module")
def fitted():
    x, y = overlapping_classes(1500, seed=0)
    return OkoClassifier(**QUICK).fit(x, NAMES[y])


def test_probabilities_approach_the_bayes_posterior_under_either_prior(fitted):
    x, _ = overlapping_classes(3000, seed=1)
    bayes = special.softmax(1.5 * x + np.log(FREQUENCIES), axis=1)
    assert np.abs(fitted.predict_proba(x) - bayes).mean() < 0.025
    assert_allclose(fitted.predict_proba(x).mean(axis=0), FREQUENCIES, atol=0.025)
    assert_array_equal(fitted.predict(x), NAMES[fitted.predict_proba(x).argmax(axis=1)])

    uniform = pickle.loads(pickle.dumps(fitted)).set_params(prior={"cow": 1, "bee": 1, "ant": 1})
    assert np.abs(uniform.predict_proba(x) - special.softmax(1.5 * x, axis=1)).mean() < 0.04


def test_the_assessment_foretells_new_data(fitted):
    x, y = overlapping_classes(20_000, seed=2)
    assessment = fitted.assess()
    for name in ("accuracy", "nll"):
        estimate, low, high = assessment.audit.intervals[name]
        standard_error = (high - low) / 4
        assert (
            abs(getattr(metrics, name)(fitted.predict_proba(x), y) - estimate) < 3 * standard_error
        )
    assert assessment.recall_at_uniform[2] > assessment.recall_at_train[2] + 0.15


def test_sets_cover_overall_and_within_each_class(fitted):
    x, y = overlapping_classes(20_000, seed=3)
    assert_allclose(fitted.predict_sets(x, 0.9)[np.arange(len(y)), y].mean(), 0.9, atol=0.03)
    covered = fitted.predict_sets(x, 0.9, per_class=True)[np.arange(len(y)), y]
    assert_allclose(np.bincount(y, covered) / np.bincount(y), 0.9, atol=0.06)


def test_calibration_recovers_a_temperature_and_a_bias_towards_common_classes():
    x, y = overlapping_classes(30_000, seed=4)
    counts = np.bincount(y)
    found = fit_calibration(0.5 * (1.5 * x + 0.6 * np.log(counts)), y, counts)
    assert_allclose(found.temperature, 0.5, rtol=0.05)
    assert_allclose(np.diff(found.bias), -0.6 * np.diff(np.log(counts)), atol=0.05)


def test_rows_without_an_error_do_not_make_the_model_certain():
    labels = np.arange(20) % 2
    logits = 3.0 * np.eye(2)[labels]
    assert fit_calibration(logits, labels, np.array([10, 10])).probs(logits).max() < 0.995


def test_it_works_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(StandardScaler(), OkoClassifier(**QUICK))
    scores = cross_val_score(pipeline, *load_wine(return_X_y=True), cv=2, scoring="neg_log_loss")
    assert (scores > -0.3).all()
    with pytest.raises(NotFittedError):
        clone(pipeline[-1]).predict(np.zeros((1, 13)))


@pytest.mark.parametrize("related", ["groups", "duplicates"])
def test_related_rows_cannot_flatter_the_estimate(related):
    """Labels are random by patient, so only leakage could beat a coin."""
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 4)
    x, y = rng.normal(size=(60, 80))[patients], patients % 2
    if related == "groups":
        x += 0.01 * rng.normal(size=x.shape)
    classifier = OkoClassifier(**QUICK).fit(x, y, patients if related == "groups" else None)
    audit = classifier.assess().audit
    assert audit.group_count == 60 and audit.intervals["accuracy"].estimate < 0.7


def test_a_table_is_encoded_inside_each_fold_and_saved_whole(tmp_path):
    x, y = overlapping_classes(150, seed=5)
    table = pd.DataFrame({"size": np.where(x[:, 1] > 2, np.nan, x[:, 0]), "kind": NAMES[y]})
    classifier = OkoClassifier(**QUICK).fit(table, 10 * y + 2)
    means = {m.table_encoder.columns["size"].mean for m in classifier.ensemble_.members}
    assert len(means) == 3 and classifier.score(table, 10 * y + 2) > 0.95

    classifier.save(tmp_path)
    loaded = OkoClassifier.load(tmp_path)
    assert (
        loaded.classes_.tolist() == [2, 12, 22] and loaded.get_params() == classifier.get_params()
    )
    assert_array_equal(
        loaded.predict_proba(table[["kind", "size"]]), classifier.predict_proba(table)
    )
    with pytest.raises(InputError, match=r"lacks columns.*'size'"):
        loaded.predict(table[["kind"]])
    with pytest.raises(InputError, match="already holds a model"):
        classifier.save(tmp_path)


class Squares(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(not train, momentum=0.9)(nn.Dense(8)(x) ** 2)


def test_a_users_encoder_is_trained_and_asked_for_again_on_loading(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = (x**2).sum(axis=1) > 1.4  # no line separates these
    classifier = OkoClassifier(encoder=Squares(), folds=2, settings=QUICK["settings"]).fit(x, y)
    assert classifier.score(x, y) > 0.9
    classifier.save(tmp_path)
    with pytest.raises(InputError, match="Squares"):
        OkoClassifier.load(tmp_path)
    loaded = OkoClassifier.load(tmp_path, encoder=Squares())
    assert_array_equal(loaded.predict_proba(x), classifier.predict_proba(x))


def test_a_class_with_one_example_stays_in_training():
    x, y = 3.0 * np.eye(9)[:, :3] + np.arange(9)[:, None], np.array([0, 0, 0, 0, 1, 1, 1, 1, 2])
    with pytest.warns(UserWarning, match="class '?2'? has"):
        classifier = OkoClassifier(**QUICK).fit(x, y)
    assert classifier.predict_proba(x).shape == (9, 3)
    assert 8 not in classifier.ensemble_.held_out.rows
    assert np.isnan(classifier.assess().recall_at_train[2])


def test_large_data_is_held_out_once_unless_folds_are_asked_for():
    x, y = overlapping_classes(20_000, seed=6)
    classifier = OkoClassifier(**QUICK | {"folds": None}).fit(x, y)
    assert len(classifier.ensemble_.members) == 1 and classifier.assess().audit.rows == 2000
    assert len(classifier.set_params(folds=2).fit(x, y).ensemble_.members) == 2


def test_a_stopped_fit_takes_up_only_its_own_work(tmp_path, monkeypatch):
    from oko_jax.classifier.in_memory import to_dataset

    dataset, other = (to_dataset(*overlapping_classes(90, s), None, 64)[0] for s in (7, 8))
    whole = OkoClassifier(**QUICK).fit_dataset(dataset, tmp_path)
    next(tmp_path.glob("*/fold-2.npz")).unlink()
    calls, check = [], Trainer.check
    monkeypatch.setattr(Trainer, "check", lambda *args: calls.append(1) or check(*args))
    resumed = OkoClassifier(**QUICK).fit_dataset(dataset, tmp_path)
    assert len(calls) == 1
    assert_array_equal(resumed.ensemble_.held_out.probs, whole.ensemble_.held_out.probs)
    OkoClassifier(**QUICK).fit_dataset(other, tmp_path)
    assert len(calls) == 4


X, Y = overlapping_classes(60, seed=9)


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({}, X, np.zeros(60), "only one class"),
        ({}, X, X[:, 0], "measurements"),
        ({}, X + 1e9, Y, "feature 0 varies by only"),
        ({}, X, Y[1:], "60 inputs but 59 labels"),
        ({}, np.where(X > 3, np.nan, X), Y, "NaN"),
        ({"prior": [0.5, 0.5]}, X, Y, "prior"),
        ({"model": "forest"}, X, Y, "no model is called"),
        ({"model": "cnn"}, X, Y, "need images"),
        ({"backbone": "resnet18"}, X, Y, "grey or RGB"),
        ({"settings": {"step": 5}}, X, Y, "did you mean steps"),
        ({"folds": 1}, X, Y, "at least 2 folds"),
        ({"folds": 2.5}, X, Y, "whole number"),
        ({"image_size": -1}, X, Y, "image size"),
        ({}, pd.DataFrame(X, columns=["a", "b", "a"]), Y, "more than one column called 'a'"),
        ({}, [np.zeros((8 + label, 8)) for label in Y], Y, "differ in shape"),
        ({}, X, np.array([1, "a", "b"], object)[Y], "mixes numbers and text"),
        ({}, X, np.array(["a", "a ", "b"])[Y], "two ways"),
    ],
)
def test_bad_input_is_named(options, x, y, message):
    with pytest.raises(InputError, match=message):
        OkoClassifier(**options).fit(x, y)


def test_an_encoder_needs_neither_a_train_flag_nor_tuples():
    class Plain(nn.Module):
        widths: list

        @nn.compact
        def __call__(self, x):
            return nn.Dense(self.widths[0])(x)

    classifier = OkoClassifier(encoder=Plain([4]), folds=2, settings=QUICK["settings"])
    assert clone(classifier).fit(X, Y).score(X, Y) > 0.7
    with pytest.raises(InputError, match="such as MyNet"):
        OkoClassifier(encoder=Plain).fit(X, Y)


def test_a_held_out_row_does_not_count_towards_its_own_prior(fitted):
    ensemble = fitted.ensemble_
    held, counts = ensemble.held_out, ensemble.counts
    expected = held.probs * (counts - np.eye(3)[held.labels])
    assert_allclose(fitted.assess().audit.data.probs, expected / expected.sum(1, keepdims=True))
    assert_allclose(ensemble.held_out_probs(np.ones(3) / 3), held.probs)


def test_a_class_that_is_never_held_out_is_not_calibrated_away():
    x, y = overlapping_classes(3000, seed=10, frequencies=[0.5, 0.5, 0])
    found = fit_calibration(1.5 * x, y, np.array([1500, 1500, 1]))
    assert_allclose(found.temperature, 1, atol=0.1)
    assert_allclose(found.bias, 0, atol=1e-6)


def test_a_prior_from_value_counts_is_matched_by_name(fitted):
    counts = pd.Series(["cow"] * 3 + ["bee"] * 2 + ["ant"]).value_counts()
    assert_allclose(copy.copy(fitted).set_params(prior=counts).prior_, np.arange(1, 4) / 6)


def test_a_grid_search_gives_a_model_that_saves_and_knows_its_width(tmp_path):
    table = pd.DataFrame(X).assign(id=np.arange(60))
    search = GridSearchCV(OkoClassifier(**QUICK), {"folds": np.array([2, 3])}, cv=2).fit(table, Y)
    search.best_estimator_.save(tmp_path)
    assert search.n_features_in_ == OkoClassifier.load(tmp_path).n_features_in_ == 4


def test_rows_without_a_group_stand_alone():
    groups = [*(np.arange(20) // 2), *[None] * 20, *[np.nan] * 20]
    assert OkoClassifier(**QUICK).fit(X, Y, groups).assess().audit.group_count == 50
    with pytest.raises(InputError, match="groups need one value a row"):
        OkoClassifier(**QUICK).fit(X, Y, np.zeros((60, 2)))


def test_every_fold_reads_a_column_as_the_whole_table_does():
    """Without one of its rows, `rank` would pass for row numbers, and `rooms` for numbers."""
    table = pd.DataFrame({"rank": [*range(59), 0], "rooms": [*Y[1:], "3+"]})
    for member in OkoClassifier(**QUICK).fit(table, Y).ensemble_.members:
        assert list(member.table_encoder.columns) == ["rank", "rooms"]
