"""Pooled OKO beside the paper's sampler in plain Flax and in PyTorch, on 10-shot MNIST.

    python -m experiments.benchmarks.training --dataset mnist

Needs the `bench` extra. All three follow the paper's recipe on the same subsets. Times run from
initialisation to the last step, and the first seed's include compilation.
"""

import time
from collections.abc import Callable

import numpy as np
import tyro

from experiments.benchmarks import training_peers as peers
from experiments.benchmarks.timing import print_markdown
from oko_jax import data
from oko_jax.errors import plain_errors
from oko_jax.training import METHODS, Config, Trainer, backend, make_config

_SIZE = 100
_POOL = 60  # six images of each digit


def main(dataset: str = "mnist", seeds: tuple[int, ...] = (0, 1, 2, 3, 4)) -> None:
    """Time whole runs, then single steps.

    Args:
        dataset: MNIST, by its TFDS name or as a file.
        seeds: a run of each contender for each.
    """
    backend.keep_freed_memory()  # it speeds the peers up too
    print(f"backend: {backend.describe()}\n")
    pool, _, test = data.split_for_study(data.load_dataset(dataset))
    config = make_config("paper", pool.inputs, 10, _SIZE)
    subsets = [
        pool.take(data.draw_subset(pool.labels, 10, _SIZE, "uniform", s).indices) for s in seeds
    ]
    pooled = Trainer(METHODS["oko-pooled"], config, 10)
    contenders: dict[str, Callable[[np.ndarray, np.ndarray, int], peers.Predict]] = {
        "`oko-pooled`": lambda *run: pooled.fit(*run)[0].logits,
        "paper's sampler, plain jitted Flax": peers.plain_flax(config),
        "paper's sampler, PyTorch": peers.pytorch(config),
    }
    seconds, accuracy = np.empty((2, len(contenders), len(seeds)))
    for column, (seed, subset) in enumerate(zip(seeds, subsets, strict=True)):
        for row, train in enumerate(contenders.values()):
            start = time.perf_counter()
            predict = train(subset.inputs, subset.labels, seed)
            seconds[row, column] = time.perf_counter() - start
            accuracy[row, column] = np.mean(predict(test.inputs).argmax(axis=1) == test.labels)

    def relative(times: np.ndarray, row: int) -> str:
        return f"{times[row]:.1f} s ({times[row] / times[0]:.1f}x)"

    first, mean = seconds[:, 0], seconds.mean(axis=1)
    print_markdown(
        ["Training", "First run", f"Mean of {len(seeds)} runs", "Accuracy"],
        (
            [name, relative(first, row), relative(mean, row), f"{accuracy[row].mean():.2%}"]
            for row, name in enumerate(contenders)
        ),
    )
    steps = _step_seconds(config, subsets[0])
    print_markdown(
        [f"Step on {_POOL} images", "Time", "Against vanilla"],
        (
            [f"`{n}`", f"{1000 * s:.2f} ms", f"{s / steps['vanilla']:.2f}x"]
            for n, s in steps.items()
        ),
    )


def _step_seconds(config: Config, subset: data.Examples) -> dict[str, float]:
    """The median of short runs, taken in turns, with sampling and the optimiser included."""
    short = config.override(steps=100, batch_size=_POOL)
    trainers = {name: Trainer(METHODS[name], short, 10) for name in ("vanilla", "oko-pooled")}
    times = [[t.fit(subset.inputs, subset.labels)[1] for t in trainers.values()] for _ in range(8)]
    return dict(zip(trainers, np.median(times[1:], axis=0) / short.steps, strict=True))


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(main)
