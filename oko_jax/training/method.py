"""What a training method is: a sampler and a loss, and whatever else it needs of the trainer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from oko_jax.models import Classifier
from oko_jax.sampling import ClassIndex
from oko_jax.training.config import Config
from oko_jax.training.devices import share_out
from oko_jax.training.job import Memory, Pause


class Task(NamedTuple):
    """What a method is told when it is built."""

    num_classes: int
    batch_size: int
    steps: int = 1
    epochs: int = 1

    @classmethod
    def of(cls, config: Config, num_classes: int) -> "Task":
        return cls(num_classes, config.batch_size * config.batch_scale, config.steps, config.epochs)


class Draw(NamedTuple):
    """One step's sample."""

    examples: jax.Array  # [N] positions in the training data
    info: Any = None  # any arrays that the loss needs from the sampler


class Unlabelled(NamedTuple):
    inputs: jax.Array  # [U, ...], raw
    rows: jax.Array  # [U] positions in the unlabelled pool


@dataclass(frozen=True)
class Batch:
    """What a loss sees: the step's whole batch, however many devices share the work."""

    inputs: jax.Array  # [N, ...], raw
    labels: jax.Array  # [N]
    info: Any
    unlabelled: Unlabelled | None
    memory: Memory  # what the loss assigns to it is there at the next step
    key: jax.Array  # new at every step, and the same on every device
    step: jax.Array
    network: Classifier  # bound to the weights that are being differentiated
    config: Config
    augment_key: jax.Array
    dtype: Any

    def logits(self) -> jax.Array:
        """[N, C] logits of the augmented inputs."""
        return self.head(self.features())

    def head(self, features: jax.Array, **options: Any) -> Any:
        return self.network.head(features, train=True, **options)

    def features(self, inputs: jax.Array | None = None) -> jax.Array:
        """[N, D] features of the augmented inputs, or of `inputs` as they are."""
        if inputs is not None:
            return share_out(self._encode, inputs)
        return self._map_augmented(self._encode)

    def augmented(self) -> jax.Array:
        return self._map_augmented(lambda inputs: inputs)

    def observe(self, inputs: jax.Array, variables: Any = None) -> Any:
        """The head's outputs as at test time, with no gradient; optionally of other weights."""
        variables = jax.lax.stop_gradient(variables or self.network.variables)
        network = self.network.unbind()[0]
        return share_out(lambda rows: network.apply(variables, rows, self.dtype), inputs)

    def _encode(self, inputs: jax.Array) -> jax.Array:
        return self.network.encode(inputs, train=True, dtype=self.dtype)

    def _map_augmented(self, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
        augmentation = self.config.augmentation
        draws = augmentation.draw(self.augment_key, len(self.inputs))
        return share_out(lambda *rows: function(augmentation.apply(*rows)), draws, self.inputs)


@dataclass(frozen=True)
class Method:
    """Build one in a function `my_method(task, *, my_setting=1.0)`, and name it `module:my_method`.

    Attributes:
        sample: (key, step, index) -> Draw. The key is the run's: fold the step into it.
        loss: batch -> losses, which the trainer averages.
        head: called as `head(features, train=...)`; `SetHead(num_classes)` by default.
        predict: turns the trained head's outputs into the method's logits.
        draws_pairs: whether to warn about classes that have a single example.
        sample_unlabelled: (key, step, pool size, memory) -> positions in the unlabelled pool.
        remember: the memory that training starts with: arrays, whose shapes never change.
        between_epochs: returns the pause with another memory or model, to go on from.
    """

    sample: Callable[[jax.Array, jax.Array, ClassIndex], Draw]
    loss: Callable[[Batch], jax.Array]
    head: nn.Module | None = None
    predict: Callable[[Any], jax.Array] = jnp.asarray
    draws_pairs: bool = False
    sample_unlabelled: Callable[[jax.Array, jax.Array, int, Memory], jax.Array] | None = None
    remember: Callable[[Pause], Memory] | None = None
    between_epochs: Callable[[Pause], Pause] | None = None
