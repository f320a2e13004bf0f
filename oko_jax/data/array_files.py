"""Data sets stored as arrays: scikit-learn's digits, .npz files and folders of idx files."""

import gzip
import math
import re
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from oko_jax import limits, storage
from oko_jax.data.parts import Part, Parts
from oko_jax.errors import InputError
from oko_jax.wording import some

_IDX_NAME = re.compile(r".*?(train|t10k|test)-(images|labels)[-.]idx\d-\w+(\.gz)?", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_digits() -> Parts:
    # Importing sklearn.datasets takes a second; reading its file takes milliseconds.
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    file = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    rows = np.loadtxt(file, delimiter=",", dtype=np.uint8)
    images = np.rint(rows[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8, 1)
    return Part("digits", images, rows[:, -1]), None


def read_npz(path: Path) -> Parts:
    arrays = {name.lower(): array for name, array in storage.read_npz(path).items()}

    def part(suffix: str) -> Part | None:
        x, y = f"x{suffix}", f"y{suffix}"
        if x not in arrays and y not in arrays:
            return None
        if x not in arrays or y not in arrays:
            raise InputError(f"{path} needs both {x} and {y}; it holds {some(arrays)}")
        return Part(f"{path} ({x}, {y})", arrays[x], arrays[y], arrays.get(f"groups{suffix}"))

    train, test = part("_train") or part(""), part("_test")
    if not train and not test:
        raise InputError(f"{path} needs arrays x_train and y_train; it holds {some(arrays)}")
    return train, test


def find_idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """The idx files in a folder, by ("train" or "test", "images" or "labels")."""
    found: dict[tuple[str, str], Path] = {}
    for file in sorted(folder.iterdir()):
        match = _IDX_NAME.fullmatch(file.name)
        if match and file.is_file() and not file.name.startswith("."):
            key = ("train" if match[1].lower() == "train" else "test", match[2].lower())
            first = found.setdefault(key, file)
            if file.name not in (first.name, f"{first.name}.gz"):
                raise InputError(f"{folder} holds several data sets: {first.name}, {file.name}")
    return found


def read_idx_folder(folder: Path) -> Parts:
    files = find_idx_files(folder)

    def part(split: str) -> Part | None:
        images, labels = files.get((split, "images")), files.get((split, "labels"))
        if images and labels:
            return Part(str(images), read_idx(images), read_idx(labels))
        if images or labels:
            raise InputError(f"{folder} lacks the {split} {'labels' if images else 'images'} file")
        return None

    return part("train"), part("test")


def read_idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic = file.read(4)
            rank = magic[3] if len(magic) == 4 else 0
            sides = file.read(4 * rank)
            if (
                not rank
                or magic[:2] != b"\0\0"
                or magic[2] not in _IDX_TYPES
                or len(sides) < 4 * rank
            ):
                raise InputError(f"{path} is not an idx file")
            dtype, shape = np.dtype(_IDX_TYPES[magic[2]]), np.frombuffer(sides, ">u4").tolist()
            size = math.prod(shape) * dtype.itemsize
            limits.check_loading(path, size, "use fewer rows")
            content = file.read(size + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if len(content) != size:
        raise InputError(f"{path} is damaged: its size does not match its shape, {tuple(shape)}")
    return np.frombuffer(content, dtype).reshape(shape)
