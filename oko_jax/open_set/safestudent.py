"""SafeStudent (He et al., 2022): a slowly moving teacher sorts the pool by energy discrepancy."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from oko_jax.errors import require
from oko_jax.losses import cross_entropy
from oko_jax.open_set import losses
from oko_jax.open_set.head import OpenSetHead, Outputs
from oko_jax.open_set.method import OpenSetMethod, forward, make_views, pool, pool_sampler
from oko_jax.training import Batch, Pause, Task
from oko_jax.training.baselines import vanilla

_TEACHER_MEMORY, _TEACHER_UPDATES = 0.996, 10
_TEST_TEMPERATURE = 1.5
_MARGIN = 0.1


def safestudent(
    task: Task, *, normalise: bool = False, warm_up: float = 0.2, energy: float | None = None
) -> OpenSetMethod:
    """By default, its authors' thresholds and weights: percentiles of the batch, 0.3 and 0.05.

    `energy` gives a fixed threshold instead, with the weights 1 and 0.01 of CaliMatch's authors.
    """
    require(0 < warm_up < 1 < task.epochs, "safestudent needs 0 < warm_up < 1, and several epochs")
    alone = max(1, round(warm_up * task.epochs))
    seen_weight, unseen_weight = (0.3, 0.05) if energy is None else (1, 0.01)

    def loss(batch: Batch) -> jax.Array:
        *views, weak = make_views(
            batch, ("labelled", batch.inputs), ("strong", pool(batch)), ("weak", pool(batch))
        )
        teaching = batch.step >= batch.config.epoch_end(alone)
        labelled, strong = forward(batch, views)
        teacher = batch.observe(weak, batch.memory["teacher"]).logits
        scores = losses.energy_discrepancy(teacher)
        if energy is None:
            # Between equal scores, interpolation could round so that all of them pass.
            seen = scores > jnp.quantile(scores, 0.6, method="lower")
            unseen = scores < jnp.quantile(scores, 0.1, method="higher")
        else:
            seen, unseen = scores > energy, scores < energy - _MARGIN

        imitation = losses.pseudo_label(strong.logits, teacher)
        imitation += losses.divergence(jax.nn.softmax(teacher), strong.logits)
        uniform = jnp.full(teacher.shape, 1 / task.num_classes)
        largest = jnp.max(scores, where=unseen, initial=1e-12)
        weights = jnp.exp(1 - jnp.where(unseen, scores / largest, 1))
        flattening = weights * losses.divergence(uniform, strong.logits)
        unlabelled = seen_weight * losses.selected_mean(imitation, seen)
        unlabelled += unseen_weight * losses.selected_mean(flattening, unseen)
        return cross_entropy(labelled.logits, batch.labels).mean() + teaching * unlabelled

    def between_epochs(pause: Pause) -> Pause:
        memory, student = dict(pause.memory), pause.model.variables
        if pause.epoch > alone:
            if pause.epoch % max(1, task.epochs // _TEACHER_UPDATES) == 0:
                memory["teacher"] = jax.tree.map(_follow, memory["teacher"], student)
            return replace(pause, memory=memory)
        accuracy = np.float32(pause.validation_accuracy())
        if accuracy >= memory["accuracy"]:
            memory = {"teacher": student, "accuracy": accuracy}
        start = memory["teacher"] if pause.epoch == alone else student
        return replace(pause, memory=memory, model=replace(pause.model, variables=start))

    return OpenSetMethod(
        vanilla(task).sample,
        loss,
        OpenSetHead(task.num_classes, normalise),
        sample_unlabelled=pool_sampler(task.batch_size),
        remember=lambda pause: {
            "teacher": jax.tree.map(np.array, pause.model.variables),
            "accuracy": np.float32(0),
        },
        between_epochs=between_epochs,
        unknown=_unknown,
        threshold="log-otsu",
    )


def _follow(teacher: np.ndarray, student: np.ndarray) -> np.ndarray:
    return _TEACHER_MEMORY * teacher + (1 - _TEACHER_MEMORY) * student


def _unknown(outputs: Outputs) -> jax.Array:
    """Its logarithm is a negative multiple of the energy discrepancy."""
    return losses.doubt(outputs.logits / _TEST_TEMPERATURE)
