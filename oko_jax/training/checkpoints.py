"""Orbax checkpoints of a run in progress. Only the first host writes; every host reads."""

import functools
import logging
import shutil
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from oko_jax import storage
from oko_jax.errors import InputError, is_out_of_memory
from oko_jax.training import backend
from oko_jax.training.step import State


class Checkpoints:
    """A folder holding the newest whole state, and the training seconds that led to it."""

    def __init__(self, folder: Path, every_seconds: float = 30.0) -> None:
        self.folder = folder.absolute()
        self.every_seconds = every_seconds

    def save(self, state: State, seconds: float) -> None:
        if not backend.is_first_host():
            return
        older = list(self.folder.glob("*"))  # what a killed save left is among them
        try:
            self._orbax.save(self.folder / str(int(state.step)), _flatten(state, seconds))
        except (OSError, ValueError) as error:  # TensorStore raises the second, with a long story
            if causes := [cause for cause in storage.NO_ROOM if cause in str(error)]:
                raise storage.no_room(self.folder, causes[0]) from error
            raise InputError(f"cannot write a checkpoint in {self.folder}: {error}") from error
        for path in older:
            shutil.rmtree(path, ignore_errors=True)

    def restore(self, state: State) -> tuple[State, float]:
        """The saved state and seconds, or else `state` and 0."""
        if not (saved := self._saved()):
            return state, 0.0
        try:
            *leaves, seconds = self._orbax.restore(saved[-1], _flatten(state, 0.0))
        except Exception as error:  # Orbax raises plain Exception for unreadable arrays
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"the checkpoint {saved[-1]} is damaged; delete it to train this run afresh"
            ) from error
        return jax.tree.unflatten(jax.tree.structure(state), leaves), float(seconds)

    def clear(self) -> None:
        if backend.is_first_host():
            shutil.rmtree(self.folder, ignore_errors=True)

    def _saved(self) -> list[Path]:
        # Orbax gives a checkpoint its bare name only once it is whole.
        whole = (path for path in self.folder.glob("*") if path.name.isdigit())
        return sorted(whole, key=lambda path: int(path.name))

    @functools.cached_property
    def _orbax(self) -> Any:
        # Importing Orbax takes longer than many runs, which never reach a checkpoint.
        import orbax.checkpoint as ocp

        _hide_echoes()
        host = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
        return ocp.Checkpointer(handler, multiprocessing_options=alone)


@functools.cache
def _hide_echoes() -> None:
    """Orbax's threads print tracebacks about each failure that `save` or `restore` raises."""
    logging.getLogger("absl").addFilter(lambda record: not record.exc_info)
    show = sys.unraisablehook
    sys.unraisablehook = lambda fault: str(fault.exc_value) == "Event loop is closed" or show(fault)


def _flatten(state: State, seconds: float) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in (*jax.tree.leaves(state), seconds)]
