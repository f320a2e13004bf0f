import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax

from oko_jax import calibrators, metrics

LABELS = [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("row", "temperature", "expected"),
    [
        ([4, 0], 4 / np.log(3), [0.75, 0.25]),
        ([0.5, 0], 0.5 / np.log(3), [0.75, 0.25]),
        ([1e6, 0], 1e6 / np.log(3), [0.75, 0.25]),
        ([1e12, 0], 1e12 / np.log(3), [0.75, 0.25]),
        ([4, 0, 0], 4 / np.log(6), [0.75, 0.125, 0.125]),
    ],
)
@pytest.mark.parametrize("name", ["ts", "ts-tva"])
def test_closed_forms(name, row, temperature, expected):
    fitted = calibrators.fit(name, labels=LABELS, logits=[row] * 4)
    assert fitted.temperature == pytest.approx(temperature, rel=1e-7)
    assert_allclose(fitted.predict_proba(logits=[row]), [expected], rtol=1e-7)


def test_weights_count_rows():
    fitted = calibrators.fit("ts", labels=[0, 1, 1], logits=[[4, 0]] * 3, sample_weight=[3, 1, 0])
    assert fitted.temperature == pytest.approx(4 / np.log(3))


def test_an_optimum_at_infinity_is_bounded_and_keeps_the_top1():
    with pytest.warns(UserWarning, match="no better than chance"):
        fitted = calibrators.fit("ts", labels=[1, 1, 1, 0], logits=[[4, 0]] * 4)
    assert 1e6 < fitted.temperature < np.inf
    assert fitted.predict_proba(logits=[[0, 0.1]], dtype=np.float32).argmax() == 1


def test_an_optimum_at_zero_warns():
    with pytest.warns(UserWarning, match="every prediction is right"):
        assert calibrators.fit("ts", labels=[0, 1], logits=[[1, 0], [0, 2]]).temperature > 0


def test_the_kind_of_score_is_as_declared():
    rows = [[0.9, 0.1]] * 4
    assert calibrators.fit("ts", labels=LABELS, probs=rows).temperature == pytest.approx(2)
    with pytest.warns(UserWarning, match="like probabilities"):
        as_logits = calibrators.fit("ts", labels=LABELS, logits=rows)
        unchanged = calibrators.fit("none", labels=[1], logits=[[0.2, 0.8]])
        assert_allclose(unchanged.predict_proba(logits=[[0.2, 0.8]])[0, 0], 0.354344, atol=1e-6)
    assert as_logits.temperature == pytest.approx(0.728191, abs=1e-6)


@pytest.mark.parametrize(("name", "scale"), [("cifar10", 0.675168), ("imdb", 0.576167)])
def test_agrees_with_probmetrics_on_real_predictions(name, scale, real_data):
    file = np.load(real_data / "predictions" / f"{name}.npz")
    fitted = calibrators.fit("ts", labels=file["labels"][::2], probs=file["probs"][::2])
    assert 1 / fitted.temperature == pytest.approx(scale, abs=2e-6)


@pytest.mark.parametrize("seed", range(12))
def test_each_search_finds_what_scipy_finds(seed, gaussian_logits):
    rng = np.random.default_rng(seed)
    rows, classes = [(200, 2), (300, 7), (150, 300)][seed % 3]
    logits, labels = gaussian_logits(rng, rows, classes, 0.7)
    logits *= np.exp(rng.uniform(-1.5, 1.4))
    labels[: seed % 4 * 5] = 0
    hits = logits.argmax(axis=1) == labels

    def top_versus_all(probs, _):
        return -np.log(np.where(hits, probs.max(axis=1), 1 - probs.max(axis=1) + 1e-300)).mean()

    for name, loss in [("ts", metrics.nll), ("ets", metrics.brier), ("ts-tva", top_versus_all)]:

        def at(temperature, loss=loss):
            return loss(softmax(logits / temperature, axis=1), labels)

        best = minimize_scalar(at, bounds=(0.05, 5), options={"xatol": 1e-8}).fun
        assert at(calibrators.fit(name, labels=labels, logits=logits).temperature) <= best + 1e-9


def test_ets_finds_the_best_mixture(gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(0), 2000, 5, 0.9)
    labels[:400] = np.arange(400) % 5
    fitted = calibrators.fit("ets", labels=labels, logits=logits)
    parts = np.stack([softmax(logits / t, axis=1) for t in (fitted.temperature, 1, np.inf)], axis=2)
    best = minimize(
        lambda shares: np.square(parts @ shares - np.eye(5)[labels]).sum(axis=1).mean(),
        [1, 0, 0],
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        tol=1e-14,
    )
    assert best.x[2] > 0.05
    assert_allclose(fitted.predict_proba(logits=logits), parts @ best.x, atol=1e-6)
