import numpy as np
import pytest

from oko_jax import storage
from oko_jax.errors import InputError


def test_a_record_comes_back_whole(tmp_path):
    storage.save_record(tmp_path / "a", "model", 1, {"names": ["é"]}, {"file": np.arange(3.0)})
    fields, arrays = storage.load_record(tmp_path / "a", "model", 1)
    assert fields == {"names": ["é"]}
    assert list(arrays) == ["file"] and arrays["file"].tolist() == [0, 1, 2]


def test_another_kind_or_a_newer_version_is_named(tmp_path):
    storage.save_record(tmp_path / "a", "model", 2, {}, {})
    with pytest.raises(InputError, match="holds a model"):
        storage.load_record(tmp_path / "a", "calibrator", 2)
    with pytest.raises(InputError, match="newer"):
        storage.load_record(tmp_path / "a", "model", 1)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    storage.write_text(tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match="full"), storage.atomic_path(tmp_path / "a.txt") as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_pickles_and_cut_files_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], dtype=object))
    with pytest.raises(InputError, match="'x' holds pickled"):
        storage.read_npz(tmp_path / "a.npz")
    (tmp_path / "b.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:40])
    with pytest.raises(InputError, match=r"b\.npz"):
        storage.read_npz(tmp_path / "b.npz")
