"""The state that a run starts from."""

import functools
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from oko_jax.training.config import Config
from oko_jax.training.job import Job
from oko_jax.training.rounds import quick_jit
from oko_jax.training.step import Best, State, make_optimizer


def initial_state(network: nn.Module, config: Config, job: Job) -> tuple[State, jax.Array]:
    """The state with an empty memory, and the samplers' key."""
    variables, step_key, sample_key = _initialise(network, job.seed, job.inputs[:1])
    for collection, values in (job.pretrained or {}).items():
        variables[collection]["encoder"] = jax.tree.map(np.array, values)
    params = variables.pop("params")
    variables["scaling"] = _input_scaling(job.inputs, config)
    # Every optimiser here starts from zeros, which need no compilation.
    opt_state = _zeros_like(jax.eval_shape(make_optimizer(config).init, params))
    step: Any = np.int32(0)
    state = State(step, step_key, params, variables, opt_state, memory={})
    if config.keep == "best":
        state = state._replace(best=Best(np.float32(-1), _zeros_like(state.variables)))
    return state, sample_key


@functools.partial(quick_jit, static_argnums=0)
def _initialise(network: nn.Module, seed: int, example: np.ndarray) -> tuple[Any, Any, Any]:
    init_key, step_key, sample_key = jax.random.split(jax.random.PRNGKey(seed), 3)
    return network.init(init_key, example), step_key, sample_key


def _zeros_like(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), tree)


def _input_scaling(inputs: np.ndarray, config: Config) -> dict[str, np.ndarray]:
    """Each channel's or feature's mean and spread: the config's, or else the data's."""
    # A few thousand images give their statistics; a table's rare values need every row.
    stride = max(1, len(inputs) // 2000) if inputs.ndim == 4 else 1
    values = inputs[::stride].reshape(-1, inputs.shape[-1])
    mean = config.input_mean or values.mean(axis=0, dtype=np.float64)
    std = np.asarray(config.input_std or values.std(axis=0, dtype=np.float64))
    scaling = {"mean": mean, "std": np.where(std > 0, std, 1)}
    return {name: np.full(values.shape[1], value, np.float32) for name, value in scaling.items()}
