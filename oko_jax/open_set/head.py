"""The heads that open-set methods put on shared features."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

_PROJECTION = 128


class Outputs(NamedTuple):
    """A row for each input. Parts that a head lacks are None."""

    logits: jax.Array  # [N, K]
    scaled: jax.Array  # the same after the learned temperature, if there is one
    detector: Any = None  # [N, K] one-vs-rest logits
    scaled_detector: Any = None
    extra: Any = None  # [N, extra]


class OpenSetHead(nn.Module):
    """A classifier, and optionally a one-vs-rest detector, further outputs and temperatures."""

    num_classes: int
    normalise: bool = False  # features have unit length, and the classifier no bias
    detector: bool = False
    extra: int = 0
    projection: bool = False  # the detector and the further outputs read a hidden layer
    # Where the classifier's and the detector's start; None for no temperature.
    temperatures: tuple[float | None, float | None] = (None, None)
    learn_temperatures: bool = True
    temperature_range: tuple[float, float] = (0.2, 5.0)

    @nn.compact
    def __call__(self, features: jax.Array, train: bool = False) -> Outputs:
        if self.normalise:
            features *= jax.lax.rsqrt((features**2).sum(axis=1, keepdims=True) + 1e-12)
        logits = nn.Dense(self.num_classes, use_bias=not self.normalise, name="classes")(features)
        outputs = Outputs(logits, logits / self._temperature(0))
        if self.projection:
            features = nn.Dense(_PROJECTION)(nn.relu(nn.Dense(_PROJECTION)(features)))
        if self.detector:
            pairs = nn.Dense(2 * self.num_classes, use_bias=False, name="detector")(features)
            detector = jnp.subtract(*jnp.split(pairs, 2, axis=1))
            outputs = outputs._replace(
                detector=detector, scaled_detector=detector / self._temperature(1)
            )
        if self.extra:
            outputs = outputs._replace(extra=nn.Dense(self.extra, name="extra")(features))
        return outputs

    def _temperature(self, which: int) -> jax.Array | float:
        start = self.temperatures[which]
        if start is None or not self.learn_temperatures:
            return start or 1.0
        name = ("temperature", "detector_temperature")[which]
        return self.param(name, nn.initializers.constant(start), ()).clip(*self.temperature_range)
