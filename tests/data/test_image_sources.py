import json

import numpy as np
import pytest
from PIL import Image

from oko_jax import limits
from oko_jax.data import InputForm, images, iter_inputs, load_dataset, load_inputs, load_test_set
from oko_jax.errors import InputError


@pytest.fixture
def save(tmp_path):
    def save(name, image=None, **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if image is None:
            noise = np.random.default_rng(list(name.encode())).integers(0, 256, (6, 8, 3), np.uint8)
            image = Image.fromarray(noise)
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def folder(tmp_path, save):
    def make(*names):
        for name in names:
            save(name)
        return tmp_path

    return make


def test_small_images_of_one_size_are_kept_exactly(folder):
    root = folder("ant/1.png", "bee/1.PNG", ".ipynb_checkpoints/1.png", "ant/._1.png")
    (root / ".DS_Store").touch()
    (root / "ant" / "Thumbs.db").touch()
    dataset = load_dataset(root, image_size=64)
    assert dataset.class_names == ("ant", "bee") and dataset.test is None
    assert dataset.train.ids.tolist() == ["ant/1.png", "bee/1.PNG"] and dataset.train.groups is None
    assert (dataset.train.inputs[1] == np.asarray(Image.open(root / "bee/1.PNG"))).all()


def test_classes_do_not_shift_between_splits(folder):
    names = ["train/ant", "train/bee", "train/cow", "val/ant", "val/cow"]
    root = folder(*(f"{name}/1.png" for name in names))
    (root / "val" / "bee").mkdir()
    assert load_dataset(root).test.labels.tolist() == [0, 2]
    assert load_test_set(root / "val", ["cow", "bee", "ant"]).labels.tolist() == [2, 0]
    dataset = load_dataset(folder("test/bee/1.png"))
    assert dataset.train.labels.tolist() == [0, 1, 2, 0, 2] and dataset.test.labels.tolist() == [1]
    with pytest.raises(InputError, match="'dog'"):
        load_dataset(folder("val/dog/1.png"))


def test_a_train_can_be_a_class(folder):
    assert load_dataset(folder("train/a/1.png", "bus/b/1.png")).class_names == ("bus", "train")


def test_subfolders_are_groups_across_classes(folder):
    root = folder("a/1.png", "a/2.png", "a/p1/1.png", "a/p1/x/2.png", "b/p1/1.png", "b/p2/1.png")
    groups = load_dataset(root).train.groups
    assert groups[2:].tolist() == ["p1", "p1", "p1", "p2"] and len(set(groups)) == 4


def test_every_mode_gives_its_colour_in_training_and_in_prediction(tmp_path, save):
    red, grey, white = (200, 30, 30), (100, 100, 100), (255, 255, 255)
    half_clear = Image.new("RGBA", (9, 9), (0, 0, 0, 155))
    cases = {
        "a/cmyk.jpg": (Image.new("RGB", (30, 20), red).convert("CMYK"), red),
        "a/deep.png": (Image.fromarray(np.full((12, 40), 25700, np.uint16)), grey),
        "a/deep.tif": (Image.fromarray(np.full((12, 4), 65535, np.uint16)), white),
        "a/grey.png": (Image.new("L", (5, 5), 100), grey),
        "b/large.jpg": (Image.new("RGB", (900, 700), red), red),
        "b/one bit.bmp": (Image.new("1", (8, 8), 1), white),
        "b/palette.gif": (Image.new("RGB", (16, 16), red).quantize(), red),
        "b/rgba.png": (half_clear, grey),
    }
    for name, (image, _) in cases.items():
        save(name, image)
    dataset = load_dataset(tmp_path, image_size=16)
    assert dataset.train.inputs.shape == (8, 16, 16, 3)
    colours = [colour for _, colour in cases.values()]
    np.testing.assert_allclose(dataset.train.inputs.mean(axis=(1, 2)), colours, atol=2)
    ids, inputs = load_inputs(tmp_path, InputForm.of(dataset))
    assert ids.tolist() == list(cases) and (inputs == dataset.train.inputs).all()


def test_twelve_bit_scans_share_one_scale(tmp_path, save):
    ramp = np.linspace(0, 4080, 256).astype(np.uint16).reshape(16, 16)
    save("a/1.png", Image.fromarray(ramp))
    dim = save("b/1.png", Image.fromarray(ramp // 3))
    dataset = load_dataset(tmp_path)
    assert dataset.train.inputs[0].ravel().tolist() == [*range(256)]
    form = InputForm.from_json(json.loads(json.dumps(InputForm.of(dataset).to_json())))
    assert form == InputForm.of(dataset) and load_inputs(dim, form).inputs.max() == 85


def test_a_white_drawing_on_nothing_is_kept(save):
    drawing = Image.new("RGBA", (4, 4))
    drawing.putpixel((1, 1), (255, 255, 255, 255))
    assert load_inputs(save("a.png", drawing), InputForm((4, 4, 1))).inputs.sum() == 255


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_rotation(save, suffix):
    stored, exif = Image.new("L", (32, 16)), Image.Exif()
    stored.paste(255, (0, 0, 16, 16))
    exif[0x0112] = 6  # the stored left edge is the top
    shown = load_inputs(save(f"a.{suffix}", stored, exif=exif), InputForm((32, 16, 1))).inputs[0]
    assert shown[:16].min() > 250 and shown[16:].max() < 5


def test_content_counts_and_damage_is_named(tmp_path, save):
    save("a/a.jpg", format="PNG")
    cut = save("b/b.jpg")
    assert len(load_dataset(tmp_path).train) == 2
    for content in (cut.read_bytes()[:-30], b""):
        cut.write_bytes(content)
        with pytest.raises(InputError, match=r"b\.jpg is not a readable image"):
            load_dataset(tmp_path)


@pytest.mark.parametrize("threshold", ["_BYTES_FOR_THREADS", "_FILES_FOR_PROCESSES"])
def test_threads_and_processes_give_what_one_thread_gives(folder, monkeypatch, threshold):
    root = folder(*(f"{row % 3}/{row}.png" for row in range(20)))
    alone = load_dataset(root).train.inputs
    monkeypatch.setattr(images, threshold, 1)
    assert (load_dataset(root).train.inputs == alone).all()


def test_bad_folders(folder, monkeypatch):
    with pytest.raises(InputError, match="holds no images"):
        load_dataset(folder())
    with pytest.raises(InputError, match="only one class, 'ant'"):
        load_dataset(root := folder("ant/1.png"))
    with pytest.raises(InputError, match="no class folders"):
        load_dataset(root / "ant")
    (root / "bee").mkdir()
    with pytest.raises(InputError, match="class 'bee' is empty"):
        load_dataset(root)
    monkeypatch.setattr(limits, "memory", lambda: 400)
    with pytest.raises(InputError, match="smaller image size"):
        load_dataset(folder("bee/1.png"))


def test_manifests(folder):
    root = folder("x/1.png", "x/2.png", "x/3.png")
    manifest = root / "list.csv"
    manifest.write_text("Path;Label;Group\nx/2.png;cat;007\nx\\1.png;ant;7\nx/3.png;cat;007\n")
    dataset = load_dataset(manifest)
    assert dataset.train.labels.tolist() == [1, 0, 1]
    assert dataset.train.groups.tolist() == ["007", "7", "007"]
    form = InputForm.of(dataset)
    assert (dataset.train.inputs == load_inputs(root / "x", form).inputs[[1, 0, 2]]).all()
    manifest.write_text("path\nx/3.png\nx/1.png\n")
    assert [ids[0] for ids, _ in iter_inputs(manifest, form, batch_size=1)] == [
        "x/3.png",
        "x/1.png",
    ]
    manifest.write_text("path,label\nx/1.png,a\nx/9.png,b\n")
    with pytest.raises(InputError, match=r"line 3: there is no file 'x/9\.png'"):
        load_dataset(manifest)


def test_an_unlabelled_pool_leaves_the_test_folder_alone(folder):
    root = folder("train/a/1.png", "test/a/2.png")
    assert load_inputs(root, InputForm((4, 4, 3))).ids.tolist() == ["train/a/1.png"]


def test_small_images_of_mixed_sizes_are_not_blown_up_to_the_limit(tmp_path):
    for name, size in (("a", (28, 30)), ("b", (26, 28))):
        (tmp_path / name).mkdir()
        Image.new("L", size).save(tmp_path / name / "glyph.png")
    assert load_dataset(tmp_path, image_size=224).train.inputs.shape == (2, 30, 30, 1)
