"""`oko train` with and without a pool that holds unknown classes."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from experiments.benchmarks.classifier.scoring import print_scores, scores
from oko_jax import OkoClassifier, data, metrics
from oko_jax.data.open_splits import choose_seen, split_open_set

_TEST_ROWS = 2000


def unlabelled(
    dataset: str = "digits",
    as_table: bool = False,
    pool_size: int | None = None,
    seeds: tuple[int, ...] = (0, 1, 2),
) -> None:
    """Ten labels for each seen class, and a mismatch of 0.6. `as_table` flattens the images."""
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
            mismatch=0.6,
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
        score, flagged = ensemble.unknown_of_features(features)
        auroc = metrics.auroc(score, unknown.astype(int))
        detection.append([auroc, flagged[unknown].mean(), flagged[~unknown].mean()])
    print_scores(results)
    means = np.mean(detection, axis=0)
    print("AUROC {:.3f}; flagged: {:.1%} of unseen inputs and {:.1%} of seen ones".format(*means))
