import itertools
import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.calibration import calibration_curve

from oko_jax import metrics
from oko_jax.errors import InputError

ERRORS = [
    metrics.ece,
    metrics.mce,
    metrics.classwise_ece,
    metrics.smooth_ece,
    partial(metrics.ece, strategy="mass"),
    partial(metrics.mce, strategy="mass", of_class=1),
    partial(metrics.classwise_ece, strategy="mass"),
    *(partial(metrics.utility_calibration, family=name, count=4) for name in metrics.FAMILIES),
]


def gaps_by_definition(forecast, happened, bins, strategy):
    ordered = sorted(forecast)
    edges = [
        m / bins if strategy == "width" else ordered[math.ceil(m * len(forecast) / bins) - 1]
        for m in range(1, bins)
    ]
    index = np.array([sum(edge < value for edge in edges) for value in forecast])
    members = [index == b for b in set(index)]
    return np.array([(m.mean(), abs((happened - forecast)[m].mean())) for m in members]).T


@pytest.mark.parametrize("strategy", ["width", "mass"])
@pytest.mark.parametrize(("bins", "steps"), [(15, None), (10, 10), (25, 25), (1, 4), (200, 100)])
def test_binned_errors_follow_their_definitions(make_predictions, strategy, bins, steps):
    probs, labels = make_predictions(120, 3, sharpness=0.8, steps=steps)
    shares, gaps = gaps_by_definition(
        probs.max(axis=1), probs.argmax(axis=1) == labels, bins, strategy
    )
    assert_allclose(metrics.ece(probs, labels, bins, strategy), shares @ gaps)
    assert_allclose(metrics.mce(probs, labels, bins, strategy), gaps.max())
    by_class = [
        np.dot(*gaps_by_definition(probs[:, k], labels == k, bins, strategy)) for k in range(3)
    ]
    assert_allclose(metrics.per_class_ece(probs, labels, bins, strategy), by_class)
    assert_allclose(metrics.classwise_ece(probs, labels, bins, strategy), np.mean(by_class))
    assert_allclose(metrics.ece(probs, labels, bins, strategy, of_class=2), by_class[2])
    assert_allclose(
        metrics.ece(probs.astype("f4"), labels, bins, strategy), shares @ gaps, atol=1e-6
    )


def test_confidence_one_is_in_the_last_bin():
    assert_allclose(metrics.ece([0.92, 0.92, 1, 1], [1, 1, 1, 0], 10), 0.21)
    assert_allclose(metrics.ece([0.92, 1, 1], [1, 1, 0], 10, sample_weight=[2, 1, 1]), 0.21)


def test_equal_mass_bins_keep_ties_together():
    for labels in set(itertools.permutations([1, 1, 1, 0])):
        assert_allclose(metrics.ece([0.8] * 4, labels, 2, "mass"), 0.05)


def test_top_label_and_positive_class_differ():
    scores, labels = [0.25, 0.25, 0.75, 0.75], [1, 0, 1, 1]
    assert metrics.ece(scores, labels, 10) == 0
    assert metrics.ece(scores, labels, 10, of_class=1) == 0.25


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_does_not_stall_the_counts(dtype):
    probs = np.tile(np.array([0.25, 0.75], dtype), (4096, 1))
    assert metrics.ece(probs, np.arange(4096) % 2, 10) == 0.25


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("steps", [None, 10])
def test_weights_equal_repeats_in_any_order_and_unit(make_predictions, error, steps):
    probs, labels = make_predictions(steps=steps)
    rng = np.random.default_rng(1)
    weights = rng.integers(4, size=len(labels))
    rows = rng.permutation(np.repeat(np.arange(len(labels)), weights))
    for unit in 1, 0.1:
        weighted = error(probs, labels, sample_weight=unit * weights)
        assert_allclose(weighted, error(probs[rows], labels[rows]), atol=1e-12)


def test_many_blocks_add_up_to_the_whole(make_predictions):
    probs, labels = make_predictions(200, 60, sharpness=4)
    for error in ERRORS[:4]:
        assert_allclose(error(np.tile(probs, (300, 1)), np.tile(labels, 300)), error(probs, labels))


@pytest.mark.parametrize("sharpness", [0.5, 1, 20])
def test_smooth_ece_equals_the_integral_even_when_saturated(make_predictions, sharpness):
    probs, labels = make_predictions(100, sharpness=sharpness)
    confidence = probs.max(axis=1)
    residuals = (probs.argmax(axis=1) == labels) - confidence
    grid = np.linspace(0, 1, 501)[:, None]

    def error(width):
        images = [side * confidence + shift for side in (1, -1) for shift in (-2, 0, 2)]
        kernel = sum(stats.norm.pdf(grid, image, width) for image in images)
        return np.trapezoid(abs(kernel @ residuals), dx=1 / 500) / len(labels)

    fixed_point = optimize.brentq(lambda width: error(width) - width, 0.01, 0.6, xtol=1e-5)
    assert_allclose(metrics.smooth_ece(probs, labels), fixed_point, atol=5e-4)


def test_reliability_curve_matches_scikit_learn_and_wilson(make_predictions):
    probs, labels = make_predictions(classes=2)
    curve = metrics.reliability_curve(probs, labels, 10, of_class=1)
    assert_allclose(
        (curve.accuracy, curve.confidence),
        calibration_curve(labels, probs[:, 1], n_bins=10, strategy="uniform"),
    )
    test = stats.binomtest(round(curve.accuracy[3] * curve.counts[3]), curve.counts[3])
    assert_allclose((curve.low[3], curve.high[3]), test.proportion_ci(method="wilson"))
    scaled = metrics.reliability_curve(probs, labels, 10, of_class=1, sample_weight=np.full(300, 9))
    assert_allclose((scaled.low, scaled.counts), (curve.low, 9 * curve.counts))


def test_reliability_curve_marks_empty_bins():
    curve = metrics.reliability_curve([0.8] * 4, [1, 1, 1, 0], 2, "mass")
    assert_allclose(curve.edges, [0, 0.8, 1])
    assert_allclose((curve.counts, curve.accuracy), ([4, 0], [0.75, np.nan]))


@pytest.mark.parametrize("option", [{"bins": 0}, {"bins": 2.5}, {"strategy": "x"}, {"of_class": 2}])
def test_bad_settings_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        metrics.ece([0.5], [1], **option)
