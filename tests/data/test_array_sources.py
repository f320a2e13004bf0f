import gzip
import subprocess
import sys

import numpy as np
import pytest

from oko_jax.data import (
    Examples,
    InputForm,
    encode_labels,
    fingerprint,
    iter_inputs,
    load_dataset,
    load_inputs,
    load_test_set,
    streaming,
)
from oko_jax.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 9, 7, 3), np.uint8)
LABELS = np.arange(40) % 4


@pytest.fixture
def npz(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "a.npz", **{"x_train": IMAGES, "y_train": LABELS, **arrays})
        return tmp_path / "a.npz"

    return save


def write_idx(path, array):
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    content += array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    ours, theirs = load_dataset("digits").train, load_digits()
    assert ours.inputs.dtype == np.uint8 and ours.labels.dtype == np.int32
    np.testing.assert_allclose(ours.inputs[..., 0], theirs.images * 255 / 16, atol=0.5)
    assert (ours.labels == theirs.target).all()


def test_loading_imports_no_heavy_library():
    code = (
        "import sys; from oko_jax.data import load_dataset; load_dataset('digits');"
        "assert not {'jax', 'sklearn', 'tensorflow_datasets', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_mnist(real_data):
    mnist = load_dataset(real_data / "mnist.npz")
    assert mnist.train.inputs.shape == (60000, 28, 28, 1) and len(mnist.test) == 10000
    assert mnist.train.labels[:5].tolist() == [5, 0, 4, 1, 9]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_folders(tmp_path, suffix):
    for split in ("train", "t10k"):
        write_idx(tmp_path / f"{split}-images-idx3-ubyte{suffix}", IMAGES[..., 0])
        write_idx(tmp_path / f"{split}-labels-idx1-ubyte{suffix}", LABELS)
    dataset = load_dataset(tmp_path)
    assert (dataset.train.inputs == IMAGES[..., :1]).all() and (dataset.test.labels == LABELS).all()
    cut = tmp_path / f"t10k-images-idx3-ubyte{suffix}"
    cut.write_bytes(cut.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"t10k-images.* is damaged"):
        load_dataset(tmp_path)


SCALES = {
    "0-1": lambda x: (x / 255).astype(np.float32),
    "0-255": lambda x: x.astype(np.float64),
    "int64": lambda x: x.astype(np.int64),
    "16-bit": lambda x: x.astype(np.uint16) * 257,
    "-1 to 1": lambda x: (x / 127.5 - 1).astype(np.float16),
    "0-3": lambda x: x / 85,
    "standardised": lambda x: (x / 255 - [0.49, 0.48, 0.45]) / [0.2, 0.1, 0.3],
    "channels first": lambda x: x.transpose(0, 3, 1, 2) / 255,
}


@pytest.mark.parametrize("scale", SCALES.values(), ids=list(SCALES))
def test_images_on_any_scale_come_back(npz, scale):
    dark = IMAGES // 3  # on its own, this would suggest another scale
    path = npz(x_train=scale(IMAGES), x_test=scale(dark), y_test=LABELS, x=scale(dark))
    dataset = load_dataset(path)
    assert (dataset.train.inputs == IMAGES).all() and (dataset.test.inputs == dark).all()
    assert (load_inputs(path, InputForm.of(dataset)).inputs == dark).all()


def test_features_stay_as_they_are(npz):
    features = np.random.default_rng(0).normal(size=(40, 5)) * 1000
    inputs = load_dataset(npz(x_train=features)).train.inputs
    assert inputs.dtype == np.float32 and (inputs == features.astype(np.float32)).all()


def spoiled(value):
    images = IMAGES / 255
    images[17, 2, 3] = value
    return images


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": spoiled(np.nan)}, "NaN or infinite pixels in example 17"),
        ({"x_train": spoiled(1e6)}, "8 bits would lose them"),
        ({"y_train": LABELS[1:]}, "40 inputs but 39 labels"),
        ({"y_train": LABELS * 0}, "only one class"),
        ({"y_train": np.linspace(0, 1, 40)}, "measurements"),
        ({"y_train": np.where(LABELS == 3, np.nan, LABELS)}, "label of row 3.* is missing"),
        ({"x_train": IMAGES[:0], "y_train": LABELS[:0]}, "no examples"),
        ({"x_test": IMAGES}, "needs both x_test and y_test"),
        ({"x_test": IMAGES, "y_test": LABELS + 1}, "no training example has the class '4'"),
        ({"x_test": IMAGES[:, 1:], "y_test": LABELS}, "shape"),
        ({"x_test": IMAGES / 64 - 2, "y_test": LABELS}, "scale both alike"),
    ],
)
def test_bad_arrays_are_named(npz, arrays, message):
    with pytest.raises(InputError, match=message):
        load_dataset(npz(**arrays))


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([10, 2, -1], ("-1", "2", "10")),
        (["10", "2.0", " 1"], ("1", "2", "10")),
        ([[2.0], [1.0], [0.0]], ("0", "1", "2")),
        (np.eye(3)[::-1], ("0", "1", "2")),
        ([b"cow", b"bee", b"ant"], ("ant", "bee", "cow")),
    ],
)
def test_labels_of_every_kind(values, names):
    labels, found = encode_labels(values)
    assert labels.tolist() == [2, 1, 0] and found == names


def test_an_accent_is_one_letter_however_it_is_stored():
    assert encode_labels(["caf\u00e9", "cafe\u0301", "tea"])[0].tolist() == [0, 0, 1]


def test_numbered_test_labels_are_positions_among_named_classes(npz):
    assert (load_test_set(npz(), ["d", "c", "b", "a"]).labels == LABELS).all()
    assert (load_test_set(npz(), ["3", "2", "1", "0"]).labels == 3 - LABELS).all()


def test_fingerprints_follow_content():
    changed = IMAGES.copy()
    changed[-1, -1, -1, -1] ^= 1
    same = fingerprint(Examples(IMAGES, LABELS))
    assert same == fingerprint(Examples(np.asfortranarray(IMAGES), LABELS, ids=LABELS))
    others = [
        Examples(changed, LABELS),
        Examples(IMAGES, 3 - LABELS),
        Examples(IMAGES, LABELS, LABELS),
    ]
    assert same not in map(fingerprint, others)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_arrays_stream_on_one_scale(tmp_path, monkeypatch, name):
    monkeypatch.setattr(streaming, "_BLOCK_BYTES", 7000)
    images = np.concatenate([IMAGES % 2, IMAGES]).astype(np.float32)
    np.save(tmp_path / "a.npy", images)
    np.savez_compressed(tmp_path / "a.npz", x=images, y=LABELS)
    ids, inputs = zip(
        *iter_inputs(tmp_path / name, InputForm((9, 7, 3)), batch_size=4), strict=True
    )
    assert max(map(len, inputs)) == 4 and np.concatenate(ids).tolist() == [*range(80)]
    assert (np.concatenate(inputs) == images).all()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-50])
    with pytest.raises(InputError, match=name):
        load_inputs(tmp_path / name, InputForm((9, 7, 3)))


def test_inputs_of_another_form_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(np.arange(6.0).reshape(2, 3)))
    assert load_inputs(tmp_path / "a.npy", InputForm((3,))).inputs.tolist() == [
        [0, 1, 2],
        [3, 4, 5],
    ]
    with pytest.raises(InputError, match=r"3 features.* trained on 4"):
        load_inputs(tmp_path / "a.npy", InputForm((4,)))
    with pytest.raises(InputError, match=r"holds features.* trained on images"):
        load_inputs(tmp_path / "a.npy", InputForm((8, 8, 1)))


def test_classes_of_one_example_are_found_among_many_rows():
    values = np.array(["cat", "hen"] * 5000)
    values[[7, 13, 9999]] = ["ant", "dog", "yak"]
    labels, names = encode_labels(values)
    assert names == ("ant", "cat", "dog", "hen", "yak")
    assert (np.array(names)[labels] == values).all()
