import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oko_jax import models
from oko_jax.models.convolution import Conv

RNG = np.random.default_rng(0)
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("encoder", "shape", "classes", "count"),
    [
        (models.CNN(), (28, 28, 1), 10, 241_546),
        (models.resnet18(batch_norm=False), (32, 32, 3), 10, 11_172_042),
        (models.resnet34(batch_norm=False), (32, 32, 3), 100, 21_318_948),
    ],
)
def test_parameter_counts_are_the_papers(encoder, shape, classes, count):
    network = models.Classifier(encoder, models.SetHead(classes))
    params = jax.eval_shape(network.init, KEY, np.zeros((1, *shape)))["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


class PlainCNN(nn.Module):
    @nn.compact
    def __call__(self, x):
        for width in (32, 64, 128):
            x = nn.relu(nn.Conv(width, (3, 3))(x))
            x = nn.avg_pool(x, (2, 2), strides=(2, 2)) if min(x.shape[1:3]) >= 5 else x
        return nn.relu(nn.Dense(128)(x.reshape(len(x), -1)))


def assert_same_function(ours, plain, shape):
    """The same initial weights, outputs, and derivatives in both directions."""
    images = RNG.normal(size=shape).astype(np.float32)

    def results(module):
        start = module.init(KEY, images)
        point = jax.tree.map(lambda p: p + 0.002, start), images  # so that biases count
        output, pull = jax.vjp(module.apply, *point)
        return start, (output, pull(output), jax.jvp(module.apply, point, point)[1])

    (start, found), (plain_start, expected) = jax.jit(lambda: (results(ours), results(plain)))()
    jax.tree.map(assert_array_equal, start, plain_start)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=3e-5 * np.abs(b).max()), found, expected)


@pytest.mark.parametrize("shape", [(3, 28, 28, 1), (2, 9, 11, 3), (1, 7, 6, 8)])
def test_the_cnn_equals_plain_convolutions(shape):
    assert_same_function(models.CNN(), PlainCNN(), shape)


@pytest.mark.parametrize(("height", "width", "after"), [(1, 1, 1), (7, 5, 1), (9, 32, 0)])
def test_winograd_equals_the_direct_convolution(height, width, after):
    options = {"features": 5, "kernel_size": (3, 3), "padding": [(1, after)] * 2}
    assert_same_function(Conv(**options), nn.Conv(**options), (3, height, width, 16))


def test_the_train_flag_selects_the_sum():
    head, features = models.SetHead(4, set_size=3), RNG.normal(size=(6, 5))
    variables = jax.tree.map(lambda p: p + 1, head.init(KEY, features))  # a bias to count thrice
    single = np.asarray(head.apply(variables, features, train=False))
    assert single.shape == (6, 4)
    summed = head.apply(variables, features, train=True)
    assert_allclose(summed, single.reshape(2, 3, 4).sum(axis=1), 1e-5)
    members = np.array([[5, 0, 0]])
    pooled = head.apply(variables, features, train=True, members=members)
    assert_allclose(pooled, single[members].sum(axis=1), 1e-5)


def test_the_auxiliary_head_is_dropped_at_inference():
    head, features = models.SetHeadWithOddClass(4), RNG.normal(size=(6, 5))
    variables = head.init(KEY, features)
    odd = variables["params"]["OddClassHead_0"]["Dense_0"]["kernel"]
    assert head.apply(variables, features).shape == (6, 4)
    odd_logits = head.apply(variables, features, train=True)[1]
    assert_allclose(odd_logits, 2 * features.reshape(2, 15) @ odd, 1e-4)
