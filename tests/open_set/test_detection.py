from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax
from sklearn.datasets import load_digits

from oko_jax import open_set
from oko_jax.errors import InputError
from oko_jax.open_set import neighbourhood
from oko_jax.open_set.detection import otsu
from oko_jax.training import Config, Job, Pause, Trainer

WIDTH = 8
TRAINER = Trainer(open_set.METHODS["calimatch-plus"], Config(model="linear"), 3)


def blobs(count, classes, seed):
    labels, noise = (
        np.arange(count) % classes,
        np.random.default_rng(seed).normal(size=(count, WIDTH)),
    )
    return np.float32(8 * np.eye(WIDTH)[labels] + noise), labels


def linear_model(width=WIDTH):
    """Its logits are the first three inputs."""
    classes = {"kernel": np.eye(width, 3, dtype="f4"), "bias": np.zeros(3, "f4")}
    params = {"head": {"classes": classes, "temperature": np.float32(1)}}
    scaling = {"mean": np.zeros(width, "f4"), "std": np.ones(width, "f4")}
    return TRAINER.model({"params": params, "scaling": scaling}, (width,))


def fitted(job, score=None):
    model = linear_model(job.inputs.shape[1])
    detector = open_set.fit_detector(TRAINER.method, model, job, score)
    return lambda inputs: detector.scores(model, inputs), detector.threshold


def remembered(job, epoch=1, **changes):
    """`calimatch-plus`'s memory after that epoch."""
    first = Pause(job, 0, linear_model(), {})
    later = replace(first, epoch=epoch, memory=TRAINER.method.remember(first) | changes)
    return TRAINER.method.between_epochs(later).memory


X, Y = blobs(150, 3, seed=0)
POOL, POOL_LABELS = blobs(600, 4, seed=1)
JOB = Job(X, Y, unlabelled=POOL)


@pytest.mark.parametrize("seed", range(5))
def test_otsu_matches_brute_force(seed):
    values = (np.random.default_rng(seed).exponential(size=40) * 4).round(seed % 2)

    def spread(cut):
        return sum(side.var() * len(side) for side in (values[values <= cut], values[values > cut]))

    assert_allclose(spread(otsu(values)), min(map(spread, np.unique(values)[:-1])))


def test_otsu_cuts_nothing_off_equal_values():
    assert otsu(np.full(3, 0.25)) == otsu(np.array([0.25])) == 0.25


def test_neighbours_flag_about_a_twentieth_of_known_digits_and_most_others():
    digits, shares = load_digits(), []
    for seed in range(6):
        order = np.random.default_rng(seed).permutation(len(digits.target))
        inputs, labels = np.float32(digits.data[order] / 4), digits.target[order]
        rows, known = np.flatnonzero(labels[:500] < 6)[:150], labels[1400:] < 6
        scores, threshold = fitted(Job(inputs[rows], labels[rows], unlabelled=inputs[500:1400]))
        flags = scores(inputs[1400:]) > threshold
        shares.append([flags[known].mean(), flags[~known].mean()])
    false_alarms, found = np.mean(shares, axis=0)
    assert 0.025 < false_alarms < 0.075 and found > 0.8


def test_neighbours_flag_a_cluster_without_labels():
    (scores, threshold), (inputs, labels) = fitted(JOB), blobs(1000, 4, seed=2)
    flags = scores(inputs) > threshold
    assert flags[labels < 3].mean() < 0.075 and flags[labels == 3].mean() > 0.97


def test_neighbours_flag_an_input_like_nothing_in_the_pool():
    scores, threshold = fitted(JOB)
    far = np.float32([[8, 0, 0, 0, 0, 0, 0, 50], [-50] * WIDTH])
    assert (scores(far) > threshold).all() and (scores(8 * np.eye(3, WIDTH)) < threshold).all()


@pytest.mark.parametrize("few", [1, 5])
def test_a_class_with_few_labels_is_not_taken_for_an_unknown_one(few):
    rows = np.r_[np.flatnonzero(Y < 2), np.flatnonzero(Y == 2)[:few]]
    scores, threshold = fitted(Job(X[rows], Y[rows], unlabelled=POOL))
    inputs, labels = blobs(1000, 4, seed=2)
    flags = scores(inputs) > threshold
    assert flags[labels == 2].mean() < 0.25 and flags[labels == 3].mean() > 0.97


def test_a_class_that_swamps_the_pool_is_not_taken_for_an_unknown_one():
    (pool, kinds), (new, truth) = blobs(16_000, 8, 10), blobs(1600, 8, 11)
    pool = pool[(kinds == 0) | (np.arange(len(pool)) < 800)]
    # With ten labels, a class's false alarms vary widely from one draw of them to the next.
    detectors = [fitted(Job(*blobs(70, 7, seed), unlabelled=pool)) for seed in range(5)]
    flagged = np.mean([scores(new) > threshold for scores, threshold in detectors], axis=0)
    assert flagged[truth == 0].mean() < 0.2 and flagged[truth == 7].mean() > 0.9


@pytest.mark.parametrize("pool_sizes", [[110, 20, 20, 20, 20, 20], [0] * 6], ids=["skewed", "none"])
def test_the_flag_holds_whatever_the_pool_has_of_the_known_digits(pool_sizes):
    digits, shares = load_digits(), []
    inputs, labels = np.float32(digits.data / 4), digits.target
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows = [rng.permutation(np.flatnonzero(labels == digit)) for digit in range(10)]
        own = np.concatenate([each[:10] for each in rows[:6]])
        sizes = zip(rows, pool_sizes + [80] * 4, strict=True)
        pool = np.concatenate([each[10 : 10 + size] for each, size in sizes])
        new = np.concatenate([each[-50:] for each in rows])
        scores, threshold = fitted(Job(inputs[own], labels[own], unlabelled=inputs[pool]))
        flags = scores(inputs[new]) > threshold
        shares.append([flags[:300].mean(), flags[300:].mean()])
    false_alarms, found = np.mean(shares, axis=0)
    assert false_alarms < 0.15 and found > 0.8


def test_a_pool_of_many_identical_rows_still_shows_its_unknown_class():
    def answers(count, classes, seed):
        rng, labels = np.random.default_rng(seed), np.arange(count) % classes
        noisy = rng.random((count, 6)) < 0.2
        chosen = np.where(noisy, rng.integers(3, size=noisy.shape), labels[:, None])
        return np.eye(3, dtype="f4")[chosen].reshape(count, -1), labels

    scores, threshold = fitted(Job(*answers(60, 2, 0), unlabelled=answers(6000, 3, 1)[0]))
    inputs, labels = answers(900, 3, 2)
    flags = scores(inputs) > threshold
    assert flags[labels < 2].mean() < 0.15 and flags[labels == 2].mean() > 0.9


def test_unequal_folds_remember_arrays_that_stack():
    def shapes(job, epoch):
        return {name: array.shape for name, array in remembered(job, epoch).items()}

    smaller = Job(X[:-7], Y[:-7], unlabelled=np.r_[POOL[:-9], POOL[[0] * 9]])
    assert shapes(JOB, 0) == shapes(JOB, 1) == shapes(smaller, 1)


def test_votes_and_the_survey_cover_a_pool_larger_than_the_graph(monkeypatch):
    monkeypatch.setattr(neighbourhood, "_MOST_UNLABELLED", 300)
    job = replace(JOB)
    surveyed, known = remembered(job), POOL_LABELS < 3
    assert (surveyed["unknown"][~known] > 0.5).mean() > 0.95
    assert (surveyed["unknown"][known] > 0.5).mean() < 0.15
    assert len(neighbourhood.graph_of(linear_model(), job).unlabelled) == 300
    assert (surveyed["kept"] == (surveyed["unknown"] <= 0.5)).all()
    assert (surveyed["votes"].argmax(axis=1) == POOL_LABELS)[known].all()


def test_votes_pull_the_classes_back_towards_their_first_shares():
    rng, first = np.random.default_rng(0), np.float32([0.5, 0.3, 0.2])
    overlapping = Job(X, Y, unlabelled=np.float32(rng.normal(size=POOL.shape)))
    overlapping = replace(overlapping, inputs=overlapping.pool[:150] + X / 16)
    memory = remembered(overlapping, epoch=2, shares=first)
    assert_allclose(softmax(memory["votes"][memory["kept"]], axis=1).mean(axis=0), first, atol=0.02)


def test_the_table_holds_how_often_the_network_agrees_with_the_votes():
    assert remembered(JOB)["gamma"][-1] > 0.99
    # In so small a pool the votes follow the labels, two of which are not the network's.
    swapped = Job(X, np.array([1, 0, 2])[Y], unlabelled=blobs(30, 3, seed=3)[0])
    assert remembered(swapped)["gamma"][-1] == pytest.approx(1 / 3, abs=0.1)


AWKWARD = {
    "a pool of one": Job(X, Y, unlabelled=POOL[:1]),
    "one label a class and a pool of one": Job(X[:3], Y[:3], unlabelled=POOL[:1]),
    "a class with one example": Job(np.r_[X[Y < 2], X[2:3]], np.r_[Y[Y < 2], 2], unlabelled=POOL),
    "duplicates": Job(X, Y, unlabelled=np.repeat(X[:6], 40, axis=0)),
    "a constant feature": Job(
        X * (np.arange(WIDTH) < 7), Y, unlabelled=POOL * (np.arange(WIDTH) < 7)
    ),
    "only constant features": Job(0 * X, Y, unlabelled=0 * POOL),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gives_usable_scores(case):
    job = AWKWARD[case]
    for score in open_set.SCORES:
        scores, threshold = fitted(job, score)
        found = np.r_[scores(POOL), threshold]
        assert ((found >= 0) & (found <= 1)).all()
    scores, threshold = fitted(job)
    assert (scores(job.inputs) > threshold).mean() < 0.2
    assert np.isfinite(remembered(job)["votes"]).all()


def test_distance_and_energy_scores_match_numpy():
    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    pool = POOL.clip(-10, 10)  # as the network's scaling does
    expected = {
        "distance": (1 - (unit(pool) @ unit(X.clip(-10, 10)).T).max(axis=1)) / 2,
        "energy": expit(-logsumexp(pool[:, :3], axis=1)),
    }
    for score, values in expected.items():
        scores, threshold = fitted(JOB, score)
        assert_allclose(scores(POOL), values, atol=1e-5)
        assert np.mean((values > threshold) == (POOL_LABELS == 3)) > 0.97


def test_an_unheard_of_score_is_refused():
    with pytest.raises(InputError, match="not 'entropy'"):
        fitted(JOB, "entropy")
