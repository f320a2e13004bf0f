"""Files in format 1, fitted on 60 synthetic rows, must give the same results in every release.

Never write them again: a new format adds a folder.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oko_jax import calibrators
from oko_jax.deployment import Bundle, Policy
from oko_jax.predictions import Predictions

FOLDER = Path(__file__).with_name("format1")
LOGITS = np.array([[2.0, 0.5, -1.0], [-1.0, 1.0, 1.2]])
EXPECTED = {
    "dirichlet": [[0.702799, 0.21759, 0.079611], [0.28656, 0.444332, 0.269108]],
    "irova-ts": [[0.634807, 0.365193, 0.0], [0.148148, 0.333333, 0.518518]],
    "patching": [[0.464319, 0.234611, 0.30107], [0.523302, 0.136302, 0.340396]],
    "command": [[0.59063, 0.286678, 0.122692], [0.171435, 0.399559, 0.429006]],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_calibrator_gives_what_it_gave_when_saved(name):
    probs = calibrators.load(FOLDER / f"{name}.npz").predict_proba(logits=LOGITS)
    assert_allclose(probs, EXPECTED[name], atol=1e-6)


def test_the_commands_file_keeps_its_frequencies_and_sets():
    predictions = Predictions({"logits": LOGITS}, ("cat", "dog", "owl"))
    policy = Policy(prior=("8", "1", "1"), coverage=0.8)
    outcome = Bundle.load(FOLDER / "command.npz").apply(predictions, policy)
    assert_allclose(
        outcome.probs, [[0.926302, 0.050848, 0.02285], [0.640717, 0.168885, 0.190398]], atol=1e-6
    )
    assert outcome.sets.tolist() == [[True, True, False], [False, True, True]]
