"""The weak and strong views of unlabelled inputs, which semi-supervised methods compare."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from oko_jax.data.rand_augment import cutout, rand_augment


@dataclass(frozen=True)
class Views:
    """A weak view is the labelled examples' augmentation, milder. A strong one adds to it."""

    weak: float = 1.0  # the weak view's share of every augmentation limit
    rand_augment: int = 0  # operations drawn for a strong view
    cutout: float = 0.0  # as a share of the side; of features, its square is the share replaced
    strong_mirror: bool = False  # mirror strong views even if no others are

    def draw(self, key: jax.Array, inputs: jax.Array) -> jax.Array:
        """A row of random numbers for each input, which devices can share out with the inputs."""
        width = 3 + 3 * self.rand_augment if inputs.ndim == 4 else inputs.shape[1]
        return jax.random.uniform(key, (len(inputs), width))

    def strengthen(self, draws: jax.Array, images: jax.Array) -> jax.Array:
        """Turn augmented images into strong views."""
        if self.strong_mirror:
            images = jnp.where(draws[:, :1, None, None] < 0.5, images[:, :, ::-1], images)
        if self.rand_augment:
            images = rand_augment(draws[:, 3:].reshape(len(images), -1, 3), images)
        return cutout(draws[:, 1:3], images, self.cutout) if self.cutout else images

    def corrupt(self, draws: jax.Array, features: jax.Array) -> jax.Array:
        """Strong views of [N, D] features: some take the value in the row before."""
        return jnp.where(draws < self.cutout**2, jnp.roll(features, 1, axis=0), features)
