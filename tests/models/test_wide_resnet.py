from collections import Counter

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose

from oko_jax.models import WideResNet

KEY = jax.random.key(0)


def test_wrn_28_2_has_the_published_layers():
    images = np.zeros((2, 32, 32, 3), np.float32)
    features, variables = jax.eval_shape(WideResNet().init_with_output, KEY, images)
    params = flatten_dict(variables["params"])
    assert features.shape == (2, 128)
    assert sum(leaf.size for leaf in params.values()) == 1_466_320
    kernels = Counter(leaf.shape for path, leaf in params.items() if path[-1] == "kernel")
    expected = {(3, 3, 3, 16): 1}
    for width in (32, 64, 128):
        expected |= {(size, size, width // 2, width): 1 for size in (1, 3)}
        expected[3, 3, width, width] = 7
    assert kernels == expected
    assert len(variables["batch_stats"]) == 25


def test_a_shallow_one_matches_numpy():
    rng, network = np.random.default_rng(0), WideResNet(depth=10, widening=1)
    images = rng.normal(size=(3, 8, 6, 1)).astype(np.float32)
    shapes = jax.eval_shape(network.init, KEY, images)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype("f4"), shapes)
    features, updated = jax.jit(
        lambda variables: network.apply(variables, images, train=True, mutable=["batch_stats"])
    )(variables)
    kernels = (variables["params"][f"Conv_{n}"]["kernel"] for n in range(9))
    norms = (f"BatchNorm_{n}" for n in range(7))

    def convolve(x, stride=1):
        kernel = next(kernels)
        edge = (len(kernel) // 2,) * 2
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, ((0, 0), edge, edge, (0, 0))), kernel.shape[:2], axis=(1, 2)
        )
        return np.einsum("nhwiyx,yxio->nhwo", windows[:, ::stride, ::stride], kernel)

    def activate(x):
        name, mean = next(norms), x.mean(axis=(0, 1, 2))
        followed = 0.999 * variables["batch_stats"][name]["mean"] + 0.001 * mean
        assert_allclose(updated["batch_stats"][name]["mean"], followed, atol=1e-5)
        x = (x - mean) / np.sqrt(x.var(axis=(0, 1, 2)) + 1e-3)
        x = x * variables["params"][name]["scale"] + variables["params"][name]["bias"]
        return np.where(x > 0, x, 0.1 * x)

    x = convolve(images.astype(float))
    x = x + convolve(activate(convolve(activate(x))))
    for _ in range(2):
        x = activate(x)
        x = convolve(x, 2) + convolve(activate(convolve(x, 2)))
    assert_allclose(features, activate(x).mean(axis=(1, 2)), atol=1e-4)
