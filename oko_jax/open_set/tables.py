"""CaliMatch's tables: the validation accuracy at each confidence, which becomes a soft target."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


def edges(bins: int) -> np.ndarray:
    """Bin edges to two decimals, as the authors' code clamps and looks up with."""
    return np.linspace(0, 1, bins + 1).round(2).astype(np.float32)


def fit_table(
    confidence: np.ndarray, correct: np.ndarray, bins: int, floor: float = 0.0, clamp: bool = True
) -> np.ndarray:
    """[bins] accuracies over equal bins (low, high], NaN where a bin is empty.

    `clamp` keeps each within its own bin. Then it is raised to at least `floor`.
    """
    places = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], confidence)
    with np.errstate(invalid="ignore"):
        table = np.bincount(places, correct, bins) / np.bincount(places, minlength=bins)
    if clamp:
        table = table.clip(edges(bins)[:-1], edges(bins)[1:])
    return np.maximum(table, floor).astype(np.float32)


def look_up(table: ArrayLike, confidence: ArrayLike) -> jax.Array:
    """Each confidence's entry, or the confidence itself where the bin was empty."""
    table, confidence = jnp.asarray(table), jax.lax.stop_gradient(jnp.asarray(confidence))
    entries = table[(confidence[..., None] > edges(len(table))[1:-1]).sum(axis=-1)]
    return jnp.where(jnp.isnan(entries), confidence, entries)
