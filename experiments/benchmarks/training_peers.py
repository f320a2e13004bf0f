"""The OKO paper's training as a careful user would write it in plain Flax, and in PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from oko_jax import losses, sampling
from oko_jax.training import Config
from oko_jax.training.model import evaluate
from oko_jax.training.step import make_optimizer, make_schedule

Predict = Callable[[np.ndarray], np.ndarray]
Train = Callable[[np.ndarray, np.ndarray, int], Predict]
_WIDTHS = (32, 64, 128)


class _PlainCNN(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        for width in _WIDTHS:
            x = nn.avg_pool(nn.relu(nn.Conv(width, (3, 3))(x)), (2, 2), strides=(2, 2))
        return nn.Dense(10)(nn.relu(nn.Dense(128)(x.reshape(len(x), -1))))


def plain_flax(config: Config) -> Train:
    network, optimizer = _PlainCNN(), make_optimizer(config)
    init = jax.jit(network.init)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Any, state: Any, key: jax.Array, number: int, *data: Any) -> tuple[Any, Any]:
        images, labels, index = data
        members = sampling.sets(jax.random.fold_in(key, number), index, config.batch_size).members

        def loss(params: Any) -> jax.Array:
            logits: Any = network.apply(params, images[members.ravel()])
            set_loss = losses.oko_hard(logits.reshape(*members.shape, -1), labels[members[:, 0]])
            squares = sum((p**2).sum() for p in jax.tree.leaves(params) if p.ndim > 1)
            return set_loss.mean() + config.l2 / 2 * squares

        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    def train(images: np.ndarray, labels: np.ndarray, seed: int) -> Predict:
        init_key, key = jax.random.split(jax.random.key(seed))
        data = jax.device_put((images, labels, sampling.index_classes(labels, 10)))
        params = init(init_key, images[:1])
        state = optimizer.init(params)
        for number in range(config.steps):
            params, state = step(params, state, key, number, *data)
        jax.block_until_ready(params)
        return functools.partial(evaluate, network, params)

    return train


def pytorch(config: Config) -> Train:
    """Eager and channels-last, which is PyTorch's faster layout on CPU."""
    import torch
    from torch import nn as layers

    rates = np.asarray(make_schedule(config)(np.arange(config.steps))).tolist()

    def as_tensor(images: np.ndarray) -> Any:
        return torch.from_numpy(images.astype(np.float32)).permute(0, 3, 1, 2)

    def build() -> Any:
        network = layers.Sequential()
        for before, width in zip((1, *_WIDTHS), _WIDTHS, strict=False):
            convolution = layers.Conv2d(before, width, 3, padding=1)
            network.extend([convolution, layers.ReLU(inplace=True), layers.AvgPool2d(2)])
        dense = [layers.Linear(1152, 128), layers.ReLU(), layers.Linear(128, 10)]
        network.extend([layers.Flatten(), *dense])
        for p in network.parameters():
            if p.ndim > 1:
                layers.init.kaiming_normal_(p, nonlinearity="linear")  # LeCun's, as in Flax
            else:
                layers.init.zeros_(p)
        return network.to(memory_format=torch.channels_last)

    def train(images: np.ndarray, labels: np.ndarray, seed: int) -> Predict:
        torch.manual_seed(seed)
        network, inputs = build(), as_tensor(images)
        weights = [p for p in network.parameters() if p.ndim > 1]
        optimizer = torch.optim.SGD(network.parameters(), momentum=0.9, nesterov=True, fused=True)
        by_class = torch.from_numpy(np.argsort(labels).reshape(10, -1))
        for rate in rates:
            classes = torch.rand(config.batch_size, 10).argsort()[:, [0, 0, 1]]
            ranks = torch.rand(config.batch_size, by_class.shape[1]).argsort()[:, :3]
            ranks[:, 2] = torch.randint(by_class.shape[1], (config.batch_size,))
            logits = network(inputs[by_class[classes, ranks].ravel()]).view(-1, 3, 10).sum(dim=1)
            optimizer.zero_grad()
            layers.functional.cross_entropy(logits, classes[:, 0]).backward()
            for p in weights:
                p.grad.add_(p.data, alpha=config.l2)
            layers.utils.clip_grad_value_(network.parameters(), config.clip)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()

        def predict(images: np.ndarray) -> np.ndarray:
            with torch.no_grad():
                return torch.cat([network(part) for part in as_tensor(images).split(200)]).numpy()

        return predict

    return train
