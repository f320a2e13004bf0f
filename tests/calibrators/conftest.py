import pytest

from experiments.benchmarks import few_rows


@pytest.fixture(scope="session")
def gaussian_logits():
    """Draws exactly calibrated logits, and labels, for Gaussian classes of a given accuracy."""
    return few_rows.gaussian_logits
