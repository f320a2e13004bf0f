import jax
import numpy as np
from numpy.testing import assert_allclose

from oko_jax.data.augment import Augmentation

KEY = jax.random.key(0)
IMAGE = np.random.default_rng(0).integers(256, size=(9, 12, 3)).astype(np.uint8)


def augmented(image, count, **changes):
    return np.asarray(jax.jit(Augmentation(**changes))(KEY, np.stack([image] * count)))


def test_crops_and_mirrors_are_exact_and_drawn_for_each_image():
    padded = np.pad(IMAGE, ((1, 1), (1, 1), (0, 0)), mode="edge")
    crops = [padded[y : y + 9, x : x + 12] for y in range(3) for x in range(3)]
    views = np.array(crops + [crop[:, ::-1] for crop in crops])
    matches = (augmented(IMAGE, 900, crop=1, mirror=True)[:, None] == views).all(axis=(2, 3, 4))
    assert (matches.sum(axis=1) == 1).all()
    assert_allclose(matches.mean(axis=0), 1 / 18, atol=0.025)


def test_rotation_turns_about_the_middle_up_to_its_limit():
    image = np.zeros((21, 21, 1), np.uint8)
    image[10, 18] = 255
    turned = augmented(image, 200, rotate=30)[..., 0]
    y, x = (
        (turned * axis).sum(axis=(1, 2)) / turned.sum(axis=(1, 2))
        for axis in np.mgrid[-10:11, -10:11]
    )
    assert_allclose(np.hypot(y, x), 8, atol=0.2)
    assert 28 < np.abs(np.degrees(np.arctan2(y, x))).max() < 31


def test_warps_never_mirror_and_stay_in_range():
    ramp = np.broadcast_to(np.linspace(0, 255, 28)[None, :, None], (28, 28, 1))
    warps = {"shift": 0.1, "rotate": 20, "zoom": 0.3, "shear": 0.3, "elastic": 0.1, "gamma": 0.5}
    warped = augmented(ramp, 100, **warps, bend=0.05, stroke=1)
    assert warped.min() >= 0 and warped.max() <= 255.01 and warped.std(axis=0).mean() > 10
    assert (warped[:, :, :7].mean(axis=(1, 2)) < warped[:, :, -7:].mean(axis=(1, 2))).all()


def test_strokes_thicken_and_thin_by_up_to_a_pixel():
    bar = np.zeros((12, 12, 1), np.uint8)
    bar[:, 4:8] = 255
    widths = augmented(bar, 200, stroke=1).sum(axis=(1, 2, 3)) / (12 * 255)
    assert_allclose([widths.min(), widths.max()], [2, 6], atol=0.1)
