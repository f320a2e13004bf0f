import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics import average_precision_score, roc_auc_score

from oko_jax import metrics
from oko_jax.audit import audit, curves
from oko_jax.errors import InputError


def calibrated(rows, classes, seed, scale=2.0):
    rng = np.random.default_rng(seed)
    logits = scale * rng.normal(size=(rows, classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def rare_positives(rows, rate, seed):
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < rate).astype(int)
    return 2 * (rng.normal(size=rows) + 2 * labels) - 2 + np.log(rate / (1 - rate)), labels


@pytest.mark.parametrize(
    ("factor", "kind"), [(1, "calibrated"), (1.5, "overconfident"), (0.6, "underconfident")]
)
@pytest.mark.parametrize("classes", [2, 5])
def test_verdict_gives_the_direction_and_its_size(classes, factor, kind):
    logits, labels = calibrated(4000, classes, seed=0)
    probs = softmax(factor * logits, axis=1)
    verdict = audit(probs, labels).verdict
    gap = probs.max(axis=1).mean() - (probs.argmax(axis=1) == labels).mean()
    assert verdict.kind == kind
    assert verdict.calibrated or f"by {100 * abs(gap):.1f} points" in verdict.headline


def test_calibrated_models_seldom_fail():
    draws = [calibrated(150, 4, seed, scale=1 + seed % 6) for seed in range(40)]
    draws += [rare_positives(1000, 0.005, seed) for seed in range(40)]
    verdicts = [audit(logits=logits, labels=labels).verdict for logits, labels in draws]
    assert np.mean([not verdict.calibrated for verdict in verdicts]) <= 0.05


def test_understated_rare_class_fails_despite_a_tiny_top_label_ece():
    log_odds, labels = rare_positives(20_000, 0.002, seed=0)
    result = audit(expit(log_odds - np.log(5)), labels, class_names=["ok", "fraud"])
    assert result.intervals["ece"].estimate < 0.003
    assert result.verdict.kind == "miscalibrated"
    assert "'fraud' is understated" in result.verdict.headline
    assert_allclose(result.scores["auroc"], roc_auc_score(labels, log_odds))
    assert_allclose(result.scores["average_precision"], average_precision_score(labels, log_odds))


def test_rare_class_with_the_right_total_but_no_skill_fails():
    log_odds, labels = rare_positives(50_000, 0.004, seed=0)
    scores = np.random.default_rng(0).permutation(expit(log_odds)).clip(max=0.06)
    result = audit(scores * labels.sum() / scores.sum() * 0.999, labels)
    assert result.classes[1].finding.beyond_noise


def test_fault_in_a_class_that_is_never_on_top_is_named():
    logits, labels = calibrated(6000, 3, seed=1)
    labels[np.random.default_rng(0).random(6000) < 0.01] = 3
    probs = np.column_stack([0.999 * softmax(logits, axis=1), np.full(6000, 0.001)])
    result = audit(probs, labels, class_names="abcd")
    assert [failing.name for failing in result.failing_classes()] == ["d"]
    assert result.verdict.headline == "Miscalibrated for class 'd'."
    assert result.classes[3].finding.observed == (labels == 3).sum()
    assert_allclose(result.classes[3].finding.expected, 6)


def test_errors_that_cancel_are_not_called_over_or_underconfidence():
    probs = np.repeat([[0.6, 0.2, 0.2], [0.9, 0.05, 0.05]], 1000, axis=0)
    labels = np.repeat([0, 1, 2, 0, 1, 2], [750, 125, 125, 750, 125, 125])
    assert "some probabilities are too high" in audit(probs, labels).verdict.headline


def test_copies_in_one_group_are_no_further_evidence():
    logits, labels = calibrated(200, 3, seed=2)
    copies = {"logits": logits.repeat(30, axis=0), "labels": labels.repeat(30)}
    assert not audit(**copies).verdict.calibrated
    grouped = audit(**copies, groups=np.arange(200).repeat(30).astype(str))
    assert grouped.verdict.calibrated
    alone = audit(logits=logits, labels=labels)
    widths = [np.ptp(result.intervals["accuracy"]) for result in (grouped, alone)]
    assert_allclose(*widths, rtol=0.2)


def test_calibrated_models_with_related_rows_seldom_fail():
    def fails(logits, labels):
        rows = np.arange(len(labels)).repeat(6)
        return not audit(logits=logits[rows], labels=labels[rows], groups=rows).verdict.calibrated

    failures = [fails(*calibrated(100, 3, seed)) for seed in range(20)]
    failures += [fails(*rare_positives(300, 0.01, seed)) for seed in range(20)]
    assert np.mean(failures) <= 0.05


def test_groups_do_not_hide_a_real_fault():
    logits, labels = calibrated(3000, 3, seed=3)
    result = audit(logits=2 * logits, labels=labels, groups=np.arange(3000) // 30)
    assert result.verdict.kind == "overconfident"


def test_weights_undo_a_thinned_class_whatever_their_scale():
    log_odds, labels = rare_positives(40_000, 0.02, seed=1)
    kept = (labels == 1) | (np.arange(len(labels)) % 10 == 0)
    thinned = {"logits": log_odds[kept], "labels": labels[kept]}
    assert not audit(**thinned).verdict.calibrated
    for scale in (1, 1e-3):
        weights = scale * np.where(labels[kept], 1, 10)
        assert audit(**thinned, sample_weight=weights).verdict.calibrated


def test_few_rows_come_with_a_caution_and_valid_json():
    result = audit([[0.8, 0.2]] * 3, [0, 0, 0])
    assert result.verdict.headline.startswith("Too little data to tell.")
    assert any("could go unnoticed" in line for line in result.verdict.details)
    summary = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (summary["accuracy"], summary["auroc"]) == (1, None)


def test_nll_of_extreme_logits_is_not_floored():
    logits, labels = calibrated(300, 3, seed=0)
    nll = audit(logits=40 * logits, labels=labels).intervals["nll"]
    assert_allclose(nll.estimate, -log_softmax(40 * logits, axis=1)[range(300), labels].mean())
    assert nll.low < nll.estimate < nll.high


def test_utility_errors_stand_beside_those_of_a_calibrated_model():
    logits, labels = calibrated(2000, 4, seed=0)
    probs = softmax(3 * logits, axis=1)
    errors = curves.utility_errors(audit(probs, labels))
    expected = metrics.utility_calibration(probs, labels, "rank", curves.UTILITIES)
    assert_allclose(errors.model["rank"], expected)
    assert np.median(errors.model["rank"]) > 5 * np.median(errors.calibrated["rank"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_names": ["a"]}, "1 class names"),
        ({"positive_class": 2}, "positive_class"),
        ({"groups": [1]}, "groups"),
        ({"groups": [1, 1]}, "one group"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        audit([[0.6, 0.4], [0.3, 0.7]], [0, 1], **options)


def test_twenty_right_answers_do_not_prove_perfect_accuracy():
    labels = np.arange(20) % 2
    accuracy = audit(0.1 + 0.8 * np.eye(2)[labels], labels).intervals["accuracy"]
    assert accuracy == pytest.approx((1, 20 / (20 + 1.96**2), 1), abs=1e-4)
