"""From a grid to runs, each named by everything that its result depends on."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from experiments.studies.grid.options import StudyOptions
from oko_jax import data
from oko_jax.data import Dataset, Examples
from oko_jax.errors import require
from oko_jax.training import Config, Job, Method, MethodChoice, Model, choose_method
from oko_jax.training.provenance import digest
from oko_jax.training.registry import Methods
from oko_jax.training.settings import check_known


@dataclass(frozen=True)
class SplitData:
    """A data set, split once for the whole study."""

    location: str
    reading: dict[str, Any]  # the options of `load_dataset`
    class_names: tuple[str, ...]
    parts: tuple[Examples, ...]  # the first is what runs draw from, and the last is the test set

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest([self.class_names, *map(data.fingerprint, self.parts)])


def encoded(*parts: Examples) -> list[Examples]:
    """Examples as arrays. A table's encoding is fitted on the first."""
    if isinstance(parts[0].inputs, np.ndarray):
        return list(parts)
    encoder = data.TableEncoder.fit(parts[0].inputs)
    return [replace(part, inputs=encoder.transform(part.inputs)) for part in parts]


@dataclass(frozen=True)
class PlannedRun(ABC):
    cell: Any  # a named tuple that starts with `dataset` and `method`, and ends with `seed`
    source: SplitData
    class_names: tuple[str, ...]
    rows: np.ndarray  # the labelled examples to train on
    method: MethodChoice
    config: Config

    @property
    @abstractmethod
    def setting(self) -> list[str]:
        """A few words on the rest of the cell."""

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """What run.json holds besides the cell and the hyperparameters."""

    @abstractmethod
    def prepare(self, folder: Path) -> Job: ...

    @abstractmethod
    def finish(self, folder: Path, job: Job, method: Method, model: Model) -> dict[str, Examples]:
        """Save whatever else the study scores. Returns the examples to predict, by file name."""

    @functools.cached_property
    def recipe_key(self) -> str:
        """The same for runs that can share a trainer."""
        settings = self.method.settings, self.config.settings(), self.class_names
        return digest([self.source.fingerprint, self.method.code, *settings])

    @functools.cached_property
    def name(self) -> str:
        cell = self.cell
        identity = digest([self.recipe_key, self.rows.tolist(), cell, self.details()])
        setting = "_".join(self.setting).replace(" = ", "")
        words = f"{cell.dataset[:40]}_{cell.method[:80]}_{setting}_seed{cell.seed}_{identity}"
        return re.sub(r"[^\w.=-]", "-", words)

    @property
    def title(self) -> str:
        cell = self.cell
        return ", ".join([cell.dataset, cell.method, *self.setting, f"seed {cell.seed}"])

    def record(self) -> dict[str, Any]:
        return self.cell._asdict() | {
            "source": self.source.location,
            "reading": self.source.reading,
            "class_names": self.class_names,
            "train_examples": len(self.rows),
            **self.details(),
            "method_settings": self.method.settings,
            "config": self.config.settings(),
            "code": self.method.code,
        }


class Study(ABC):
    """Loads the data, and turns cells into runs under one command's options."""

    name: ClassVar[str]
    methods: ClassVar[Methods]
    cell_type: ClassVar[Any]

    def __init__(self, options: StudyOptions, grid: Any, overrides: Mapping[str, str]) -> None:
        self.options, self.grid, self.overrides = options, grid, overrides
        own = (name for spec in grid.methods for name in self.choose(spec).settings)
        flags = vars(options).keys() - {"hosts"}  # only its fields are flags
        check_known(overrides, [*own, *Config().settings(), *flags])
        names = [_label(name) for name in grid.dataset]
        distinct = len(set(names)) == len(names)
        require(distinct, f"data sets need different names: {', '.join(grid.dataset)}")
        self.sources = dict(zip(names, map(self._load, grid.dataset), strict=True))

    @abstractmethod
    def split(self, dataset: Dataset) -> tuple[Examples, ...]: ...

    @abstractmethod
    def cells(self) -> Iterator[Any]: ...

    @abstractmethod
    def run(self, cell: Any) -> PlannedRun: ...

    @abstractmethod
    def report(self, folders: list[Path], out: Path, command: Mapping[str, Any]) -> None:
        """Write results.csv and report.html for these finished runs, and print the main tables."""

    def choose(self, spec: str, defaults: Mapping[str, Any] | None = None) -> MethodChoice:
        return choose_method(spec, {**(defaults or {}), **self.overrides}, self.methods)

    def _load(self, name: str) -> SplitData:
        reading = {key: getattr(self.options, key) for key in ("image_size", "label", "group")}
        dataset = data.load_dataset(name, **reading)
        location = str(Path(name).resolve()) if Path(name).exists() else name
        return SplitData(location, reading, dataset.class_names, self.split(dataset))


def _label(name: str) -> str:
    path = Path(name)
    if not path.exists():
        return name
    return path.stem if path.is_file() else path.resolve().name
