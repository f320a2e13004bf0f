import jax
import numpy as np
import pytest

from oko_jax import open_set
from oko_jax.data import Examples
from oko_jax.data.views import Views
from oko_jax.training import Config, Trainer

RNG = np.random.default_rng(0)
CONFIG = Config(
    model="linear", steps=200, epochs=4, batch_size=16, learning_rate=0.05, views=Views(cutout=0.3)
)


def blobs(count, classes):
    labels = np.arange(count) % classes
    return Examples(np.float32(5 * np.eye(5)[labels] + RNG.normal(size=(count, 5))), labels)


TRAIN, HELD, POOL, TEST = blobs(30, 3), blobs(30, 3), blobs(200, 5), blobs(300, 3)


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.parametrize("name", open_set.METHODS)
def test_a_short_run_learns_despite_unknown_classes(name):
    trainer = Trainer(open_set.METHODS[name], CONFIG, 3, at_once=False)
    model, _ = trainer.fit(TRAIN.inputs, TRAIN.labels, unlabelled=POOL.inputs, validation=HELD)
    assert np.mean(model.logits(TEST.inputs).argmax(axis=1) == TEST.labels) > 0.95
