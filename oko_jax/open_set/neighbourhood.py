"""What the nearest-neighbour graph of labelled and unlabelled inputs says about an input.

A short random walk from an input of a known class often ends on a labelled example. From a class
without labels it seldom does, however much that class looks like a known one, and the nearest label
lies well beyond its neighbours. Inputs that are like nothing in the graph are told by distance.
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
_REWEIGHINGS = 4
_DOUBT = 4  # about two standard errors of a median, which a class gets the benefit of
_MOST_REACH = 3  # times the best class's. A lone label, when hidden, looks unknown at any weight
_NEAREST_LABEL = 0.7  # of the neighbours' distance; nearer ones, such as copies, show no more
_NO_REACH, _NO_DISTANCE = 1e-6, 1e-3
# Labelled and unlabelled inputs in the graph, at most, so that time is linear in the data.
_MOST_LABELLED, _MOST_UNLABELLED = 5000, 10_000
_BLOCK = 20_000


class Places(NamedTuple):
    """Where inputs lie in the graph."""

    nearest: np.ndarray  # [N, neighbours], positions among the anchors
    to_neighbours: np.ndarray  # [N], the mean distance to those
    to_label: np.ndarray  # [N], the distance to the nearest labelled anchor

    @classmethod
    def of(cls, anchors: np.ndarray, labelled: int, points: np.ndarray | None) -> "Places":
        """Without `points`, of each anchor among the others."""
        distances, nearest = _nearest(anchors, points, _NEIGHBOURS)
        queries = (None, anchors[labelled:]) if points is None else (points,)
        to_label = np.concatenate([_nearest(anchors[:labelled], q, 1)[0][:, 0] for q in queries])
        return cls(nearest, distances.mean(axis=1), to_label)

    def isolation(self, reach: np.ndarray) -> np.ndarray:
        """Walks alone fail in a pool that has few inputs of the known classes to walk among."""
        remoteness = (self.to_label + _NO_DISTANCE) / (self.to_neighbours + _NO_DISTANCE)
        return np.log(np.maximum(remoteness, _NEAREST_LABEL) / (reach + _NO_REACH))

    def take(self, rows: slice) -> "Places":
        return Places(*(part[rows] for part in self))


class Neighbourhood(NamedTuple):
    mean: np.ndarray  # with `axes`, the projection
    axes: np.ndarray
    anchors: np.ndarray  # [A, D], the labelled first
    labelled: np.ndarray  # how many those are
    reach: np.ndarray  # [A]: the chance that a walk from there ends on a labelled example
    # For each of the two signs of an unknown class, the value that is flagged, and a typical one.
    limits: np.ndarray
    typical: np.ndarray

    def unknown(self, model: Model, inputs: np.ndarray) -> np.ndarray:
        """[N] scores: 0.5 at a limit, and about 0.02 for a typical input of a known class."""
        return self.score(self.locate(model, inputs))

    def locate(self, model: Model, inputs: np.ndarray) -> Places:
        project = Projection(self.mean, self.axes)
        blocks = (inputs[start : start + _BLOCK] for start in range(0, len(inputs), _BLOCK))
        points = np.concatenate([project(describe(model, block)) for block in blocks])
        return Places.of(self.anchors, int(self.labelled), points)

    def score(self, places: Places) -> np.ndarray:
        isolation = places.isolation(self.reach[places.nearest].mean(axis=1))
        signs = np.c_[isolation, places.to_neighbours]
        spread = (self.limits - self.typical) / 4
        return special.expit(((signs - self.limits) / spread).max(axis=1))


class Graph(NamedTuple):
    neighbourhood: Neighbourhood
    labelled: np.ndarray  # the anchors' rows in the training data
    unlabelled: np.ndarray  # and in the pool
    places: Places  # of the anchors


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
    places = Places.of(anchors, len(labelled), None)

    reach, held_out = _reach(places, job.labels[labelled])
    signs = held_out, places.to_neighbours
    limits = np.array(
        [np.quantile(signs[0], 1 - FALSE_ALARMS, method="weibull"), np.quantile(signs[1], _FAR)]
    )
    typical = np.array([np.median(sign) for sign in signs])
    limits = np.maximum(limits, typical + 1e-3)  # or equal signs would be flagged by rounding
    count = np.array(len(labelled))
    neighbourhood = Neighbourhood(*projection, anchors, count, reach, limits, typical)
    return Graph(neighbourhood, labelled, unlabelled, places)


def _reach(places: Places, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each anchor's reach, and the isolation that each labelled one has without its label."""
    nearest, isolation = places.nearest, places.take(slice(len(labels))).isolation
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
        return reach.sum(axis=1), isolation((near.sum(axis=1) - near[own, folds]) / (1 - hidden))

    def medians(values: np.ndarray) -> np.ndarray:
        return np.array([np.median(values[own[labels == c]]) for c in range(len(counts))])

    # A class whose labels are few, or lie thinly in the pool, would be flagged whole or else set
    # the limit for all. So they weigh more, until it looks as known as the best.
    weights = np.ones(len(counts))
    reach, held_out = walk(weights)
    usual, most = medians(held_out), _MOST_REACH * medians(reach).max()
    doubt = _DOUBT * np.median(abs(held_out - usual[labels])) / np.sqrt(counts)
    wanted = (usual + doubt).min() - doubt
    for _ in range(_REWEIGHINGS):
        room = most / (medians(reach) + _NO_REACH)
        weights = np.maximum(weights * np.minimum(np.exp(medians(held_out) - wanted), room), 1)
        reach, held_out = walk(weights)
    return reach, held_out


def survey(model: Model, job: Job) -> Memory:
    """Each pool input's unknown score and nearest anchors.

    The shapes depend on the pool's size alone, so that unequal folds can share one program.
    """
    graph = graph_of(model, job)
    unknown = np.empty(len(job.pool), np.float32)
    nearest = np.empty((len(job.pool), graph.places.nearest.shape[1]), np.int32)

    def fill(rows: np.ndarray, places: Places) -> None:
        unknown[rows], nearest[rows] = graph.neighbourhood.score(places), places.nearest

    fill(graph.unlabelled, graph.places.take(slice(len(graph.labelled), None)))
    if len(others := np.delete(np.arange(len(job.pool)), graph.unlabelled)):
        fill(others, graph.neighbourhood.locate(model, job.pool[others]))
    return {"unknown": unknown, "nearest": nearest}


def averaging(nearest: np.ndarray, anchors: int) -> sparse.csr_array:
    """The matrix that takes the mean over each row's neighbours."""
    count, per_row = nearest.shape
    weights, starts = np.full(nearest.size, 1 / per_row, np.float32), np.arange(count + 1) * per_row
    return sparse.csr_array((weights, nearest.flatten(), starts), (count, anchors))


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


def _nearest(
    anchors: np.ndarray, queries: np.ndarray | None, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Distances and positions; for no queries, of each anchor's neighbours among the others."""
    from sklearn.neighbors import NearestNeighbors  # slow to import, and seldom needed

    count = min(most, len(anchors) - 1)
    return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(anchors).kneighbors(queries)
