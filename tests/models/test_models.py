import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from oko_jax import models
from oko_jax.models.convolution import winograd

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


def test_the_cnn_equals_plain_convolutions():
    images = RNG.normal(size=(3, 28, 28, 1)).astype(np.float32)
    params = jax.jit(models.CNN().init)(KEY, images)["params"]

    @jax.jit
    def plain(x):
        for layer in (params[f"Conv_{i}"] for i in range(3)):
            x = jax.nn.relu(convolve(x, layer["kernel"], "SAME") + layer["bias"])
            x = jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        return jax.nn.relu(x.reshape(3, -1) @ params["Dense_0"]["kernel"])

    found = jax.jit(models.CNN().apply)({"params": params}, images)
    assert_allclose(found, plain(images), atol=1e-5)


def convolve(images, kernel, padding):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), padding, dimension_numbers=layout)


@pytest.mark.parametrize(
    ("height", "width", "after"), [(1, 1, 1), (2, 5, 1), (7, 7, 0), (14, 14, 1), (32, 9, 1)]
)
def test_winograd_and_its_gradients_equal_the_direct_convolution(height, width, after):
    images = RNG.normal(size=(2, height, width, 16)).astype(np.float32)
    kernel = RNG.normal(size=(3, 3, 16, 5)).astype(np.float32) / 12

    def results(function):
        output, pull = jax.vjp(lambda *both: function(*both, [(1, after)] * 2), images, kernel)
        return output, *pull(output)

    found, expected = jax.jit(lambda: (results(winograd), results(convolve)))()
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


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
