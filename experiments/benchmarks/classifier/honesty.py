"""Whether `oko train`'s account of itself holds, over repeated draws of a training set."""

from dataclasses import replace

import numpy as np

from experiments.benchmarks.classifier.scoring import scores
from experiments.benchmarks.timing import print_markdown
from oko_jax import OkoClassifier, data, metrics

# More test rows would ask for more of the commonest class than the validation split holds.
_TRAIN_ROWS, _TEST_ROWS = 400, 4000
_REPORTED = ("accuracy", "nll", "brier")


def honesty(dataset: str = "fashion_mnist", draws: int = 100) -> None:
    """Out-of-fold estimates against the fold networks' test results, under the default prior.

    Images are averaged down to 49 features, so that many draws are affordable. The commonest
    class is ten times as frequent as the rarest, in training and test rows alike.
    """
    # The official test set is a little harder than the rest, which would pass for optimism.
    pool, test, _ = data.split_for_study(data.load_dataset(dataset))
    frequencies = np.geomspace(10, 1, pool.labels.max() + 1)
    frequencies /= frequencies.sum()
    rng = np.random.default_rng(0)

    def draw(examples: data.Examples, rows: int) -> tuple[np.ndarray, np.ndarray]:
        counts = rng.multinomial(rows, frequencies)
        members = (np.flatnonzero(examples.labels == label) for label in range(len(counts)))
        chosen = np.concatenate(
            [rng.permutation(m)[:n] for m, n in zip(members, counts, strict=True)]
        )
        images = examples.inputs[chosen].reshape(len(chosen), 7, 4, 7, 4)
        return images.mean(axis=(2, 4)).reshape(-1, 49), examples.labels[chosen]

    estimates, truths, whole, class_gaps = [], [], [], []
    for seed in range(draws):
        (x, y), (test_x, test_y) = draw(pool, _TRAIN_ROWS), draw(test, _TEST_ROWS)
        fitted = OkoClassifier(random_state=seed).fit(x, y)
        ensemble, intervals = fitted.ensemble_, fitted.assess().audit.intervals
        singly = [
            replace(ensemble, members=[m]).probs(test_x, fitted.prior_) for m in ensemble.members
        ]
        estimates.append([intervals[name] for name in _REPORTED])
        truths.append(
            [np.mean([getattr(metrics, name)(p, test_y) for p in singly]) for name in _REPORTED]
        )
        probs = fitted.predict_proba(test_x)
        whole.append(scores(probs, test_y))
        class_gaps.append(probs.mean(axis=0) - np.bincount(test_y) / len(test_y))

    (estimate, low, high), truth = np.transpose(estimates), np.transpose(truths)
    rows = []
    for row, name in enumerate(_REPORTED):
        gap = metrics.mean_interval(estimate[row] - truth[row])
        covered = np.sum((low[row] <= truth[row]) & (truth[row] <= high[row]))
        means = [f"{estimate[row].mean():.4f}", f"{truth[row].mean():.4f}"]
        rows.append([name, *means, f"{gap.low:+.4f} to {gap.high:+.4f}", f"{covered} of {draws}"])
    print_markdown(["Measure", "Out of fold", "Test", "Difference", "Intervals that cover"], rows)

    # A training set of this size knows a frequency only to within its own sampling error.
    errors = np.sqrt(frequencies * (1 - frequencies) * (1 / _TRAIN_ROWS + 1 / _TEST_ROWS))
    print(
        "Whole model on the test rows: accuracy {:.4f}, ECE {:.4f}, NLL {:.4f}.\n".format(
            *np.mean(whole, axis=0)
        ),
        f"A class's mean probability is within 1.96 standard errors of its frequency in "
        f"{np.mean(np.abs(class_gaps) < 1.96 * errors):.1%} of cases; the largest mean gap is "
        f"{np.abs(np.mean(class_gaps, axis=0)).max():.4f}.",
        sep="",
    )
