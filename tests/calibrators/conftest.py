import numpy as np
import pytest
from scipy.stats import norm


@pytest.fixture(scope="session")
def gaussian_logits():
    """Draws exactly calibrated logits, and labels, for Gaussian classes of a given accuracy."""

    def draw(rng, rows, classes, accuracy=0.8):
        labels = rng.integers(classes, size=rows)
        logits = rng.standard_normal((rows, classes))
        if (classes, accuracy) not in margins:
            noise, grid = np.linspace(-8, 8, 161), np.linspace(0, 8, 81)
            wins = norm.cdf(noise + grid[:, None]) ** (classes - 1) @ norm.pdf(noise) * 0.1
            margins[classes, accuracy] = np.interp(accuracy, wins, grid)
        logits[np.arange(rows), labels] += margins[classes, accuracy]
        return logits * margins[classes, accuracy], labels

    margins = {}
    return draw
