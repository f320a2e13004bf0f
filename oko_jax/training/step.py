"""The training state, its optimiser, and the one pure step that every method shares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from oko_jax.models import Classifier
from oko_jax.models.convolution import on_cpu
from oko_jax.training import devices
from oko_jax.training.config import Config
from oko_jax.training.job import Memory
from oko_jax.training.method import Batch, Draw, Method, Unlabelled

_DROP = 0.2


class Best(NamedTuple):
    """The epoch with the highest validation accuracy so far; of equals, the latest."""

    accuracy: Any
    variables: dict[str, Any]


class State(NamedTuple):
    step: jax.Array
    key: jax.Array
    params: Any
    statistics: Any  # the other Flax collections: input scaling and batch statistics
    opt_state: optax.OptState
    memory: Memory  # the method's own
    best: Best | None = None

    @property
    def variables(self) -> dict[str, Any]:
        return {"params": self.params, **self.statistics}


def make_schedule(config: Config) -> optax.Schedule:
    rate, warmup = config.learning_rate, int(config.warmup * config.steps)
    if not config.drop_at:
        return optax.warmup_cosine_decay_schedule(0.0, rate, warmup, config.steps)
    flat = optax.piecewise_constant_schedule(rate, {round(config.drop_at * config.steps): _DROP})
    return lambda step: flat(step) * jnp.minimum(1, (step + 1) / (warmup + 1))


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
    unlabelled: Unlabelled | None = None,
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

    def method_loss(bound: Classifier) -> tuple[jax.Array, Memory]:
        batch = Batch(
            inputs=inputs,
            labels=labels,
            info=draw.info,
            unlabelled=unlabelled,
            memory=dict(state.memory),
            key=loss_key,
            step=state.step,
            network=bound,
            config=config,
            augment_key=augment_key,
            dtype=dtype,
        )
        return method.loss(batch).mean(), batch.memory

    def objective(params: Any) -> tuple[jax.Array, Any]:
        # Only the encoder computes in low precision; stored weights and the head stay float32.
        cast = {
            name: jax.tree.map(lambda p: p.astype(dtype), part) if name == "encoder" else part
            for name, part in params.items()
        }
        (loss, memory), updated = network.apply(
            {"params": cast, **state.statistics},
            method=method_loss,
            mutable=["batch_stats"],
            rngs={"dropout": devices.own_key(dropout_key)},
        )
        if config.l2:
            loss += (
                config.l2 / 2 * sum((p**2).sum() for p in jax.tree.leaves(params) if _is_weight(p))
            )
        return loss, (updated, memory)

    (loss, (updated, memory)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    loss, updated, grads = devices.average((loss, updated, grads))
    updates, opt_state = make_optimizer(config).update(grads, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)
    statistics = {name: updated.get(name, old) for name, old in state.statistics.items()}
    return State(state.step + 1, state.key, params, statistics, opt_state, memory, state.best), loss


def compute_dtype(config: Config) -> Any:
    if config.dtype != "auto":
        return jnp.dtype(config.dtype)
    return jnp.float32 if on_cpu() else jnp.bfloat16


def _is_weight(param: jax.Array) -> bool:
    """Biases and normalisation scales are not shrunk."""
    return param.ndim > 1
