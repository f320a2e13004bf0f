"""Reading and writing files of predictions: CSV, .npz and .npy."""

from oko_jax.predictions.columns import Columns
from oko_jax.predictions.reading import Predictions, read_predictions
from oko_jax.predictions.writing import write_predictions

__all__ = ["Columns", "Predictions", "read_predictions", "write_predictions"]
