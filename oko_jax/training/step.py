"""The training state, its optimiser, and the one pure step that every method shares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from oko_jax.models import Classifier
from oko_jax.training import devices
from oko_jax.training.config import Config
from oko_jax.training.method import Batch, Draw, Method


class State(NamedTuple):
    step: jax.Array
    key: jax.Array
    params: Any
    statistics: Any  # the other Flax collections: input scaling and batch statistics
    opt_state: optax.OptState


def make_schedule(config: Config) -> optax.Schedule:
    return optax.warmup_cosine_decay_schedule(
        0.0, config.learning_rate, int(config.warmup * config.steps), config.steps
    )


def make_optimizer(config: Config) -> optax.GradientTransformation:
    adaptive = config.optimizer == "adamw"
    return optax.chain(
        optax.clip(config.clip) if config.clip else optax.identity(),
        optax.scale_by_adam() if adaptive else optax.trace(0.9, nesterov=True),
        optax.add_decayed_weights(
            config.weight_decay, mask=lambda params: jax.tree.map(_is_weight, params)
        ),
        optax.scale_by_learning_rate(make_schedule(config)),
    )


def train_step(
    state: State,
    inputs: jax.Array,
    labels: jax.Array,
    draw: Draw,
    *,
    network: Classifier,
    method: Method,
    config: Config,
) -> tuple[State, jax.Array]:
    """One update on the drawn examples' `inputs` and `labels`; also returns the loss."""
    loss_key, augment_key, dropout_key = jax.random.split(
        jax.random.fold_in(state.key, state.step), 3
    )
    dtype = compute_dtype(config)

    def method_loss(bound: Classifier) -> jax.Array:
        batch = Batch(
            inputs=inputs,
            labels=labels,
            info=draw.info,
            key=loss_key,
            step=state.step,
            network=bound,
            augmentation=config.augmentation,
            augment_key=augment_key,
            dtype=dtype,
        )
        return method.loss(batch).mean()

    def objective(params: Any) -> tuple[jax.Array, Any]:
        # Only the encoder computes in low precision; stored weights and the head stay float32.
        cast = {
            name: jax.tree.map(lambda p: p.astype(dtype), part) if name == "encoder" else part
            for name, part in params.items()
        }
        loss, updated = network.apply(
            {"params": cast, **state.statistics},
            method=method_loss,
            mutable=["batch_stats"],
            rngs={"dropout": devices.own_key(dropout_key)},
        )
        if config.l2:
            loss += (
                config.l2 / 2 * sum((p**2).sum() for p in jax.tree.leaves(params) if _is_weight(p))
            )
        return loss, updated

    outcome = jax.value_and_grad(objective, has_aux=True)(state.params)
    (loss, updated), grads = devices.average(outcome)
    updates, opt_state = make_optimizer(config).update(grads, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)
    statistics = {name: updated.get(name, old) for name, old in state.statistics.items()}
    return State(state.step + 1, state.key, params, statistics, opt_state), loss


def compute_dtype(config: Config) -> Any:
    if config.dtype != "auto":
        return jnp.dtype(config.dtype)
    return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16


def _is_weight(param: jax.Array) -> bool:
    """Biases and normalisation scales are not shrunk."""
    return param.ndim > 1
