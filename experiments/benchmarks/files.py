"""Reading and writing files: CSV beside pandas and Arrow, images beside Pillow and torchvision."""

import io
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from PIL import Image

from experiments.benchmarks.cases import Case, Rival, baseline, limit
from experiments.benchmarks.inputs import Photographs, Scored, Table
from experiments.benchmarks.timing import Call
from oko_jax import data
from oko_jax.csv_files import write_csv
from oko_jax.data.images import DEFAULT_IMAGE_SIZE
from oko_jax.predictions import read_predictions, write_predictions
from oko_jax.storage import atomic_path
from oko_jax.threads import in_threads

_FEW, _SMALL, _WIDE = 100, 2_000, 1_000
_MOST_CELLS_FOR_PANDAS = 100_000  # to write: it is ten times as slow as Arrow


def _pandas_reader(engine: str) -> Rival:
    return Rival(
        f"pandas ({engine})",
        lambda source: partial(pd.read_csv, source.file, engine=engine),
    )


def _columns(source: Scored | Table) -> dict[str, np.ndarray]:
    if isinstance(source, Table):
        return source.columns
    probs = np.asfortranarray(source.probs, float)
    return {f"prob_{k}": column for k, column in enumerate(probs.T)} | {"label": source.labels}


def _safely(write: Callable[[Path], Any], path: Path) -> None:
    """Peers save as the product does: flushed to the disk, then renamed."""
    with atomic_path(path) as unfinished:
        write(unfinished)


def _writers(source: Scored | Table) -> list[Rival]:
    def by_arrow(source: Scored | Table) -> Call:
        write = partial(pyarrow.csv.write_csv, pa.table(_columns(source)))
        return partial(_safely, write, source.folder / "peer.csv")

    def by_pandas(source: Scored | Table) -> Call:
        write = partial(pd.DataFrame(_columns(source)).to_csv, index=False)
        return partial(_safely, write, source.folder / "peer.csv")

    small = source.rows * getattr(source, "classes", 1) <= _MOST_CELLS_FOR_PANDAS
    return [Rival("Arrow", by_arrow), *[Rival("pandas", by_pandas)] * small]


def _by_numpy(source: Scored) -> Call:
    def write(path: Path) -> None:
        np.savez(path, source.probs, source.labels)

    return partial(_safely, write, source.folder / "peer.npz")


def _splitting(source: Scored | Table) -> Call:
    """Arrow finds the cells on all cores, and converts only the labels."""
    options = pyarrow.csv.ConvertOptions(include_columns=["label"])
    return partial(pyarrow.csv.read_csv, source.file, convert_options=options)


def _converting(source: Scored | Table) -> Call:
    """Every column, in blocks that grow with the width, as the product's do."""
    size = 2**24 if getattr(source, "classes", 0) >= _WIDE else 2**22
    return partial(pyarrow.csv.read_csv, source.file, pyarrow.csv.ReadOptions(block_size=size))


def _formatting(source: Scored | Table) -> Call:
    columns = pa.table(_columns(source)).columns
    return partial(in_threads, lambda column: len(column.cast(pa.string())), columns)


def _csv_limits(source: Scored | Table) -> Iterator[Case]:
    yield limit("finding the cells", source, _splitting)
    yield limit("Arrow's bare read", source, _converting)
    yield limit("numbers to text", source, _formatting)


_READERS = [_pandas_reader("c"), _pandas_reader("pyarrow")]
_NUMPY_READER = baseline(
    "`np.load`", lambda source: partial(lambda file: dict(np.load(file)), source.file)
)
_NUMPY_WRITER = baseline("`np.savez`", _by_numpy)


def prediction_cases(source: Scored) -> Iterator[Case]:
    def writing(source: Scored) -> Call:
        return partial(write_predictions, source.folder / f"out{source.suffix}", source.predictions)

    readers, writers = _READERS, _writers(source)
    if source.suffix == ".npz":
        readers, writers = [_NUMPY_READER], [_NUMPY_WRITER]
    yield Case("`read_predictions`", source, lambda s: partial(read_predictions, s.file), readers)
    yield Case("`write_predictions`", source, writing, writers)
    if source.suffix == ".csv":
        yield from _csv_limits(source)


def data_set_cases(source: Table | Photographs, peers: list[Rival], small: bool) -> Iterator[Case]:
    """The other readers share nearly all of `load_dataset`'s work, so it is their baseline."""

    def loading(source: Table | Photographs) -> Call:
        return partial(data.load_dataset, source.file)

    def reading(read: Callable[[Path, data.Dataset, data.InputForm], Any], source: Any) -> Call:
        few = replace(source, **{"rows" if isinstance(source, Table) else "count": _FEW})
        loaded = data.load_dataset(few.file)
        return partial(read, source.file, loaded, data.InputForm.of(loaded))

    yield Case("`load_dataset`", source, loading, peers)
    readers: dict[str, Callable[..., Any]] = {
        "load_test_set": lambda path, known, form: data.load_test_set(
            path, known.class_names, form
        ),
        "load_inputs": lambda path, _, form: data.load_inputs(path, form),
        "iter_inputs": lambda path, _, form: sum(1 for _ in data.iter_inputs(path, form)),
    }
    for name in readers if small else ["iter_inputs"]:
        rival = baseline("`load_dataset`", loading)
        yield Case(f"`{name}`", source, partial(reading, readers[name]), [rival])


def table_cases(table: Table) -> Iterator[Case]:
    def writing(table: Table) -> Call:
        return partial(write_csv, table.folder / "out.csv", table.columns)

    yield from data_set_cases(table, _READERS, table.rows <= _SMALL)
    yield Case("`write_csv`", table, writing, _writers(table))
    yield from _csv_limits(table)


def csv() -> Iterator[Case]:
    """Files of predictions, and tables."""
    for shape in ((10_000, 10), (1_000_000, 10), (2_000, 1_000)):
        yield from prediction_cases(Scored(*shape, suffix=".csv"))
    yield from prediction_cases(Scored(25_000, 1_000, suffix=".npz"))
    for table in (Table(1_500), Table(1_000_000), Table(1_000_000, gaps=0.05)):
        yield from table_cases(table)


def _by_pillow(side: int, file: str) -> np.ndarray:
    with Image.open(file) as image:
        if max(image.size) <= side:
            return np.asarray(image)
        image.draft("RGB", (side, side))
        return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def _by_torchvision() -> Callable[[int, str], Any]:
    from torchvision.io import decode_image
    from torchvision.transforms.v2.functional import resize

    def decode(side: int, file: str) -> Any:
        image = decode_image(file)
        return (image if max(image.shape) <= side else resize(image, [side, side])).numpy()

    return decode


def _image_loop(name: str, load: Callable[[], Callable[[int, str], Any]], threads: int) -> Rival:
    def read(decode: Callable[[str], Any], root: Path) -> np.ndarray:
        files = [f"{folder}/{name}" for folder, _, names in os.walk(root) for name in sorted(names)]
        shares = [files[start::threads] for start in range(threads)]
        with ThreadPoolExecutor(threads) as pool:
            decoded = pool.map(lambda share: [decode(file) for file in share], shares)
            return np.stack([image for share in decoded for image in share])

    return Rival(
        f"{name}{', threaded' * (threads > 1)}",
        lambda source: partial(read, partial(load(), DEFAULT_IMAGE_SIZE), source.file),
    )


_IMAGE_LOOPS = [
    _image_loop(name, load, threads)
    for name, load in (("Pillow", lambda: _by_pillow), ("torchvision", _by_torchvision))
    for threads in {1, os.cpu_count() or 1}
]


def _decoding(photographs: Photographs) -> Call:
    def decode(content: bytes) -> int:
        image = Image.open(io.BytesIO(content))
        image.draft("RGB", (DEFAULT_IMAGE_SIZE, DEFAULT_IMAGE_SIZE))
        image.load()
        return image.width

    contents = [file.read_bytes() for file in photographs.file.glob("*/*")]
    return lambda: [decode(content) for content in contents]


def image_cases(photographs: Photographs) -> Iterator[Case]:
    yield from data_set_cases(photographs, _IMAGE_LOOPS, photographs.count <= _SMALL)
    yield limit("Pillow's decoding from memory, one core", photographs, _decoding)


def images() -> Iterator[Case]:
    """Folders of images. Larger ones are reduced to 128 x 128, by the peers too."""
    folders = (((32, 32), 200, ".png"), ((640, 480), 200, ".jpg"), ((32, 32), 20_000, ".jpg"))
    for size, count, suffix in folders:
        yield from image_cases(Photographs(count, size, suffix))
