"""Each method's loss against its formula, on a linear network."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from oko_jax import metrics, sampling
from oko_jax.errors import InputError
from oko_jax.training import METHODS, Config, Task, Trainer, choose_method
from oko_jax.training.job import Job
from oko_jax.training.start import initial_state
from oko_jax.training.step import train_step

RNG = np.random.default_rng(0)
COUNTS = np.array([40, 12, 8])
LABELS = np.repeat(np.arange(3), COUNTS)
INPUTS = (4 * np.eye(3)[LABELS] + RNG.normal(size=(60, 3))).astype(np.float32)
CONFIG = Config(model="linear", steps=100, batch_size=12, learning_rate=0.05)
INDEX = sampling.index_classes(LABELS, 3)


def first_step(spec):
    """The loss of step 0, with the log-probabilities or logits that it should follow from."""
    trainer = Trainer(choose_method(spec), CONFIG, 3)
    state, key = initial_state(trainer.network, CONFIG, Job(INPUTS, LABELS))
    draw = jax.jit(trainer.method.sample)(key, 0, INDEX)
    step = functools.partial(
        train_step, network=trainer.network, method=trainer.method, config=CONFIG
    )
    inputs, labels = INPUTS[draw.examples], LABELS[draw.examples]
    logits = trainer.network.apply({"params": state.params, **state.statistics}, inputs)
    return jax.jit(step)(state, inputs, labels, draw)[1], np.asarray(logits), labels, draw


@pytest.mark.parametrize(
    ("spec", "formula"),
    [
        ("vanilla", lambda own, mean, y: -own),
        ("balanced", lambda own, mean, y: -own),
        ("smoothing", lambda own, mean, y: -0.9 * own - 0.1 * mean),
        ("balanced-smoothing@smoothing=0.3", lambda own, mean, y: -0.7 * own - 0.3 * mean),
        ("weighted", lambda own, mean, y: -own * 60 / (3 * COUNTS[y])),
        ("focal", lambda own, mean, y: -own * (1 - np.exp(own)) ** 2),
    ],
)
def test_baseline_losses(spec, formula):
    loss, logits, labels, _ = first_step(spec)
    log_probs = special.log_softmax(logits, axis=1)
    own = log_probs[np.arange(12), labels]
    assert_allclose(loss, formula(own, log_probs.mean(axis=1), labels).mean(), 1e-5)


@pytest.mark.parametrize(
    ("spec", "rows", "targets"),
    [("oko", 36, 1), ("oko@k=2,loss=soft", 48, 4), ("oko-pooled", 12, 1), ("oko@k=0", 24, 1)],
)
def test_set_losses(spec, rows, targets):
    loss, logits, labels, draw = first_step(spec)
    assert len(logits) == rows and len(draw.info) == 12
    log_probs = special.log_softmax(logits[draw.info].sum(axis=1), axis=1)
    picked = np.take_along_axis(log_probs, labels[draw.info][:, :targets], axis=1)
    assert_allclose(loss, -picked.mean(), 1e-5)


def test_the_auxiliary_loss_is_added_with_its_weight():
    once, logits, labels, draw = first_step("oko@auxiliary_weight=1")
    log_probs = special.log_softmax(logits[draw.info].sum(axis=1), axis=1)
    set_loss = -log_probs[np.arange(12), labels[draw.info][:, 0]].mean()
    assert once > set_loss
    assert_allclose(first_step("oko@auxiliary_weight=3")[0] - set_loss, 3 * (once - set_loss), 1e-4)


def test_balanced_batches_and_class_weights_have_one_expected_loss():
    per_example = RNG.exponential(size=60) * (1 + LABELS)
    drawn = METHODS["balanced"](Task(3, 200_000)).sample(jax.random.key(0), 0, INDEX).examples
    weighted = per_example * 60 / (3 * COUNTS[LABELS])
    assert_allclose(per_example[drawn].mean(), weighted.mean(), rtol=0.01)


@pytest.mark.parametrize("name", METHODS)
def test_batches_differ_from_step_to_step(name):
    sample = METHODS[name](Task(3, 12)).sample
    draws = jax.jit(jax.vmap(sample, (None, 0, None)))(jax.random.key(0), np.arange(20), INDEX)
    classes = LABELS[draws.examples]
    if name == "oko-pooled":
        classes = np.take_along_axis(classes, draws.info.reshape(20, -1), axis=1)
    assert len(np.unique(classes, axis=0)) == 20


@pytest.mark.parametrize("spec", ["mixup", "oko-pooled@auxiliary_weight=1,auxiliary_order=random"])
def test_the_methods_without_a_plain_formula_learn(spec):
    model, _ = Trainer(spec, CONFIG, LABELS.max() + 1).fit(INPUTS, LABELS)
    assert metrics.balanced_accuracy(metrics.softmax(model.logits(INPUTS)), LABELS) > 0.9


def test_balanced_ts_is_the_balanced_model_at_half_the_logits():
    plain, scaled = (
        Trainer(METHODS[name], CONFIG, 3).fit(INPUTS, LABELS)[0].logits(INPUTS)
        for name in ("balanced", "balanced-ts")
    )
    assert_allclose(scaled, plain / 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("oko@k=3", "3 classes allow k from 0 to 2"),
        ("oko@k=1.5", "k must be a whole number"),
        ("oko@k=2,auxiliary_weight=1", "auxiliary head needs k = 1"),
        ("oko@loss=firm", "hard, soft"),
        ("oko@learning_rat=1", "did you mean learning_rate"),
        ("vanilla@k=2", "setting called k"),
        ("smoothing@smoothing=1", "below 1"),
        ("okko", "choose from oko,"),
        ("no_such_module:method", "cannot load"),
    ],
)
def test_bad_settings_are_named(spec, message):
    with pytest.raises(InputError, match=message):
        choose_method(spec)(Task(3, 12))
