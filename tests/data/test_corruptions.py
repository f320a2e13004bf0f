import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oko_jax.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from oko_jax.errors import InputError


def random_images(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("kind", CORRUPTIONS)
@pytest.mark.parametrize("shape", [(60, 8, 8, 1), (10, 32, 20, 3)])
def test_damage_grows_with_severity(kind, shape):
    images = random_images(shape)
    corrupted = [corrupt(images, severity, [kind]) for severity in SEVERITIES]
    damage = [np.abs(copy.astype(int) - images).mean() for copy in corrupted]
    assert (np.diff(damage, prepend=0) > 0).all()
    assert corrupted[0].dtype == np.uint8
    assert_array_equal(images, random_images(shape))


def test_images_take_the_kinds_in_turn_and_do_not_bleed_into_each_other():
    images = np.zeros((4, 8, 8, 3), np.uint8)
    images[2, ..., 0] = 200
    corrupted = corrupt(images, 2, ["blur", "haze"])
    assert_array_equal(corrupted[::2], images[::2])
    assert_array_equal(corrupted[1::2], 51)


def test_the_seed_fixes_the_result():
    images = random_images((3, 8, 8, 1))
    assert_array_equal(corrupt(images, 3, seed=1), corrupt(images, 3, seed=1))
    assert (corrupt(images, 3, seed=1) != corrupt(images, 3, seed=2)).any()


def test_bad_input_names_its_cause():
    images = random_images((2, 8, 8, 1))
    with pytest.raises(InputError, match="severity"):
        corrupt(images, 6)
    with pytest.raises(InputError, match="fog"):
        corrupt(images, 1, ["fog"])
    with pytest.raises(InputError, match="uint8 images"):
        corrupt(images / 255, 1)
