"""From a grid to runs, each named by everything that its result depends on."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.studies.oko.options import Options
from experiments.studies.oko.presets import PAPER_SIZES
from oko_jax import data
from oko_jax.data import Examples
from oko_jax.errors import InputError
from oko_jax.training import Config, MethodChoice, choose_method, make_config
from oko_jax.training.provenance import digest
from oko_jax.training.recipes import recognise
from oko_jax.training.settings import check_known


class Cell(NamedTuple):
    """A point of the grid."""

    dataset: str
    method: str
    train_size: int
    distribution: str
    seed: int


@dataclass(frozen=True)
class Source:
    """A data set, split once for the whole study."""

    location: str
    reading: dict[str, Any]  # the options of `load_dataset`
    class_names: tuple[str, ...]
    pool: Examples
    validation: Examples
    test: Examples

    @functools.cached_property
    def fingerprint(self) -> str:
        parts = (self.pool, self.validation, self.test)
        return digest([self.class_names, *map(data.fingerprint, parts)])

    def examples(self, subset: data.Subset) -> list[Examples]:
        """Training, validation and test examples; a table's encoding is fitted on the first."""
        parts = [self.pool.take(subset.indices), self.validation, self.test]
        if isinstance(self.pool.inputs, np.ndarray):
            return parts
        encoder = data.TableEncoder.fit(parts[0].inputs)
        return [replace(part, inputs=encoder.transform(part.inputs)) for part in parts]


@dataclass(frozen=True)
class Run:
    cell: Cell
    source: Source
    subset: data.Subset
    method: MethodChoice
    config: Config

    @functools.cached_property
    def recipe_key(self) -> str:
        """The same for runs that can share a trainer."""
        settings = self.method.settings, self.config.settings()
        return digest([self.source.fingerprint, self.method.code, *settings])

    @functools.cached_property
    def name(self) -> str:
        dataset, method, size, distribution, seed = self.cell
        identity = digest([self.recipe_key, self.subset.indices.tolist(), self.cell])
        words = f"{dataset[:40]}_{method[:80]}_n{size}_{distribution}_seed{seed}_{identity}"
        return re.sub(r"[^\w.=-]", "-", words)

    def record(self) -> dict[str, Any]:
        return self.cell._asdict() | {
            "source": self.source.location,
            "reading": self.source.reading,
            "class_names": self.source.class_names,
            "train_examples": len(self.subset.indices),
            "head_classes": self.subset.head_classes,
            "method_settings": self.method.settings,
            "config": self.config.settings(),
            "code": self.method.code,
        }


class Planner:
    """Loads the data, and turns cells into runs under one command's options."""

    def __init__(self, options: Options, overrides: Mapping[str, str]) -> None:
        self.options, self.overrides, self.grid = options, overrides, options.grid
        own = (name for spec in self.grid.methods for name in self._choose(spec).settings)
        flags = vars(options).keys() - {"hosts"}  # only its fields are flags
        check_known(overrides, [*own, *Config().settings(), *flags])
        names = [dataset_label(name) for name in self.grid.dataset]
        if len(set(names)) < len(names):
            raise InputError(f"data sets need different names: {', '.join(self.grid.dataset)}")
        self.sources = dict(zip(names, map(self._load, self.grid.dataset), strict=True))

    def cells(self) -> Iterator[Cell]:
        grid = self.grid
        for dataset in self.sources:
            sizes = grid.train_sizes or PAPER_SIZES.get(recognise(dataset) or "")
            if not sizes:
                raise InputError(f"the paper has no sizes for {dataset}; give --train-sizes")
            points = itertools.product(grid.methods, sizes, grid.distributions, grid.seeds)
            yield from (Cell(dataset, *point) for point in dict.fromkeys(points))

    def run(self, cell: Cell) -> Run:
        source, method = self.sources[cell.dataset], self._choose(cell.method)
        classes = len(source.class_names)
        subset = data.draw_subset(
            source.pool.labels,
            classes,
            cell.train_size,
            cell.distribution,
            cell.seed,
            self.options.head_mass,
        )
        inputs = source.pool.inputs
        config = make_config(self.grid.recipe, inputs, classes, cell.train_size, cell.dataset)
        return Run(cell, source, subset, method, config.override(**method.config_changes))

    def _choose(self, spec: str) -> MethodChoice:
        return choose_method(spec, self.overrides)

    def _load(self, name: str) -> Source:
        options = self.options
        reading = {key: getattr(options, key) for key in ("image_size", "label", "group")}
        dataset = data.load_dataset(name, **reading)
        pool, validation, test = data.split_for_study(dataset)
        rows = np.random.default_rng(0).permutation(len(validation))[: options.calibration_size]
        location = str(Path(name).resolve()) if Path(name).exists() else name
        return Source(location, reading, dataset.class_names, pool, validation.take(rows), test)


def dataset_label(name: str) -> str:
    path = Path(name)
    if not path.exists():
        return name
    return path.stem if path.is_file() else path.resolve().name
