"""A multilayer perceptron for tables and feature vectors."""

import flax.linen as nn
import jax


class MLP(nn.Module):
    """Dense layers with ReLU. With no widths, the classifier on top of it is linear."""

    widths: tuple[int, ...] = (256, 256)
    dropout: float = 0.0
    noise: float = 0.0  # standard deviation of Gaussian noise on the scaled inputs, in training

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = x.reshape(len(x), -1)
        if train and self.noise:
            x += self.noise * jax.random.normal(self.make_rng("dropout"), x.shape, x.dtype)
        for width in self.widths:
            x = nn.Dropout(self.dropout, deterministic=not train)(nn.relu(nn.Dense(width)(x)))
        return x
