"""Named grids: small ones, the CaliMatch paper's, and controls that it lacks."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

from oko_jax.open_set import METHODS


@dataclass(frozen=True)
class Grid:
    dataset: tuple[str, ...] = ("digits",)
    methods: tuple[str, ...] = (
        "calimatch-plus",
        "calimatch",
        "supervised",
        "fixmatch",
        "openmatch",
    )
    labels_per_class: tuple[int, ...] = ()  # empty for the recipe's
    validation_per_class: tuple[int, ...] = ()
    mismatch: tuple[float, ...] = (0.6,)
    budgets: tuple[str, ...] = ("shared",)
    seeds: tuple[int, ...] = (0, 1, 2)
    recipe: str = "modern"


class Sizes(NamedTuple):
    labelled: int  # for each class
    validation: int
    pool: int | None


MODERN_SIZES = Sizes(10, 10, None)
PAPER_SIZES = {
    "svhn": Sizes(50, 750, 20_000),  # a tenth of its seen classes' training images, spread evenly
    "cifar10": Sizes(400, 500, 20_000),
    "cifar100": Sizes(100, 50, 20_000),
    "tiny_imagenet": Sizes(100, 50, 40_000),
}


def _variants(method: str, **settings: tuple[object, ...]) -> tuple[str, ...]:
    """One setting changed at a time."""
    return tuple(f"{method}@{name}={v}" for name, values in settings.items() for v in values)


_PAPER = Grid(
    dataset=("svhn_cropped", "cifar10", "cifar100"),
    methods=tuple(name for name in METHODS if "-" not in name),
    mismatch=(0.3, 0.6),
    seeds=(0, 1, 2, 3, 4),
    recipe="paper",
)
_THRESHOLDS = itertools.product((0.5, 0.6, 0.7, 0.8), (0.93, 0.95, 0.97))

PRESETS = {
    "quick": Grid(),
    "small": Grid(dataset=("mnist",)),
    "baselines": Grid(methods=tuple(METHODS)),
    "paper": _PAPER,
    "paper-ablations": replace(
        _PAPER,
        dataset=("cifar10",),
        mismatch=(0.6,),
        methods=(
            *(f"calimatch@known={known},confident={sure}" for known, sure in _THRESHOLDS),
            *_variants(
                "calimatch",
                calibrate=("classifier", "detector"),
                detector_weight=(0.5, 1),
                detector_calibration=(0.01, 0.05),
            ),
            *(name for name in METHODS if name.startswith("openmatch")),
            "openmatch-smoothing@smooth_detector=true",
        ),
    ),
    "control-budget": Grid(budgets=("shared", "spent")),
    "control-normalisation": Grid(
        methods=tuple(
            f"{method}@normalise={normalise},detector_weight=0.5"
            for normalise in ("false", "true")
            for method in ("calimatch", "openmatch")
        )
    ),
    "control-tables": Grid(
        methods=(
            "calimatch",
            *_variants("calimatch", targets=("own", "lower-edge", "constant"), clamp=("false",)),
            "calimatch@detector_weight=0,gate=none",
        )
    ),
    "control-sensitivity": Grid(
        methods=(
            "calimatch",
            *_variants("calimatch", table_bins=(5, 10, 15, 60), temperature=(0.5, 1, 2, 3)),
            "calimatch@learn_temperature=false",
        )
    ),
    "plus-ablations": Grid(
        methods=(
            "calimatch-plus",
            *_variants(
                "calimatch-plus",
                labelled_loss=("oko",),
                vote=(0,),
                targets=("own",),
                gate=("none",),
                detector_weight=(0.5,),
            ),
        )
    ),
}
