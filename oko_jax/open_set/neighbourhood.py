"""What the nearest-neighbour graph of labelled and unlabelled inputs says about an input.

A short random walk from an input of a known class often ends on a labelled example. From a class
without labels it seldom does, however much that class looks like a known one. Inputs that are like
nothing in the graph are told by their distance to it.
"""

from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse, special

from oko_jax.open_set.description import Projection, describe, is_learned
from oko_jax.training import Job, Model
from oko_jax.training.job import Memory

FALSE_ALARMS = 0.05  # the share of labelled examples that would be flagged without their labels
_FAR = 0.995  # of the graph's own inputs lie nearer to their neighbours than a flagged one
_NEIGHBOURS, _FOLDS = 10, 10
# A long walk in a small graph forgets where it began.
_SHORTEST_WALK, _LONGEST_WALK, _ANCHORS_A_STEP = 3, 15, 50
_MOST_COPIES = 3  # more would be one another's only neighbours
_REWEIGHINGS = 3
_SWAMPED, _HEAVIEST_SWAMPED = 5, 50  # how much thinner its labels lie, and their most weight
_NO_REACH = 1e-6
# Labelled and unlabelled inputs in the graph, at most, so that time is linear in the data.
_MOST_LABELLED, _MOST_UNLABELLED = 5000, 10_000
_BLOCK = 20_000


class Neighbourhood(NamedTuple):
    mean: np.ndarray  # with `axes`, the projection
    axes: np.ndarray
    anchors: np.ndarray  # [A, D], the labelled first
    reach: np.ndarray  # [A]: the chance that a walk from there ends on a labelled example
    # For each of the two signs of an unknown class, the value that is flagged, and a typical one.
    limits: np.ndarray
    typical: np.ndarray

    def unknown(self, model: Model, inputs: np.ndarray) -> np.ndarray:
        """[N] scores: 0.5 at a limit, and about 0.02 for a typical input of a known class."""
        return self.score(*self.locate(model, inputs))

    def locate(self, model: Model, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances to each input's nearest anchors, and their positions."""
        project = Projection(self.mean, self.axes)
        blocks = (inputs[start : start + _BLOCK] for start in range(0, len(inputs), _BLOCK))
        return _nearest(self.anchors, np.concatenate([project(describe(model, b)) for b in blocks]))

    def score(self, distances: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        signs = np.c_[_isolation(self.reach[nearest].mean(axis=1)), distances.mean(axis=1)]
        spread = (self.limits - self.typical) / 4
        return special.expit(((signs - self.limits) / spread).max(axis=1))


class Graph(NamedTuple):
    neighbourhood: Neighbourhood
    labelled: np.ndarray  # the anchors' rows in the training data
    unlabelled: np.ndarray  # and in the pool
    distances: np.ndarray  # [A, neighbours], from each anchor to the nearest others
    nearest: np.ndarray


# Training and then the detector both need a job's graph.
_GRAPHS: WeakKeyDictionary[Job, Graph] = WeakKeyDictionary()


def graph_of(model: Model, job: Job, afresh: bool = True) -> Graph:
    """Unless `afresh`, an earlier model's graph will do: its anchors are the same rows."""
    if job not in _GRAPHS or (afresh and is_learned(model.input_shape)):
        _GRAPHS[job] = _build_graph(model, job)
    return _GRAPHS[job]


def _build_graph(model: Model, job: Job) -> Graph:
    rng = np.random.default_rng(job.seed)
    labelled = _spread_over_classes(job.labels, rng)[:_MOST_LABELLED]
    unlabelled = _few_copies(job.pool, rng.permutation(len(job.pool))[:_MOST_UNLABELLED])
    described = describe(model, np.concatenate([job.inputs[labelled], job.pool[unlabelled]]))
    projection = Projection.fit(described)
    anchors = projection(described)
    distances, nearest = _nearest(anchors, None)

    reach, held_out = _reach(nearest, job.labels[labelled])
    signs = _isolation(held_out), distances.mean(axis=1)
    limits = np.array([np.quantile(signs[0], 1 - FALSE_ALARMS), np.quantile(signs[1], _FAR)])
    typical = np.array([np.median(sign) for sign in signs])
    limits = np.maximum(limits, typical + 1e-3)  # or equal signs would be flagged by rounding
    neighbourhood = Neighbourhood(*projection, anchors, reach, limits, typical)
    return Graph(neighbourhood, labelled, unlabelled, distances, nearest)


def _reach(nearest: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each anchor's reach, and what an unlabelled input would have in each labelled one's place."""
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    own, links = np.arange(len(labels)), averaging(nearest, len(nearest))
    step = sparse.diags_array(1 / (links + links.T).sum(axis=1)) @ (links + links.T)
    # Labelled examples are dealt into folds, so that each can be scored without its own label.
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS

    def walk(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reach = np.zeros((len(nearest), _FOLDS))
        reach[own, folds] = weights[labels]
        for _ in range(np.clip(len(nearest) // _ANCHORS_A_STEP, _SHORTEST_WALK, _LONGEST_WALK)):
            reach = step @ reach
        near, hidden = links[own] @ reach, np.bincount(folds)[folds] / len(own)
        return reach.sum(axis=1), (near.sum(axis=1) - near[own, folds]) / (1 - hidden)

    def by_class(values: np.ndarray, quantile: float) -> np.ndarray:
        return np.array([np.quantile(values[labels == c], quantile) for c in range(len(counts))])

    # A class with few labels would be flagged whole, so they weigh more until it looks as known as
    # the rest, but no more in all than the largest class's, unless it also swamps the pool.
    weights, heaviest = np.ones(len(counts)), counts.max() // counts
    reach, held_out = walk(weights)
    usual, medians = np.median(held_out), by_class(held_out, 0.5)
    swamping = _SWAMPED * medians < np.quantile(medians, 0.75)
    heaviest = np.where(swamping, np.maximum(heaviest, _HEAVIEST_SWAMPED), heaviest)
    for _ in range(_REWEIGHINGS if heaviest.max() > 1 else 0):
        weights = (weights * usual / (by_class(held_out, 0.25) + _NO_REACH)).clip(1, heaviest)
        reach, held_out = walk(weights)
    return reach, held_out


def survey(model: Model, job: Job) -> Memory:
    """Each pool input's unknown score and nearest anchors.

    The shapes depend on the pool's size alone, so that unequal folds can share one program.
    """
    graph = graph_of(model, job)
    places = [np.empty((len(job.pool), graph.nearest.shape[1]), kind) for kind in ("f4", "i4")]
    others = np.delete(np.arange(len(job.pool)), graph.unlabelled)
    for whole, of_anchors in zip(places, (graph.distances, graph.nearest), strict=True):
        whole[graph.unlabelled] = of_anchors[len(graph.labelled) :]
    if len(others):
        places[0][others], places[1][others] = graph.neighbourhood.locate(model, job.pool[others])
    return {"unknown": graph.neighbourhood.score(*places).astype(np.float32), "nearest": places[1]}


def averaging(nearest: np.ndarray, anchors: int) -> sparse.csr_array:
    """The matrix that takes the mean over each row's neighbours."""
    count, per_row = nearest.shape
    weights, starts = np.full(nearest.size, 1 / per_row, np.float32), np.arange(count + 1) * per_row
    return sparse.csr_array((weights, nearest.flatten(), starts), (count, anchors))


def _isolation(reach: np.ndarray) -> np.ndarray:
    return -np.log(reach + _NO_REACH)


def _few_copies(inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    copies: Counter[int] = Counter()

    def count(row: int) -> int:
        key = hash(inputs[row].tobytes())
        copies[key] += 1
        return copies[key]

    return rows[[count(row) <= _MOST_COPIES for row in rows]]


def _spread_over_classes(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows, in an order whose beginning holds rare classes whole."""
    shuffled = rng.permutation(len(labels))
    by_class, counts = shuffled[np.argsort(labels[shuffled], kind="stable")], np.bincount(labels)
    ranks = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return by_class[np.argsort(ranks, kind="stable")]


def _nearest(anchors: np.ndarray, queries: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Distances and positions; for no queries, of each anchor's neighbours among the others."""
    from sklearn.neighbors import NearestNeighbors  # slow to import, and seldom needed

    count = min(_NEIGHBOURS, len(anchors) - 1)
    return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(anchors).kneighbors(queries)
