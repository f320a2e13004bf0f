import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from oko_jax.data import load_dataset
from oko_jax.errors import InputError
from oko_jax.training import RECIPES, Config, make_config
from oko_jax.training.step import make_optimizer


def test_the_paper_recipe_for_ten_shot_mnist():
    config = make_config("paper", np.zeros((1, 28, 28, 1)), 10, 100, "data/mnist.npz")
    assert config == Config(
        steps=800,
        optimizer="sgd",
        learning_rate=0.001,
        warmup=0.2,
        l2=0.001,
        clip=1,
        input_mean=(0,),
        input_std=(1,),
        dtype="float32",
    )


def test_the_paper_recipe_for_cifar100():
    config = make_config("paper", np.zeros((1, 32, 32, 3)), 100, 5000, "cifar100")
    assert (config.model, config.batch_norm, config.steps) == ("resnet34", False, 4000)
    assert config.augmentation.crop == 4 and config.augmentation.mirror
    assert_allclose(config.input_mean[0], 255 * 0.5071)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("name", "channels"), [("mnist", 1), ("svhn_cropped", 3), ("fashion-mnist/my_scans", 3)]
)
def test_what_may_be_digits_is_never_mirrored(recipe, name, channels):
    assert not make_config(
        recipe, np.zeros((1, 32, 32, channels)), 10, 500, name
    ).augmentation.mirror


def test_sgd_clips_each_element_and_uses_nesterov_momentum():
    optimizer = make_optimizer(Config(optimizer="sgd", clip=1, warmup=0, learning_rate=0.1))
    params = {"w": jnp.zeros(2)}
    updates, _ = optimizer.update({"w": np.array([50, 0.5])}, optimizer.init(params), params)
    assert_allclose(updates["w"], [-0.19, -0.095], 1e-6)


@pytest.mark.parametrize(
    "change", [{"steps": "0"}, {"learning_rate": "nan"}, {"dropout": 1}, {"model": "vit"}]
)
def test_bad_overrides_are_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        Config().override(**change)


def test_handwriting_is_warped_more_than_solid_objects():
    digits = load_dataset("digits").train.inputs
    enlarged = digits.repeat(2, axis=1).repeat(2, axis=2)
    on_paper = 255 - np.pad(enlarged, ((0, 0), (6, 6), (6, 6), (0, 0)))
    discs = 200 * (np.hypot(*np.mgrid[-14:14, -14:14]) < 9)[None, ..., None]
    texture = np.random.default_rng(0).integers(256, size=(9, 28, 28, 1))
    configs = (make_config("modern", x, 10, 100) for x in (digits, on_paper, discs, texture))
    assert [config.augmentation.elastic > 0 for config in configs] == [True, True, False, False]
