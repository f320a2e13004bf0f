"""`oko train` with and without a pool that holds unknown classes."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from experiments.benchmarks.classifier.scoring import print_scores, scores
from experiments.benchmarks.timing import print_markdown
from oko_jax import OkoClassifier, data, metrics
from oko_jax.classifier.ensemble import Unknown
from oko_jax.data.open_splits import choose_seen, split_open_set

_TEST_ROWS = 2000
# The pool's inputs of the first seen class, of each other one, and of each unseen class.
_POOLS = (
    (200, 200, 200),
    (1000, 100, 100),
    (1000, 30, 100),
    (20, 20, 200),
    (0, 0, 200),
    (200, 200, 0),
)


def unlabelled(
    dataset: str = "digits",
    as_table: bool = False,
    pool_size: int | None = None,
    mismatch: float = 0.6,
    seeds: tuple[int, ...] = (0, 1, 2),
) -> None:
    """Ten labels for each seen class. `as_table` flattens the images."""
    loaded = data.load_dataset(dataset)
    train, test = data.split_off_test(loaded)
    test = test.take(np.random.default_rng(0).permutation(len(test))[:_TEST_ROWS])
    if as_table:
        train, test = (replace(p, inputs=p.inputs.reshape(len(p), -1) / 255) for p in (train, test))
    seen = choose_seen(loaded.class_names)
    unknown = np.isin(test.labels, seen, invert=True)
    labels = np.searchsorted(seen, test.labels[~unknown])
    results, detection, features = defaultdict(list), [], None
    for seed in seeds:
        split = split_open_set(
            train.labels,
            loaded.class_names,
            seen,
            labelled=10,
            validation=0,
            mismatch=mismatch,
            pool_size=pool_size,
            seed=seed,
        )
        own = train.take(split.labelled)
        for name, pool in (("no pool", None), ("with the pool", train.inputs[split.pool])):
            fitted = OkoClassifier(random_state=seed).fit(own.inputs, own.labels, unlabelled=pool)
            ensemble = fitted.ensemble_
            if features is None:
                features = ensemble.features(ensemble.form.conform(test.inputs))
            probs = ensemble.probs_of_features(features[~unknown], fitted.prior_)
            results[name].append(scores(probs, labels))
        detection.append(_detection(ensemble.unknown_of_features(features), unknown))
    print_scores(results)
    means = np.mean(detection, axis=0)
    print("AUROC {:.3f}; flagged: {:.1%} of unseen inputs and {:.1%} of seen ones".format(*means))


def pools(dataset: str = "mnist", seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """The flag on grey images with ten labels a class, for pools that are skewed or lack a kind."""
    loaded = data.load_dataset(dataset)
    train, test = data.split_off_test(loaded)
    is_seen = np.isin(np.arange(loaded.num_classes), choose_seen(loaded.class_names))
    table = []
    for first, seen, unseen in _POOLS:
        sizes, found = np.where(is_seen, seen, unseen), []
        sizes[is_seen.argmax()] = first
        for seed in seeds:
            rng = np.random.default_rng(seed)
            rows = [rng.permutation(np.flatnonzero(train.labels == c)) for c in range(len(sizes))]
            own = train.take(np.concatenate([rows[c][:10] for c in np.flatnonzero(is_seen)]))
            pool = np.concatenate([each[10:][:n] for each, n in zip(rows, sizes, strict=True)])
            # This flag does not depend on the network, which therefore need not learn.
            classifier = OkoClassifier("oko-pooled", model="mlp", settings={"steps": 10})
            classifier.fit(own.inputs, own.labels, unlabelled=train.inputs[pool])
            found.append(_detection(classifier.predict_unknown(test.inputs), ~is_seen[test.labels]))
        auroc, hits, alarms = np.mean(found, axis=0)
        table.append([f"{first:,}, {seen}, {unseen}", f"{auroc:.3f}", f"{hits:.0%}, {alarms:.0%}"])
    print_markdown(["Pool", "AUROC", "Flagged: unseen, seen"], table)


def _detection(found: Unknown, unknown: np.ndarray) -> list[float]:
    score, flagged = found
    return [metrics.auroc(score, unknown), flagged[unknown].mean(), flagged[~unknown].mean()]
