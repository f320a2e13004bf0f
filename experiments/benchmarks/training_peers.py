"""The OKO paper's training as a careful user would write it in plain Flax, and in PyTorch."""

import functools
import itertools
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
_CLASSES = 10


class _PlainCNN(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        for width in _WIDTHS:
            x = nn.avg_pool(nn.relu(nn.Conv(width, (3, 3))(x)), (2, 2), strides=(2, 2))
        return nn.Dense(_CLASSES)(nn.relu(nn.Dense(128)(x.reshape(len(x), -1))))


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
        data = jax.device_put((images, labels, sampling.index_classes(labels, _CLASSES)))
        params = init(init_key, images[:1])
        state = optimizer.init(params)
        for number in range(config.steps):
            params, state = step(params, state, key, number, *data)
        jax.block_until_ready(params)
        return functools.partial(evaluate, network, params)

    return train


def torch_network(model: str, side: int = 28) -> Any:
    """The paper's "cnn" or "resnet18", channels last, which is PyTorch's faster layout."""
    import torch
    from torch import nn as layers

    def convolution(before: int, width: int, size: int, stride: int = 1) -> Any:
        return layers.Conv2d(before, width, size, stride, size // 2, bias=model == "cnn")

    class Block(layers.Module):
        def __init__(self, before: int, width: int) -> None:
            super().__init__()
            stride = width // before
            self.first = convolution(before, width, 3, stride)
            self.second = convolution(width, width, 3)
            self.skip = convolution(before, width, 1, stride) if stride > 1 else layers.Identity()

        def forward(self, x: Any) -> Any:
            return (self.skip(x) + self.second(self.first(x).relu_())).relu_()

    network, relu = layers.Sequential(), layers.ReLU(inplace=True)
    if model == "cnn":
        for before, width in itertools.pairwise((1, *_WIDTHS)):
            network.extend([convolution(before, width, 3), relu, layers.AvgPool2d(2)])
        dense = [layers.Linear(128 * (side // 8) ** 2, 128), relu, layers.Linear(128, _CLASSES)]
        network.extend([layers.Flatten(), *dense])
    else:
        network.extend([convolution(3, 64, 7, 2), relu, layers.MaxPool2d(3, 2, 1)])
        widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
        network.extend([Block(*pair) for pair in itertools.pairwise(widths)])
        network.extend([layers.AdaptiveAvgPool2d(1), layers.Flatten()])
        network.append(layers.Linear(512, _CLASSES))
    return network.to(memory_format=torch.channels_last)


def torch_cnn_with(params: Any) -> Any:
    """PyTorch's CNN for 28 x 28 images, with the kernels of this project's and no biases."""
    import torch

    encoder = params["encoder"]
    kernels = [encoder[f"Conv_{depth}"]["kernel"].transpose(3, 2, 0, 1) for depth in range(3)]
    # PyTorch flattens a map with its channels first.
    dense = encoder["Dense_0"]["kernel"].reshape(9, 128, -1).T.reshape(128, -1)
    remaining = iter([*kernels, dense, params["head"]["Dense_0"]["kernel"].T])
    network = torch_network("cnn")
    for p in network.parameters():
        p.data.copy_(torch.tensor(np.array(next(remaining))) if p.ndim > 1 else torch.zeros(1))
    return network


def pytorch(config: Config, side: int = 28, device: str = "cpu", compiled: bool = False) -> Train:
    """The paper's sampler, for equally many images of each class, with everything on `device`.

    `compiled` takes the crops, the network and the loss through `torch.compile`, with CUDA graphs.
    """
    import torch
    from torch import nn as layers

    # JAX too tunes its convolutions, and multiplies float32 as TF32.
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    rates = np.asarray(make_schedule(config)(np.arange(config.steps))).tolist()
    network, crop = torch_network(config.model, side).to(device), config.augmentation.crop
    parameters = list(network.parameters())
    weights = [p for p in parameters if p.ndim > 1]

    def as_tensor(images: np.ndarray) -> Any:
        scaled = (images.astype(np.float32) - config.input_mean) / config.input_std
        return torch.from_numpy(scaled).to(device, torch.float32)

    def crop_and_mirror(inputs: Any, rows: Any) -> Any:
        shifts = torch.randint(-crop, crop + 1, (2, len(rows), 1), device=device)
        y, x = (torch.arange(side, device=device) + shifts).clamp(0, side - 1)
        x = torch.where(torch.rand(len(rows), 1, device=device) < 0.5, side - 1 - x, x)
        return inputs[rows[:, None, None], y[:, :, None], x[:, None]]

    def loss(inputs: Any, rows: Any, pair_class: Any) -> Any:
        images = crop_and_mirror(inputs, rows) if crop else inputs[rows]
        logits = network(images.permute(0, 3, 1, 2)).view(-1, 3, _CLASSES).sum(dim=1)
        return layers.functional.cross_entropy(logits, pair_class)

    objective = torch.compile(loss, mode="reduce-overhead") if compiled else loss

    def draw_every_step(labels: np.ndarray) -> tuple[Any, Any]:
        by_class = torch.from_numpy(np.argsort(labels).reshape(_CLASSES, -1))
        sets, count = (config.steps, config.batch_size), by_class.shape[1]
        classes = torch.rand(*sets, _CLASSES).argsort()[..., [0, 0, 1]]
        ranks = torch.randint(count, (*sets, 3))
        ranks[..., 1] = (ranks[..., 0] + torch.randint(1, count, sets)) % count
        rows = by_class[classes, ranks].flatten(1)
        return rows.to(device), classes[..., 0].contiguous().to(device)

    def train(images: np.ndarray, labels: np.ndarray, seed: int) -> Predict:
        torch.manual_seed(seed)
        for p in parameters:  # as in this project: He's for the ResNet's convolutions, or LeCun's
            if p.ndim == 1:
                layers.init.zeros_(p)
            else:
                he = p.ndim == 4 and config.model != "cnn"
                layers.init.kaiming_normal_(p, nonlinearity="relu" if he else "linear")
        optimizer = torch.optim.SGD(parameters, momentum=0.9, nesterov=True, fused=True)
        inputs = as_tensor(images)
        for rate, rows, pair_class in zip(rates, *draw_every_step(labels), strict=True):
            optimizer.zero_grad()
            objective(inputs, rows, pair_class).backward()
            torch._foreach_add_(
                [p.grad for p in weights], [p.data for p in weights], alpha=config.l2
            )
            layers.utils.clip_grad_value_(parameters, config.clip, foreach=True)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        parameters[-1].cpu()  # waits for the device

        def predict(images: np.ndarray) -> np.ndarray:
            """Good until the next run, which reuses the network."""
            with torch.no_grad():
                parts = as_tensor(images).permute(0, 3, 1, 2).split(200)
                return torch.cat([network(part) for part in parts]).cpu().numpy()

        return predict

    return train
