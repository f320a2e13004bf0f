import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics as sklearn

from oko_jax import metrics
from oko_jax.errors import InputError


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("rows", "classes"), [(300, 3), (12_000, 100), (120_000, 10)])
def test_scores_match_scikit_learn(make_predictions, rows, classes, weighted):
    probs, labels = make_predictions(rows, classes, sharpness=1.2)
    weights = {"sample_weight": np.random.default_rng(0).uniform(size=rows) if weighted else None}
    top = probs.argmax(axis=1)
    pairs = [
        (metrics.accuracy, sklearn.accuracy_score(labels, top, **weights)),
        (metrics.nll, sklearn.log_loss(labels, probs, **weights)),
        (metrics.brier, sklearn.brier_score_loss(labels, probs, **weights)),
        (metrics.per_class_recall, sklearn.recall_score(labels, top, average=None, **weights)),
        (metrics.balanced_accuracy, sklearn.balanced_accuracy_score(labels, top, **weights)),
    ]
    for metric, expected in pairs:
        assert_allclose(metric(probs, labels, **weights), expected, rtol=1e-10)


@pytest.mark.parametrize("classes", [3, 100])
def test_ties_go_to_the_lowest_class_among_sure_rows(classes):
    probs = np.zeros((10, classes))
    probs[:7, 2] = 1
    probs[7:, 1:3] = 0.5
    assert metrics.accuracy(probs, [2] * 7 + [1, 2, 0]) == 0.8
    assert_allclose(metrics.ece(probs, [2] * 7 + [1, 2, 0]), 0.05)


def test_brier_sums_over_classes():
    assert_allclose(metrics.brier([[0.7, 0.2, 0.1]], [0]), 0.14)
    assert_allclose(metrics.brier([[0.7, 0.3]], [0]), 0.18)


def test_nll_floors_probabilities_but_not_logits():
    assert_allclose(metrics.nll([[1, 0]], [1]), -np.log(1e-12))
    assert_allclose(metrics.nll_from_logits([[100, 0]], [1]), 100)
    assert metrics.nll_from_logits([[0, 0], [0, -np.inf]], [1, 1], sample_weight=[1, 0]) == np.log(
        2
    )


def test_entropy_and_relative_cross_entropy(make_predictions):
    probs, _ = make_predictions(steps=8)
    assert_allclose(metrics.entropies(probs), stats.entropy(probs, axis=1), atol=1e-14)
    for sharpness, sign in (2, 1), (0.5, -1):
        probs, labels = make_predictions(sharpness=sharpness)
        gap = metrics.nll(probs, labels) - metrics.entropy(probs)
        assert sign * gap > 0.1
        assert_allclose(metrics.relative_cross_entropy(probs, labels), gap)
        assert_allclose(metrics.cross_entropy_mae(probs, labels), sign * gap)


def test_tpcr_splits_by_outcome():
    original, calibrated = np.eye(3)[[0, 0, 0, 0, 0]], np.eye(3)[[0, 1, 1, 1, 1]]
    assert metrics.tpcr(original, calibrated) == 0.8
    assert metrics.tpcr(original, calibrated, sample_weight=[4, 1, 1, 1, 1]) == 0.5
    assert metrics.tpcr_split(original, calibrated, [0, 1, 1, 0, 2]) == (0.4, 0.2, 0.2)
    with pytest.raises(InputError, match="calibrated has"):
        metrics.tpcr(original, np.eye(5))


def test_class_counts_and_an_absent_class():
    probs, labels = [[0.5, 0.4, 0.1], [0.2, 0.8, 0]], [0, 1]
    counts = metrics.class_counts(probs, labels, sample_weight=[1, 2])
    assert_allclose(counts, [[1, 2, 0], [0.9, 2, 0.1], np.sqrt([0.89, 0.88, 0.09])])
    assert_allclose(metrics.per_class_recall(probs, labels), [1, 1, np.nan])
    assert metrics.balanced_accuracy(probs, labels) == 1


@pytest.mark.parametrize("steps", [None, 5])
@pytest.mark.parametrize("weights", [None, np.arange(300) % 4 / 3])
def test_ranking_matches_scikit_learn(make_predictions, steps, weights):
    probs, labels = make_predictions(classes=2, steps=steps)
    assert_allclose(
        metrics.auroc(probs, labels, sample_weight=weights),
        sklearn.roc_auc_score(labels, probs[:, 1], sample_weight=weights),
    )
    assert_allclose(
        metrics.average_precision(probs, labels, of_class=0, sample_weight=weights),
        sklearn.average_precision_score(labels == 0, probs[:, 0], sample_weight=weights),
    )


def test_ranking_of_one_score_column_and_where_it_is_undefined():
    assert metrics.auroc([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1]) == 0.75
    assert metrics.auroc([0, 0.5, 0.5, 1], [0, 1, 0, 1]) == 0.875
    for metric in metrics.auroc, metrics.average_precision:
        with pytest.warns(UserWarning, match="positive"):
            assert np.isnan(metric([0.1, 0.4], [0, 0]))
        with pytest.raises(InputError, match="of_class"):
            metric(np.eye(3), [0, 1, 2])


@pytest.mark.parametrize(
    ("name", "accuracy", "brier", "ece", "utility", "smooth_ece"),
    [
        ("cifar10", 0.929400, 0.109952, 0.032588, 0.032267, 0.0321),
        ("20news", 0.923394, 0.192912, 0.201136, 0.201175, 0.2011),
        ("imdb", 0.895760, 0.158957, 0.040377, 0.040456, 0.0404),
    ],
)
def test_reference_values_on_real_predictions(
    real_data, name, accuracy, brier, ece, utility, smooth_ece
):
    with np.load(real_data / "predictions" / f"{name}.npz") as file:
        data = file["probs"], file["labels"]
    found = [metrics.accuracy(*data), metrics.brier(*data), metrics.ece(*data)]
    assert_allclose(found, [accuracy, brier, ece], rtol=0, atol=5e-7)
    assert_allclose(metrics.utility_calibration(*data), [utility], rtol=0, atol=5e-7)
    assert_allclose(metrics.smooth_ece(*data), smooth_ece, rtol=0, atol=5e-5)
