"""The OKO paper's small convolutional network."""

import flax.linen as nn
import jax

from oko_jax.models.convolution import convolve_and_pool

# Maps this small are not pooled, or an 8 x 8 image would end as one pixel.
_SMALLEST_POOLED_SIDE = 5


class _Block(nn.Module):
    """Has the parameters of `nn.Conv`."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param(
            "kernel", nn.initializers.lecun_normal(), (3, 3, x.shape[3], self.width)
        )
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        return convolve_and_pool(x, kernel, bias, pool=min(x.shape[1:3]) >= _SMALLEST_POOLED_SIDE)


class CNN(nn.Module):
    """Blocks of 3 x 3 convolution, ReLU and 2 x 2 average pooling, then one dense layer."""

    widths: tuple[int, ...] = (32, 64, 128)
    features: int = 128
    batch_norm: bool = False
    dropout: float = 0.0
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        for depth, width in enumerate(self.widths):
            x = _Block(width, name=f"Conv_{depth}")(x)
            if self.batch_norm:
                x = nn.BatchNorm(not train, momentum=0.9, axis_name=self.axis_name)(x)
        x = nn.Dropout(self.dropout, deterministic=not train)(x.reshape(len(x), -1))
        return nn.relu(nn.Dense(self.features)(x))
