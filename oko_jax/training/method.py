"""What a training method is: a sampler and a loss, and optionally a head and a prediction rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from oko_jax.data.augment import Augmentation
from oko_jax.models import Classifier
from oko_jax.sampling import ClassIndex
from oko_jax.training.devices import share_out


class Task(NamedTuple):
    """What a method is told when it is built."""

    num_classes: int
    batch_size: int


class Draw(NamedTuple):
    """One step's sample."""

    examples: jax.Array  # [N] positions in the training data
    info: Any = None  # any arrays that the loss needs from the sampler


@dataclass(frozen=True)
class Batch:
    """What a loss sees: the step's whole batch, however many devices share the work."""

    inputs: jax.Array  # [N, ...], raw
    labels: jax.Array  # [N]
    info: Any
    key: jax.Array  # new at every step, and the same on every device
    step: jax.Array
    network: Classifier  # bound to the weights that are being differentiated
    augmentation: Augmentation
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

    def _encode(self, inputs: jax.Array) -> jax.Array:
        return self.network.encode(inputs, train=True, dtype=self.dtype)

    def _map_augmented(self, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
        draws = self.augmentation.draw(self.augment_key, len(self.inputs))
        return share_out(lambda *rows: function(self.augmentation.apply(*rows)), draws, self.inputs)


@dataclass(frozen=True)
class Method:
    """Build one in a function `my_method(task, *, my_setting=1.0)`, and name it `module:my_method`.

    Attributes:
        sample: (key, step, index) -> Draw. The key is the run's: fold the step into it.
        loss: batch -> losses, which the trainer averages.
        head: called as `head(features, train=...)`; `SetHead(num_classes)` by default.
        predict: turns the trained network's logits into the method's.
        draws_pairs: whether to warn about classes that have a single example.
    """

    sample: Callable[[jax.Array, jax.Array, ClassIndex], Draw]
    loss: Callable[[Batch], jax.Array]
    head: nn.Module | None = None
    predict: Callable[[jax.Array], jax.Array] = jnp.asarray
    draws_pairs: bool = False
