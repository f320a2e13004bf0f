"""Stream unlabelled inputs of every form in batches, with flat memory."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from oko_jax import limits
from oko_jax.data import array_files, image_folders, sources
from oko_jax.data.form import InputForm
from oko_jax.data.images import decode_images
from oko_jax.errors import InputError
from oko_jax.storage import PathLike
from oko_jax.wording import some

Split = Literal["train", "test"]
_BLOCK_BYTES = 32 << 20


class InputBatch(NamedTuple):
    ids: np.ndarray  # file names, a table's identifiers, or row numbers from 0
    inputs: Any  # as in `Examples`


def iter_inputs(
    source: PathLike, form: InputForm, *, batch_size: int = 256, split: Split = "test"
) -> Iterator[InputBatch]:
    """Batches of at most `batch_size` inputs, in order, read to match `form`. Labels are ignored.

    `source` is an image, a folder of them at any depth, a manifest, a table, an .npy, an .npz with
    `x`, or any labelled data set. Of one that has both splits, `split` is read.
    """
    for ids, inputs in _blocks(source, form, split, whole=False):
        rows = getattr(inputs, "iloc", inputs)
        for start in range(0, len(ids), batch_size):
            yield InputBatch(ids[start : start + batch_size], rows[start : start + batch_size])


def load_inputs(source: PathLike, form: InputForm) -> InputBatch:
    """All inputs at once, as an unlabelled pool for training: never a test split beside others."""
    blocks = list(_blocks(source, form, "train", whole=True))
    return (
        blocks[0]
        if len(blocks) == 1
        else InputBatch(*map(np.concatenate, zip(*blocks, strict=True)))
    )


def _blocks(source: PathLike, form: InputForm, split: Split, whole: bool) -> Iterator[InputBatch]:
    """To be kept `whole`, too many inputs are refused first, and a table is one block."""
    path = Path(source)
    if sources.is_csv(path):
        yield from _csv_blocks(path, form, whole)
    elif path.is_file() and path.suffix.lower() in (".npy", ".npz"):
        yield from _array_blocks(path, form, split, whole)
    elif path.is_file() and image_folders.is_image_name(path.name):
        yield from _image_blocks([(str(source), str(path))], form, path, whole)
    elif path.is_dir() and not array_files.find_idx_files(path):
        splits = image_folders.find_split_folders(path)
        folder = splits.get(split, path)
        prefix = "" if folder == path else f"{folder.name}/"
        base = folder.absolute()
        files = ((prefix + name, f"{base}/{name}") for name in image_folders.walk_images(folder))
        yield from _image_blocks(files, form, path, whole)
    else:
        train, test = sources.read_parts(source)
        part = (train or test) if split == "train" else (test or train)
        assert part is not None
        _check_room(len(part.inputs), form, source)
        yield InputBatch(np.arange(len(part.inputs)), sources.inputs_like(part, form))


def _check_room(count: int, form: InputForm, origin: object) -> None:
    images = form.kind == "images"
    advice = "use fewer of them" + ", or train with a smaller image size" * images
    size = count * math.prod(form.shape) * (1 if images else 4)
    limits.check_loading(f"the {count:,} inputs of {origin}", size, advice)


def _image_blocks(
    files: Iterable[tuple[str, str]], form: InputForm, origin: Path, whole: bool
) -> Iterator[InputBatch]:
    form.require("images", origin)
    if whole:
        files = list(files)
        _check_room(len(files), form, origin)
    remaining, count = iter(files), 1 + _BLOCK_BYTES // max(math.prod(form.shape), 2048)
    block = list(islice(remaining, count))
    if not block:
        raise InputError(f"{origin} holds no images")
    while block:
        ids, paths = zip(*block, strict=True)
        yield InputBatch(np.array(ids, object), decode_images(paths, form.shape, form.pixel_range))
        block = list(islice(remaining, count))


def _csv_blocks(path: Path, form: InputForm, whole: bool) -> Iterator[InputBatch]:
    from oko_jax.csv_files import open_csv
    from oko_jax.data import tables, totals

    paths = None
    for rows in totals.table_rows(open_csv(path, list(form.columns or ["path"])[:3]), whole):
        if not form.columns and (paths := paths or tables.find_path_column(rows)):
            files = zip(rows.text(paths), tables.image_files(rows, paths), strict=True)
            yield from _image_blocks(files, form, path, whole)
        else:
            yield InputBatch(tables.row_ids(rows), tables.table_like(rows, form))


def _array_blocks(path: Path, form: InputForm, split: Split, whole: bool) -> Iterator[InputBatch]:
    if whole:
        with _open_array(path, split) as (_, shape, *_):
            _check_room(shape[0], form, path)
    # Whether pixels are 0-1 or 0-255 is a fact about the whole file, not about one block.
    brightest = None
    if form.kind == "images" and form.pixel_range is None:
        for block in _read_rows(path, split):
            if block.dtype == np.uint8 or block.dtype.kind not in "biuf":
                break
            brightest = max(brightest or 0.0, float(block.max()))
    start = 0
    for block in _read_rows(path, split):
        inputs = form.conform(block, str(path), start, brightest)
        yield InputBatch(start + np.arange(len(block)), inputs)
        start += len(block)


def _read_rows(path: Path, split: Split) -> Iterator[np.ndarray]:
    """Blocks of an array's rows. NumPy itself reads an .npz member only whole."""
    with _open_array(path, split) as (file, shape, by_column, dtype):
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        step = 1 + _BLOCK_BYTES // row_bytes
        if by_column:  # its rows are not stored together
            step, advice = shape[0], "save it with np.ascontiguousarray, so that it can stream"
            limits.check_loading(path, step * row_bytes, advice)
        for start in range(0, shape[0], step):
            count = min(step, shape[0] - start)
            if len(content := file.read(count * row_bytes)) < count * row_bytes:
                raise ValueError("it is cut short")
            values = np.frombuffer(content, dtype)
            yield values.reshape(count, *shape[1:], order="F" if by_column else "C")


@contextmanager
def _open_array(path: Path, split: Split) -> Iterator[tuple[Any, tuple[int, ...], bool, np.dtype]]:
    """The file at the array's first value; its shape, whether it is in Fortran order, its type."""
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            if path.suffix.lower() == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(_member(archive.namelist(), split)))
            npy = np.lib.format
            old = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, by_column, dtype = header(file)
            if dtype.hasobject or len(shape) < 2 or 0 in shape:
                raise ValueError(f"need rows of numbers, got {dtype} of shape {shape}")
            yield file, shape, by_column, dtype
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{path} cannot be read as inputs: {error}") from None


def _member(members: Sequence[str], split: Split) -> str:
    names = {member.lower().removesuffix(".npy"): member for member in members}
    for name in ("x", f"x_{split}", "x_train", "x_test", *(names if len(names) == 1 else ())):
        if name in names:
            return names[name]
    raise ValueError(f"it needs an array named x, and holds {some(names)}")
