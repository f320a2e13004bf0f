"""Write comma-separated UTF-8 files, atomically."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oko_jax import arrays
from oko_jax.csv_files import formulas
from oko_jax.storage import PathLike, atomic_path

Columns = Mapping[str, Any]
_CELLS_PER_TASK = 100_000
_FEWEST_ROWS_PER_TASK = 250


def write_csv(path: PathLike, columns: Columns | Iterable[Columns]) -> None:
    """Write named columns, or a stream of such chunks; a failure leaves any old file as it was.

    Floats get the fewest digits that read back exactly; None and NaN become empty cells.
    """
    chunks = [columns] if isinstance(columns, Mapping) else columns
    names = None
    with (
        atomic_path(path) as unfinished,
        pa.output_stream(unfinished) as file,
        ThreadPoolExecutor(pa.cpu_count()) as pool,
    ):
        for chunk in chunks:
            if names is None:
                names = list(chunk)
                file.write(_format([[name] for name in names], slice(None)))
            values = [chunk[name] for name in names]
            step = max(_FEWEST_ROWS_PER_TASK, _CELLS_PER_TASK // len(names))
            tasks = arrays.row_blocks(max(map(len, values)), 1, step)
            for text in pool.map(partial(_format, values), tasks):
                file.write(text)


def _array(values: Any) -> Any:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values, from_pandas=True)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    return formulas.escape(values) if _is_text(values) else values


def _format(columns: Sequence[Any], some: slice) -> Any:
    rows = pa.table({str(place): _array(values[some]) for place, values in enumerate(columns)})
    # Arrow quotes either all text or none. Spreadsheets in some locales also split at ; and tab.
    texts = filter(_is_text, rows.columns)
    special = any(pc.any(pc.match_substring_regex(text, r'[,;"\t\r\n]')).as_py() for text in texts)
    style = "needed" if special else "none"
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=style)
    pyarrow.csv.write_csv(rows, sink, options)
    return sink.getvalue()


def _is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string())
