"""Settings for learning from an unlabelled pool: CaliMatch's paper's, and modern ones."""

from typing import Any

from oko_jax.data.augment import Augmentation
from oko_jax.data.views import Views
from oko_jax.errors import require
from oko_jax.training import RECIPES, Config
from oko_jax.training import make_config as make_labelled_config
from oko_jax.training.recipes import recognise

_EPOCHS = 10
_FEWEST_STEPS = 1000
# CaliMatch's authors chose these for each data set. SVHN's are the method's defaults.
_PUBLISHED = {
    "cifar10": {"normalise": True, "detector_weight": 0.1, "detector_calibration": 0.1},
    "cifar100": {"normalise": True, "detector_weight": 0.1, "detector_calibration": 0.0005},
    "tiny_imagenet": {"normalise": True, "detector_weight": 1.0, "detector_calibration": 0.001},
}
# Handwriting's neighbours are rarely wrong, and its warps are a strong view already.
_HANDWRITING = {
    "vote": 3.0,
    "confident": 0.8,
    "labelled_share": 0.5,
    "targets": "own",
    "rand_augment": 0,
    "cutout": 0.0,
}
# With no augmentation, the network has little to add to its neighbours, and overfits its labels.
_FEATURES = {"vote": 3.0, "labelled_loss": "oko"}


def make_config(
    recipe: str, inputs: Any, num_classes: int, size: int, dataset_name: str = ""
) -> Config:
    """The recipe's settings for `size` labelled examples like `inputs`, the same for any method."""
    require(recipe in RECIPES, f"no recipe is called {recipe!r}; choose from {', '.join(RECIPES)}")
    if recipe == "modern":
        return with_pool(
            make_labelled_config(recipe, inputs, num_classes, size, dataset_name), size
        )
    require(len(inputs.shape) == 4, "the paper's recipe is for images; use the modern one")
    known = recognise(dataset_name)
    mirror = known in ("fashion_mnist", *_PUBLISHED)
    return Config(
        model="wrn28-2",
        steps=500_000,
        epochs=100,
        keep="best",
        batch_size=50,
        learning_rate=3e-3,
        warmup=0.0,
        drop_at=0.8,
        dtype="float32",
        augmentation=Augmentation(mirror=mirror, crop=4, reflect=True),
        views=Views(rand_augment=2, cutout=0.5, strong_mirror=known == "svhn"),
    )


def with_pool(config: Config, size: int) -> Config:
    """Adapt a config for `size` labelled examples alone."""
    steps, changes = config.steps, config.augmentation
    if changes.stroke:  # handwriting's many steps are for want of data, which the pool supplies
        steps = max(_FEWEST_STEPS, round(30 * size // config.batch_size, -2))
    elif changes.shift and not changes.elastic:
        steps = max(_FEWEST_STEPS, steps)
    operations = 2 * (changes != Augmentation())
    return config.override(
        steps=steps, epochs=_EPOCHS, weak=0.3, rand_augment=operations, cutout=0.4
    )


def method_settings(recipe: str, method: str, config: Config, dataset_name: str) -> dict[str, Any]:
    """What the recipe that gave `config` sets for one method alone."""
    name = method.partition("@")[0]
    if name == "calimatch-plus" and config.augmentation.elastic:
        return _HANDWRITING
    if name == "calimatch-plus" and config.augmentation == Augmentation():
        return _FEATURES
    if recipe == "paper" and name == "mtc":
        return {"epochs": 1000}  # its rounds are of 500 steps
    published = _PUBLISHED if recipe == "paper" and name == "calimatch" else {}
    return published.get(recognise(dataset_name) or "", {})
