"""What the trainer does for open-set methods: pools, epochs, memory, and several jobs at once."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oko_jax import open_set
from oko_jax.data import Examples
from oko_jax.errors import DivergenceError, InputError
from oko_jax.open_set.method import pool_sampler
from oko_jax.training import Config, Job, Trainer, devices
from oko_jax.training.checkpoints import Checkpoints
from oko_jax.training.step import make_schedule

# Epochs of 60 steps, so that a checkpoint falls within each.
CONFIG = Config(model="linear", steps=180, epochs=3, keep="best", batch_size=8, learning_rate=0.05)


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def make_job(seed=0, **rest):
    rng, labels = np.random.default_rng(seed), np.arange(120) % 3
    inputs = np.float32(2 * np.eye(4)[labels] + rng.normal(size=(120, 4)))
    return Job(
        inputs[:15], labels[:15], seed, inputs[15:60], Examples(inputs[60:], labels[60:]), **rest
    )


def trainer(name="calimatch", at_once=False):
    return shared_trainer(name, at_once)


@functools.cache
def shared_trainer(name, at_once):
    return Trainer(open_set.METHODS[name], CONFIG, 3, at_once=at_once)


def train(trainer, job):
    """The model's variables, and the last epoch's variables and memory."""
    pauses = []
    model, _ = next(trainer.fit_many([replace(job, on_epoch=pauses.append)])).result()
    return model.variables, pauses[-1].model.variables, pauses[-1].memory


def assert_close(first, second):
    jax.tree.map(functools.partial(assert_allclose, atol=1e-3), first, second)


@pytest.mark.parametrize(
    ("name", "saved"), [("calimatch", 110), ("calimatch", 120), ("adello", 110)]
)
def test_a_stopped_run_resumes_exactly(name, saved, tmp_path):
    def stop(step, loss):
        if step > saved:
            raise KeyboardInterrupt

    job, steps = make_job(checkpoints=Checkpoints(tmp_path, every_seconds=0)), []
    with pytest.raises(KeyboardInterrupt):
        train(trainer(name), replace(job, on_progress=stop))
    resumed = train(trainer(name), replace(job, on_progress=lambda step, _: steps.append(step)))
    assert steps == [step for step in (120, 170, 180) if step > saved]
    jax.tree.map(assert_array_equal, resumed, train(trainer(name), make_job()))


def test_keep_best_returns_the_latest_of_the_most_accurate_epochs():
    best_epochs = set()
    for seed in range(6):
        pauses = []
        model, _ = next(trainer().fit_many([make_job(seed, on_epoch=pauses.append)])).result()
        assert [pause.epoch for pause in pauses] == [1, 2, 3]
        best = max(pauses, key=lambda pause: (pause.validation_accuracy(), pause.epoch))
        jax.tree.map(assert_array_equal, model.variables, best.model.variables)
        best_epochs.add(best.epoch)
    assert len(best_epochs) > 1


def test_the_rate_drops_to_a_fifth():
    schedule = make_schedule(Config(steps=100, learning_rate=1, warmup=0, drop_at=0.8))
    assert_allclose(jax.jit(jax.vmap(schedule))(np.array([0, 79, 80, 99])), [1, 1, 0.2, 0.2])


def test_the_pool_is_drawn_in_epochs_and_from_the_kept_rows():
    def draw(kept):
        sample = pool_sampler(everything=5, kept=3)
        return jax.vmap(lambda step: sample(jax.random.key(0), step, 10, {"kept": kept}))(
            np.arange(4)
        )

    rows = np.asarray(jax.jit(draw)(np.arange(10) % 3 == 0))
    assert_array_equal(np.sort(rows[:, :5].reshape(2, 10)), [np.arange(10)] * 2)
    assert_array_equal(np.sort(rows[:, 5:].reshape(3, 4)), [[0, 3, 6, 9]] * 3)
    assert len(np.unique(np.asarray(jax.jit(draw)(np.zeros(10, bool)))[:, 5:])) == 10


def test_a_pool_too_large_for_the_device_gives_the_same_result(monkeypatch):
    expected = train(trainer(), make_job())
    monkeypatch.setattr(devices, "has_room_for", lambda size: False)
    assert_close(train(trainer(), make_job()), expected)


def test_whole_rounds_give_the_same_result_as_single_steps():
    assert_close(train(trainer("adello", True), make_job()), train(trainer("adello"), make_job()))


def test_jobs_trained_together_end_as_they_do_alone_even_if_one_diverges():
    def method(task):
        own = open_set.METHODS["calimatch"](task)
        factors = np.float32([np.nan, 1, 1, 1])  # of each seed's loss
        return replace(
            own,
            loss=lambda batch: own.loss(batch) * batch.memory["factor"],
            remember=lambda pause: own.remember(pause) | {"factor": factors[pause.job.seed]},
        )

    failed, *runs = Trainer(method, CONFIG, 3, together=2, at_once=False).fit_many(
        map(make_job, range(4))
    )
    with pytest.raises(DivergenceError, match="by step 50"):
        failed.result()
    for seed, run in enumerate(runs, 1):
        best, last, memory = train(trainer(), make_job(seed))
        assert_close((run.result()[0].variables, run.state.variables), (best, last))
        assert_close(run.state.memory, memory | {"factor": 1})


JOB = make_job()
WITH_NAN = np.where(np.arange(45)[:, None] == 7, np.nan, JOB.pool)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unlabelled": None}, "needs unlabelled inputs"),
        ({"unlabelled": JOB.pool[:0]}, "no unlabelled inputs"),
        ({"unlabelled": JOB.pool[:, :3]}, r"unlabelled input has the shape \(3,\).* has \(4,\)"),
        ({"unlabelled": WITH_NAN}, "unlabelled input 7 holds NaN"),
        ({"validation": None}, "keep=best needs validation"),
        ({"validation": Examples(WITH_NAN, np.zeros(45, int))}, "validation input 7 holds NaN"),
        ({"validation": Examples(JOB.inputs, JOB.labels + 1)}, "label 3 is outside"),
    ],
)
def test_bad_data_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        train(trainer(), replace(JOB, **changes))


def test_calimatchs_tables_ask_for_validation_examples():
    last = Trainer(open_set.METHODS["calimatch"], CONFIG.override(keep="last"), 3)
    with pytest.raises(InputError, match="targets=own"):
        train(last, replace(JOB, validation=None))
