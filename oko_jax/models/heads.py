"""The heads that turn members' features into a set's logits."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from oko_jax import losses


class SetHead(nn.Module):
    """A dense layer that classifies sets in training and single examples otherwise.

    With `train=True`, [B * set_size, D] features, members adjacent, give [B, C] summed logits.
    For pooled OKO, `members` [B, any size] instead names each set's rows of the features.
    With `train=False`, [N, D] features give [N, C] logits.
    """

    num_classes: int
    set_size: int = 1

    @nn.compact
    def __call__(
        self, features: jax.Array, train: bool = False, members: jax.Array | None = None
    ) -> jax.Array:
        logits = nn.Dense(self.num_classes)(features)
        if not train:
            return logits
        shape = (-1, self.set_size, self.num_classes)
        return losses.sum_members(logits.reshape(shape) if members is None else logits[members])


class OddClassHead(nn.Module):
    """The auxiliary head for k = 1: names the odd class from [B, 3, D] features.

    Do not always put the odd member in the same place, or the head just classifies that slot.
    """

    num_classes: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        joined = features.reshape(len(features), -1)
        gain = self.param("gain", nn.initializers.ones, joined.shape[1:])
        return nn.Dense(self.num_classes)(joined * (1 + gain))


class SetHeadWithOddClass(nn.Module):
    """Both heads: (set logits, odd-class logits) in training, and plain logits otherwise."""

    num_classes: int

    @nn.compact
    def __call__(
        self, features: jax.Array, train: bool = False, members: jax.Array | None = None
    ) -> jax.Array | tuple[jax.Array, jax.Array]:
        logits = SetHead(self.num_classes, 3)(features, train, members)
        odd_head = OddClassHead(self.num_classes)
        if self.is_initializing():
            odd_head(jnp.zeros((1, 3, features.shape[-1])))
        if not train:
            return logits
        grouped = features if members is None else features[members]
        return logits, odd_head(grouped.reshape(len(logits), 3, -1))
