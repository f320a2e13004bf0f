import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax

from oko_jax.calibrators.cord import (
    Cord,
    block_doubts,
    fit_cord,
    fit_cord_to_doubts,
    independent_repair,
    minimal_repair,
    protect_top1,
    repair_block,
)
from oko_jax.errors import InputError

P = np.array([[0.7, 0.2, 0.1], [0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
Q = np.array([[0.6, 0.3, 0.1], [0.3, 0.5, 0.2], [0.1, 0.2, 0.7]])
ETAS = (-1e6, -30.0, -1.5, -1.0, -0.3, 0.0, 0.4, 1.0, 7.0, 1e12)


def smooth_pair(seed, rows=200, classes=5, scale=2.0):
    rng = np.random.default_rng(seed)
    logits = scale * rng.normal(size=(rows, classes))
    return softmax(logits, axis=1), softmax(0.7 * logits + rng.normal(size=logits.shape), axis=1)


def awkward_pair(seed):
    """Ties, exact zeros, one-hot and subnormal rows, and outputs unrelated to the original."""
    rng = np.random.default_rng(seed)
    classes = (2, 3, 10, 60)[seed % 4]

    def draw():
        counts = rng.integers(0, 3, (40, classes)) + np.eye(classes)[rng.integers(classes, size=40)]
        scales = rng.choice([0, 1e-9, 1, 30, 700], size=(60, 1))
        sharp = softmax(scales * rng.normal(size=(60, classes)), axis=1)
        subnormal = np.where(np.arange(classes) == 1, 1.0, 1e-320)
        return rng.permutation(np.vstack([counts / counts.sum(1, keepdims=True), sharp, subnormal]))

    return draw(), draw()


def at_top(probs, original):
    return probs[np.arange(len(probs)), original.argmax(axis=1)]


def rivals(probs, original):
    return np.where(np.eye(probs.shape[1], dtype=bool)[original.argmax(axis=1)], 0, probs)


def floor(original, calibrated):
    others = rivals(calibrated, original)
    share = others.max(axis=1) / others.sum(axis=1)
    return share / (1 + share) + 1e-12


def assert_strict_top(probs, original):
    probs = np.asarray(probs).astype(float)
    assert (at_top(probs, original) > rivals(probs, original).max(axis=1)).all()


def test_worked_example():
    cord = fit_cord(P, Q)
    assert cord.eta == pytest.approx(-0.244218268610, abs=1e-11)
    expected = [
        [0.539323068, 0.345507699, 0.115169233],
        [0.416666667, 0.416666667, 0.166666667],
        [0.118663245, 0.237326490, 0.644010265],
    ]
    assert_allclose(cord.repair(P, Q), expected, atol=1e-9, rtol=0)
    p, q = [[0.9, 0.06, 0.04]], [[0.4, 0.45, 0.15]]
    assert_allclose(cord.repair(p, q), [[0.590966307, 0.306775270, 0.102258423]], atol=1e-9)
    assert_allclose(independent_repair(p, q), [[0.65, 0.2625, 0.0875]])
    assert_allclose(minimal_repair(p, q), [[3 / 7, 3 / 7, 1 / 7]])


@pytest.mark.parametrize("seed", range(3))
def test_repair_solves_the_constrained_problem(seed):
    p, q = smooth_pair(seed, rows=25)
    kept, low = at_top(q, p), floor(p, q)
    wanted = np.where(q.argmax(1) == p.argmax(1), kept, (kept + p.max(1)) / 2)
    best = minimize(
        lambda s: (rel_entr(wanted, s) + rel_entr(1 - wanted, 1 - s)).sum(),
        np.full(25, 0.6),
        method="SLSQP",
        bounds=[(bound, 1 - 1e-9) for bound in low],
        constraints={"type": "eq", "fun": lambda s: s.sum() - kept.sum()},
        options={"ftol": 1e-14, "maxiter": 300},
    )
    assert_allclose(fit_cord(p, q).repair(p, q).max(axis=1), best.x, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("dtype", [None, np.float32, np.float16])
@pytest.mark.filterwarnings("error")
def test_every_repair_gives_distributions_with_the_original_top_class(seed, dtype):
    p, q = awkward_pair(seed)
    cords = [fit_cord(p, q), *map(Cord, ETAS)]
    for repair in (minimal_repair, independent_repair, *(cord.repair for cord in cords)):
        probs = repair(p, q, dtype)
        assert probs.dtype == (dtype or np.float64)
        assert_strict_top(probs, p)
        assert (probs >= 0).all()
        assert_allclose(probs.sum(axis=1, dtype=float), 1, atol=8 * np.finfo(probs.dtype).eps)


@pytest.mark.parametrize("seed", range(8))
def test_invariants(seed):
    p, q = smooth_pair(seed, classes=(2, 3, 10, 60)[seed % 4])
    cord = fit_cord(p, q)
    probs = cord.repair(p, q)
    assert cord.eta < 0
    target = max(at_top(q, p).mean(), floor(p, q).mean())
    assert probs.max(axis=1).mean() == pytest.approx(target, abs=1e-14)
    others, before = rivals(probs, p), rivals(q, p)
    assert_allclose(others / others.sum(1)[:, None], before / before.sum(1)[:, None], rtol=1e-12)
    confidences = [Cord(eta).repair(p, q).max(axis=1) for eta in ETAS]
    assert (np.diff(confidences, axis=0) >= 0).all()

    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(len(p)), rng.permutation(p.shape[1])
    shuffled = p[rows][:, columns], q[rows][:, columns]
    assert_allclose(fit_cord(*shuffled).repair(*shuffled), probs[rows][:, columns], atol=1e-13)


def test_a_calibrator_that_changes_no_prediction_is_left_alone():
    p, _ = smooth_pair(0)
    q = softmax(np.log(p) / 1.7, axis=1)
    assert fit_cord(p, q).eta == 0
    assert_allclose(fit_cord(p, q).repair(p, q), q, rtol=1e-14)
    assert_allclose(
        fit_cord(np.eye(3), np.eye(3)).repair(np.eye(3), np.eye(3)), np.eye(3), atol=1e-9
    )


def test_an_unreachable_mean_gives_the_first_eta_that_puts_every_row_at_its_floor():
    p, q = np.array([[0.9, 0.1], [0.8, 0.2]]), np.array([[0.7, 0.3], [0.1, 0.9]])
    cord = fit_cord(p, q)
    assert cord.eta == pytest.approx((0.5 - 0.7) / 0.25)
    assert_allclose(cord.repair(p, q), 0.5)


def test_saturated_rows_are_made_up_for_by_a_positive_eta():
    q = np.array([[1 - 1e-15, 1e-15], [1 - 1e-10, 1e-10]])
    cord = fit_cord(q, q)
    assert cord.eta > 0
    assert cord.repair(q, q)[:, 1].mean() == pytest.approx(q[:, 1].mean(), rel=1e-9, abs=0)


def test_zeros_get_a_uniform_share():
    probs = independent_repair([[1.0, 0, 0]], [[0, 1.0, 0]])
    assert (probs > 0).all()
    assert_allclose(probs, [[0.5, 0.5, 1e-10 / 6]], rtol=1e-8)


def test_weights_are_repeats():
    p, q = smooth_pair(1)
    weights = np.random.default_rng(0).integers(0, 4, len(p))
    repeated = fit_cord(p.repeat(weights, axis=0), q.repeat(weights, axis=0))
    assert fit_cord(p, q, weights).eta == pytest.approx(repeated.eta, abs=1e-13)
    assert repeated.eta != pytest.approx(fit_cord(p, q).eta)
    assert fit_cord([0.9, 0.8, 0.99], [0.7, 0.1, 0.99], [1, 1, 0]).eta == pytest.approx(-0.8)


@pytest.mark.parametrize("seed", [0, 2])
def test_jit_in_float32_matches_the_host_and_keeps_the_top_class(seed):
    p, q = (np.float32(part) for part in awkward_pair(seed))
    p, q = (np.where(part < 1e-37, 0, part) for part in (p, q))  # XLA flushes subnormals
    repair = jax.jit(Cord.repair, static_argnames="dtype")
    for eta in ETAS:
        probs = repair(Cord(eta), jnp.asarray(p), jnp.asarray(q))
        assert isinstance(probs, jax.Array)
        assert probs.dtype == jnp.float32
        assert_strict_top(probs, p)
        assert_allclose(probs, Cord(eta).repair(p, q), rtol=2e-5, atol=1e-20)
    assert_strict_top(repair(Cord(-30.0), p, q, dtype=jnp.bfloat16), p)
    assert_strict_top(jax.jit(minimal_repair)(p, q), p)
    assert fit_cord(jnp.asarray(p), jnp.asarray(q)) == fit_cord(p, q)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_protected_lead_survives_renormalising(dtype):
    rng = np.random.default_rng(0)
    tied = np.repeat(rng.uniform(0.34, 0.5, (500, 1)), 3, axis=1)
    tied[:, 2] = 1 - 2 * tied[:, 0]
    before = tied.copy()
    probs = protect_top1(tied, np.ones(500, int), dtype)
    assert_array_equal((probs / dtype(0.7)).argmax(axis=1), 1)
    assert_allclose(probs, tied, rtol=1e-6)
    assert_array_equal(tied, before)


def test_many_blocks_agree_with_one_within_little_memory():
    p, q = (np.float32(part) for part in smooth_pair(0, rows=4000, classes=1000))
    kept = q.copy()
    tracemalloc.start()
    cord = fit_cord(p, q)
    probs = cord.repair(p, q, np.float32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * p.nbytes
    assert cord.eta == pytest.approx(fit_cord_to_doubts(block_doubts(p, q)).eta)
    assert_allclose(probs[::50], repair_block(cord.eta, p[::50], q[::50]), rtol=1e-6)
    assert_array_equal(q, kept)


@pytest.mark.parametrize("call", [fit_cord, Cord(0.1).repair, minimal_repair])
@pytest.mark.parametrize(
    ("original", "calibrated", "message"),
    [
        (P, Q[:2], r"\(3, 3\).*\(2, 3\)"),
        (P, [[0.5, 0.5, 0], [np.nan, 0, 1], [1, 0, 0]], "calibrated, row 1.*NaN"),
        (P, Q * [[1], [1], [2]], "calibrated, row 2"),
        (np.log(P), Q, "original, row 0.*logits"),
        (P[:0], Q[:0], "no rows"),
        ([[0.5, 0.5], [1.0]], Q, "original must be a rectangular"),
    ],
)
def test_bad_input_names_its_cause(call, original, calibrated, message):
    with pytest.raises(InputError, match=message):
        call(original, calibrated)
