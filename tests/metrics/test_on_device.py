from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from oko_jax import metrics
from oko_jax.errors import InputError

CLOSED_FORMS = {
    name: getattr(metrics, name)
    for name in (
        *("accuracy", "balanced_accuracy", "nll", "brier", "relative_cross_entropy"),
        *("ece", "mce", "classwise_ece", "smooth_ece", "class_counts"),
    )
} | {
    "ece_mass": partial(metrics.ece, strategy="mass", of_class=1),
    "classwise_ece_mass": partial(metrics.classwise_ece, strategy="mass"),
    "nll_from_logits": lambda p, y, **w: metrics.nll_from_logits(3 * p, y, **w),
    "tpcr_split": lambda p, y, **w: metrics.tpcr_split(p, p[:, ::-1], y, **w),
    "own utility": partial(metrics.utility_calibration, family=lambda p: p * p),
    **{f: partial(metrics.utility_calibration, family=f, count=3) for f in metrics.FAMILIES},
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_jit_in_float32_agrees_with_the_host(make_predictions, name):
    probs, labels = make_predictions(200, 4, sharpness=0.6)
    probs, weights = probs.astype(np.float32), np.random.default_rng(0).uniform(size=200)

    def plain_and_weighted(probs, labels, weights):
        metric = CLOSED_FORMS[name]
        return metric(probs, labels), metric(probs, labels, sample_weight=weights)

    on_device = jax.jit(plain_and_weighted)(probs, labels, weights)
    assert all(leaf.dtype.itemsize == 4 for leaf in jax.tree.leaves(on_device))
    assert_allclose(on_device, plain_and_weighted(probs, labels, weights), rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_under_jit_a_label_out_of_range_gives_nan(make_predictions, name):
    probs, labels = make_predictions(50, 4, sharpness=0.6)
    metric = jax.jit(CLOSED_FORMS[name])
    for wrong in (-1, 4):
        assert np.isnan(np.array(metric(probs, np.r_[wrong, labels[1:]]))).any()


def test_under_jit_padding_of_weight_zero_may_have_any_label(make_predictions):
    probs, labels = make_predictions(50, 4)
    padded = jax.jit(metrics.nll)(probs, np.r_[-1, labels[1:]], sample_weight=np.arange(50) > 0)
    assert_allclose(padded, metrics.nll(probs[1:], labels[1:]), rtol=1e-5)


def test_a_win_by_one_float_is_no_changed_prediction():
    original = np.array([[0.2, 0.8]], np.float32)
    barely = np.array([[0.5, np.nextafter(np.float32(0.5), 1)]], np.float32)
    assert jax.jit(metrics.tpcr)(original, barely) == metrics.tpcr(original, barely) == 0


def test_bfloat16_and_host_labels_under_jit():
    probs = jnp.tile(jnp.array([0.25, 0.75], jnp.bfloat16), (4096, 1))
    assert jax.jit(lambda p: metrics.ece(p, np.arange(4096) % 2))(probs) == 0.25


def test_concrete_device_arrays_are_checked_and_stay_on_the_device():
    probs, labels = jnp.array([[0.7, 0.3], [0.4, 0.6]]), jnp.array([0, 0])
    assert isinstance(metrics.accuracy(probs, labels), jax.Array)
    assert metrics.bootstrap(probs, labels)["accuracy"].estimate == 0.5
    with pytest.raises(InputError, match=r"row 1 .*NaN"):
        metrics.accuracy(probs.at[1, 0].set(jnp.nan), labels)
    with pytest.raises(InputError, match="label -1"):
        metrics.accuracy(probs, labels - 1)
