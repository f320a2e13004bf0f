import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

from oko_jax import calibrators


@pytest.mark.parametrize("name", ["irm", "irova", "irova-ts"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_agrees_with_scikit_learn(name, weighted, tied, gaussian_logits):
    rng = np.random.default_rng(0)
    logits, labels = gaussian_logits(rng, 400, 3, 0.7)
    probs = softmax(logits.round() if tied else logits, axis=1)
    fresh = rng.dirichlet(np.ones(3), 200)
    weights = rng.uniform(0.1, 2, 400) if weighted else np.ones(400)
    fitted = calibrators.fit(
        name, labels=labels, probs=probs, sample_weight=weights if weighted else None
    )
    found = fitted.predict_proba(probs=fresh)
    if name == "irova-ts":
        probs, fresh = (softmax(np.log(p) / fitted.temperature, axis=1) for p in (probs, fresh))
    hits, curve = np.eye(3)[labels], IsotonicRegression(out_of_bounds="clip")
    if name == "irm":
        levels = curve.fit(probs.ravel(), hits.ravel(), weights.repeat(3)).predict(fresh.ravel())
    else:
        columns = [
            curve.fit(probs[:, k], hits[:, k], weights).predict(fresh[:, k]) for k in range(3)
        ]
        levels = np.transpose(columns)
    expected = levels.reshape(-1, 3) + 1e-9 * fresh
    assert_allclose(found, expected / expected.sum(axis=1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("name", ["irm", "irova", "irova-ts"])
def test_output_is_strictly_between_0_and_1(name):
    fitted = calibrators.fit(name, labels=[0, 0, 1, 1], probs=[0.1, 0.2, 0.8, 0.9])
    probs = fitted.predict_proba(probs=[0, 0.1, 0.2, 0.8, 0.9, 1]).astype(np.float32)
    assert_allclose(probs[:, 1], [0, 0, 0, 1, 1, 1], atol=1e-6)
    assert probs.min() > 0 and probs.max() < 1


@pytest.mark.parametrize("name", ["auto", "ts", "ets", "ts-tva", "irm", "irova", "irova-ts"])
def test_two_class_ranking_is_kept(name):
    scores, labels = [0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1]
    probs = calibrators.fit(name, labels=labels, probs=scores).predict_proba(probs=scores)
    assert roc_auc_score(labels, probs[:, 1]) == 0.75
