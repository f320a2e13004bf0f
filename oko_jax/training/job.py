"""One training run as the host sees it: what it is given, and what a pause in it shows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from oko_jax.data import Examples
from oko_jax.errors import InputError
from oko_jax.training.model import Model
from oko_jax.wording import some

if TYPE_CHECKING:
    from oko_jax.training.checkpoints import Checkpoints

Memory = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Job:
    """`inputs` are [N, H, W, channels] pixels in 0-255, or [N, D] features.

    Attributes:
        unlabelled: more such inputs, for methods that learn from them.
        validation: held-out examples, for methods that read them and for `keep="best"`.
        pretrained: the encoder's variables to start from.
        checkpoints: where to save progress, and to continue from.
        on_progress: called now and then with the step and the loss.
        on_epoch: called after each epoch, the last included.
    """

    inputs: np.ndarray
    labels: np.ndarray
    seed: int = 0
    unlabelled: np.ndarray | None = None
    validation: Examples | None = None
    pretrained: Mapping[str, Any] | None = None
    checkpoints: "Checkpoints | None" = None
    on_progress: Callable[[int, float], None] = lambda step, loss: None
    on_epoch: "Callable[[Pause], None] | None" = None

    @property
    def pool(self) -> np.ndarray:
        if self.unlabelled is None:
            raise InputError("this method needs unlabelled inputs, and was given none")
        return self.unlabelled

    def check(self, class_names: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Refuse bad data, since JAX ignores an index out of range. Returns the class counts."""
        counts = _count_labels(self.inputs, self.labels, len(class_names))
        if not counts.all():
            raise InputError(f"class {some(np.array(class_names)[counts == 0])} has no examples")
        parts = {"input": self.inputs, "unlabelled input": self.unlabelled}
        if self.validation:
            _count_labels(self.validation.inputs, self.validation.labels, len(class_names))
            parts["validation input"] = self.validation.inputs
        for name, inputs in parts.items():
            if inputs is None:
                continue
            if not len(inputs):
                raise InputError(f"there are no {name}s: the array is empty")
            if inputs.shape[1:] != self.inputs.shape[1:]:
                raise InputError(
                    f"each {name} has the shape {inputs.shape[1:]}, "
                    f"but each labelled one has {self.inputs.shape[1:]}"
                )
            if inputs.dtype.kind == "f" and not (finite := np.isfinite(inputs)).all():
                raise InputError(f"{name} {np.argwhere(~finite)[0, 0]} holds NaN or infinity")
        return counts


@dataclass(frozen=True, eq=False)
class Pause:
    """Training as it stands, after `epoch` epochs."""

    job: Job
    epoch: int
    model: Model
    memory: Memory

    def validation_accuracy(self) -> float:
        """0 if nothing is held out."""
        if not (held := self.job.validation):
            return 0.0
        return float(np.mean(self.model.logits(held.inputs).argmax(axis=1) == held.labels))


def _count_labels(inputs: np.ndarray, labels: np.ndarray, num_classes: int) -> np.ndarray:
    if labels.shape != inputs.shape[:1] or labels.dtype.kind not in "iu":
        raise InputError(
            f"{len(inputs)} inputs need {len(inputs)} integer labels, "
            f"not {labels.dtype} of shape {labels.shape}"
        )
    if (bad := labels[(labels < 0) | (labels >= num_classes)]).size:
        raise InputError(f"the label {bad[0]} is outside 0..{num_classes - 1}")
    return np.bincount(labels.astype(int), minlength=num_classes)
