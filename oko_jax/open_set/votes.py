"""What each unlabelled input's neighbours say of its class.

A network that is sure of a wrong pseudo-label only confirms it. Neighbours in the graph are a
second opinion, from another idea of similarity.
"""

import numpy as np
from scipy import special

from oko_jax.open_set.neighbourhood import averaging, graph_of
from oko_jax.training import Pause
from oko_jax.training.job import Memory

_WALK = 3
_FLOOR = 1e-3  # no class is ruled out
# The factor by which a class's share may change. A network on images has barely begun to learn
# after one epoch, so its first shares only guard against collapse.
_IMAGE_DRIFT, _FEATURE_DRIFT = 2.0, 1.0
_ALIGNING_STEPS = 20


def cast(pause: Pause, memory: Memory, weight: float) -> tuple[Memory, np.ndarray, np.ndarray]:
    """`votes`, [pool, K], to add to the logits; `memory` holds `neighbourhood.survey`'s results.

    For the pool's kept anchors, also the network's confidence and whether the vote agrees with it.
    """
    classes = pause.job.labels.max() + 1
    if not pause.epoch:
        shapes = {"votes": (len(pause.job.pool), classes), "shares": (classes,)}
        empty = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return empty, np.zeros(0), np.zeros(0)
    graph = graph_of(pause.model, pause.job, afresh=False)
    rows = graph.unlabelled
    probs = special.softmax(pause.model.logits(pause.job.pool[rows]), axis=1)
    heard = _walk(pause.job.labels[graph.labelled], probs, rows, memory["nearest"])
    known = memory["kept"] if "kept" in memory and memory["kept"].any() else slice(None)
    first = heard[known].mean(axis=0) if pause.epoch == 1 else memory["shares"]
    votes = weight * np.log(heard + _FLOOR)
    drift = _IMAGE_DRIFT if pause.job.inputs.ndim == 4 else _FEATURE_DRIFT
    votes = votes + _against_drift(votes[known], first, drift)
    kept = memory["kept"][rows] if "kept" in memory else slice(None)
    agrees = probs.argmax(axis=1) == heard[rows].argmax(axis=1)
    return {"votes": votes, "shares": first}, probs.max(axis=1)[kept], agrees[kept]


def _walk(
    labels: np.ndarray, probs: np.ndarray, rows: np.ndarray, nearest: np.ndarray
) -> np.ndarray:
    """[pool, K]: the labels, or else the predictions, where short walks from each input end."""
    anchors = np.zeros((len(labels) + len(rows), probs.shape[1]), np.float32)
    anchors[np.arange(len(labels)), labels] = 1
    anchors[len(labels) :] = probs
    average = averaging(nearest, len(anchors))
    for _ in range(_WALK - 1):
        anchors[len(labels) :] = average[rows] @ anchors
    return average @ anchors


def _against_drift(votes: np.ndarray, first: np.ndarray, drift: float) -> np.ndarray:
    """[K] offsets that keep the classes' shares near their `first` ones.

    Where classes overlap, votes feed on themselves until a few classes have swallowed the rest.
    """
    probs, factors = special.softmax(votes.astype(float), axis=1), np.ones(len(first))
    for _ in range(_ALIGNING_STEPS):
        unaided = (1 / (probs @ factors)) @ probs / len(probs)
        factors = unaided.clip(first / drift, first * drift) / unaided + 1e-12
    return np.log(factors).astype(np.float32)
