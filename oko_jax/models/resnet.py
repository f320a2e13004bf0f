"""Residual networks (He et al., 2016) with the ImageNet stem."""

import functools

import flax.linen as nn
import jax

from oko_jax.models.convolution import Conv


class ResNet(nn.Module):
    """`stages` counts the blocks at each width. The OKO paper's have no batch normalisation."""

    stages: tuple[int, ...]
    bottleneck: bool = False
    batch_norm: bool = True
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def layer(
            x: jax.Array, name: str, width: int, size: int, stride: int = 1, scale: float = 1.0
        ) -> jax.Array:
            x = Conv(
                width,
                (size, size),
                strides=stride,
                padding=size // 2,
                use_bias=False,
                kernel_init=nn.initializers.he_normal(),
                name=name,
            )(x)
            if not self.batch_norm:
                return x
            return nn.BatchNorm(
                not train,
                momentum=0.9,
                scale_init=nn.initializers.constant(scale),
                axis_name=self.axis_name,
                name=f"{name}_norm",
            )(x)

        x = nn.relu(layer(x, "stem", 64, 7, stride=2))
        x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        for stage, blocks in enumerate(self.stages):
            for block in range(blocks):
                name, width = f"stage{stage}_block{block}", 64 * 2**stage
                stride = 2 if stage > 0 and block == 0 else 1
                if self.bottleneck:
                    *inner, last = (width, 1, 1), (width, 3, stride), (4 * width, 1, 1)
                else:
                    *inner, last = (width, 3, stride), (width, 3, 1)
                y = x
                for depth, shape in enumerate(inner):
                    y = nn.relu(layer(y, f"{name}_conv{depth}", *shape))
                # A zero scale starts each normalised block as the identity.
                y = layer(y, f"{name}_conv{len(inner)}", *last, scale=0.0)
                if y.shape != x.shape:
                    x = layer(x, f"{name}_skip", y.shape[-1], 1, stride)
                x = nn.relu(x + y)
        return x.mean(axis=(1, 2))


resnet18 = functools.partial(ResNet, (2, 2, 2, 2))
resnet34 = functools.partial(ResNet, (3, 4, 6, 3))
