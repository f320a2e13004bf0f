"""Train, calibrate and audit classifiers whose probabilities can be trusted.

`OkoClassifier` is imported on first use, so that `metrics` and `calibrators` load without JAX.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name == "OkoClassifier":
        from oko_jax.classifier.estimator import OkoClassifier

        return OkoClassifier
    raise AttributeError(f"module 'oko_jax' has no attribute {name!r}")
