"""How good the pseudo-labels are after each epoch. Nothing else sees the pool's true labels."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.studies.grid.plan import PlannedRun
from oko_jax import storage
from oko_jax.open_set.method import CONFIDENT, OpenSetMethod
from oko_jax.training import Pause, backend

NAMES = {
    "pseudo_label_accuracy": "accuracy on confident seen inputs",
    "seen_confident": "seen inputs that are confident",
    "unseen_among_confident": "unseen, among confident inputs",
    "unseen_among_selected": "unseen, among those past both gates",
}
_ROWS = 2000  # of the shuffled pool
_FILE = "curves.json"


def recorder(folder: Path, run: PlannedRun, labels: np.ndarray) -> Callable[[Pause], None]:
    """`labels` are the pool's, with -1 for an unseen class."""
    labels, seen = labels[:_ROWS], labels[:_ROWS] >= 0
    method = run.method.build(run.config, len(run.class_names))
    gate = OpenSetMethod.of(method).gate

    def look(features: jax.Array, outputs: Any) -> tuple[jax.Array, jax.Array]:
        passes = gate(outputs) if gate else jnp.ones(len(features), bool)
        return jax.nn.softmax(method.predict(outputs)), passes

    def record(pause: Pause) -> None:
        if not backend.is_first_host():
            return
        probs, passes = pause.model.read(pause.job.pool[:_ROWS], look)
        confident = probs.max(axis=1) >= CONFIDENT
        if "kept" in pause.memory:
            passes &= pause.memory["kept"][:_ROWS]
        right = probs.argmax(axis=1) == labels
        shares = (
            right[confident & seen],
            confident[seen],
            ~seen[confident],
            ~seen[confident & passes],
        )
        point = [float(rows.mean()) if len(rows) else None for rows in shares]
        earlier = [row for row in _rows(folder) if row[0] < pause.epoch]
        storage.write_json(
            folder / _FILE,
            {"columns": ["epoch", *NAMES], "rows": [*earlier, [pause.epoch, *point]]},
        )

    return record


def load(folder: Path) -> np.ndarray:
    """A row for each epoch: its number, then `NAMES`, NaN where no input counted."""
    return np.array(_rows(folder), float)


def _rows(folder: Path) -> list[list[Any]]:
    path = folder / _FILE
    return json.loads(path.read_bytes())["rows"] if path.exists() else []
