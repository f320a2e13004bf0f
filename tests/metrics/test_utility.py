import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oko_jax import metrics
from oko_jax.errors import InputError
from oko_jax.metrics import Utility, utility


def payoffs_by_definition(member, row):
    classes = range(len(row))
    order = sorted(classes, key=lambda j: (-row[j], j))
    if member.kind == "gain":
        return member.table[:, np.argmax(row @ member.table)]
    return {
        "class": lambda: [j == member.table for j in classes],
        "top": lambda: [order.index(j) < member.table for j in classes],
        "linear": lambda: member.table,
        "rank": lambda: [member.table[order.index(j)] for j in classes],
    }[member.kind]()


def brute_force(predicted, realised, weights):
    ends = np.unique(predicted)
    inside = (ends[:, None, None] <= predicted) & (predicted <= ends[None, :, None])
    return abs(inside @ (weights * (realised - predicted))).max() / weights.sum()


@pytest.mark.parametrize("family", metrics.FAMILIES)
@pytest.mark.parametrize(("classes", "steps"), [(4, None), (4, 8), (2, 4), (60, None)])
def test_every_family_equals_brute_force(make_predictions, family, classes, steps):
    probs, labels = make_predictions(40, classes, sharpness=0.7, steps=steps)
    weights = np.random.default_rng(1).uniform(size=40)
    found = metrics.worst_intervals(probs, labels, family, 5, 3, sample_weight=weights)
    members = list(metrics.utility_family(family, classes, 5, 3))
    assert len(found.error) == len(members)
    for member, error, bias, low, high in list(zip(members, *found, strict=True))[:6]:
        payoffs = np.array([payoffs_by_definition(member, row) for row in probs], float)
        predicted, realised = (probs * payoffs).sum(axis=1).round(13), payoffs[range(40), labels]
        assert_allclose(member.payoffs(probs), payoffs)
        assert_allclose(error, brute_force(predicted, realised, weights), atol=1e-11)
        inside = (low - 1e-12 <= predicted) & (predicted <= high + 1e-12)
        assert_allclose(
            bias, np.average(inside * (realised - predicted), weights=weights), atol=1e-11
        )


def test_worked_example_never_splits_a_tie():
    predicted, realised = np.array([0.5, 0.5, 0.7, 0.9]), np.array([1, 0, 1, 0])
    assert_allclose(metrics.worst_interval(predicted, realised), (0.225, -0.225, 0.9, 0.9))
    assert metrics.worst_interval(predicted[:2], realised[:2]).error == 0


def test_families_are_drawn_as_defined():
    def tables(family, classes=4):
        return np.array([member.table for member in metrics.utility_family(family, classes, 200)])

    assert -1 <= tables("linear").min() < -0.9 < 0.9 < tables("linear").max() <= 1
    assert (np.diff(tables("rank")) <= 0).all()
    assert tables("decision").shape == (200, 4, 3)
    off_diagonal = ~np.eye(4, dtype=bool)
    assert (tables("aligned")[:, ~off_diagonal] == 1).all()
    assert 0.09 < tables("aligned")[:, off_diagonal].max() <= 0.1
    favoured = np.unique((tables("misaligned", 25) == 0.2).sum(axis=1), axis=0)
    assert len(favoured) == 10
    assert_array_equal(favoured.sum(axis=0), 24)  # each class's column, in exactly one group


@pytest.mark.parametrize("seed", range(5))
def test_known_bounds(make_predictions, seed):
    probs, labels = make_predictions(seed=seed)
    (top_class,) = metrics.utility_calibration(probs, labels)
    top_k = metrics.utility_calibration(probs, labels, "top-k")
    assert abs(metrics.accuracy(probs, labels) - probs.max(axis=1).mean()) <= top_class + 1e-15
    assert metrics.ece(probs, labels) <= 15 * top_class
    assert_allclose(top_k[[0, -1]], [top_class, 0], atol=1e-14)


@pytest.mark.parametrize("family", ["linear", "rank", "decision", "top-k"])
def test_equal_rows_stay_tied_wherever_they_fall_in_a_product(family):
    row = np.random.default_rng(0).dirichlet(np.ones(37))
    probs, labels = np.tile(row, (203, 1)), np.arange(203) % 37
    members = metrics.utility_family(family, 37, 21)
    expected = [abs((u.payoffs(probs)[0][labels] - u.predicted(probs)).mean()) for u in members]
    assert_allclose(metrics.utility_calibration(probs, labels, family, 21), expected, atol=1e-12)


@pytest.mark.parametrize("family", metrics.FAMILIES)
def test_batches_and_blocks_do_not_change_the_result(make_predictions, monkeypatch, family):
    probs, labels = make_predictions(200, 12)
    whole = metrics.worst_intervals(probs, labels, family, 13)
    monkeypatch.setattr(utility, "_PRODUCT_CELLS", 1000)
    monkeypatch.setattr(utility, "_SORT_CELLS", 200)
    assert_allclose(metrics.worst_intervals(probs, labels, family, 13), whole, atol=1e-12)


def test_own_function_gain_matrix_and_mixed_list_agree(make_predictions):
    probs, labels = make_predictions(classes=3)
    gains = np.array([[5, 0], [-20, 0], [1, 0.5]])
    by_matrix = metrics.utility_calibration(probs, labels, Utility("gain", gains))
    by_function = metrics.utility_calibration(
        probs, labels, lambda p: gains.T[(p @ gains).argmax(1)]
    )
    mixed = metrics.utility_calibration(probs, labels, [Utility("top", 1), Utility("gain", gains)])
    assert_allclose(by_function, by_matrix)
    assert_allclose(mixed, [*metrics.utility_calibration(probs, labels), *by_matrix])


def test_predicted_payoff_has_the_same_bits_in_any_batch(make_predictions):
    probs, _ = make_predictions(classes=20)
    member = next(metrics.utility_family("linear", 20))
    whole = member.predicted(np.asfortranarray(probs))
    assert_array_equal([member.predicted(row[None])[0] for row in probs], whole)


def test_ecdf_counts_ties_together():
    assert_allclose(metrics.ecdf([0.3, 0.1, 0.3, 0.2]), [[0.1, 0.2, 0.3, 0.3], [0.25, 0.5, 1, 1]])


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (lambda: "topk", "choose from top-class"),
        (lambda: np.eye(3), r"Utility\('gain', matrix\)"),
        (lambda: [], "no utilities"),
        (lambda: Utility("gain", np.eye(4)), "for 4 classes"),
        (lambda: Utility("gain", [1, 2, 3]), "2 dimensions"),
        (lambda: Utility("linear", [1, np.nan, 3]), "NaN"),
        (lambda: Utility("class", 3), "over 3 classes"),
        (lambda: Utility("top", 0), "1 or more"),
        (lambda: Utility("loss", 0), "no kind"),
        (lambda: lambda p: p[:, 0], "a payoff for each"),
        (lambda: lambda p: p * np.nan, "NaN"),
    ],
)
def test_bad_utilities_are_named(make_predictions, family, message):
    with pytest.raises(InputError, match=message):
        metrics.utility_calibration(*make_predictions(classes=3), family())
