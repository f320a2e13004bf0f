import subprocess
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oko_jax import metrics
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import RowError, check_logits, check_probs, check_scores

PROBS = np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]])
LABELS = np.array([0, 1, 1])
CHECKED = [
    metrics.accuracy,
    metrics.nll,
    metrics.brier,
    metrics.ece,
    metrics.classwise_ece,
    metrics.smooth_ece,
    metrics.class_counts,
    metrics.utility_calibration,
    metrics.bootstrap,
    metrics.noise_floor,
    lambda probs, labels, **weights: metrics.utility_calibration(probs, labels, "rank", **weights),
]


def with_last_row(row):
    return np.array([*PROBS[:2], row])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probs": with_last_row([np.nan, 0.5, 0.5])}, "probs, row 2 .*NaN"),
        ({"probs": with_last_row([np.inf, 0, 0])}, "row 2 .*infinite"),
        ({"probs": with_last_row([0.6, 0.5, -0.1])}, "row 2 .*-0.1 is negative"),
        ({"probs": with_last_row([2, -1, 0])}, r"row 2 .*outside \[0, 1\].*logits"),
        ({"probs": with_last_row([0.5, 0.3, 0.18])}, "row 2 .*sum to 0.98"),
        ({"probs": with_last_row([0, 0, 0])}, "row 2 .*sum to 0,"),
        ({"probs": [0.2, 1.5, 0.1]}, r"row 1 .*outside \[0, 1\]"),
        ({"probs": PROBS[None]}, r"shape \(rows, classes\)"),
        ({"probs": PROBS[:0], "labels": []}, "no rows"),
        ({"probs": [[0.5, 0.5], [1], [0, 1]]}, "rectangular"),
        ({"probs": PROBS + 0j}, "real numbers"),
        ({"labels": [0, 3, 1]}, r"labels, row 1 .*label 3 .*0\.\.2"),
        ({"labels": [0, 1, -1]}, r"row 2 .*label -1 .*0\.\.2"),
        ({"labels": [0, 1.5, 1]}, "row 1 .*label 1.5"),
        ({"labels": [0, np.nan, 1]}, "row 1 .*label nan"),
        ({"labels": ["a", "b", "c"]}, "not text"),
        ({"labels": [0, 1]}, r"each of the 3 rows.*\(2,\)"),
        ({"labels": np.eye(3)}, r"each of the 3 rows.*\(3, 3\)"),
        ({"labels": None}, "labels: none"),
        ({"sample_weight": [1, -1, 1]}, "sample_weight, row 1"),
        ({"sample_weight": [1, 1, np.nan]}, "sample_weight, row 2"),
        ({"sample_weight": [0, 0, 0]}, "every weight is 0"),
        ({"sample_weight": [1, 1]}, "each of the 3 rows"),
    ],
)
def test_every_metric_names_bad_input(change, message):
    for metric in CHECKED:
        with pytest.raises(InputError, match=message):
            metric(**{"probs": PROBS, "labels": LABELS} | change)


@pytest.mark.parametrize("check", [check_probs, metrics.entropy, check_logits])
def test_the_first_bad_row_of_a_large_input_is_named(check):
    values = np.full((90_000, 50), 0.02, np.float32)
    values[[32_345, 89_000], 7] = np.nan
    with pytest.raises(RowError) as caught:
        check(values)
    assert caught.value.row == 32_345


@pytest.mark.parametrize(
    "labels",
    [LABELS[:, None], LABELS.astype(float), LABELS.astype(np.uint8), LABELS > 0, pd.Series(LABELS)],
)
def test_labels_in_other_forms_do_not_broadcast(labels):
    assert metrics.accuracy(pd.DataFrame([[0.9, 0.1], [0.2, 0.8], [0.3, 0.7]]), labels) == 1


def test_clean_probabilities_are_not_copied(make_predictions):
    probs = make_predictions(600, 1000)[0].astype(np.float32)
    assert np.shares_memory(check_probs(probs), probs)


@pytest.mark.parametrize("classes", [3, 1000])
@pytest.mark.parametrize("rounding", [lambda p: p.round(4), lambda p: p.astype(ml_dtypes.bfloat16)])
def test_rounded_rows_are_renormalised_in_a_copy(make_predictions, classes, rounding):
    probs = rounding(make_predictions(400, classes, sharpness=1)[0])
    untouched = probs.copy()
    assert_allclose(check_probs(probs).sum(axis=1, dtype=float), 1, atol=5e-6)
    assert_array_equal(probs, untouched)


def test_one_column_is_the_score_of_class_one():
    assert_allclose(check_probs([0.2, 1.00001]), [[0.8, 0.2], [0, 1]])
    assert_allclose(metrics.softmax([[np.log(3)]]), [[0.25, 0.75]])


def test_the_kind_is_declared_and_never_guessed():
    with pytest.warns(UserWarning, match="like probabilities"):
        scores = check_scores(logits=[[0.2, 0.8]])
    assert_allclose(scores.probs(), [[0.354344, 0.645656]], atol=1e-6)
    with pytest.raises(InputError, match="exactly one"):
        check_scores(probs=PROBS, logits=PROBS)


def test_logits_may_be_huge_or_rule_a_class_out():
    assert_array_equal(metrics.softmax([[1e6, 0], [-np.inf, 3]]), [[1, 0], [0, 1]])
    for row, message in ([np.inf, 0], "infinite"), ([-np.inf, -np.inf], "every logit"):
        with pytest.raises(InputError, match=f"row 1 .*{message}"):
            check_logits([[2, 0], row])


def test_importing_metrics_loads_no_heavy_library():
    code = "import sys, oko_jax.metrics; print({'jax', 'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
