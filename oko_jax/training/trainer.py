"""The trainer: it checks jobs, and hands them to the loop in groups that can train together."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import numpy as np

from oko_jax.data.augment import Augmentation
from oko_jax.errors import InputError
from oko_jax.models import Classifier, SetHead
from oko_jax.training import backend, devices
from oko_jax.training.config import Config
from oko_jax.training.job import Job
from oko_jax.training.loop import Loop, Run
from oko_jax.training.method import Method, Task
from oko_jax.training.model import Model, frozen, make_encoder
from oko_jax.training.pace import Pace, default_pace
from oko_jax.training.registry import choose_method
from oko_jax.training.rounds import resident_bytes
from oko_jax.wording import some


class Trainer:
    """Trains one method under one config. Its fits share their compiled programs.

    Args:
        method: a name such as "oko@k=2", or a function of a `Task` that returns a `Method`.
        classes: their number, or their names.
        encoder: a Flax module called as `encoder(inputs, train=...)`, in place of `config.model`.
        capacity: data sets are padded to this many rows, so that those of different sizes share a
            compilation too. It does not change the result.
        together: how many of `fit_many`'s jobs one program trains. By default an accelerator
            stacks several, and a CPU gives small ones a thread each.
        at_once: whether one dispatch takes a round of steps; by default, by the hardware.
    """

    def __init__(
        self,
        method: str | Callable[[Task], Method],
        config: Config,
        classes: int | Sequence[str],
        *,
        encoder: nn.Module | None = None,
        capacity: int = 0,
        together: int | None = None,
        at_once: bool | None = None,
    ) -> None:
        names = np.array(classes)
        self._class_names = names if names.ndim else np.arange(int(names))
        self.num_classes = num_classes = len(self._class_names)
        if isinstance(method, str):
            method = choose_method(method)
            config = config.override(**method.config_changes)
        self.config, self.capacity = config, capacity
        self._together, self._at_once = together, at_once
        self.method = method(Task.of(config, num_classes))
        self._own_encoder = encoder is not None
        self._needs_images = encoder is None and config.model not in ("mlp", "linear")
        encoder = make_encoder(config) if encoder is None else frozen(encoder)
        if hasattr(encoder, "axis_name"):
            encoder = encoder.clone(axis_name=devices.axis_name())
        self.network = Classifier(encoder, self.method.head or SetHead(num_classes))
        self._loop = Loop(self.network, self.method, config, num_classes)

    def fit(
        self, inputs: np.ndarray, labels: np.ndarray, seed: int = 0, **rest: Any
    ) -> tuple[Model, float]:
        """Train on a `Job` with these fields. Returns the model and the seconds it took in all."""
        return next(
            self.fit_many([Job(np.asarray(inputs), np.asarray(labels), seed, **rest)])
        ).result()

    def fit_many(self, jobs: Iterable[Job]) -> Iterator[Run]:
        """Train seeds or folds, several at a time where that is faster, and yield them."""
        jobs = iter(jobs)
        for first in jobs:
            self.check(first)
            pace = self.pace(first)
            others = list(itertools.islice(jobs, pace.together - 1))
            for job in others:
                self.check(job)
            runs = [self._loop.start(job) for job in (first, *others)]
            backend.check_hosts_agree([int(run.state.step) for run in runs])
            for _, alike in itertools.groupby(runs, self._signature):
                group = list(alike)
                self._loop.train(group, self._rows(group[0].job), pace)
                yield from group

    def model(self, variables: dict[str, Any], input_shape: tuple[int, ...]) -> Model:
        return self._loop.model(variables, input_shape)

    def check(self, job: Job) -> None:
        """Raise what `fit` would about the data."""
        counts, shape = job.check(self._class_names), job.inputs.shape
        if self.method.draws_pairs and (counts == 1).any():
            warnings.warn(
                f"class {some(self._class_names[counts == 1])} has one training example, "
                "so its pairs use that example twice",
                stacklevel=2,
            )
        if self.config.keep == "best" and not job.validation:
            raise InputError("keep=best needs validation examples; use keep=last without them")
        if len(shape) != 4 and (self._needs_images or self.config.augmentation != Augmentation()):
            raise InputError(
                "convolutional models and augmentation need images of shape [N, H, W, channels], "
                f"not {shape}; for features use the model mlp or linear, unaugmented"
            )
        for name in ("input_mean", "input_std"):
            if len(getattr(self.config, name)) not in (0, 1, shape[-1]):
                raise InputError(f"{name} needs one value, or {shape[-1]}: one a channel")

    def pace(self, job: Job) -> Pace:
        """How `fit_many` trains jobs like this one."""
        default = default_pace(self.config, job, self._own_encoder)
        size = self._together or default.together
        while size > 1 and not devices.has_room_for(size * resident_bytes(job, self._rows(job))):
            size -= 1
        at_once = default.at_once if self._at_once is None else self._at_once
        return Pace(size, at_once, default.in_threads and not self._together)

    def _rows(self, job: Job) -> int:
        return max(self.capacity, len(job.labels))

    def _signature(self, run: Run) -> tuple[Any, ...]:
        """Equal for runs that one program can train."""
        job = run.job
        pool = job.unlabelled is not None and (job.unlabelled.shape, job.unlabelled.dtype)
        return int(run.state.step), self._rows(job), job.inputs.shape[1:], job.inputs.dtype, pool
