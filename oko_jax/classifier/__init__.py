"""From a user's labelled data to a calibrated model, with an account of how good it is."""

from oko_jax.classifier.estimator import OkoClassifier

__all__ = ["OkoClassifier"]
