"""What every calibrator promises."""

import subprocess
import sys
import tracemalloc
import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from experiments.benchmarks.inputs import synthetic_predictions
from oko_jax import calibrators, metrics, storage, threads
from oko_jax.errors import InputError
from oko_jax.metrics import utility

QUICK = {"adats": {"epochs": 1}, "patching": {"max_rounds": 8}}
every_name = pytest.mark.parametrize("name", calibrators.NAMES)


def fit(name, labels, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        return calibrators.fit(name, labels=labels, **QUICK.get(name, {}), **arguments)


@pytest.fixture(scope="module")
def data(gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(0), 300, 4, 0.7)
    return 2.5 * logits + [0.8, 0, 0, -0.8], labels


def awkward(kind, logits, labels):
    probs = softmax(logits, axis=1)
    rounded = probs.round(1) / probs.round(1).sum(axis=1, keepdims=True)
    return {
        "logits": ({"logits": logits}, labels),
        "float32 probs": ({"probs": probs.astype(np.float32)}, labels),
        "huge": ({"logits": logits * 1e6}, labels),
        "tiny and negative": ({"logits": logits * 1e-6 - 3}, labels),
        "masked": ({"logits": np.where(probs < 1e-3, -np.inf, logits)}, labels),
        "zeros and ties": ({"probs": rounded}, labels),
        "absent class": ({"logits": logits}, labels.clip(max=2)),
        "all right": ({"logits": logits}, logits.argmax(axis=1)),
        "all wrong": ({"logits": logits}, logits.argmin(axis=1)),
        "constant": ({"logits": 0 * logits}, labels),
        "one row": ({"logits": logits[:1]}, labels[:1]),
    }[kind]


KINDS = ["logits", "float32 probs", "huge", "tiny and negative", "masked", "zeros and ties"]
KINDS += ["absent class", "all right", "all wrong", "constant", "one row"]


@every_name
@pytest.mark.parametrize("kind", KINDS)
def test_contract(name, kind, data, tmp_path):
    scores, labels = awkward(kind, *data)
    ((key, values),) = scores.items()
    untouched = values.copy()
    fitted = fit(name, labels, **scores)
    for dtype in (np.float32, np.float64):
        probs = fitted.predict_proba(**scores, dtype=dtype)
        assert probs.shape == values.shape and probs.dtype == dtype
        assert probs.min() > 0 or name == "none"
        assert_allclose(probs.sum(axis=1), 1, atol=1e-6)
        if fitted.keeps_top1:
            assert_array_equal(probs.argmax(axis=1), values.argmax(axis=1))
    assert name == "auto" or fitted.keeps_top1 == (name in calibrators.KEEPS_TOP1)
    assert_allclose(fitted.predict_proba(**{key: values[:1]}), probs[:1], atol=1e-8)
    fitted.save(tmp_path / "calibrator")
    assert_array_equal(calibrators.load(tmp_path / "calibrator").predict_proba(**scores), probs)
    assert_array_equal(values, untouched)


@pytest.mark.parametrize("name", sorted(set(calibrators.NAMES) - {"none", "adats"}))
@pytest.mark.parametrize(("rows", "classes"), [(2000, 2), (30_000, 5)], ids=["small", "blocks"])
def test_improves_held_out_brier(name, rows, classes, gaussian_logits):
    logits, labels = gaussian_logits(np.random.default_rng(1), rows, classes, 0.75)
    logits = (3 * logits).astype(np.float32)
    probs = fit(name, labels[::2], logits=logits[::2]).predict_proba(logits=logits[1::2])
    raw, ideal = (metrics.brier(metrics.softmax(logits[1::2] / t), labels[1::2]) for t in (1, 3))
    assert metrics.brier(probs, labels[1::2]) < ideal + 0.3 * (raw - ideal)


@pytest.mark.parametrize("name", ["auto", "ts", "ts-tva", "svs", "ms", "mcct-i"])
@pytest.mark.parametrize("scale", [0.3, 2])
def test_masking_by_minus_1e9_is_as_good_as_by_minus_infinity(name, scale, gaussian_logits):
    rng = np.random.default_rng(0)
    logits, labels = gaussian_logits(rng, 1000, 6)
    masked = (rng.random(logits.shape) < 0.7) & (np.arange(6) != labels[:, None])
    losses = []
    for mask in (-1e9, -np.inf):
        scores = {"logits": scale * logits + np.where(masked, mask, 0)}
        losses.append(metrics.nll(fit(name, labels, **scores).predict_proba(**scores), labels))
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize("name", ["ts", "vs"])
def test_logits_that_are_all_huge_are_not_masks(name, data):
    logits, labels = data
    usual, huge = (
        fit(name, labels, logits=logits * scale).predict_proba(logits=logits * scale)
        for scale in (1, 1e9)
    )
    assert metrics.nll(huge, labels) == pytest.approx(metrics.nll(usual, labels), rel=0.01)


@every_name
def test_keep_top1_is_cord(name, data):
    logits, labels = data
    original = softmax(logits, axis=1)
    kept = fit(name, labels, logits=logits, keep_top1=True)
    narrow = kept.predict_proba(logits=logits, dtype=np.float32)
    assert kept.keeps_top1 and metrics.tpcr(original, narrow) == 0
    if name != "auto":
        free = fit(name, labels, logits=logits).predict_proba(logits=logits)
        repaired = calibrators.fit_cord(original, free).repair(original, free)
        assert_allclose(kept.predict_proba(logits=logits), repaired, atol=1e-9)


@pytest.mark.parametrize("name", sorted(set(calibrators.NAMES) - {"adats"}))
def test_whole_weights_are_repeats_in_any_order(name, data):
    logits, labels = data
    rng = np.random.default_rng(2)
    weights = rng.integers(0, 4, len(labels))
    rows = rng.permutation(np.repeat(np.arange(len(labels)), weights))
    weighted = fit(name, labels, logits=logits, sample_weight=weights)
    repeated = fit(name, labels[rows], logits=logits[rows])
    expected = repeated.predict_proba(logits=logits)
    assert_allclose(weighted.predict_proba(logits=logits), expected, atol=2e-5)


@pytest.mark.parametrize("name", ["auto", "svs"])
def test_fractional_weights_are_relative(name, data):
    logits, labels = data
    shares = fit(name, labels, logits=logits, sample_weight=np.full(len(labels), 1 / len(labels)))
    expected = fit(name, labels, logits=logits).predict_proba(logits=logits)
    assert_allclose(shares.predict_proba(logits=logits), expected, atol=1e-6)


@pytest.mark.parametrize(("name", "options"), [("patching", {"max_rounds": 1}), ("irm", {})])
def test_memory_stays_within_four_times_a_float32_input(name, options, monkeypatch):
    # Small blocks, run in turn, are to this input what the usual ones are to a large input.
    monkeypatch.setattr(utility, "_PRODUCT_CELLS", 2**16)
    monkeypatch.setattr(threads, "_MAX_THREADS", 1)
    _, probs, labels = synthetic_predictions(20_000, 200)
    options = options | {"labels": labels, "probs": probs, "sample_weight": 1 + labels % 3}
    tracemalloc.start()
    try:
        calibrators.fit(name, **options)
        assert tracemalloc.get_traced_memory()[1] <= 4 * probs.nbytes
    finally:
        tracemalloc.stop()


@every_name
def test_applies_under_jit(name, data):
    logits, labels = data
    fitted = fit(name, labels, logits=logits, keep_top1=name in ("vs", "ms") or None)
    fresh = (logits + np.random.default_rng(3).normal(size=logits.shape)).astype(np.float32)
    probs = jax.jit(lambda z: fitted.predict_proba(logits=z))(fresh)
    assert probs.dtype == np.float32
    # Steps and plateaus magnify float32 rounding, in the few rows that lie at an edge.
    close = np.isclose(probs, fitted.predict_proba(logits=fresh), atol=1e-5).all(axis=1)
    assert close.mean() >= (0.95 if name.startswith(("ir", "patching")) else 1)
    if fitted.keeps_top1:
        assert_array_equal(probs.argmax(axis=1), fresh.argmax(axis=1))


@every_name
def test_logits_and_their_probabilities_agree_or_are_refused(name, data):
    logits, labels = data
    probs = softmax(logits, axis=1)
    on_probs = fit(name, labels, probs=probs)
    expected = on_probs.predict_proba(probs=probs)
    assert_allclose(on_probs.predict_proba(logits=logits + 5), expected, atol=1e-6)
    on_logits = fit(name, labels, logits=logits)
    if name in ("vs", "ms", "mcct-i", "adats"):
        with pytest.raises(InputError, match="fitted on logits"):
            on_logits.predict_proba(probs=probs)
    else:
        assert_allclose(on_logits.predict_proba(probs=probs), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "platt"}, "no calibrator 'platt'; choose from auto"),
        ({"epochs": 3}, "no option 'epochs'"),
        ({"name": "svs", "penalty": -1}, "penalty must be"),
        ({"name": "patching", "base": "auto"}, "base must be one of"),
        ({"name": "patching", "utilities": [3]}, "family names or Utility"),
        ({"name": "adats", "features": np.ones((3, 2))}, "features must have shape"),
        ({"name": "adats", "features": [[0.0], [np.nan]]}, "features, row 1"),
        ({"labels": [0]}, "labels must hold one number for each of the 2 rows"),
        ({"labels": [0, 2]}, r"row 1.*0\.\.1"),
        ({"probs": [[0.5, 0.5], [np.nan, 1]]}, "row 1.*NaN"),
        ({"probs": [[0.5, 0.5], [0.7, 0.7]]}, "row 1.*sum to 1.4"),
        ({"probs": [[2, -1], [0, 1]]}, r"outside \[0, 1\].*logits"),
        ({"probs": np.zeros((0, 2)), "labels": []}, "no rows"),
        ({"logits": [[0, 1], [1, 0]]}, "exactly one"),
        ({"sample_weight": [1, -1]}, "sample_weight, row 1"),
        ({"class_names": ["a", "a"]}, "2 different names"),
        *[
            ({"name": name, "probs": np.full((2, 1000), 1e-3)}, "1,001,000 coefficients")
            for name in ("ms", "sms", "dirichlet")
        ],
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        calibrators.fit(**{"probs": [[0.7, 0.3], [0.4, 0.6]], "labels": [0, 1], **arguments})


def test_another_class_count_is_refused(data):
    with pytest.raises(InputError, match="fitted on 4 classes, but these predictions have 3"):
        fit("ts", data[1], logits=data[0]).predict_proba(logits=data[0][:, :3])


def test_a_record_keeps_its_fields_inside_a_larger_one(data):
    fitted = fit("svs", data[1], logits=data[0], class_names="wxyz", keep_top1=True)
    fields, arrays = fitted.to_record()
    loaded = calibrators.Calibrator.from_record({**fields, "model": 1}, {**arrays, "w": np.ones(2)})
    assert loaded.class_names == ("w", "x", "y", "z")
    assert (loaded.eta, loaded.temperature) == (fitted.eta, fitted.temperature)


@pytest.mark.parametrize(
    ("fields", "arrays"),
    [
        ({"steps": ["unknown"]}, {}),
        ({"steps": None}, {}),
        ({"num_classes": 5}, {}),
        ({"eta": "x"}, {}),
        ({}, {"step1_bias": np.ones(3)}),
        ({}, {"step1_bias": np.full(4, np.nan)}),
        ({}, {"step0_temperature": -1.0}),
    ],
)
def test_a_damaged_record_is_refused(fields, arrays, data, tmp_path):
    good_fields, good_arrays = fit("svs", data[1], logits=data[0]).to_record()
    storage.save_record(tmp_path / "c", "calibrator", 1, good_fields | fields, good_arrays | arrays)
    with pytest.raises(InputError, match="c is a damaged calibrator"):
        calibrators.load(tmp_path / "c")


def test_a_truncated_file_is_refused(data, tmp_path):
    path = tmp_path / "c"
    fit("ts", data[1], logits=data[0]).save(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="not a readable"):
        calibrators.load(path)


def test_only_fitting_adats_imports_jax(data, tmp_path):
    fit("adats", data[1], logits=data[0]).save(tmp_path / "adats")
    script = (
        "import sys; from oko_jax import calibrators as c\n"
        "c.load(sys.argv[1]).predict_proba(logits=[[1, 2, 3, 4]])\n"
        "c.fit(labels=[0, 1, 0], probs=[.2, .9, .6]).predict_proba(probs=[.3])\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "adats"], check=True)
