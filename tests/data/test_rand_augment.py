import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw

from experiments.benchmarks import pillow_views
from oko_jax.data.augment import Augmentation
from oko_jax.data.rand_augment import OPERATIONS, apply_operations, choose, cutout
from oko_jax.data.views import Views

KEY = jax.random.key(0)
LEVELS = [*range(-9, 0), *range(1, 10)]
BLENDS = ("brightness", "color", "contrast", "sharpness")
# FixMatch's Pillow truncated a blend, as we do. Newer ones round it.
PILLOW_ROUNDS = Image.blend(*(Image.new("L", (1, 1), n) for n in (0, 1)), 0.9).getpixel((0, 0))
apply = jax.jit(apply_operations)


def make_images(channels):
    """Noise over all levels, a dull and skewed image, one of two tones, and a flat one."""
    noise = np.random.default_rng(0).random((3, 27, 38, channels))
    images = [256 * noise[0], 40 + 120 * noise[1] ** 3, 90 + 9 * (noise[2] > 0.1), 0 * noise[0] + 7]
    return np.array(images).astype(np.uint8)


def in_pillow(image, *turns):
    picture = Image.fromarray(image.squeeze())
    for name, level in turns:
        picture = pillow_views.OPERATIONS[name](picture, level)
    return np.asarray(picture).reshape(image.shape)


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_matches_pillow(name, channels):
    images, levels = zip(*itertools.product(make_images(channels), LEVELS), strict=True)
    operations = np.full((len(levels), 1), OPERATIONS.index(name))
    found = np.asarray(apply(np.float32(images), operations, np.float32(levels)[:, None]))
    expected = [in_pillow(image, (name, v)) for image, v in zip(images, levels, strict=True)]
    errors = np.abs(found - expected)
    if name == "rotate" or name.startswith("shear"):  # a place may fall just between two pixels
        assert (errors > 0).mean(axis=(1, 2, 3)).max() < 0.06 and (errors > 0).mean() < 0.005
    elif name in BLENDS and PILLOW_ROUNDS:  # so it may be one level above, but not below
        assert errors.max() <= 1 and (found > expected).mean() < 0.05
    elif name in ("autocontrast", *BLENDS):
        assert errors.max() <= 1 and errors.mean() < 0.05
    else:
        assert_array_equal(found, expected)
    assert_array_equal(found, found.round().clip(0, 255))


def test_each_image_takes_its_own_operations_in_order():
    names = ("identity", "equalize", "solarize", "translate_x")
    paths, image = list(itertools.product(names, repeat=2)), make_images(3)[1]
    operations = np.array([[OPERATIONS.index(name) for name in path] for path in paths])
    found = apply(np.float32([image] * 16), operations, np.tile(np.float32([8, -5]), (16, 1)))
    assert_array_equal(found, [in_pillow(image, (a, 8), (b, -5)) for a, b in paths])


def test_an_accelerators_path_gives_the_same_images(monkeypatch):
    images, operations = np.float32([make_images(3)[1]] * 14), np.arange(14)[:, None]
    levels = np.full((14, 1), -7, np.float32)
    expected = apply(images, operations, levels)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    dense = jax.jit(lambda *arrays: apply_operations(*arrays)).lower(images, operations, levels)
    assert "stablehlo.while" not in dense.as_text()
    assert_allclose(dense.compile()(images, operations, levels), expected, atol=1)


def test_operations_levels_and_signs_are_uniform_and_independent():
    draws = np.random.default_rng(0).random((100_000, 2, 3), np.float32)
    operations, levels = map(np.ravel, jax.jit(choose)(draws))
    assert_allclose(np.bincount(operations) / 200_000, [15 / 28] + [1 / 28] * 13, rtol=0.05)
    for operation in range(1, 14):
        values, counts = np.unique(levels[operations == operation], return_counts=True)
        assert values.tolist() == LEVELS
        assert_allclose(counts / counts.sum(), 1 / 18, rtol=0.2)


@pytest.mark.parametrize("channels", [3, 1])
def test_cutout_matches_a_rectangle_in_pillow(channels):
    image = make_images(channels)[0, :24, :32]
    draws = np.float32([[0, 0], [0.1, 0.6], [0.52, 0.43], [0.999, 0.999]])
    found = jax.jit(cutout, static_argnums=2)(draws, np.stack([image] * 4), 0.5)
    for (y, x), holed in zip(draws * [24, 32], found, strict=True):
        top, left, picture = (
            int(max(0, y - 6)),
            int(max(0, x - 8)),
            Image.fromarray(image.squeeze()),
        )
        ImageDraw.Draw(picture).rectangle((left, top, left + 15, top + 11), (127,) * channels)
        assert_array_equal(np.squeeze(holed), picture)


def test_reflected_crops_match_numpy():
    image = make_images(3)[0, :7, :10]
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0)), mode="reflect")
    crops = [padded[y : y + 7, x : x + 10] for y in range(9) for x in range(9)]
    views = np.array(crops + [crop[:, ::-1] for crop in crops])
    found = jax.jit(Augmentation(True, 4, reflect=True))(KEY, np.stack([image] * 2000))
    matches = (np.asarray(found)[:, None] == views).all(axis=(2, 3, 4))
    assert (matches.sum(axis=1) == 1).all() and matches.any(axis=0).all()


def test_strong_views_are_distributed_like_the_benchmarks_peer():
    ramp = np.linspace(60, 200, 32)[:, None, None] + np.arange(32)[:, None] + [0, 10, -30]
    images, views = np.uint8([ramp] * 2000), Views(rand_augment=2, cutout=0.5)

    @jax.jit
    def strong(images):
        weak = Augmentation(True, 4, reflect=True)(KEY, images)
        return views.strengthen(views.draw(jax.random.key(1), weak), weak)

    ours = np.asarray(strong(images))
    theirs = pillow_views.strong_views(np.random.default_rng(0), images)
    for level in (0, 127):
        assert_allclose((ours == level).mean(), (theirs == level).mean(), rtol=0.15)
    assert np.abs(ours.mean(axis=0) - theirs.mean(axis=0)).mean() < 2.5
    assert np.abs(ours.std(axis=0) - theirs.std(axis=0)).mean() < 2.5


def test_strong_views_can_be_mirrored_and_features_corrupted():
    images, draws = np.float32(make_images(1)[:2]), np.float32([[0.4, 0, 0], [0.6, 0, 0]])
    mirrored = Views(strong_mirror=True).strengthen(draws, images)
    assert_array_equal(mirrored, [images[0, :, ::-1], images[1]])
    draws = np.float32([[0.2, 0.3], [0.9, 0.1]])
    assert_array_equal(
        Views(cutout=0.5).corrupt(draws, np.array([[1, 2], [3, 4]])), [[3, 2], [3, 2]]
    )
