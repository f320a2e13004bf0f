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
        self._running: dict[str, progress.TaskID] = {}

    def __enter__(self) -> "Progress":
        self._bars.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._bars.stop()

    def follow(self, name: str, steps: int) -> Callable[[int, float], None]:
        """Add a run's bar, until `finish`. Returns the `on_progress` function for its job."""
        bar = self._running[name] = self._bars.add_task(name, total=steps, note="")
        done = 0

        def update(step: int, loss: float) -> None:
            nonlocal done
            self._bars.update(bar, completed=step, note=f"loss {loss:.3f}")
            self._bars.advance(self._overall, step - done)
            done = step

        return update

    def finish(self, name: str) -> None:
        self._bars.remove_task(self._running.pop(name))

    @contextmanager
    def side_task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """A bar for work that is not training."""
        bar = self._bars.add_task(description, total=total, note="")
        yield lambda done: self._bars.update(bar, completed=done)
        self._bars.remove_task(bar)

    def say(self, line: str) -> None:
        self._bars.console.print(line, highlight=False, emoji=False, soft_wrap=True)
