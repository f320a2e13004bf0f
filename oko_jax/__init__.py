"""Train, calibrate and audit classifiers whose probabilities can be trusted.

Nothing is imported here, so that `metrics` and `calibrators` load without JAX.
"""
