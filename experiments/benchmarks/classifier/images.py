"""`oko train` on images: a skewed grey set from scratch, and a few photographs on a backbone."""

from collections import defaultdict

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.benchmarks.classifier.scoring import print_scores, scores, variants
from experiments.benchmarks.timing import print_markdown
from oko_jax import OkoClassifier, data
from oko_jax.classifier.ensemble import Ensemble
from oko_jax.models.pretrained import HUB_NAMES, SIDE, load_backbone
from oko_jax.training.model import evaluate


def imbalanced(dataset: str = "fashion_mnist", seeds: tuple[int, ...] = (0, 1, 2, 3, 4)) -> None:
    """500 heavy-tailed examples, scored on the whole balanced test set under the uniform prior."""
    loaded = data.load_dataset(dataset)
    pool, _, test = data.split_for_study(loaded)
    results = defaultdict(list)
    for seed in seeds:
        subset = data.draw_subset(pool.labels, loaded.num_classes, 500, "heavy-tailed", seed)
        train = pool.take(subset.indices)
        fitted = OkoClassifier(prior="uniform", random_state=seed).fit(train.inputs, train.labels)
        for name, probs in variants(fitted, train.inputs, train.labels, test.inputs).items():
            results[name].append(scores(probs, test.labels))
    print_scores(results)


def few_photographs(dataset: str = "cifar10", seeds: tuple[int, ...] = tuple(range(10))) -> None:
    """Ten images a class, beside logistic regression on the same frozen features."""
    loaded = data.load_dataset(dataset)
    pool, _, test = data.split_for_study(loaded)
    results, test_features = defaultdict(list), None
    for seed in seeds:
        classes = loaded.num_classes
        train = pool.take(data.draw_subset(pool.labels, classes, 10 * classes, "uniform", seed)[0])
        fitted = OkoClassifier(random_state=seed).fit(train.inputs, train.labels)
        ensemble: Ensemble = fitted.ensemble_
        if test_features is None:
            test_features = ensemble.features(test.inputs)
        probs = {"`oko train`": ensemble.probs_of_features(test_features, fitted.prior_)}
        features = ensemble.features(train.inputs)
        for scoring in ("accuracy", "neg_log_loss"):
            for scaler in (StandardScaler(), None):
                peer = make_pipeline(scaler, LogisticRegressionCV(scoring=scoring, max_iter=1000))
                name = f"logistic regression by {scoring}, {'scaled' if scaler else 'raw'} features"
                probs[name] = peer.fit(features, train.labels).predict_proba(test_features)
        for name, values in probs.items():
            results[name].append(scores(values, test.labels))
    print_scores(results)


def backbones() -> None:
    """Compare features with timm's PyTorch models, on scikit-learn's two sample photographs."""
    import timm
    import torch
    from sklearn.datasets import load_sample_images

    images = np.stack(
        [image[100 : 100 + SIDE, 200 : 200 + SIDE] for image in load_sample_images().images]
    )
    rows = []
    for name, repository in HUB_NAMES.items():
        model = timm.create_model(repository.partition("/")[2], pretrained=True, num_classes=0)
        scaled = (images / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
        with torch.no_grad():
            theirs = model.eval()(torch.tensor(scaled).float().permute(0, 3, 1, 2)).numpy()
        ours = evaluate(*load_backbone(name), images)
        rows.append([name, f"{np.abs(theirs).max():.2f}", f"{np.abs(ours - theirs).max():.1e}"])
    print_markdown(["Backbone", "Largest feature", "Largest difference from timm"], rows)
