"""Learning from unlabelled data that holds unknown classes: CaliMatch and its baselines."""

from oko_jax.open_set import calimatch, closed_set, iomatch, mtc, openmatch, safestudent, scomatch
from oko_jax.open_set.detection import SCORES, Detector, fit_detector
from oko_jax.open_set.method import OpenSetMethod
from oko_jax.open_set.recipes import make_config
from oko_jax.training.registry import Methods

METHODS: Methods = {
    "calimatch-plus": calimatch.calimatch_plus,
    "calimatch": calimatch.calimatch,
    "supervised": closed_set.supervised,
    "fixmatch": closed_set.fixmatch,
    "openmatch": openmatch.openmatch,
    "openmatch-smoothing": openmatch.smoothing,
    "openmatch-mixup": openmatch.mixup,
    "openmatch-mbls": openmatch.mbls,
    "openmatch-rankmixup": openmatch.rankmixup,
    "openmatch-mmce": openmatch.mmce,
    "iomatch": iomatch.iomatch,
    "mtc": mtc.mtc,
    "safestudent": safestudent.safestudent,
    "scomatch": scomatch.scomatch,
    "adello": closed_set.adello,
}

__all__ = ["METHODS", "SCORES", "Detector", "OpenSetMethod", "fit_detector", "make_config"]
