"""Wide residual networks (Zagoruyko and Komodakis, 2016), as semi-supervised papers use them."""

import flax.linen as nn
import jax

from oko_jax.models.convolution import Conv


class WideResNet(nn.Module):
    """Pre-activation blocks with leaky ReLU. The default is WRN-28-2, with 128 features."""

    depth: int = 28
    widening: int = 2
    momentum: float = 0.999  # of the batch statistics
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def activate(x: jax.Array) -> jax.Array:
            norm = nn.BatchNorm(
                not train, momentum=self.momentum, epsilon=1e-3, axis_name=self.axis_name
            )
            return nn.leaky_relu(norm(x), 0.1)

        def convolve(x: jax.Array, width: int, size: int, stride: int = 1) -> jax.Array:
            start = nn.initializers.variance_scaling(2, "fan_out", "normal")
            return Conv(width, (size, size), stride, size // 2, use_bias=False, kernel_init=start)(
                x
            )

        x = convolve(x, 16, 3)
        for stage in range(3):
            for block in range((self.depth - 4) // 6):
                width, stride = 16 * self.widening * 2**stage, 2 if stage and not block else 1
                y = activate(x)
                if x.shape[-1] != width:
                    x = convolve(y, width, 1, stride)
                x += convolve(activate(convolve(y, width, 3, stride)), width, 3)
        return activate(x).mean(axis=(1, 2))
