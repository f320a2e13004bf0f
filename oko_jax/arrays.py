"""Row-wise array operations, written once for NumPy and JAX, and blocks of rows for large inputs.

JAX is never imported here: a `jax.Array` can only arrive if the caller has imported it.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from oko_jax.threads import in_threads

Array = Any
"""A NumPy array or a `jax.Array`."""

Result = TypeVar("Result")

BLOCK_CELLS = 2**18  # a block and its temporaries stay in cache
_NARROW_COLUMNS = 48


def on_device(*arrays: Array) -> bool:
    """Whether any of the arrays is a `jax.Array`, traced or not."""
    for array in arrays:
        # Asking JAX is slow enough to show in a metric of a few thousand rows.
        is_plain = array is None or type(array) is np.ndarray
        if not is_plain and isinstance(array, getattr(sys.modules.get("jax"), "Array", ())):
            return True
    return False


def is_traced(array: Array) -> bool:
    """Whether the array is inside `jit`, where its values cannot be read."""
    return on_device(array) and isinstance(array, sys.modules["jax"].core.Tracer)


def namespace(*arrays: Array) -> ModuleType:
    """`jax.numpy` if any of the arrays is a `jax.Array`, otherwise `numpy`."""
    return sys.modules["jax.numpy"] if on_device(*arrays) else np


def fused_on_device(function: Callable[..., Result]) -> Callable[..., Result]:
    """On device arrays, run a function of arrays as one program, not an operation at a time."""
    compiled = cache(lambda: sys.modules["jax"].jit(function))
    return lambda *arrays: (compiled() if on_device(*arrays) else function)(*arrays)


def widen(array: Array) -> Array:
    """The array in working precision: float64 on the host, JAX's default float on a device."""
    return namespace(array).asarray(array, dtype=float)


def scalar(value: Array) -> Any:
    """A Python float from a host result; a device result stays where it is."""
    return value if on_device(value) else float(value)


def row_blocks(rows: int, columns: int, cells: int = BLOCK_CELLS) -> list[slice]:
    """Consecutive slices of rows that hold about `cells` entries each."""
    step = max(1, cells // max(1, columns))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def over_blocks(
    function: Callable[[slice], Result], matrix: Array, cells: int = BLOCK_CELLS
) -> list[Result]:
    """`function(rows)` for each block of the matrix's rows. A device array is one block."""
    if on_device(matrix):
        return [function(slice(0, len(matrix)))]
    return in_threads(function, row_blocks(len(matrix), matrix.shape[1], cells))


def join_blocks(parts: Sequence[Any]) -> Any:
    """Concatenate the arrays, or the tuples of arrays, that blocks gave."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], tuple):
        return tuple(join_blocks(column) for column in zip(*parts, strict=True))
    return namespace(*parts).concatenate(parts)


def map_blocks(
    function: Callable[..., Array], matrix: Array, *per_row: Array, cells: int = BLOCK_CELLS
) -> Array:
    """`function(matrix, *per_row)`, for a function that treats each row alone, block by block.

    The result is written in place, so an [N, C] output is held once.
    """
    if on_device(matrix, *per_row) or matrix.size <= cells:
        return function(matrix, *per_row)

    def compute(rows: slice) -> Array:
        return function(matrix[rows], *(array[rows] for array in per_row))

    like = compute(slice(1))
    result = np.empty((len(matrix), *like.shape[1:]), like.dtype)
    blocks = row_blocks(len(matrix), matrix.size // len(matrix), cells)
    in_threads(lambda rows: result.__setitem__(rows, compute(rows)), blocks)
    return result


def map_rows(function: Callable[..., Array], *stacks: Array) -> Array:
    """Stack `function(*rows)` over the leading axis: in threads on the host, by `vmap` in JAX."""
    if on_device(*stacks):
        return sys.modules["jax"].vmap(function)(*stacks)
    return np.array(in_threads(lambda rows: function(*rows), list(zip(*stacks, strict=True))))


def is_narrow(matrix: Array) -> bool:
    """Whether this is a host matrix with rows too short for NumPy to scan well one by one."""
    return isinstance(matrix, np.ndarray) and matrix.shape[1] <= _NARROW_COLUMNS


def for_row_reductions(block: Array) -> Array:
    """The same values, column-major if rows are short: NumPy then reduces them ten times faster."""
    return np.asfortranarray(block) if is_narrow(block) else block


def row_sum(block: Array) -> Array:
    """[N, C] -> [N]. Unlike a BLAS product, it gives equal rows equal sums, so ties survive."""
    if on_device(block) or block.flags.f_contiguous:
        return block.sum(axis=1)
    return np.einsum("ij->i", block)


def row_dot(left: Array, right: Array) -> Array:
    """[N, C], [N, C] -> [N]."""
    if on_device(left, right):
        return (left * right).sum(axis=1)
    return np.einsum("ij,ij->i", left, right)


def row_squares(block: Array) -> Array:
    """[N, C] -> [N] sums of squares. BLAS is several times as fast, but only on long rows."""
    if on_device(block) or is_narrow(block):
        return row_dot(block, block)
    return np.vecdot(block, block)


def row_max(block: Array) -> Array:
    if not on_device(block) and not is_narrow(block) and block.flags.c_contiguous:
        starts = np.arange(0, block.size, block.shape[1])
        return np.maximum.reduceat(block.ravel(), starts)  # twice as fast as `max` on mid-size rows
    return for_row_reductions(block).max(axis=1)


def row_top(block: Array) -> tuple[Array, Array]:
    """Each row's largest value and its column, the lowest one among ties."""
    if not is_narrow(block):
        column = block.argmax(axis=1)
        return take_columns(block, column), column
    by_column = np.asfortranarray(block).T
    largest = by_column.max(axis=0)
    countdown = np.arange(len(by_column) - 1, -1, -1, dtype=np.uint8)[:, None]
    from_end = ((by_column == largest).view(np.uint8) * countdown).max(axis=0)
    return largest, (countdown[0] - from_end).astype(np.intp)


def row_argmax(block: Array) -> Array:
    return row_top(block)[1]


def row_ranks(block: Array) -> Array:
    """[N, C]: 0 for each row's largest entry, and so on. Among ties the lowest column leads."""
    xp = namespace(block)
    return xp.argsort(xp.argsort(-block, axis=1, stable=True), axis=1)


def ranks_at(block: Array, columns: Array) -> Array:
    """The `row_ranks` of one column in each row, without sorting."""
    block = for_row_reductions(block)
    own = take_columns(block, columns)[:, None]
    earlier = namespace(block).arange(block.shape[1]) < columns[:, None]
    return ((block > own) | ((block == own) & earlier)).sum(axis=1)


def take_columns(matrix: Array, columns: Array) -> Array:
    """`matrix[i, columns[i]]` for each row i."""
    xp = namespace(matrix, columns)
    if xp is np and matrix.flags.forc:
        return matrix.ravel("K").take(_places_in_memory(matrix, columns))
    if xp is np:
        return matrix[np.arange(len(matrix)), columns]
    return xp.take_along_axis(matrix, columns[:, None], axis=1, mode="clip")[:, 0]


def with_columns(matrix: Array, columns: Array, values: Array) -> Array:
    """`matrix` with `values[i]` at `[i, columns[i]]`. A host matrix is changed in place."""
    if on_device(matrix):
        return matrix.at[np.arange(len(matrix)), columns].set(values)
    if matrix.flags.forc:
        matrix.ravel("K")[_places_in_memory(matrix, columns)] = values
    else:
        matrix[np.arange(len(matrix)), columns] = values
    return matrix


def _places_in_memory(matrix: np.ndarray, columns: Array) -> np.ndarray:
    rows, width = matrix.shape
    if matrix.flags.c_contiguous:
        return np.arange(0, rows * width, width) + columns
    return np.arange(rows) + np.multiply(columns, rows, dtype=np.intp)


def shares_at_most(ordered: Array) -> Array:
    """For each of [N] sorted values, the share of them that are no larger."""
    if on_device(ordered) or not len(ordered) or np.isnan(ordered[-1]):
        return namespace(ordered).searchsorted(ordered, ordered, side="right") / len(ordered)
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    return (edges[1:] / len(ordered)).repeat(np.diff(edges))


def sort_by(keys: Array, values: Array) -> tuple[Array, Array]:
    """Each row of [L, N] `keys` (working precision, no NaN) in rising order, and `values` alike."""
    if on_device(keys, values):
        return sys.modules["jax"].lax.sort((keys, values), is_stable=False)
    # Sorting is three times as fast as argsort, so each key's last bits make way for its position.
    bits, last_bits = np.ascontiguousarray(keys).view(np.int64), 2 ** keys.size.bit_length() - 1
    order = bits >> 63
    order &= 2**63 - 1
    order ^= bits  # integers that rise as the floats do
    order &= ~last_bits
    order |= np.arange(keys.size).reshape(keys.shape)
    order.sort(axis=1)
    order &= last_bits
    keys, values = bits.view(float).take(order), values.take(order)
    # Keys that differed only in those bits may be swapped. A merge sort mends that quickly.
    for row in np.flatnonzero((keys[:, 1:] < keys[:, :-1]).any(axis=1)):
        exact = keys[row].argsort(kind="stable")
        keys[row], values[row] = keys[row].take(exact), values[row].take(exact)
    return keys, values


def matmul(left: Array, right: Array) -> Array:
    """A matrix product in full precision; by default accelerators round its inputs."""
    if on_device(left, right):
        return namespace(left, right).matmul(left, right, precision="highest")
    return left @ right


def sum_by(index: Array, values: Array | None, size: int) -> Array:
    """The total of `values` (or the count) for each index in 0..size-1."""
    xp = namespace(index, values)
    if xp is np:
        return np.bincount(index, values, size)
    return xp.bincount(index, values, length=size)


def weighted_mean(values: Array, weights: Array | None) -> Array:
    """The mean over rows of [N] values, in working precision."""
    if weights is not None:
        return (values * weights).sum() / weights.sum()
    total = namespace(values).count_nonzero(values) if values.dtype == bool else widen(values).sum()
    return total / len(values)


def below_row_max(logits: Array) -> Array:
    """A new array in working precision."""
    logits = for_row_reductions(logits)
    shifted = namespace(logits).array(logits, dtype=float)
    shifted -= widen(row_max(logits))[:, None]
    return shifted


def overwriting(function: str, values: Array) -> Array:
    """An elementwise function such as "exp". On the host it reuses the memory of `values`."""
    apply = getattr(namespace(values), function)
    return apply(values) if on_device(values) else apply(values, out=values)


def softmax(logits: Array) -> Array:
    """Unchecked softmax of one block, in working precision."""
    odds = overwriting("exp", below_row_max(logits))
    odds /= row_sum(odds)[:, None]
    return odds


def log_softmax(logits: Array) -> Array:
    """Unchecked log-softmax of one block, in working precision."""
    xp = namespace(logits)
    shifted = below_row_max(logits)
    shifted -= xp.log(row_sum(xp.exp(shifted)))[:, None]
    return shifted
