"""How many runs train at a time, and how many steps a dispatch takes, unless the user says."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import joblib

from oko_jax.models.convolution import blocks_are_products, on_cpu
from oko_jax.training import devices
from oko_jax.training.config import Config
from oko_jax.training.job import Job
from oko_jax.training.step import compute_dtype

MOST_TOGETHER = 10
# Memory to allow for each input value of a batch: twice what WRN-28-2 keeps of four views of it.
_BYTES_PER_VALUE = 20_000
_MOST_VALUES_IN_THREADS = 500_000  # in a batch, over all runs
# Seeds and folds come in fives, and two cores would do the last of them at half speed.
_FEWEST_THREADS = 5


class Pace(NamedTuple):
    together: int  # runs at a time
    at_once: bool  # whether a dispatch takes a round of steps
    in_threads: bool = False  # whether those runs have a thread each, or share one program


def default_pace(config: Config, job: Job, own_encoder: bool) -> Pace:
    values = config.batch_size * config.batch_scale * job.inputs[0].size
    if not on_cpu():
        # Nothing is known of the size of a user's encoder.
        size = 1 if own_encoder else devices.memory_bytes() // (_BYTES_PER_VALUE * values)
        return Pace(min(max(size, 1), MOST_TOGETHER), at_once=True)
    only_products = config.model in ("mlp", "linear") or (
        config.model == "cnn"
        and compute_dtype(config) == jnp.float32
        and blocks_are_products(job.inputs.shape[1:])
    )
    # XLA's convolutions run twenty times slower inside a loop.
    if own_encoder or not only_products:
        return Pace(1, at_once=False)
    cores = joblib.cpu_count()
    if cores == 1 or jax.device_count() > 1:
        return Pace(1, at_once=True)
    size = min(max(cores, _FEWEST_THREADS), MOST_TOGETHER, _MOST_VALUES_IN_THREADS // values)
    return Pace(max(size, 1), at_once=True, in_threads=True)
