"""Named grids: the default, the OKO paper's, and its ablations."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Grid:
    dataset: tuple[str, ...] = ("digits",)
    methods: tuple[str, ...] = ("oko-pooled", "vanilla", "balanced", "balanced-smoothing")
    train_sizes: tuple[int, ...] = (100, 300)  # empty for each data set's PAPER_SIZES
    distributions: tuple[str, ...] = ("heavy-tailed",)
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    recipe: str = "modern"


PAPER_SIZES = {
    "mnist": (100, 200, 300, 400, 500, 1000, 5000),
    "fashion_mnist": (200, 300, 400, 500, 1000, 5000, 10_000),
    "cifar10": (400, 500, 1000, 5000, 10_000, 20_000),
    "cifar100": (5000, 10_000, 15_000, 20_000, 25_000, 30_000),
}
_BASELINES = ("vanilla", "smoothing", "weighted", "focal", "balanced", "balanced-smoothing")
_PAPER = Grid(
    dataset=tuple(PAPER_SIZES),
    methods=("oko", *_BASELINES, "balanced-ts"),
    train_sizes=(),
    distributions=("uniform", "heavy-tailed"),
    recipe="paper",
)

PRESETS = {
    "quick": Grid(),
    "paper": _PAPER,
    "ablation-k": replace(_PAPER, methods=tuple(f"oko@k={k}" for k in (1, 0, 2, 3))),
    "ablation-soft": replace(_PAPER, methods=("oko", "oko@loss=soft")),
    "ablation-auxiliary": replace(_PAPER, methods=("oko", "oko@auxiliary_weight=1")),
    # A step of `oko` reads three times the images of a baseline's; a pooled step reads as many.
    "ablation-equal-images": replace(
        _PAPER,
        methods=(
            "oko",
            "vanilla@batch_scale=3",
            "balanced@batch_scale=3",
            "oko-pooled",
            "vanilla",
            "balanced",
        ),
    ),
}
