"""Fitting AdaTS: the one part of the calibrators that imports JAX."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from oko_jax.calibrators import adats
from oko_jax.calibrators.adats import LATENT, AdaptiveTemperature, Layers
from oko_jax.calibrators.sample import Sample
from oko_jax.calibrators.steps import finite_logits

_DECODER = (LATENT, 1024, 512, 512)
_BATCH = 128
_LARGEST_FEATURE = 100.0  # beyond this the float32 loss can overflow, so features are scaled down
_OPTIMISER = optax.adam(5e-4)


class _Network(NamedTuple):
    encoder: Layers
    decoder: Layers
    head: Layers
    prior: Any


def train(
    sample: Sample, features: np.ndarray | None, epochs: int, seed: int
) -> AdaptiveTemperature:
    rng = np.random.default_rng(seed)
    logits = finite_logits(sample.current(slice(None)))
    inputs = logits if features is None else features
    scale = _LARGEST_FEATURE / max(float(np.abs(inputs).max()), _LARGEST_FEATURE)
    rows, width = inputs.shape
    encoder_widths, head_widths = adats.layer_widths(width, sample.classes)
    network = _Network(
        encoder=_new_layers(rng, encoder_widths),
        decoder=_new_layers(rng, (*_DECODER, width)),
        head=_new_layers(rng, head_widths),
        prior=rng.standard_normal((sample.classes, 2 * LATENT), np.float32) / 4,
    )
    # Every row starts near T = 1. A random start can land on the floor, which has no gradient.
    last_weights, last_bias = network.head[-1]
    network.head[-1] = last_weights / 100, np.full_like(last_bias, np.log(np.e - 1))
    network = jax.device_put(network)
    state = _OPTIMISER.init(network)
    columns = [np.asarray(column, np.float32) for column in (inputs * scale, logits)]
    for _ in range(epochs):
        order = rng.permutation(rows)
        for start in range(0, rows, _BATCH):
            # The last batch is filled up with weightless rows, so that one compilation serves all.
            batch = np.resize(order[start : start + _BATCH], _BATCH)
            weights = sample.weights[batch] * (rows / _BATCH) * (np.arange(_BATCH) < rows - start)
            noise = rng.standard_normal((_BATCH, LATENT), np.float32)
            data = *(column[batch] for column in columns), sample.labels[batch]
            network, state = _step(network, state, *data, weights.astype(np.float32), noise)
    encoder, head = adats.flatten(network.encoder), adats.flatten(network.head)
    prior = np.asarray(network.prior)
    return AdaptiveTemperature(encoder, head, prior, width, scale, features is not None)


def _new_layers(rng: np.random.Generator, widths: Sequence[int]) -> Layers:
    def uniform(inputs: int, *shape: int) -> np.ndarray:
        return (2 * rng.random(shape, np.float32) - 1) / inputs**0.5

    return [(uniform(a, a, b), uniform(a, b)) for a, b in pairwise(widths)]


def _loss(
    network: _Network,
    features: jax.Array,
    logits: jax.Array,
    labels: jax.Array,
    weights: jax.Array,
    noise: jax.Array,
) -> jax.Array:
    mean, scale = adats.encode(network.encoder, features)
    latent = mean + scale * noise
    reconstruction = jnp.abs(features - adats.perceptron(network.decoder, latent)).sum(axis=1)
    prior_mean, prior_scale = adats.gaussian(network.prior[labels])
    spread = (scale**2 + (mean - prior_mean) ** 2) / prior_scale**2
    divergence = (jnp.log(prior_scale / scale) + (spread - 1) / 2).sum(axis=1)
    scaled = logits / adats.temperature_of(network.head, network.prior, latent)
    nll = optax.softmax_cross_entropy_with_integer_labels(scaled, labels)
    return (weights * (reconstruction + divergence + nll)).sum()


@jax.jit(donate_argnums=(0, 1))
def _step(network: _Network, state: Any, *batch: jax.Array) -> tuple[_Network, Any]:
    updates, state = _OPTIMISER.update(jax.grad(_loss)(network, *batch), state)
    return optax.apply_updates(network, updates), state
