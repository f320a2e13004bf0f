"""Which network to train, and how, for the data at hand."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, get_args, get_type_hints

import flax.linen as nn

from oko_jax import open_set
from oko_jax.data import Dataset
from oko_jax.errors import InputError
from oko_jax.models import pretrained
from oko_jax.open_set.recipes import method_settings, with_pool
from oko_jax.training import METHODS, Config, MethodChoice, choose_method, make_config
from oko_jax.training.model import frozen
from oko_jax.training.recipes import features_config, fine_tuning_config
from oko_jax.training.settings import check_known

ALL_METHODS = {**METHODS, **open_set.METHODS}
MODELS = ("auto", "pretrained", *get_args(get_type_hints(Config)["model"]))
# Grey images up to this side are glyphs or thumbnails, which a small network learns better.
_SMALL_SIDE = 64
# Thumbnails enlarged further give a backbone worse features, at a higher cost.
_MOST_ENLARGEMENT = 5


@dataclass(frozen=True, eq=False)
class Design:
    """A frozen `backbone` makes the features that are trained on; a tuned one is the encoder."""

    method_spec: str
    method: MethodChoice
    config: Config
    own_encoder: nn.Module | None = None
    backbone: pretrained.Backbone | None = None
    backbone_variables: dict[str, Any] = field(default_factory=dict)
    fine_tune: bool = False

    @property
    def frozen_backbone(self) -> pretrained.Backbone | None:
        return None if self.fine_tune else self.backbone

    @property
    def encoder(self) -> nn.Module | None:
        return self.backbone if self.fine_tune else self.own_encoder

    @property
    def default_folds(self) -> int:
        """More folds make each network more like their average, and linear ones cost little."""
        return 10 if self.config.model == "linear" and self.encoder is None else 5

    def describe(self) -> str:
        if self.backbone:
            depth = 2 + (3 if self.backbone.bottleneck else 2) * sum(self.backbone.stages)
            use = "fine-tuned" if self.fine_tune else f"frozen, under a {self.config.model} model"
            network = f"a pretrained ResNet-{depth} at {self.backbone.side} pixels, {use}"
        else:
            network = type(self.own_encoder).__name__ if self.own_encoder else self.config.model
        changes = [name for name, value in vars(self.config.augmentation).items() if value]
        augmented = f"augmentation: {', '.join(changes)}" if changes else "no augmentation"
        return f"{network}; {self.method_spec}, {self.config.steps:,} steps; {augmented}"


def image_side(model: str, image_size: int | None) -> int:
    """The side that larger images are reduced to, which must be known before they are decoded."""
    if image_size is not None and not (isinstance(image_size, Integral) and image_size > 0):
        raise InputError(f"the image size must be a positive whole number, not {image_size!r}")
    return image_size or (pretrained.SIDE if model in ("auto", "pretrained") else _SMALL_SIDE)


def name_method(method: str, has_pool: bool) -> str:
    return method if method != "auto" else "calimatch-plus" if has_pool else "oko-pooled"


def check_choices(method: str, model: str, settings: Mapping[str, Any], has_pool: bool) -> None:
    """Refuse the mistakes that show without any data."""
    name = method.partition("@")[0]
    if not has_pool and name in open_set.METHODS.keys() - {"supervised"}:
        raise InputError(f"{name} learns from unlabelled data; give some with --unlabelled")
    if model not in MODELS:
        raise InputError(f"no model is called {model!r}; choose from {', '.join(MODELS)}")
    choice = choose_method(name_method(method, has_pool), settings, ALL_METHODS)
    check_known(settings, [*choice.settings, *Config().settings()])


def choose_design(
    dataset: Dataset,
    *,
    method: str,
    model: str,
    backbone: str | None,
    fine_tune: bool,
    encoder: nn.Module | None,
    image_size: int | None,
    settings: Mapping[str, Any],
    has_pool: bool,
) -> Design:
    check_choices(method, model, settings, has_pool)
    method = name_method(method, has_pool)
    inputs, size = dataset.train.inputs, len(dataset.train)
    shape = inputs.shape[1:]

    def finished(config: Config) -> tuple[MethodChoice, Config]:
        if has_pool and method.partition("@")[0] not in METHODS:
            config = with_pool(config, size)
        own = method_settings("modern", method, config, dataset.name)
        choice = choose_method(method, {**own, **settings}, ALL_METHODS)
        return choice, config.override(**choice.config_changes)

    asked = model == "pretrained" or backbone is not None or fine_tune
    if asked and (encoder or model not in ("auto", "pretrained")):
        raise InputError("a pretrained backbone cannot be combined with another model or encoder")
    usable = len(shape) == 3 and shape[2] in (1, 3)
    if asked and not usable:
        raise InputError(f"a pretrained backbone needs grey or RGB images, not rows of {shape}")
    photographs = usable and (shape[2] == 3 or min(shape[:2]) > _SMALL_SIDE)
    if asked or (photographs and model == "auto" and encoder is None):
        side = image_size or min(pretrained.SIDE, _MOST_ENLARGEMENT * max(*shape[:2], 32))
        network, variables = pretrained.load_backbone(backbone or "resnet18", side)
        if fine_tune:
            config = fine_tuning_config(size, dataset.name)
        else:
            config = features_config(network.width, size, "linear")
        choice, config = finished(config)
        if not fine_tune and any(vars(config.augmentation).values()):
            raise InputError("frozen features are computed once; augmentation needs --fine-tune")
        return Design(method, choice, config, None, network, variables, fine_tune)

    config = make_config("modern", inputs, dataset.num_classes, size, dataset.name)
    if model == "linear" and len(shape) == 1:  # the MLP's weight decay would flatten it
        config = config.override(weight_decay=features_config(shape[0], size, model).weight_decay)
    if model != "auto":
        config = config.override(model=model, batch_norm=model.startswith("resnet"))
    return Design(method, *finished(config), None if encoder is None else frozen(encoder))
