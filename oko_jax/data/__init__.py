"""Reading, checking and splitting data. JAX, TFDS and scikit-learn are not imported here."""

from oko_jax.data.examples import Dataset, Examples, PixelRange, fingerprint, unlabelled_examples
from oko_jax.data.form import InputForm
from oko_jax.data.labels import encode_labels
from oko_jax.data.pixels import find_pixel_range, prepare_array
from oko_jax.data.related import related_rows, seen_in_training
from oko_jax.data.sources import load_dataset, load_test_set
from oko_jax.data.splits import ALWAYS_TRAIN, assign_folds, split_for_study, split_off_test
from oko_jax.data.streaming import InputBatch, iter_inputs, load_inputs
from oko_jax.data.subsets import DISTRIBUTIONS, Subset, draw_subset
from oko_jax.data.table_encoder import TableEncoder

__all__ = [
    "ALWAYS_TRAIN",
    "DISTRIBUTIONS",
    "Dataset",
    "Examples",
    "InputBatch",
    "InputForm",
    "PixelRange",
    "Subset",
    "TableEncoder",
    "assign_folds",
    "draw_subset",
    "encode_labels",
    "find_pixel_range",
    "fingerprint",
    "iter_inputs",
    "load_dataset",
    "load_inputs",
    "load_test_set",
    "prepare_array",
    "related_rows",
    "seen_in_training",
    "split_for_study",
    "split_off_test",
    "unlabelled_examples",
]
