import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from oko_jax.calibrators.conformal import Conformal, fit_conformal
from oko_jax.errors import InputError
from oko_jax.storage import read_npz, write_npz

SKEWED = np.array([0.85, 0.1, 0.05])


def draw(rng, rows, frequencies=SKEWED):
    labels = rng.choice(3, rows, p=frequencies)
    features = 1.5 * np.eye(3)[labels] + rng.normal(size=(rows, 3))
    return softmax(1.5 * features + np.log(SKEWED), axis=1), labels


def covered(sets, labels):
    return sets[np.arange(len(labels)), labels]


@pytest.mark.parametrize(("rows", "coverage", "kept"), [(20, 0.9, 18), (10, 0.9, 9), (21, 0.8, 17)])
def test_leaving_each_row_out_covers_exactly_the_promised_share(rows, coverage, kept):
    probs, labels = draw(np.random.default_rng(0), rows)
    hits = 0
    for row in range(rows):
        fitted = fit_conformal(np.delete(probs, row, axis=0), np.delete(labels, row))
        hits += fitted.predict_sets(probs, coverage, allow_empty=True)[row, labels[row]]
    assert hits == kept


def test_per_class_thresholds_are_each_class_on_its_own():
    probs, labels = draw(np.random.default_rng(0), 600)
    alone = [fit_conformal(probs[labels == k], labels[labels == k]) for k in range(3)]
    expected = [fitted.thresholds(0.9)[0] for fitted in alone]
    assert_array_equal(fit_conformal(probs, labels).thresholds(0.9, per_class=True), expected)


def test_rare_classes_are_covered_by_per_class_sets_and_not_by_marginal_ones():
    rng = np.random.default_rng(0)
    fitted, (probs, labels) = fit_conformal(*draw(rng, 40_000)), draw(rng, 40_000)
    marginal = covered(fitted.predict_sets(probs, 0.95), labels)
    per_class = covered(fitted.predict_sets(probs, 0.95, per_class=True), labels)
    assert marginal.mean() == pytest.approx(0.95, abs=0.005)
    assert marginal[labels == 2].mean() < 0.8
    assert_allclose([per_class[labels == k].mean() for k in range(3)], 0.95, atol=0.02)


def test_coverage_holds_under_a_stated_prior():
    rng = np.random.default_rng(0)
    fitted, (probs, labels) = fit_conformal(*draw(rng, 40_000)), draw(rng, 40_000, [1 / 3] * 3)
    assert covered(fitted.predict_sets(probs), labels).mean() < 0.8
    sets = fitted.predict_sets(probs, prior=[1, 1, 1])
    assert covered(sets, labels).mean() == pytest.approx(0.9, abs=0.015)
    counts = np.bincount(fitted.labels)
    assert_array_equal(fitted.thresholds(0.9, prior=counts), fitted.thresholds(0.9))


def test_a_class_with_too_few_examples_is_in_every_set_and_is_named():
    labels = np.repeat([0, 1, 2], [50, 9, 5])
    probs = softmax(5 * np.eye(4)[labels], axis=1)
    fitted = fit_conformal(probs, labels)
    with pytest.warns(UserWarning, match="classes cow, dog will be in every set.* at least 9 "):
        sets = fitted.predict_sets(probs, per_class=True, class_names=["ant", "bee", "cow", "dog"])
    assert sets[:, 2:].all()
    assert_array_equal(sets[:, :2], np.eye(4, dtype=bool)[labels, :2])
    assert fitted.thresholds(0.5, prior=[1, 1, 1, 1])[3] == 0


def test_an_empty_set_gets_the_top_class():
    fitted = fit_conformal([[0.9, 0.1]] * 20, [0] * 20)
    assert_array_equal(fitted.predict_sets([[0.4, 0.6]]), [[False, True]])
    assert not fitted.predict_sets([[0.4, 0.6]], allow_empty=True).any()


def test_a_plateau_stays_covered_after_a_float32_cast():
    probs = np.array([[0.7, 0.3]] * 20)
    assert float(np.float32(0.7)) < 0.7
    fitted = fit_conformal(probs, [0] * 20)
    assert fitted.predict_sets(np.float32(probs), allow_empty=True)[:, 0].all()


def test_sets_are_the_same_after_storage_and_under_jit(tmp_path):
    probs, labels = draw(np.random.default_rng(0), 500)
    fitted = fit_conformal(probs, labels)
    write_npz(tmp_path / "sets.npz", fitted.to_arrays())
    loaded = Conformal.from_arrays(read_npz(tmp_path / "sets.npz"))
    expected = fitted.predict_sets(probs, 0.8, per_class=True)
    assert_array_equal(loaded.predict_sets(probs, 0.8, per_class=True), expected)
    assert_array_equal(jax.jit(lambda p: loaded.predict_sets(p, 0.8, True))(probs), expected)


@pytest.mark.parametrize(
    "damage",
    [
        {"conformal_scores": [0.9, 0.1]},
        {"conformal_scores": [0.1, np.nan]},
        {"conformal_labels": [0, 2]},
    ],
)
def test_damaged_arrays_are_refused(damage):
    stored = fit_conformal([0.2, 0.7], [0, 1]).to_arrays()
    with pytest.raises(InputError, match="damaged"):
        Conformal.from_arrays(stored | {name: np.array(value) for name, value in damage.items()})


def test_bad_input_names_its_cause():
    fitted = fit_conformal([0.2, 0.7], [0, 1])
    for coverage in (90, 1, 0, np.nan, "0.9"):
        with pytest.raises(InputError, match="coverage must lie between 0 and 1"):
            fitted.predict_sets([0.5], coverage)
    with pytest.raises(InputError, match="fitted for 2 classes, but probs has 3"):
        fitted.predict_sets([[0.2, 0.3, 0.5]])
    with pytest.raises(InputError, match=r"row 1.*label 2"):
        fit_conformal([0.2, 0.7], [0, 2])
    with pytest.raises(InputError, match="missing"):
        Conformal.from_arrays({})
