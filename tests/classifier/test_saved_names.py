"""Saved models store weights under Flax's names. Changing one needs a new format version."""

import jax
import numpy as np
import pytest
from flax import traverse_util

from oko_jax.models.pretrained import Backbone
from oko_jax.training import Config, Trainer


def layer(name, *shape):
    return {f"params/{name}/kernel": shape, f"params/{name}/bias": shape[-1:]}


def norm(name, width):
    parts = {"params": ("scale", "bias"), "batch_stats": ("mean", "var")}
    return {f"{kind}/{name}/{part}": (width,) for kind in parts for part in parts[kind]}


def resnet(prefix, kernels):
    found = {}
    for name, shape in kernels.items():
        found[f"params/{prefix}/{name}/kernel"] = shape
        found |= norm(f"{prefix}/{name}_norm", shape[-1])
    return found


MLP = layer("encoder/Dense_0", 5, 256) | layer("encoder/Dense_1", 256, 256)
CNN = layer("encoder/Dense_0", 1152, 128)
for n, widths in enumerate([(1, 32), (32, 64), (64, 128)]):
    CNN |= layer(f"encoder/Conv_{n}", 3, 3, *widths) | norm(f"encoder/BatchNorm_{n}", widths[1])
RESNET = {
    "stem": (7, 7, 3, 64),
    "stage0_block0_conv0": (3, 3, 64, 64),
    "stage0_block0_conv1": (3, 3, 64, 64),
    "stage1_block0_conv0": (3, 3, 64, 128),
    "stage1_block0_conv1": (3, 3, 128, 128),
    "stage1_block0_skip": (1, 1, 64, 128),
}
BOTTLENECK = {
    "stem": (7, 7, 3, 64),
    "stage0_block0_conv0": (1, 1, 64, 64),
    "stage0_block0_conv1": (3, 3, 64, 64),
    "stage0_block0_conv2": (1, 1, 64, 256),
    "stage0_block0_skip": (1, 1, 64, 256),
}


@pytest.mark.parametrize(
    ("config", "encoder", "shape", "width", "expected"),
    [
        (Config(model="mlp"), None, (5,), 256, MLP),
        (Config(model="cnn", batch_norm=True), None, (28, 28, 1), 128, CNN),
        (Config(), Backbone((1, 1), False, 8), (8, 8, 3), 128, resnet("encoder/resnet", RESNET)),
        (Config(), Backbone((1,), True, 8), (8, 8, 3), 256, resnet("encoder/resnet", BOTTLENECK)),
    ],
    ids=["mlp", "cnn", "resnet", "bottleneck"],
)
def test_weights_keep_their_names_and_shapes(config, encoder, shape, width, expected):
    network = Trainer("oko-pooled", config, 3, encoder=encoder).network
    variables = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, *shape)))
    found = {name: a.shape for name, a in traverse_util.flatten_dict(variables, sep="/").items()}
    scaling = {"scaling/mean": shape[-1:], "scaling/std": shape[-1:]}
    assert found == expected | layer("head/Dense_0", width, 3) | scaling
