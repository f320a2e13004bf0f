from dataclasses import replace

import jax
import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oko_jax import metrics, models
from oko_jax.data.augment import Augmentation
from oko_jax.errors import DivergenceError, InputError
from oko_jax.training import METHODS, Config, Job, Trainer, devices, pace
from oko_jax.training.checkpoints import Checkpoints

RNG = np.random.default_rng(0)
LABELS = np.arange(30) % 3
IMAGES = (70 * LABELS[:, None, None, None] + RNG.integers(99, size=(30, 6, 6, 1))).astype(np.uint8)
CONFIG = Config(steps=120, batch_size=12, learning_rate=0.01, augmentation=Augmentation(shift=0.1))
ENCODER = models.CNN(widths=(4,), features=8, batch_norm=True, dropout=0.5)


def make_trainer(config=CONFIG, **options):
    return Trainer(METHODS["oko-pooled"], config, ["ant", "bee", "cow"], encoder=ENCODER, **options)


@pytest.fixture(scope="module")
def trainer():
    return make_trainer(capacity=40)


@pytest.fixture(scope="module")
def model(trainer):
    return trainer.fit(IMAGES, LABELS)[0]


def assert_same(first, second):
    jax.tree.map(assert_array_equal, first.variables, second.variables)


def test_a_stopped_run_resumes_to_the_same_weights(trainer, model, tmp_path, monkeypatch):
    def stop(step, loss):
        if step > 100:
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    checkpoints, steps = Checkpoints(tmp_path.relative_to(tmp_path) / "kept", every_seconds=0), []
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(IMAGES, LABELS, checkpoints=checkpoints, on_progress=stop)
    assert [path.name for path in checkpoints.folder.iterdir()] == ["100"]
    resumed, _ = trainer.fit(
        IMAGES, LABELS, checkpoints=checkpoints, on_progress=lambda step, _: steps.append(step)
    )
    assert steps == [120]
    assert_same(resumed, model)

    for path in checkpoints.folder.glob("100/*"):
        if path.is_file():
            path.write_text("cut")
    with pytest.raises(InputError, match="damaged"):
        trainer.fit(IMAGES, LABELS, checkpoints=checkpoints)


def test_prediction_runs_in_evaluation_mode(model):
    together = model.logits(IMAGES)
    assert metrics.accuracy(metrics.softmax(together), LABELS) > 0.9
    assert_allclose(model.logits(IMAGES[7:8]), together[7:8], atol=1e-5)
    assert_array_equal(model.logits(IMAGES), together)


def test_seeds_and_subsets_share_one_compilation(trainer, model, caplog):
    with jax.log_compiles():
        other, _ = trainer.fit(IMAGES[:27], LABELS[:27], seed=1)
    assert "Compiling" not in caplog.text
    assert not np.allclose(other.logits(IMAGES), model.logits(IMAGES))


def test_data_too_large_for_the_device_gives_the_same_weights(model, monkeypatch):
    monkeypatch.setattr(devices, "has_room_for", lambda size: False)
    fed, _ = make_trainer().fit(IMAGES, LABELS)
    assert_allclose(fed.logits(IMAGES), model.logits(IMAGES), atol=1e-4)


def test_bfloat16_compute_learns_and_keeps_float32_weights(model):
    low, _ = make_trainer(CONFIG.override(dtype="bfloat16")).fit(IMAGES, LABELS)
    assert {leaf.dtype for leaf in jax.tree.leaves(low.variables)} == {np.dtype("float32")}
    assert metrics.accuracy(metrics.softmax(low.logits(IMAGES)), LABELS) > 0.9
    assert not np.allclose(low.logits(IMAGES), model.logits(IMAGES), atol=1e-4)


def test_a_class_with_one_example_trains_and_is_named(trainer):
    rows = [0, 3, 6, 9, 1, 4, 7, 10, 2]
    with pytest.warns(UserWarning, match="cow.* uses? that example twice"):
        model, _ = trainer.fit(IMAGES[rows], LABELS[rows])
    assert model.logits(IMAGES[2:3]).argmax() == 2


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (IMAGES, LABELS[1:], "30 inputs need 30 integer labels"),
        (IMAGES, LABELS + 1, "label 3 is outside 0..2"),
        (IMAGES, LABELS % 2, "cow.* has no examples"),
        (
            np.where(np.arange(30)[:, None, None, None] == 4, np.nan, IMAGES),
            LABELS,
            "input 4 holds",
        ),
        (IMAGES.reshape(30, -1), LABELS, "need images"),
    ],
)
def test_bad_data_is_named(trainer, inputs, labels, message):
    with pytest.raises(InputError, match=message):
        trainer.fit(inputs, labels)


def test_a_diverging_loss_is_named():
    config = Config(model="mlp", optimizer="sgd", learning_rate=1e9, steps=500, batch_size=6)
    with pytest.raises(InputError, match=r"diverged.* step 50\. Lower learning_rate"):
        Trainer(METHODS["vanilla"], config, 3).fit(IMAGES, LABELS)


DENSE = Config(model="mlp", steps=70, batch_size=6, dropout=0.1, optimizer="sgd")
FOLDS = [Job(IMAGES[:size], LABELS[:size], seed) for seed, size in enumerate((30, 27, 24))]


@pytest.fixture(scope="module")
def together():
    return Trainer("oko-pooled", DENSE, 3, capacity=30, together=3, at_once=True)


def test_runs_trained_together_and_at_once_equal_those_trained_alone(together):
    alone = Trainer("oko-pooled", DENSE, 3, capacity=30, together=1, at_once=False)
    for ours, theirs in zip(together.fit_many(FOLDS), alone.fit_many(FOLDS), strict=True):
        assert ours.job is theirs.job
        assert_allclose(ours.model.logits(IMAGES), theirs.model.logits(IMAGES), atol=1e-4)


def test_a_diverging_run_spares_the_others_in_its_program(together):
    encoder = next(together.fit_many(FOLDS)).model.variables["params"]["encoder"]
    huge = {"params": jax.tree.map(lambda weights: weights * 1e30, encoder)}
    jobs = [FOLDS[0], Job(IMAGES, LABELS, pretrained=huge), FOLDS[2]]
    first, diverged, last = together.fit_many(jobs)
    with pytest.raises(DivergenceError):
        diverged.result()
    expected = list(together.fit_many(FOLDS))
    assert_same(first.model, expected[0].model)
    assert_same(last.model, expected[2].model)


def test_runs_in_threads_equal_those_trained_alone(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    trainer, steps = Trainer("oko-pooled", DENSE, 3, capacity=30), []
    jobs = [replace(job, on_progress=lambda step, _: steps.append(step)) for job in FOLDS]
    runs = list(trainer.fit_many(jobs))
    assert steps == [50] * 3 + [70] * 3
    for run, job in zip(runs, FOLDS, strict=True):
        assert_same(run.model, trainer.fit(job.inputs, job.labels, job.seed)[0])


@pytest.mark.parametrize("shape", [(28, 28, 1), (65, 65, 3), (66, 20, 3), (8, 8, 5)])
def test_a_cpu_takes_steps_at_once_only_without_xla_convolutions(shape):
    trainer, images = Trainer("vanilla", Config(), 3), np.zeros((1, *shape), np.uint8)
    program = str(jax.make_jaxpr(trainer.network.init)(jax.random.key(0), images))
    assert trainer.pace(Job(images, LABELS[:1])).at_once == ("conv_general" not in program)


@pytest.mark.parametrize(("gigabytes", "expected"), [(60, 7), (12, 1)])
def test_an_accelerator_stacks_as_many_runs_as_its_memory_allows(monkeypatch, gigabytes, expected):
    monkeypatch.setattr(pace, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "memory_bytes", lambda: gigabytes * 10**9)
    config, job = Config("resnet18", batch_size=128), Job(np.zeros((1, 32, 32, 3)), LABELS[:1])
    assert Trainer("oko", config, 3).pace(job) == (expected, True, False)
    assert Trainer("oko", config, 3, encoder=ENCODER).pace(job).together == 1
