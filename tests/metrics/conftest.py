import numpy as np
import pytest

from oko_jax import metrics


@pytest.fixture
def make_predictions():
    """Probabilities `sharpness` times too sharp in logits, and labels. `steps` creates ties."""

    def make(rows=300, classes=5, sharpness=2.0, seed=0, steps=None):
        rng = np.random.default_rng(seed)
        logits = 2 * rng.normal(size=(rows, classes))
        labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        probs = np.ascontiguousarray(metrics.softmax(sharpness * logits))
        return (rng.multinomial(steps, probs) / steps if steps else probs), labels

    return make
