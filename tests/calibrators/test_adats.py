import numpy as np
import pytest

from oko_jax import calibrators, metrics
from oko_jax.errors import InputError


def test_features_reveal_what_one_temperature_cannot(gaussian_logits):
    rng = np.random.default_rng(0)
    logits, labels = gaussian_logits(rng, 2048, 4, 0.7)
    is_overconfident = rng.random((2048, 1)) < 0.5
    logits *= np.where(is_overconfident, 3, 0.5)
    features = 8 * is_overconfident - 4 + rng.normal(0, 0.1, (2048, 4))
    seen = {"labels": labels[::2], "logits": logits[::2]}
    adaptive = calibrators.fit("adats", **seen, features=features[::2], epochs=30, keep_top1=True)
    probs = adaptive.predict_proba(logits=logits[1::2], features=features[1::2])
    scaled = calibrators.fit("ts", **seen).predict_proba(logits=logits[1::2])
    assert metrics.nll(probs, labels[1::2]) < metrics.nll(scaled, labels[1::2]) - 0.03
    with pytest.raises(InputError, match="fitted with features"):
        adaptive.predict_proba(logits=logits)
    with pytest.raises(InputError, match=r"shape \(2048, 4\)"):
        adaptive.predict_proba(logits=logits, features=features[:, :3])
