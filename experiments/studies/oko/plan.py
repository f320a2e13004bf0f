"""The study's runs."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from experiments.studies.grid.plan import PlannedRun, Study, encoded
from experiments.studies.oko.cell import Cell
from experiments.studies.oko.options import Options
from experiments.studies.oko.presets import PAPER_SIZES
from oko_jax import data
from oko_jax.data import Dataset, Examples
from oko_jax.errors import InputError
from oko_jax.training import METHODS, Job, Method, Model, make_config
from oko_jax.training.recipes import recognise


@dataclass(frozen=True)
class OkoRun(PlannedRun):
    head_classes: tuple[int, ...]

    @property
    def setting(self) -> list[str]:
        return [f"n = {self.cell.train_size}", self.cell.distribution]

    def details(self) -> dict[str, Any]:
        return {"head_classes": self.head_classes}

    def prepare(self, folder: Path) -> Job:
        (train,) = encoded(self.source.parts[0].take(self.rows))
        return Job(train.inputs, train.labels, self.cell.seed)

    def finish(self, folder: Path, job: Job, method: Method, model: Model) -> dict[str, Examples]:
        pool, *held_out = self.source.parts
        _, validation, test = encoded(pool.take(self.rows), *held_out)
        return {"predictions": test, "validation": validation}


class OkoStudy(Study):
    name, methods, cell_type = "oko", METHODS, Cell
    options: Options

    def split(self, dataset: Dataset) -> tuple[Examples, ...]:
        pool, validation, test = data.split_for_study(dataset)
        rows = np.random.default_rng(0).permutation(len(validation))
        return pool, validation.take(rows[: self.options.calibration_size]), test

    def cells(self) -> Iterator[Cell]:
        grid = self.grid
        for dataset in self.sources:
            sizes = grid.train_sizes or PAPER_SIZES.get(recognise(dataset) or "")
            if not sizes:
                raise InputError(f"the paper has no sizes for {dataset}; give --train-sizes")
            points = itertools.product(grid.methods, sizes, grid.distributions, grid.seeds)
            yield from (Cell(dataset, *point) for point in points)

    def run(self, cell: Cell) -> PlannedRun:
        source, method = self.sources[cell.dataset], self.choose(cell.method)
        pool, names = source.parts[0], source.class_names
        subset = data.draw_subset(
            pool.labels,
            len(names),
            cell.train_size,
            cell.distribution,
            cell.seed,
            self.options.head_mass,
        )
        config = make_config(
            self.grid.recipe, pool.inputs, len(names), cell.train_size, cell.dataset
        )
        config = config.override(**method.config_changes)
        return OkoRun(cell, source, names, subset.indices, method, config, subset.head_classes)

    def report(self, folders: list[Path], out: Path, command: Mapping[str, Any]) -> None:
        # Plotting is slow to import, and an error in the options should not wait for it.
        from experiments.studies.grid.scores import write_results
        from experiments.studies.oko import page, scores, summary

        scored = [scores.score(folder, self.options.bins) for folder in folders]
        write_results(out / "results.csv", scored)
        page.build(scored, command).write(out / "report.html")
        summary.print_tables(scored)
