"""A multilayer perceptron for tables and feature vectors."""

import flax.linen as nn
import jax


class MLP(nn.Module):
    """Dense layers with ReLU. With no widths, the classifier on top of it is linear."""

    widths: tuple[int, ...] = (256, 256)
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = x.reshape(len(x), -1)
        for width in self.widths:
            x = nn.Dropout(self.dropout, deterministic=not train)(nn.relu(nn.Dense(width)(x)))
        return x
