"""The OKO paper's small convolutional network."""

import flax.linen as nn
import jax

from oko_jax.models.convolution import Conv

# Maps this small are not pooled, or an 8 x 8 image would end as one pixel.
_SMALLEST_POOLED_SIDE = 5


class CNN(nn.Module):
    """Blocks of 3 x 3 convolution, ReLU and 2 x 2 average pooling, then one dense layer."""

    widths: tuple[int, ...] = (32, 64, 128)
    features: int = 128
    batch_norm: bool = False
    dropout: float = 0.0
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        for width in self.widths:
            pooled = min(x.shape[1:3]) >= _SMALLEST_POOLED_SIDE
            # Pooling drops an odd last row or column, so it is not computed.
            padding = [(1, 0 if pooled and side % 2 else 1) for side in x.shape[1:3]]
            x = nn.relu(Conv(width, (3, 3), padding=padding)(x))
            if pooled:
                x = nn.avg_pool(x, (2, 2), strides=(2, 2))
            if self.batch_norm:
                x = nn.BatchNorm(not train, momentum=0.9, axis_name=self.axis_name)(x)
        x = nn.Dropout(self.dropout, deterministic=not train)(x.reshape(len(x), -1))
        return nn.relu(nn.Dense(self.features)(x))
