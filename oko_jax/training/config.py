"""Everything about a training run except its method, data and seed."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from oko_jax.data.augment import Augmentation
from oko_jax.data.views import Views
from oko_jax.errors import InputError
from oko_jax.training.settings import convert


@dataclass(frozen=True)
class Config:
    model: Literal["cnn", "resnet18", "resnet34", "wrn28-2", "mlp", "linear"] = "cnn"
    batch_norm: bool = False
    dropout: float = 0.0
    noise: float = 0.0  # on the scaled inputs of mlp and linear
    steps: int = 1000
    epochs: int = 1  # equal parts of the steps, between which methods may look at their data
    keep: Literal["last", "best"] = "last"  # the weights of that epoch, by validation accuracy
    batch_size: int = 64  # examples a step, or sets for `oko`
    batch_scale: int = 1  # multiplies whatever batch size a recipe gives
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = 1e-3
    warmup: float = 0.05  # share of the steps; a cosine to zero follows
    drop_at: float = 0.0  # in place of the cosine, the rate falls to a fifth at this share
    weight_decay: float = 0.0  # decoupled, as in AdamW
    l2: float = 0.0  # adds l2 / 2 times the squared weights to the loss
    clip: float = 0.0  # bound on each gradient element; 0 for none
    input_mean: tuple[float, ...] = ()  # for each channel; empty to take the training data's
    input_std: tuple[float, ...] = ()
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"  # auto: bfloat16 on accelerators
    augmentation: Augmentation = field(default_factory=Augmentation)
    views: Views = field(default_factory=Views)

    def __post_init__(self) -> None:
        for name, value in self.settings().items():
            positive = name in (
                "steps",
                "epochs",
                "batch_size",
                "batch_scale",
                "learning_rate",
                "weak",
            )
            if isinstance(value, int | float) and not (value > 0 if positive else value >= 0):
                raise InputError(f"{name} must be {'above' if positive else 'at least'} 0: {value}")
            if name in ("warmup", "drop_at", "dropout", "cutout") and value >= 1:
                raise InputError(f"{name} is a share, and must be below 1: {value}")
        if self.steps * self.batch_size * self.batch_scale >= 2**31:
            raise InputError("steps times batch_size must be below 2,147,483,648")

    def settings(self) -> dict[str, Any]:
        """Every setting by name, those of the augmentation and the views included."""
        values = asdict(self)
        augmentation, views = values.pop("augmentation"), values.pop("views")
        return values | augmentation | views

    def epochs_done(self, step: int) -> int:
        return step * self.epochs // self.steps

    def epoch_end(self, epoch: int) -> int:
        """The number of steps in the first `epoch` epochs."""
        return -(-epoch * self.steps // self.epochs)

    def override(self, **settings: Any) -> "Config":
        """A copy with some of `settings()` changed. Values may be text from a command line."""

        def changes(part: Any) -> dict[str, Any]:
            return {
                f.name: convert(f.name, settings[f.name], f.type)
                for f in fields(part)
                if f.name in settings
            }

        if unknown := settings.keys() - self.settings().keys():
            raise InputError(f"no setting is called {min(unknown)!r}")
        augmentation = replace(self.augmentation, **changes(self.augmentation))
        views = replace(self.views, **changes(self.views))
        return replace(self, **changes(self), augmentation=augmentation, views=views)
