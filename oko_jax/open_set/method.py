"""What open-set methods share: their record, their samplers, and a pass over several views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax import sampling
from oko_jax.errors import require
from oko_jax.open_set import losses
from oko_jax.open_set.head import Outputs
from oko_jax.training import Batch, Method, Task
from oko_jax.training.devices import share_out
from oko_jax.training.job import Memory

View = Literal["labelled", "weak", "strong"]
Score = Literal["own", "energy", "distance", "neighbours"]
# A number, or Otsu's threshold of the unlabelled pool's scores or of their logarithms.
Threshold = float | Literal["otsu", "log-otsu"]
CONFIDENT = 0.95
WARM_UP = 0.04  # of the steps: the first four of the paper's hundred epochs


def scaled_logits(outputs: Outputs) -> jax.Array:
    return outputs.scaled


def classifier_doubt(outputs: Outputs) -> jax.Array:
    return losses.doubt(outputs.scaled)


def detector_doubt(outputs: Outputs) -> jax.Array:
    return losses.unknown_score(outputs.scaled, outputs.scaled_detector)


@dataclass(frozen=True)
class OpenSetMethod(Method):
    """A method whose head gives `Outputs`, and that can tell inputs of unknown classes.

    Attributes:
        unknown: the method's own [N] scores in [0, 1], higher for an unknown class.
        threshold: scores above it are flagged.
        score: the score to report; any but "own" replaces the two above.
        gate: bool [N], which inputs pass for known in training, if not all of them.
        reads_validation: whether held-out labels shape its training.
    """

    predict: Callable[[Any], jax.Array] = scaled_logits
    unknown: Callable[[Outputs], jax.Array] = classifier_doubt
    threshold: Threshold = 1 - CONFIDENT
    score: Score = "own"
    gate: Callable[[Outputs], jax.Array] | None = None
    reads_validation: bool = False

    @classmethod
    def of(cls, method: Method, score: Score = "own") -> "OpenSetMethod":
        """`method` itself, or a method for labelled data alone with that `score`."""
        if isinstance(method, cls):
            return method
        return cls(**vars(method), unknown=partial(_doubt_of, method.predict), score=score)


def _doubt_of(predict: Callable[[Any], jax.Array], outputs: Any) -> jax.Array:
    return losses.doubt(predict(outputs))


def pool_sampler(everything: int = 0, kept: int = 0) -> Callable[..., jax.Array]:
    """Draws that many rows from shuffled epochs of the pool, then from `memory["kept"]`.

    If nothing is kept, any rows stand in, and `is_kept` says so.
    """

    def sample(key: jax.Array, step: jax.Array, size: int, memory: Memory) -> jax.Array:
        masks = [(everything, jnp.ones(size, bool))] * bool(everything)
        if kept:
            masks.append((kept, memory["kept"] | ~memory["kept"].any()))
        parts: list[jax.Array] = []
        for count, mask in masks:
            (rows,) = jnp.nonzero(mask, size=size)
            index = sampling.ClassIndex(rows, jnp.zeros(1), mask.sum()[None])
            parts.append(sampling.shuffled(jax.random.fold_in(key, len(parts)), index, count, step))
        return jnp.concatenate(parts)

    return sample


def pool(batch: Batch) -> jax.Array:
    assert batch.unlabelled is not None
    return batch.unlabelled.inputs


def pool_rows(batch: Batch) -> jax.Array:
    assert batch.unlabelled is not None
    return batch.unlabelled.rows


def is_kept(batch: Batch) -> jax.Array:
    return batch.memory["kept"][pool_rows(batch)]


def has_passed(share: float, task: Task) -> Callable[[Batch], jax.Array]:
    """Whether a batch comes after that share of the steps."""
    require(0 <= share <= 1, f"warm_up is a share of the steps, from 0 to 1: {share}")
    return lambda batch: batch.step >= round(share * task.steps)


def make_views(batch: Batch, *parts: tuple[View, jax.Array]) -> list[jax.Array]:
    """A fresh view of each part's inputs."""
    augmentation, views = batch.config.augmentation, batch.config.views
    sizes = [len(inputs) for _, inputs in parts]
    keys = jax.random.split(batch.augment_key, 1 + len(parts))
    shares = np.repeat([views.weak if view == "weak" else 1.0 for view, _ in parts], sizes)
    draws = augmentation.draw(keys[0], sum(sizes)) * shares[:, None]
    joined = share_out(augmentation.apply, draws, jnp.concatenate([x for _, x in parts]))

    def finish(key: jax.Array, view: View, inputs: jax.Array) -> jax.Array:
        if view != "strong":
            return inputs
        if inputs.ndim == 2:
            return views.corrupt(views.draw(key, inputs), inputs)
        return share_out(views.strengthen, views.draw(key, inputs), inputs)

    return list(map(finish, keys[1:], [view for view, _ in parts], _split(joined, sizes)))


def forward(
    batch: Batch, trained: Sequence[jax.Array], watched: Sequence[jax.Array] = ()
) -> list[Outputs]:
    """The outputs for each view, those of the `watched` ones last and with no gradient."""

    def run(apply: Callable[[jax.Array], Any], views: Sequence[jax.Array]) -> list[Outputs]:
        return _split(apply(jnp.concatenate(views)), [len(v) for v in views]) if views else []

    def train(inputs: jax.Array) -> Outputs:
        return batch.head(batch.features(inputs))

    # Batch statistics tie all the views together. Without them, watching needs no backward pass.
    if "batch_stats" not in batch.network.variables:
        return run(train, trained) + run(batch.observe, watched)
    outputs = run(train, [*trained, *watched])
    return outputs[: len(trained)] + jax.lax.stop_gradient(outputs[len(trained) :])


def three_views(batch: Batch) -> list[Outputs]:
    """FixMatch's: the labelled one, a strong one, and a weak one with no gradient."""
    labelled, strong, weak = make_views(
        batch, ("labelled", batch.inputs), ("strong", pool(batch)), ("weak", pool(batch))
    )
    return forward(batch, [labelled, strong], [weak])


def _split(tree: Any, sizes: Sequence[int]) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    pieces = (jnp.split(leaf, np.cumsum(sizes)[:-1]) for leaf in leaves)
    return [jax.tree.unflatten(structure, part) for part in zip(*pieces, strict=True)]
