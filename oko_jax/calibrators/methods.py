"""The table of calibrators, and `fit`, which checks the input and runs one of them."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.calibrators import auto, isotonic, linear, patching, ranked, temperature
from oko_jax.calibrators.adats import check_features
from oko_jax.calibrators.cord import fit_cord
from oko_jax.calibrators.fitted import Calibrator, check_class_names
from oko_jax.calibrators.repair import fit_eta
from oko_jax.calibrators.sample import Sample
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import check_count, check_labels, check_scores, check_weights
from oko_jax.wording import listed

_MOST_NAMES_SHOWN = 10


class Fitter(NamedTuple):
    fit: Callable[..., Sample]  # its keyword-only parameters are the method's options
    description: str
    keeps_top1: bool = False
    per_class: bool = False  # it has parameters that an absent class cannot inform
    sees_offsets: bool = False  # logits and their log-probabilities give different maps


def _fit_adats(sample: Sample, *, features: Any = None, epochs: int = 100, seed: int = 0) -> Sample:
    epochs, seed = check_count(epochs, "epochs"), check_count(seed, "seed", least=0)
    from oko_jax.calibrators.adats_training import train

    step = train(sample, features, epochs, seed)
    if not all(np.isfinite(part).all() for part in step):
        raise InputError("AdaTS diverged on these inputs; use another method, such as 'auto'")
    return sample.then(step)


METHODS = {
    "none": Fitter(lambda sample: sample, "no calibration", keeps_top1=True),
    "ts": Fitter(temperature.fit_ts, "temperature scaling", keeps_top1=True),
    "ets": Fitter(temperature.fit_ets, "ensemble temperature scaling", keeps_top1=True),
    "vs": Fitter(linear.fit_vs, "vector scaling", per_class=True, sees_offsets=True),
    "ms": Fitter(linear.fit_ms, "matrix scaling", per_class=True, sees_offsets=True),
    "svs": Fitter(linear.fit_svs, "structured vector scaling", per_class=True),
    "sms": Fitter(linear.fit_sms, "structured matrix scaling", per_class=True),
    "dirichlet": Fitter(linear.fit_dirichlet, "Dirichlet calibration (ODIR)", per_class=True),
    "irm": Fitter(isotonic.fit_irm, "one isotonic curve for all classes", keeps_top1=True),
    "irova": Fitter(isotonic.fit_irova, "an isotonic curve for each class", per_class=True),
    "irova-ts": Fitter(
        isotonic.fit_irova_ts,
        "a temperature, then an isotonic curve for each class",
        per_class=True,
    ),
    "adats": Fitter(_fit_adats, "AdaTS on features", keeps_top1=True),
    "ts-tva": Fitter(temperature.fit_ts_tva, "top-versus-all temperature scaling", keeps_top1=True),
    "mcct-i": Fitter(
        ranked.fit_mcct_i, "a scale and a bias for each rank", keeps_top1=True, sees_offsets=True
    ),
    "patching": Fitter(patching.fit_patching, "patching of the worst utilities", per_class=True),
}
NAMES = ("auto", *METHODS)
KEEPS_TOP1 = frozenset(name for name, method in METHODS.items() if method.keeps_top1)


def fit(
    name: str = "auto",
    *,
    labels: Any,
    logits: Any = None,
    probs: Any = None,
    sample_weight: Any = None,
    keep_top1: bool | None = None,
    class_names: Sequence[str] | None = None,
    **options: Any,
) -> Calibrator:
    """Fit one of `NAMES` on held-out predictions: [N, C] `logits` or `probs`, and [N] `labels`.

    `keep_top1=True` follows the calibrator with CORD, so that no prediction changes. Left unset,
    `auto` keeps every prediction unless that clearly costs calibration, and a named calibrator
    is the published one. `options` are the method's own, listed in docs/calibrators.md.
    """
    _check_options(name, options)
    scores = check_scores(probs=probs, logits=logits)
    if arrays.is_traced(scores.values):
        raise InputError("calibrators are fitted outside jit; only predict_proba runs inside it")
    scores = scores._replace(values=np.asarray(scores.values))
    rows, classes = scores.values.shape
    labels = np.asarray(check_labels(labels, rows, classes))
    weights = check_weights(sample_weight, rows)
    weights = None if weights is None else np.asarray(weights, float)
    names = None if class_names is None else check_class_names(class_names, classes)
    sample = Sample.of(scores, labels, weights)
    if name == "auto":
        chosen, explanation = auto.choose(sample, keep_top1)
        if not chosen.keeps_top1 or chosen.eta is not None:
            _warn_of_absent_classes(sample, names)
        kept = chosen.keeps_top1, chosen.eta
        return Calibrator(
            name, chosen.method, classes, names, *kept, None, explanation, chosen.sample.steps
        )

    if (features := options.get("features")) is not None:
        features = np.asarray(check_features(features, rows))
        options["features"] = features if weights is None else features[weights > 0]
    sample, method = _run(name, sample, options)
    if method.per_class:
        _warn_of_absent_classes(sample, names)
    needs = ("logits" if scores.are_logits else "probs") if method.sees_offsets else None
    explanation = f"Fitted {method.description}, as asked."
    fitted = Calibrator(
        name, name, classes, names, method.keeps_top1, None, needs, explanation, sample.steps
    )
    if not keep_top1:
        return fitted
    if features is None:
        eta = fit_eta(sample)
    else:
        calibrated = fitted.predict_proba(logits=logits, probs=probs, features=features)
        eta = fit_cord(scores.probs(), calibrated, weights).eta
    explanation += " Every top-1 prediction is kept, by a CORD repair."
    return Calibrator(name, name, classes, names, True, eta, needs, explanation, sample.steps)


def _run(name: str, sample: Sample, options: dict[str, Any]) -> tuple[Sample, Fitter]:
    """The sample with the method's steps, and the method's traits under these options."""
    method = METHODS[name]
    if name == "adats" and options.get("features") is None:
        method = method._replace(description="the variant of AdaTS on logits", sees_offsets=True)
    if (base := options.pop("base", None)) is not None:
        if base not in METHODS:
            raise InputError(f"base must be one of {', '.join(METHODS)}, not {base!r}")
        sample, first = _run(base, sample, {})
        description = f"{first.description}, then {method.description}"
        method = method._replace(description=description, sees_offsets=first.sees_offsets)
    return method.fit(sample, **options), method


def _check_options(name: str, options: dict[str, Any]) -> None:
    if not isinstance(name, str) or name not in NAMES:
        raise InputError(f"there is no calibrator {name!r}; choose from {', '.join(NAMES)}")
    known = [] if name == "auto" else list(METHODS[name].fit.__kwdefaults__ or {})
    known += ["base"] if name == "patching" else []
    if unknown := [option for option in options if option not in known]:
        choices = f"its options are {', '.join(known)}" if known else "it takes none"
        raise InputError(f"{name!r} has no option {unknown[0]!r}; {choices}")


def _warn_of_absent_classes(sample: Sample, names: Sequence[str] | None) -> None:
    absent = np.flatnonzero(np.bincount(sample.labels, minlength=sample.classes) == 0).tolist()
    if absent:
        shown = listed((str(k) if names is None else names[k] for k in absent), _MOST_NAMES_SHOWN)
        warnings.warn(
            f"no calibration row has class {shown}; the calibrated "
            "probability of such a class stays above 0, but is too low to trust",
            stacklevel=3,
        )
