"""The regressions, against their published objectives minimised by other means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from oko_jax import calibrators, metrics


def skewed(gaussian_logits, rows, classes):
    rng = np.random.default_rng(0)
    logits, labels = gaussian_logits(rng, rows, classes, 0.65)
    mixing = 2 * np.eye(classes) + rng.normal(0, 0.3, (classes, classes))
    return logits @ mixing + rng.normal(size=classes), labels


@pytest.mark.parametrize("name", ["vs", "ms", "svs", "sms", "dirichlet"])
@pytest.mark.parametrize(("rows", "classes"), [(300, 3), (6000, 6)], ids=["float64", "float32"])
def test_reaches_the_published_optimum(name, rows, classes, gaussian_logits):
    logits, labels = skewed(gaussian_logits, rows, classes)
    inputs, identity = logits, np.eye(classes, classes + 1)
    is_off_diagonal = np.c_[1 - np.eye(classes), np.zeros(classes)]
    ridge = np.zeros_like(identity)
    if name == "dirichlet":
        inputs, ridge = log_softmax(logits, axis=1), 1e-3 * (1 - identity)
    elif name in ("svs", "sms"):
        scaled = calibrators.fit("ts", labels=labels, logits=logits).predict_proba(logits=logits)
        inputs = np.log((rows * scaled + 1 / classes) / (rows + 1))
        ridge = np.where(is_off_diagonal, classes * (classes - 1), classes) / rows
    is_free = 1 - is_off_diagonal * name.endswith("vs")
    inputs = np.c_[inputs, np.ones(rows)]

    def objective(flat):
        offset = flat.reshape(identity.shape)
        logs = log_softmax(inputs @ (identity + offset).T, axis=1)
        loss = -logs[np.arange(rows), labels].mean() + (ridge * offset**2).sum()
        gradient = (np.exp(logs) - np.eye(classes)[labels]).T @ inputs / rows + 2 * ridge * offset
        return loss, (gradient * is_free).ravel()

    best = minimize(objective, np.zeros(identity.size), jac=True, options={"gtol": 1e-8})
    fitted = calibrators.fit(name, labels=labels, logits=logits)
    weights, bias = fitted.steps[-1]
    found = np.c_[np.diag(weights) if weights.ndim == 1 else weights, bias]
    assert objective(found - identity)[0] <= best.fun + 2e-8
    assert_allclose(fitted.predict_proba(logits=logits), softmax(inputs @ found.T, 1), atol=1e-12)


def test_matrix_scaling_is_logistic_regression(gaussian_logits):
    logits, labels = skewed(gaussian_logits, 500, 4)
    peer = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-10).fit(logits, labels)
    probs = calibrators.fit("ms", labels=labels, logits=logits).predict_proba(logits=logits)
    assert_allclose(probs, peer.predict_proba(logits), atol=1e-5)


@pytest.mark.parametrize("name", ["vs", "ms", "svs", "sms", "dirichlet", "irova", "irova-ts"])
def test_an_absent_class_is_named_and_stays_possible(name):
    logits = [[4, 0, 0]] * 4
    with pytest.warns(UserWarning, match="no calibration row has class 2"):
        fitted = calibrators.fit(name, labels=[0, 0, 0, 1], logits=logits)
    assert fitted.predict_proba(logits=logits).astype(np.float32)[:, 2].min() > 0


def test_mcct_reaches_the_constrained_optimum(gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(1), 600, 4, 0.7)
    logits = np.sinh((logits - logits.mean(axis=1, keepdims=True)) / 2)
    ranks = logits.argsort(axis=1).argsort(axis=1)
    best = minimize(
        lambda x: metrics.nll_from_logits(logits * x[ranks] + x[4 + ranks], labels),
        np.repeat([1.0, 0.0], 4),
        constraints={"type": "ineq", "fun": lambda x: np.r_[x[0], np.diff(x[:4]), np.diff(x[4:])]},
        tol=1e-12,
    )
    fitted = calibrators.fit("mcct-i", labels=labels, logits=logits)
    assert metrics.nll(fitted.predict_proba(logits=logits), labels) == pytest.approx(best.fun, 1e-6)
    assert (np.diff(fitted.steps[0]) >= 0).all()
    (top_two,) = calibrators.fit("mcct-i", labels=labels, logits=logits, ranks=2).steps
    assert not np.diff(top_two)[:, :2].any()


def test_separable_rows_end_near_zero_loss_with_a_warning(gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(0), 800, 50, 0.8)
    with pytest.warns(UserWarning, match="every calibration row rightly"):
        fitted = calibrators.fit("ms", labels=labels, logits=logits)
    assert metrics.nll(fitted.predict_proba(logits=logits), labels) < 1e-6
