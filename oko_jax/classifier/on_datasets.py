"""Fitting, assessing and saving a classifier: all that the commands need of it."""

import json
from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import numpy as np
import pandas as pd

from oko_jax import calibrators
from oko_jax.calibrators.priors import check_prior
from oko_jax.classifier import saving
from oko_jax.classifier.assessment import Assessment, assess
from oko_jax.classifier.crossfit import cross_fit
from oko_jax.classifier.design import choose_design
from oko_jax.data import Dataset
from oko_jax.deployment.frequencies import parse_frequencies
from oko_jax.errors import InputError
from oko_jax.storage import PathLike

Prior = str | Sequence[float] | Mapping[Any, float]


class DatasetClassifier:
    """`OkoClassifier` without scikit-learn, whose import would be a third of `oko predict`."""

    def __init__(
        self,
        method: str = "auto",
        *,
        model: str = "auto",
        backbone: str | None = None,
        fine_tune: bool = False,
        encoder: nn.Module | None = None,
        image_size: int | None = None,
        prior: Prior = "train",
        folds: int | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.model = model
        self.backbone = backbone
        self.fine_tune = fine_tune
        self.encoder = encoder
        self.image_size = image_size
        self.prior = prior
        self.folds = folds
        self.settings = settings
        self.random_state = random_state
        self.verbose = verbose

    def fit_dataset(
        self, dataset: Dataset, work_folder: PathLike | None = None, unlabelled: Any = None
    ) -> Self:
        """Fit on what `data.load_dataset` gives, and the inputs of `data.load_inputs`.

        With a `work_folder`, a stopped fit resumes.
        """
        _frequencies(self.prior, dataset.class_names, np.bincount(dataset.train.labels))
        seed = 0 if self.random_state is None else self.random_state
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"the seed must be a whole number of at least 0, not {seed!r}")
        design = choose_design(
            dataset,
            method=self.method,
            model=self.model,
            backbone=None if self.backbone is None else str(self.backbone),
            fine_tune=self.fine_tune,
            encoder=self.encoder,
            image_size=self.image_size,
            settings=self.settings or {},
            has_pool=unlabelled is not None,
        )
        folder = None if work_folder is None else Path(work_folder)
        self.ensemble_ = cross_fit(
            dataset, design, self.folds, int(seed), folder, not self.verbose, unlabelled
        )
        self.classes_ = np.array(dataset.class_names)
        self.n_features_in_ = dataset.train.inputs.shape[1]
        return self

    @property
    def prior_(self) -> np.ndarray:
        """[C]: the class frequencies that `prior` stands for."""
        return _frequencies(self.prior, self.ensemble_.class_names, self.ensemble_.counts)

    def conformal(self) -> calibrators.Conformal:
        """The out-of-fold scores behind `predict_sets`, under the prior."""
        prior, ensemble = self.prior_, self.ensemble_
        return calibrators.fit_conformal(ensemble.held_out_probs(prior), ensemble.held_out.labels)

    def assess(self) -> Assessment:
        """The audit of the out-of-fold predictions. It describes the fold networks, singly."""
        prior = self.prior_
        return assess(self.ensemble_, prior)

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write everything that predicting needs into `folder`, which can be moved."""
        prior = self.prior_
        params = {name: getattr(self, name) for name in signature(type(self)).parameters}
        params["encoder"] = None
        if (Path(folder) / saving.FILE).exists() and not overwrite:
            raise InputError(f"{folder} already holds a model; pass overwrite=True to replace it")
        if not isinstance(self.prior, str):
            params["prior"] = prior.tolist()
        fields = {"params": params, "classes": self.classes_.tolist(), "width": self.n_features_in_}
        # Grid searches hand over NumPy numbers, and a backbone may be a Path.
        plain = json.loads(json.dumps(fields, default=lambda v: getattr(v, "tolist", v.__str__)()))
        saving.save(Path(folder), self.ensemble_, plain)

    @classmethod
    def load(
        cls, folder: PathLike, *, encoder: nn.Module | None = None, method: str | None = None
    ) -> Self:
        """Code is never saved, so pass your own `encoder` or `method` again if you used one."""
        ensemble, fields = saving.load(Path(folder), method, encoder)
        self = cls(**fields["params"] | {"encoder": encoder})
        self.ensemble_, self.classes_ = ensemble, np.array(fields["classes"])
        self.n_features_in_ = fields.get("width", ensemble.form.shape[0])
        return self


def _frequencies(prior: Prior, names: Sequence[str], counts: np.ndarray) -> np.ndarray:
    if isinstance(prior, Mapping | pd.Series):  # `value_counts` sorts by frequency, not by class
        return parse_frequencies(
            [f"{name}={share}" for name, share in prior.items()], names, "prior"
        )
    if not isinstance(prior, str):
        return check_prior(prior, len(names), "prior")
    return counts / counts.sum() if prior == "train" else parse_frequencies([prior], names, "prior")
