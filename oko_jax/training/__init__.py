"""One trainer for every method. A method is a record; a recipe gives the `Config`."""

from oko_jax.training.config import Config
from oko_jax.training.job import Job, Pause
from oko_jax.training.method import Batch, Draw, Method, Task
from oko_jax.training.model import Model
from oko_jax.training.recipes import RECIPES, make_config
from oko_jax.training.registry import METHODS, MethodChoice, choose_method
from oko_jax.training.trainer import Trainer

__all__ = [
    "METHODS",
    "RECIPES",
    "Batch",
    "Config",
    "Draw",
    "Job",
    "Method",
    "MethodChoice",
    "Model",
    "Pause",
    "Task",
    "Trainer",
    "choose_method",
    "make_config",
]
