import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from scipy import ndimage

from oko_jax import OkoClassifier
from oko_jax.errors import InputError
from oko_jax.models.pretrained import load_backbone
from oko_jax.training.model import evaluate

RNG = np.random.default_rng(0)
LABELS = np.arange(24) % 2
IMAGES = (RNG.integers(80, size=(24, 8, 8, 3)) + 150 * np.eye(3)[LABELS, None, None]).astype("u1")


def timm_tensors():
    """A ResNet with a single basic block, under timm's names."""
    tensors = {"fc.weight": np.zeros((10, 64)), "bn1.num_batches_tracked": np.zeros(1)}
    for prefix, n, shape in (("", 1, (3, 7, 7)), *(("layer1.0.", n, (64, 3, 3)) for n in (1, 2))):
        tensors[f"{prefix}conv{n}.weight"] = RNG.normal(size=(64, *shape)) / np.sqrt(np.prod(shape))
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{prefix}bn{n}.{part}"] = RNG.uniform(0.1, 1, 64)
    return {name: array.astype(np.float32) for name, array in tensors.items()}


TENSORS = timm_tensors()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "weights").mkdir()
    save_file(TENSORS, tmp_path / "weights" / "model.safetensors")
    return tmp_path / "weights"


def test_features_follow_pytorchs_conventions(folder):
    def layer(x, prefix, n):
        kernel = TENSORS[f"{prefix}conv{n}.weight"]
        pad = kernel.shape[-1] // 2
        padded = np.pad(x, ((pad, pad), (pad, pad), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], (0, 1))
        norm = {p: TENSORS[f"{prefix}bn{n}.{p}"] for p in ("running_mean", "running_var")}
        x = np.einsum("hwcij,ocij->hwo", windows, kernel) - norm["running_mean"]
        x *= TENSORS[f"{prefix}bn{n}.weight"] / np.sqrt(norm["running_var"] + 1e-5)
        return x + TENSORS[f"{prefix}bn{n}.bias"]

    x = (IMAGES[0] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = layer(x, "", 1)[::2, ::2].clip(min=0)
    x = ndimage.maximum_filter(x, (3, 3, 1), mode="constant")[::2, ::2]
    x = (x + layer(layer(x, "layer1.0.", 1).clip(min=0), "layer1.0.", 2)).clip(min=0)
    found = evaluate(*load_backbone(str(folder), side=8), IMAGES[:1])
    assert_allclose(found[0], x.mean(axis=(0, 1)), atol=1e-4)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_model_holds_its_backbone(folder, tmp_path, fine_tune):
    settings = {"steps": 30, "batch_size": 8, "learning_rate": 0.003}
    options = {"image_size": 8, "folds": 2, "fine_tune": fine_tune, "settings": settings}
    classifier = OkoClassifier(backbone=folder, **options).fit(IMAGES, LABELS)
    assert classifier.score(IMAGES, LABELS) == 1
    if fine_tune:
        tuned = classifier.ensemble_.members[0].model.variables
        start = classifier.ensemble_.design.backbone_variables
        kernels = (
            v["resnet"]["stem"]["kernel"] for v in (tuned["params"]["encoder"], start["params"])
        )
        assert 0 < np.abs(np.subtract(*kernels)).max() < 0.1
        kept = tuned["batch_stats"]["encoder"]["resnet"]["stem_norm"]["mean"]
        assert_array_equal(kept, TENSORS["bn1.running_mean"])
    classifier.save(tmp_path / "model")
    (folder / "model.safetensors").unlink()
    loaded = OkoClassifier.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(IMAGES), classifier.predict_proba(IMAGES))


def test_other_files_are_refused(folder):
    save_file(TENSORS | {"layer1.0.se.weight": np.zeros(1)}, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"also holds layer1\.0\.se"):
        load_backbone(str(folder))
    (folder / "model.safetensors").write_text("cut")
    with pytest.raises(InputError, match="not a readable safetensors"):
        load_backbone(str(folder))


def test_without_the_hub_the_error_names_the_way_to_train_from_scratch(tmp_path):
    np.savez(tmp_path / "photos.npz", x_train=IMAGES, y_train=LABELS)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = subprocess.run(
            [sys.executable, "-m", "oko_jax", "train", "photos.npz", "--out", "model"],
            env=os.environ | {"HF_ENDPOINT": hub, "HF_HUB_CACHE": str(tmp_path / "cache")},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 2 and "--model cnn" in done.stderr
    assert "Traceback" not in done.stderr
