import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from oko_jax import calibrators, metrics


@pytest.fixture(scope="module")
def data(gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(0), 600, 4, 0.7)
    return softmax(3 * logits + [1, 0, 0, -1], axis=1), labels


def test_one_round_by_hand():
    # Class 0 is short by 0.25, so it gains that, and the projection takes half back from each.
    probs, pool = [[0.5, 0.5]] * 4, metrics.Utility("class", 0)
    fitted = calibrators.fit(
        "patching", labels=[0, 0, 0, 1], probs=probs, utilities=pool, max_rounds=1
    )
    assert_allclose(fitted.predict_proba(probs=[0.5, 0.1]), [[0.625, 0.375], [0.9, 0.1]])


@pytest.mark.parametrize("family", ["class-wise", "top-k", "linear", "rank", "decision"])
def test_each_round_lowers_brier_by_the_squared_bias(family, data, tmp_path):
    probs, labels = data
    pool = list(metrics.utility_family(family, 4, 10))
    fitted = calibrators.fit("patching", labels=labels, probs=probs, utilities=pool, max_rounds=10)
    fitted.save(tmp_path / "patches")
    fitted = calibrators.load(tmp_path / "patches")
    stages = [fitted.first_rounds(rounds).predict_proba(probs=probs) for rounds in range(11)]
    biases = np.array([metrics.utility_calibration(p, labels, pool).max() for p in stages])
    gains = -np.diff([metrics.brier(p, labels) for p in stages])
    assert (gains >= biases[:-1] ** 2 / 4 - 1e-10).all()


def test_stops_at_the_tolerance(data):
    probs, labels = data
    fitted = calibrators.fit("patching", labels=labels, probs=probs, tolerance=0.015)
    patched = fitted.predict_proba(probs=probs)
    assert 0 < len(fitted.steps[0].rates) < 500
    for family in ("class-wise", "top-k"):
        assert metrics.utility_calibration(patched, labels, family).max() <= 0.015


def test_starts_from_another_calibrator(data):
    probs, labels = data
    fitted = calibrators.fit("patching", labels=labels, probs=probs, base="ts", max_rounds=2)
    scaled = calibrators.fit("ts", labels=labels, probs=probs).predict_proba(probs=probs)
    assert_allclose(fitted.first_rounds(0).predict_proba(probs=probs), scaled, atol=1e-11)
