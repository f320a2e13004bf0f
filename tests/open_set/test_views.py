import flax.linen as nn
import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from oko_jax.models import Classifier
from oko_jax.open_set.head import OpenSetHead
from oko_jax.open_set.method import forward, make_views
from oko_jax.training import Batch, Config

KEY = jax.random.key(0)


def batch(config=None, network=None):
    return Batch(None, None, None, None, {}, KEY, 0, network, config, KEY, np.float32)


def test_weak_views_are_milder_and_drawn_apart_and_only_strong_ones_have_holes():
    ramp = np.broadcast_to(np.arange(12, dtype=np.uint8)[:, None, None], (200, 12, 12, 1))
    parts = [(view, ramp) for view in ("labelled", "weak", "weak", "strong")]
    config = Config().override(crop=4, weak=0.5, cutout=0.25)
    views = np.array(jax.jit(lambda: make_views(batch(config), *parts))())
    shifts = views[:, :, 6].min(axis=(2, 3)) - 6
    assert np.abs(shifts).max(axis=1).tolist() == [4, 2, 2, 4]
    assert np.mean(shifts[1] == shifts[2]) < 0.4
    assert (views[3] == 127).any(axis=(1, 2, 3)).all() and not (views[:3] == 127).any()


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(not train, epsilon=0)(x)


def test_a_watched_view_shares_batch_statistics_and_passes_no_gradient():
    network, kernel = Classifier(Normalised(), OpenSetHead(2)), np.float32([[1, 2], [0, -1]])
    inputs = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)

    def logits(kernel):
        def run(bound):
            return [o.logits for o in forward(batch(network=bound), [inputs[:3]], [inputs[3:]])]

        variables = network.init(KEY, inputs)
        variables["params"]["head"]["classes"]["kernel"] = kernel
        return network.apply(variables, method=run, mutable=["batch_stats"])[0]

    values, slopes = jax.jit(lambda kernel: jax.jvp(logits, [kernel], [kernel]))(kernel)
    expected = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0) @ kernel
    assert_allclose(np.concatenate(values), expected, atol=1e-5)
    assert_allclose(slopes[0], values[0], atol=1e-5)
    assert_array_equal(slopes[1], 0)
