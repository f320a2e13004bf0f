"""TFDS's own builders, pointed at a server on this machine that serves tiny made-up files."""

import gzip
import shutil
import socket
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from oko_jax.data import load_dataset, load_test_set, tfds_sets
from oko_jax.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 28, 28, 1), np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 10


@pytest.fixture
def tfds(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "prepared"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    module = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(module.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(
        module.core.constants, "DATA_DIR", str(tmp_path / "prepared"), raising=False
    )
    return module


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def mnist(tfds, server, tmp_path, monkeypatch):
    from tensorflow_datasets.image_classification import mnist

    for split, rows in (("train", 30), ("t10k", 10)):
        files = {"images-idx3": bytes(16) + IMAGES[:rows].tobytes()}
        files["labels-idx1"] = bytes(8) + LABELS[:rows].tobytes()
        for kind, content in files.items():
            (tmp_path / "served" / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(content))
    monkeypatch.setattr(mnist.MNIST, "URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", 30)
    monkeypatch.setattr(mnist, "_TEST_EXAMPLES", 10)
    return mnist.MNIST


def pairs(images, labels):
    return sorted(zip(map(bytes, images), labels.tolist(), strict=True))


def test_a_set_is_prepared_and_then_loads_offline(mnist, server):
    dataset = load_dataset("mnist")
    assert dataset.class_names == tuple("0123456789")
    assert pairs(dataset.train.inputs, dataset.train.labels) == pairs(IMAGES, LABELS)
    assert pairs(dataset.test.inputs, dataset.test.labels) == pairs(IMAGES[:10], LABELS[:10])
    server.shutdown()
    server.server_close()
    assert (load_dataset("mnist").train.inputs == dataset.train.inputs).all()


def test_a_copy_in_another_format_is_left_alone(tfds, mnist):
    tfds.builder("mnist").download_and_prepare(file_format="tfrecord")
    assert len(load_dataset("mnist").train) == 30
    assert tfds.builder("mnist").info.file_format.value == "tfrecord"


def test_a_config_with_only_a_test_split(tfds, server, tmp_path, monkeypatch):
    from tensorflow_datasets.image_classification import cifar10_corrupted as module

    severities = np.repeat(np.arange(1, 6, dtype=np.uint8), 10)
    (folder := tmp_path / "CIFAR-10-C").mkdir()
    np.save(folder / "fog.npy", np.broadcast_to(severities[:, None, None, None], (50, 32, 32, 3)))
    np.save(folder / "labels.npy", np.arange(50) % 10)
    shutil.make_archive(str(tmp_path / "served" / "c"), "tar", tmp_path, folder.name)
    url = f"http://127.0.0.1:{server.server_port}/c.tar"
    monkeypatch.setattr(module, "_DOWNLOAD_URL", url)
    monkeypatch.setattr(module.Cifar10Corrupted, "URL", url, raising=False)
    test = load_test_set("cifar10_corrupted/fog_3", list("abcdefghij"))
    assert test.inputs.shape == (10, 32, 32, 3) and (test.inputs == 3).all()
    assert sorted(test.labels) == [*range(10)]
    with pytest.raises(InputError, match="only a test split"):
        load_dataset("cifar10_corrupted/fog_3")


@pytest.mark.parametrize("listens", [False, True], ids=["refused", "silent"])
def test_offline_says_what_to_do(mnist, monkeypatch, listens):
    monkeypatch.setattr(tfds_sets, "_PROBE_SECONDS", 0.2)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        monkeypatch.setattr(mnist, "URL", f"http://127.0.0.1:{dead.getsockname()[1]}/")
        with pytest.raises(InputError, match=r"cannot download mnist.*TFDS_DATA_DIR"):
            load_dataset("mnist")


def test_wrong_names(tfds):
    with pytest.raises(InputError, match="did you mean fashion_mnist"):
        load_dataset("fashon_mnist")
    with pytest.raises(InputError, match="fog_9"):
        load_dataset("cifar10_corrupted/fog_9")
    with pytest.raises(InputError, match=r"^data/missing\.npz does not exist"):
        load_dataset("data/missing.npz")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError, match=r"pip install .*\[tfds\]"):
        load_dataset("mnist")
