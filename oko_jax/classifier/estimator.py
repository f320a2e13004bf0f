"""The scikit-learn-style classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from oko_jax.classifier import in_memory
from oko_jax.classifier.design import image_side
from oko_jax.classifier.ensemble import Unknown
from oko_jax.classifier.on_datasets import DatasetClassifier
from oko_jax.data import InputForm


class OkoClassifier(ClassifierMixin, BaseEstimator, DatasetClassifier):
    """Cross-fits a network on images, a DataFrame or features, and calibrates it.

    Args:
        method: any method of the `oko` or `open-set` study; auto is oko-pooled, or
            calimatch-plus if there is unlabelled data.
        model: auto, pretrained, cnn, resnet18, resnet34, mlp or linear.
        backbone: resnet18, resnet50, or a folder with pretrained weights.
        fine_tune: train the backbone too, instead of freezing it.
        encoder: your own Flax module, called as `encoder(inputs, train=...)` to give features.
        image_size: the side that larger images are reduced to, and that a backbone works at.
        prior: the class frequencies to predict for: "train", "uniform", numbers, or a dict of them.
            It can be changed after fitting.
        folds: networks to cross-fit, 2 or more. By default 5; 10 if linear; one for large data.
        settings: hyperparameters to override, such as {"steps": 500, "mirror": True}.
    """

    def fit(self, X: Any, y: Any, groups: Any = None, unlabelled: Any = None) -> Self:
        """Rows with equal `groups`, such as one patient's, are held out together.

        `unlabelled` is more rows like X's, which may be of classes that `y` does not have.
        """
        side = image_side(self.model, self.image_size)
        dataset, classes = in_memory.to_dataset(X, y, groups, side)
        if unlabelled is not None:
            unlabelled = in_memory.to_inputs(unlabelled, InputForm.of(dataset), "unlabelled")
        self.fit_dataset(dataset, unlabelled=unlabelled)
        self.classes_ = classes
        if isinstance(X, pd.DataFrame):
            self.n_features_in_ = X.shape[1]  # identifiers included
        return self

    @property
    def prior_(self) -> np.ndarray:
        check_is_fitted(self)
        return super().prior_

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, C] probabilities, with columns in the order of `classes_`."""
        prior = self.prior_
        return self.ensemble_.probs(in_memory.to_inputs(X, self.ensemble_.form), prior)

    def predict(self, X: Any) -> np.ndarray:
        top = self.predict_proba(X).argmax(axis=1)
        return self.classes_[top]

    def predict_unknown(self, X: Any) -> Unknown:
        """Each row's `.score` for being of none of the classes, and whether it is `.flagged`."""
        check_is_fitted(self)
        return self.ensemble_.unknown(in_memory.to_inputs(X, self.ensemble_.form))

    def predict_sets(self, X: Any, coverage: float = 0.9, per_class: bool = False) -> np.ndarray:
        """Bool [N, C]: sets that hold the true class in about `coverage` of the rows."""
        probs, names = self.predict_proba(X), self.ensemble_.class_names
        return self.conformal().predict_sets(
            probs, coverage, per_class, self.prior_, class_names=names
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags
