import numpy as np
import pytest
from scipy.special import expit, softmax

from experiments.benchmarks.few_rows import expected_nlls
from oko_jax import calibrators, metrics


@pytest.mark.parametrize(
    ("name", "most"), [("cifar10", 0.1025), ("20news", 0.125), ("imdb", 0.1542)]
)
def test_real_predictions(name, most, real_data):
    file = np.load(real_data / "predictions" / f"{name}.npz")
    probs, labels = file["probs"], file["labels"]
    fitted = calibrators.fit(labels=labels[::2], probs=probs[::2])
    calibrated = fitted.predict_proba(probs=probs[1::2], dtype=np.float32)
    assert metrics.brier(calibrated, labels[1::2]) <= most
    assert metrics.tpcr(probs[1::2], calibrated) == 0
    assert "Every top-1 prediction is kept" in fitted.explanation


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("accuracy", [0.7, 0.9, 0.99])
def test_a_hundred_rows_do_little_harm(classes, accuracy):
    ideal, _, fitted = expected_nlls(classes, accuracy, 1, trials=100)
    assert fitted <= 1.02 * ideal


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("accuracy", [0.7, 0.9])
def test_a_hundred_rows_mend_overconfidence(classes, accuracy):
    ideal, raw, fitted = expected_nlls(classes, accuracy, 3, trials=30)
    assert raw - fitted >= (raw - ideal) / 2


def test_lets_predictions_change_for_a_class_weighted_model():
    rng = np.random.default_rng(0)
    labels = rng.random(5000) < 0.01
    scores = expit(1.5 * (rng.standard_normal(5000) + 1.5 * labels) - 1.125)
    fitted = calibrators.fit(labels=labels, probs=scores)
    probs = fitted.predict_proba(probs=scores)
    assert probs[:, 1].mean() == pytest.approx(labels.mean(), rel=0.05)
    changed = (probs.argmax(axis=1) != (scores > 0.5)).sum()
    assert not fitted.keeps_top1
    assert f"prediction of {changed:,} of these rows" in fitted.explanation
    forced = calibrators.fit(labels=labels, probs=scores, keep_top1=True)
    assert metrics.tpcr(scores, forced.predict_proba(probs=scores)) == 0


def test_a_small_gain_changes_predictions_only_if_allowed(gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(0), 8000, 3, 0.7)
    logits += [0.4, 0, 0]
    assert calibrators.fit(labels=labels, logits=logits).eta is not None
    assert not calibrators.fit(labels=labels, logits=logits, keep_top1=False).keeps_top1


def test_a_few_zeros_on_true_labels_do_not_drag_the_temperature(gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(0), 1000, 5, 0.9)
    logits[np.arange(15), labels[:15]] = -np.inf
    probs = softmax(logits / 2, axis=1)
    assert calibrators.fit("ts", labels=labels, probs=probs).temperature > 1
    assert calibrators.fit(labels=labels, probs=probs).temperature == pytest.approx(0.5, rel=0.15)


def test_huge_logits_overcome_the_prior(gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(0), 300, 3, 0.75)
    fitted = calibrators.fit(labels=labels, logits=logits * 1e6)
    assert fitted.temperature == pytest.approx(1e6, rel=0.25)


def test_ample_rows_get_a_curve_or_a_matrix(gaussian_logits):
    rng = np.random.default_rng(0)
    scores = rng.random(20_000)
    labels = rng.random(20_000) < np.select([scores < 0.2, scores < 0.8], [0.05, 0.5], 0.95)
    assert calibrators.fit(labels=labels, probs=scores).method == "irova"
    logits, labels = gaussian_logits(rng, 5000, 4, 0.8)
    logits[:, 0] += 0.6 * logits[:, 1]
    assert calibrators.fit(labels=labels, logits=logits).method == "matrix"


def test_a_few_flips_that_the_fit_itself_chose_do_not_cost_the_top_1():
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier

    x, y = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(y))
    forest = RandomForestClassifier(random_state=0).fit(x[rows[1500:]], y[rows[1500:]])
    fitted = calibrators.fit(
        "auto", probs=forest.predict_proba(x[rows[:500]]), labels=y[rows[:500]]
    )
    assert fitted.keeps_top1
