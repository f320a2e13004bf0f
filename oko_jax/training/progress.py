"""Progress bars for a series of training runs, with one plain line a run for logs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress
from rich.console import Console

from oko_jax.training import backend


class Progress:
    def __init__(self, total_steps: int, quiet: bool = False) -> None:
        console = Console(stderr=True, quiet=quiet or not backend.is_first_host(), markup=False)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[note]}"),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self._overall = self._bars.add_task("in all", total=total_steps, note="")
        self._finished_steps = 0

    def __enter__(self) -> "Progress":
        self._bars.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._bars.stop()

    @contextmanager
    def run(self, description: str, steps: int) -> Iterator[Callable[[int, float], None]]:
        """Yields the `on_progress` function for `Trainer.fit`."""
        bar = self._bars.add_task(description, total=steps, note="")

        def update(step: int, loss: float) -> None:
            self._bars.update(bar, completed=step, note=f"loss {loss:.3f}")
            self._bars.update(self._overall, completed=self._finished_steps + step)

        yield update
        self._finished_steps += steps
        self._bars.remove_task(bar)

    @contextmanager
    def side_task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """A bar for work that is not training."""
        bar = self._bars.add_task(description, total=total, note="")
        yield lambda done: self._bars.update(bar, completed=done)
        self._bars.remove_task(bar)

    def say(self, line: str) -> None:
        self._bars.console.print(line, highlight=False, emoji=False, soft_wrap=True)
