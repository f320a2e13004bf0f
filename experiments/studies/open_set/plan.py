"""The study's runs."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from experiments.studies.grid.plan import PlannedRun, SplitData, Study, encoded
from experiments.studies.open_set import curves
from experiments.studies.open_set.cell import Cell
from experiments.studies.open_set.options import Options
from experiments.studies.open_set.presets import MODERN_SIZES, PAPER_SIZES, Sizes
from oko_jax import data, open_set, storage
from oko_jax.data import Dataset, Examples
from oko_jax.data.open_splits import OpenSplit, choose_seen, split_open_set
from oko_jax.errors import require
from oko_jax.open_set.recipes import method_settings
from oko_jax.training import Job, Method, Model
from oko_jax.training.recipes import recognise


@dataclass(frozen=True)
class OpenSetRun(PlannedRun):
    seen: np.ndarray  # the classes with labels
    validation: np.ndarray  # rows that are held out
    pool: np.ndarray
    uses_validation: bool  # in training, and not only for a temperature afterwards

    @property
    def setting(self) -> list[str]:
        cell = self.cell
        labels = f"labels = {cell.labels_per_class}+{cell.validation_per_class}"
        return [labels, f"mismatch = {cell.mismatch:g}", cell.budget]

    def details(self) -> dict[str, Any]:
        return {
            "labels_used": len(self.rows) + self.uses_validation * len(self.validation),
            "pool_size": len(self.pool),
        }

    def prepare(self, folder: Path) -> Job:
        train, pool, *held = self._examples(self.pool, self.validation)
        validation = held[0] if self.uses_validation else None
        job = Job(train.inputs, train.labels, self.cell.seed, pool.inputs, validation)
        return replace(job, on_epoch=curves.recorder(folder, self, pool.labels))

    def finish(self, folder: Path, job: Job, method: Method, model: Model) -> dict[str, Examples]:
        _, test, *held = self._examples(self.source.parts[1], self.validation)
        detector = open_set.fit_detector(method, model, job)
        arrays: dict[str, Any] = {"unknown": test.labels < 0, "chosen": detector.score}
        readings = detector.read(model, test.inputs)
        for score in open_set.SCORES:
            own = score == detector.score
            other = detector if own else open_set.fit_detector(method, model, job, score)
            arrays[score] = other.scores(model, test.inputs, readings)
        arrays["flagged"] = arrays[detector.score] > detector.threshold
        storage.write_npz(folder / "detection.npz", arrays)
        examples = test.take(test.labels >= 0), *held
        return dict(zip(("predictions", "validation"), examples, strict=False))

    def _examples(self, *others: np.ndarray | Examples) -> list[Examples]:
        """The training examples, then those others that are not empty; unseen classes are -1."""
        train, classes = self.source.parts[0], np.full(len(self.source.class_names), -1, np.int32)
        classes[self.seen] = np.arange(len(self.seen))
        parts = (p if isinstance(p, Examples) else train.take(p) for p in (self.rows, *others))
        return encoded(*(replace(p, labels=classes[p.labels]) for p in parts if len(p)))


class OpenSetStudy(Study):
    name, methods, cell_type = "open-set", open_set.METHODS, Cell
    options: Options

    def split(self, dataset: Dataset) -> tuple[Examples, ...]:
        if self.options.development:
            return data.split_for_study(dataset)[:2]
        return data.split_off_test(dataset)

    def cells(self) -> Iterator[Cell]:
        grid = self.grid
        for dataset in self.sources:
            sizes = self._sizes(dataset)
            points = itertools.product(
                grid.methods,
                grid.labels_per_class or [sizes.labelled],
                grid.validation_per_class or [sizes.validation],
                grid.mismatch,
                grid.budgets,
                grid.seeds,
            )
            yield from (Cell(dataset, *point) for point in points)

    def run(self, cell: Cell) -> PlannedRun:
        source, recipe = self.sources[cell.dataset], self.grid.recipe
        seen, (rows, validation, pool) = self._draw(source, cell)
        inputs = source.parts[0].inputs
        config = open_set.make_config(recipe, inputs, len(seen), len(rows), cell.dataset)
        method = self.choose(
            cell.method, method_settings(recipe, cell.method, config, cell.dataset)
        )
        config = config.override(**method.config_changes)

        reads = open_set.OpenSetMethod.of(method.build(config, len(seen))).reads_validation
        if cell.budget == "spent" and not reads:
            rows, validation = np.r_[rows, validation], validation[:0]
            config = config.override(keep="last")
        uses_validation = reads or config.keep == "best"
        require(
            len(validation) > 0 or not uses_validation,
            f"{cell.method} needs labels to hold out; raise --validation-per-class above 0",
        )
        names = tuple(source.class_names[c] for c in seen)
        return OpenSetRun(
            cell, source, names, rows, method, config, seen, validation, pool, uses_validation
        )

    def report(self, folders: list[Path], out: Path, command: Mapping[str, Any]) -> None:
        # Plotting is slow to import, and an error in the options should not wait for it.
        from experiments.studies.grid.scores import write_results
        from experiments.studies.open_set import page, scores

        scored = [scores.score(folder, self.options.bins) for folder in folders]
        write_results(out / "results.csv", scored)
        page.build(scored, command).write(out / "report.html")
        page.print_tables(scored)

    def _sizes(self, dataset: str) -> Sizes:
        published = PAPER_SIZES if self.grid.recipe == "paper" else {}
        return published.get(recognise(dataset) or "", MODERN_SIZES)

    def _draw(self, source: SplitData, cell: Cell) -> tuple[np.ndarray, OpenSplit]:
        seen = choose_seen(source.class_names, self.options.seen)
        train, test = source.parts
        is_seen = np.isin(test.labels, seen)
        require(0 < is_seen.mean() < 1, "the test set needs both seen and unseen classes")
        size = self.options.pool_size
        return seen, split_open_set(
            train.labels,
            source.class_names,
            seen,
            labelled=cell.labels_per_class,
            validation=cell.validation_per_class,
            mismatch=cell.mismatch,
            pool_size=self._sizes(cell.dataset).pool if size is None else size,
            seed=cell.seed,
        )
