"""How many runs share a program, and how many steps a dispatch, unless the user says."""

from typing import NamedTuple

import jax

from oko_jax.training.config import Config
from oko_jax.training.job import Job

_MOST_TOGETHER = 10
# Input values in a step, over all runs, that leave an accelerator's memory to spare.
_MOST_VALUES_TOGETHER = 20_000_000


class Pace(NamedTuple):
    together: int
    at_once: bool


def default_pace(config: Config, job: Job, own_encoder: bool) -> Pace:
    if jax.default_backend() == "cpu":
        # XLA's convolutions run twenty times slower inside a loop.
        return Pace(1, not own_encoder and config.model in ("mlp", "linear"))
    values = config.batch_size * config.batch_scale * job.inputs[0].size
    return Pace(1 if job.pretrained else min(_MOST_TOGETHER, _MOST_VALUES_TOGETHER // values), True)
