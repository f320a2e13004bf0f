import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from oko_jax import metrics
from oko_jax.errors import InputError


def width(interval):
    return interval.high - interval.low


def test_mean_interval_is_students():
    runs = [0.8, 0.83, 0.79, 0.85]
    assert_allclose(
        metrics.mean_interval(runs)[1:], stats.ttest_1samp(runs, 0).confidence_interval()
    )
    assert_allclose(metrics.mean_interval([0.8]), [0.8, np.nan, np.nan])
    drifting = np.linspace(-1, 2, 700_000) ** 3  # its blocks have different means
    expected = stats.ttest_1samp(drifting, 0).confidence_interval()
    assert_allclose(metrics.mean_interval(drifting)[1:], expected, rtol=1e-12)


@pytest.mark.parametrize("rows", [1000, 50_000])
def test_bootstrap_of_a_mean_has_the_normal_width(make_predictions, rows):
    probs, labels = make_predictions(rows)
    order = np.argsort(probs.argmax(axis=1) == labels)  # bundles must not follow the row order
    for comparisons in 1, 5:
        found = metrics.bootstrap(probs[order], labels[order], "accuracy", comparisons=comparisons)
        share = found["accuracy"].estimate
        expected = 2 * stats.norm.isf(0.025 / comparisons) * np.sqrt(share * (1 - share) / rows)
        assert_allclose(width(found["accuracy"]), expected, rtol=0.1)


@pytest.mark.parametrize(
    ("name", "metric", "tolerance"),
    [
        ("nll", metrics.nll, 1e-12),
        ("brier", metrics.brier, 1e-12),
        ("ece", metrics.ece, 1e-12),
        (
            "ece_mass",
            lambda *data, **w: metrics.ece(*data, strategy="mass", **w),
            0.01,
        ),  # fixed edges
        ("smooth_ece", metrics.smooth_ece, 1e-4),
        ("utility", lambda *data, **w: metrics.utility_calibration(*data, **w)[0], 1e-12),
    ],
)
def test_named_measures_equal_recomputing_the_metric(make_predictions, name, metric, tolerance):
    data, options = make_predictions(), {"resamples": 100, "sample_weight": np.arange(300) % 3}
    (named,) = metrics.bootstrap(*data, name, **options).values()
    (recomputed,) = metrics.bootstrap(*data, metric, **options).values()
    assert_allclose(named, recomputed, atol=tolerance)
    assert_allclose(named.estimate, metric(*data, sample_weight=options["sample_weight"]))


def test_pairing_cancels_shared_noise(make_predictions):
    (before, labels), (after, _) = make_predictions(sharpness=2), make_predictions(sharpness=1.9)
    paired = metrics.paired_bootstrap(before, after, labels)
    assert paired["accuracy"] == (0, 0, 0)
    assert_allclose(
        paired["nll"].estimate, metrics.nll(before, labels) - metrics.nll(after, labels)
    )
    assert paired["nll"].low > 0
    assert width(paired["nll"]) < width(metrics.bootstrap(before, labels)["nll"]) / 5


def test_copies_within_a_group_add_no_certainty(make_predictions):
    probs, labels = make_predictions(400, sharpness=1)
    rows = np.repeat(np.arange(400), 9)
    copies, groups = (probs[rows], labels[rows]), [f"patient {row}" for row in rows]
    grouped = metrics.bootstrap(*copies, groups=groups)["brier"]
    assert_allclose(width(grouped), width(metrics.bootstrap(probs, labels)["brier"]), rtol=0.15)
    assert metrics.noise_floor(*copies).p_value < 0.01
    floor = metrics.noise_floor(*copies, groups=groups)
    assert floor.p_value > 0.05
    assert_allclose(floor.high, metrics.noise_floor(probs, labels).high, rtol=0.15)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("ece", metrics.ece),
        ("smooth_ece", metrics.smooth_ece),
        ("utility", metrics.utility_calibration),
    ],
)
def test_noise_floor_equals_redrawing_every_label(make_predictions, name, metric, weighted):
    probs, labels = make_predictions(5000, 2)
    rng = np.random.default_rng(1)
    options = {"of_class": 1} if name != "utility" else {}
    options["sample_weight"] = rng.exponential(size=5000) if weighted else None
    redrawn = [metric(probs, rng.uniform(size=5000) < probs[:, 1], **options) for _ in range(300)]
    floor = metrics.noise_floor(probs, labels, name, draws=400, **options)
    assert_allclose(
        (floor.mean, floor.high), (np.mean(redrawn), np.quantile(redrawn, 0.95)), rtol=0.12
    )
    assert floor.observed > floor.high


def test_a_calibrated_model_is_seldom_flagged(make_predictions):
    p_values = [
        metrics.noise_floor(*make_predictions(100, sharpness=1, seed=seed), draws=199).p_value
        for seed in range(200)
    ]
    assert 0.01 <= np.mean(np.less_equal(p_values, 0.05)) <= 0.1
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_rare_positives_with_understated_odds_are_caught():
    rng = np.random.default_rng(0)
    odds = 0.0012 * rng.lognormal(size=20_000)
    labels, scores = rng.uniform(size=len(odds)) < odds / (1 + odds), odds / (5 + odds)
    floor = metrics.noise_floor(scores, labels, of_class=1)
    assert floor.high < floor.observed < 0.003
    assert (
        metrics.bootstrap(scores, labels, "overconfidence", of_class=1)["overconfidence"].high < 0
    )


def test_one_certain_row_has_no_error_and_no_noise():
    assert metrics.noise_floor([[0, 1]], [1]) == (0, 0, 0, 1)
    assert metrics.bootstrap([[0, 1]], [1])["accuracy"] == (1, 1, 1)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"measures": "auc"}, "choose from"),
        ({"level": 95}, "level"),
        ({"comparisons": 0}, "comparisons"),
        ({"groups": [1, 2]}, "each of the 300 rows"),
        ({"groups": np.ones(300)}, "one group"),
        ({"minus": np.eye(5)}, "cannot pair"),
    ],
)
def test_bad_settings_are_named(make_predictions, option, message):
    with pytest.raises(InputError, match=message):
        metrics.bootstrap(*make_predictions(), **option)


def test_vanishing_weights_drop_their_rows_or_are_refused(make_predictions):
    probs, labels = make_predictions()
    counted = np.arange(len(labels)) % 2
    dropped = metrics.noise_floor(probs, labels, sample_weight=counted)
    assert_allclose(metrics.noise_floor(probs, labels, sample_weight=counted + 1e-200), dropped)
    with pytest.raises(InputError, match="largest weight is 1e-200; divide"):
        metrics.noise_floor(probs, labels, sample_weight=counted * 1e-200)
