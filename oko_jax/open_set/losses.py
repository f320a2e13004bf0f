"""The terms of CaliMatch (Bae, Kim and Do, 2025) and its baselines, as pure functions.

`logits` are the classifier's, [N, K]. `detector` holds the one-vs-rest logits, [N, K]: its sigmoid
is the probability of belonging to each class. Losses are [N], in nats, unless they say otherwise.
Targets and masks pass no gradient.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from oko_jax.losses import cross_entropy

# What the authors add to probabilities before taking logarithms.
_DETECTOR_FLOOR, _CALIBRATION_FLOOR = 1e-8, 1e-5
_MMCE_WIDTH = 0.4


def soft_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> jax.Array:
    """Against [N, K] probabilities."""
    return -(_fixed(targets) * jax.nn.log_softmax(logits)).sum(axis=-1)


def divergence(targets: ArrayLike, logits: ArrayLike) -> jax.Array:
    """Kullback-Leibler divergence from [N, K] probabilities to the softmax."""
    return soft_cross_entropy(logits, targets) - jax.scipy.special.entr(_fixed(targets)).sum(-1)


def selected_mean(losses: ArrayLike, selected: ArrayLike) -> jax.Array:
    """The mean over the selected rows, or 0 if there are none: [N], bool [N] -> scalar."""
    return jnp.where(selected, losses, 0).sum() / jnp.maximum(jnp.sum(selected), 1)


def pseudo_label(strong_logits: ArrayLike, weak_logits: ArrayLike) -> jax.Array:
    """Cross-entropy of one view against the top class of another."""
    return cross_entropy(strong_logits, jnp.argmax(weak_logits, axis=-1))


def confidence(logits: ArrayLike) -> jax.Array:
    """The top class's probability, with no gradient."""
    return jax.nn.softmax(_fixed(logits)).max(axis=-1)


def one_vs_rest(detector: ArrayLike, targets: ArrayLike) -> jax.Array:
    """Every class's positive term, and the hardest negative one. `targets` are [N, K] in [0, 1]."""
    detector, targets = jnp.asarray(detector), _fixed(targets)
    inside, outside = (_floored(jax.nn.log_sigmoid(s * detector), _DETECTOR_FLOOR) for s in (1, -1))
    return -(targets * inside).sum(axis=-1) + (-(1 - targets) * outside).max(axis=-1)


def soft_consistency(detector: ArrayLike, other_view: ArrayLike) -> jax.Array:
    """How far the detector's probabilities differ between two views; both take gradient."""
    return 2 * ((jax.nn.sigmoid(detector) - jax.nn.sigmoid(other_view)) ** 2).sum(axis=-1)


def detector_entropy(detector: ArrayLike) -> jax.Array:
    """The binary entropy, averaged over the classes."""
    detector = jnp.asarray(detector)
    return (jax.nn.softplus(detector) - detector * jax.nn.sigmoid(detector)).mean(axis=-1)


def calibration(scaled_logits: ArrayLike, labels: ArrayLike, gamma: ArrayLike) -> jax.Array:
    """Label smoothing in which each example's own class gets its `gamma`, [N]."""
    log_probs = _floored(jax.nn.log_softmax(scaled_logits), _CALIBRATION_FLOOR)
    classes, gamma = log_probs.shape[-1], _fixed(gamma)[..., None]
    targets = jnp.where(jax.nn.one_hot(labels, classes), gamma, (1 - gamma) / (classes - 1))
    return -(targets * log_probs).sum(axis=-1)


def detector_calibration(detector: ArrayLike, labels: ArrayLike, delta: ArrayLike) -> jax.Array:
    """`one_vs_rest` towards `delta`, [N], for each example's own class and 1 - delta for others."""
    own, delta = jax.nn.one_hot(labels, jnp.shape(detector)[-1]), jnp.asarray(delta)[..., None]
    return one_vs_rest(detector, jnp.where(own, delta, 1 - delta))


def unknown_score(logits: ArrayLike, detector: ArrayLike) -> jax.Array:
    """1 - S: the probability that the detector rejects a class drawn from the classifier."""
    return (jax.nn.softmax(logits) * jax.nn.sigmoid(-jnp.asarray(detector))).sum(axis=-1)


def select(
    logits: ArrayLike, detector: ArrayLike, known: float = 0.5, confident: float = 0.95
) -> jax.Array:
    """CaliMatch's two gates: bool [N], true where S and the confidence reach their thresholds."""
    return (1 - unknown_score(logits, detector) >= known) & (confidence(logits) >= confident)


def doubt(logits: ArrayLike) -> jax.Array:
    """1 minus the top class's probability, exact even where that rounds to 1."""
    logits = jnp.asarray(logits)
    top = jax.nn.one_hot(logits.argmax(axis=-1), logits.shape[-1], dtype=bool)
    return jnp.where(top, 0, jax.nn.softmax(logits)).sum(axis=-1)


def energy_discrepancy(logits: ArrayLike) -> jax.Array:
    """SafeStudent's score (He et al., 2022): the log-sum-exp's fall without the top logit."""
    return -jnp.log(jnp.maximum(doubt(logits), jnp.finfo(jnp.float32).tiny))


def logit_margin(logits: ArrayLike, margin: float = 10.0) -> jax.Array:
    """MbLS (Liu et al., 2022): how far logits lie more than `margin` below the top, on average."""
    return jax.nn.relu(jnp.max(logits, axis=-1, keepdims=True) - logits - margin).mean(axis=-1)


def rank_mixup(logits: ArrayLike, mixed_logits: ArrayLike, margin: float = 0.1) -> jax.Array:
    """RankMixup (Noh et al., 2023): a blend's top logit should trail the original's by `margin`."""
    return jax.nn.relu(jnp.max(mixed_logits, axis=-1) - jnp.max(logits, axis=-1) + margin)


def mmce(logits: ArrayLike, labels: ArrayLike, standard: bool = True) -> jax.Array:
    """Weighted MMCE (Kumar et al., 2018), a scalar; 0 unless some rows are right and some wrong.

    Unless `standard`, it divides by their numbers a second time, as CaliMatch's authors' code does.
    """
    top, right = jax.nn.softmax(logits).max(axis=-1), jnp.argmax(logits, axis=-1) == labels
    errors = (right - top) / jnp.where(right, right.sum(), (~right).sum()) ** (1 if standard else 2)
    square = errors @ jnp.exp(-jnp.abs(top[:, None] - top) / _MMCE_WIDTH) @ errors
    defined = right.any() & ~right.all() & (square > 0)
    return jnp.where(defined, jnp.sqrt(jnp.where(defined, square, 1)), 0)


def _fixed(values: ArrayLike) -> jax.Array:
    return jax.lax.stop_gradient(jnp.asarray(values))


def _floored(log_probs: jax.Array, floor: float) -> jax.Array:
    return jnp.logaddexp(log_probs, jnp.log(floor))
