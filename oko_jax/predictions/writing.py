"""Write predictions so that `read_predictions` reads them back."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.errors import InputError
from oko_jax.predictions.columns import unused
from oko_jax.predictions.reading import Predictions
from oko_jax.storage import PathLike, write_npz
from oko_jax.wording import some

SET_SEPARATOR = "|"
# Spreadsheets keep 15 digits, and pandas' default parser can miss the last two of 17.
_CSV_LEAD = 1 + 1e-13


class Block(NamedTuple):
    """Some rows of the output."""

    predictions: Predictions
    sets: np.ndarray | None = None
    decisions: np.ndarray | None = None


def check_output_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".csv", ".npz"):
        raise InputError(f"{path}: the name of the output must end in .csv or .npz")


def write_predictions(
    path: PathLike,
    predictions: Predictions,
    *,
    sets: np.ndarray | None = None,
    decisions: np.ndarray | None = None,
) -> None:
    """Write the probabilities and the most likely class, among the `others` of `predictions`.

    sets: bool [N, C], the prediction sets. decisions: text [N], the action for each row.
    """
    write_blocks(path, [Block(predictions, sets, decisions)])


def write_blocks(path: PathLike, blocks: Iterable[Block]) -> int:
    """Write rows as they come, and count them. Only an .npz file needs them all in memory."""
    check_output_name(path)
    as_npz, sizes = Path(path).suffix.lower() == ".npz", []

    def contents() -> Iterator[dict[str, Any]]:
        for block in blocks:
            sizes.append(len(block.predictions.probs))
            yield _contents(*block, as_npz)

    if as_npz:
        first, *rest = contents()
        joined = {
            name: np.concatenate([values, *(part[name] for part in rest)])
            for name, values in first.items()
            if rest and name != "class_names"
        }
        write_npz(path, first | joined)
    else:
        from oko_jax.csv_files import write_csv

        write_csv(path, contents())
    return sum(sizes)


def _contents(
    predictions: Predictions, sets: np.ndarray | None, decisions: np.ndarray | None, as_npz: bool
) -> dict[str, Any]:
    names = np.array(predictions.class_names)
    top = arrays.map_blocks(arrays.row_argmax, predictions.probs)
    results = {
        "predicted": names[top],
        "prediction_set": sets if as_npz or sets is None else _listed(sets, names),
        "decision": decisions,
    }
    results = {
        unused(name, [*predictions.others, predictions.score_column]): values
        for name, values in results.items()
        if values is not None
    }
    return (_npz_arrays(predictions) if as_npz else _csv_columns(predictions, top)) | results


def _listed(sets: np.ndarray, names: np.ndarray) -> np.ndarray:
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    texts = [SET_SEPARATOR.join(names[sets[row]]) for row in first]
    return np.array(texts, object)[codes]


def _lone_score(predictions: Predictions, probs: np.ndarray) -> dict[str, np.ndarray]:
    """A user's own score column stays, with its new values, for whatever read it before."""
    name = predictions.score_column
    return {} if name is None or name.lower().startswith("prob_") else {name: probs[:, 1]}


def _npz_arrays(predictions: Predictions) -> dict[str, np.ndarray]:
    instead = {"": "row_name", "probs": "original_probs", "class_names": "original_class_names"}
    kept = {
        unused(instead[name], predictions.others) if name in instead else name: _as_array(values)
        for name, values in predictions.others.items()
        if not (name == predictions.label_column and name.lower() in ("label", "labels"))
    }
    if predictions.labels is not None:
        kept[unused("labels", kept)] = predictions.labels
    elif predictions.label_column is not None and predictions.label_column not in kept:
        kept["labels"] = _as_array(predictions.others[predictions.label_column])
    scores = _lone_score(predictions, predictions.probs) | {"probs": predictions.probs}
    return kept | scores | {"class_names": np.array(predictions.class_names)}


def _as_array(values: Any) -> np.ndarray:
    """A CSV file's column as numbers where nothing is lost by it, so that 007 stays text."""
    if isinstance(values, np.ndarray):
        return values.astype(str) if values.dtype == object else values
    texts = np.array(values.to_pylist() if hasattr(values, "to_pylist") else values, str)
    for number in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            numbers = texts.astype(number)
            written = numbers.astype(str)
            if ((written == texts) | (written == np.strings.add(texts, ".0"))).all():
                return numbers
    return texts


def _csv_columns(predictions: Predictions, top: np.ndarray) -> dict[str, Any]:
    probs = _with_clear_lead(predictions.probs, top)
    scores = _lone_score(predictions, probs) | {
        f"prob_{name}": column
        for name, column in zip(predictions.class_names, probs.T, strict=True)
    }
    kept, unfit = [], []
    for name, values in predictions.others.items():
        if isinstance(values, np.ndarray):
            if values.shape not in ((len(probs),), (len(probs), 1)):
                unfit.append(name)
                continue
            values = _as_column(values.ravel())
            if name == predictions.label_column and predictions.labels is not None:
                values = np.array(predictions.class_names)[predictions.labels]
                name = "label" if name == "labels" and "label" not in predictions.others else name
        kept.append((name, values))
    if unfit:
        warnings.warn(
            f"{some(unfit)} cannot be a column of a CSV file; write an .npz file to keep it",
            stacklevel=3,
        )
    place = predictions.scores_at
    return dict(kept[:place]) | scores | dict(kept[place:])


def _as_column(values: np.ndarray) -> np.ndarray:
    """An array in a type that the CSV writer takes."""
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind in "cmV":
        return np.array([str(value) for value in values])
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _with_clear_lead(probs: np.ndarray, top: np.ndarray) -> np.ndarray:
    """A float64 copy whose most likely classes stay so in a reader that rounds."""
    probs, rows = np.array(probs, float, order="F"), np.arange(len(probs))
    best = probs[rows, top]
    probs[rows, top] = 0
    probs[rows, top] = np.maximum(best, probs.max(axis=1) * _CSV_LEAD)
    return probs
