"""The paper's CNN beside PyTorch's, and pooled OKO beside the paper's sampler, on 10-shot MNIST.

Needs the `bench` extra. Whole runs follow the paper's recipe on the same subsets. Their times run
from initialisation to the last step, and the first includes compilation.
"""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from experiments.benchmarks import training_peers as peers
from experiments.benchmarks.cases import Row
from experiments.benchmarks.timing import print_markdown
from oko_jax import data, losses, models
from oko_jax.training import Config, Job, Trainer, backend, make_config

_SIZE = 100
_POOL = 60  # six images of each digit
_BATCHES = (_POOL, 192, 512)
_TURNS = 5


def main(
    dataset: str = "mnist", runs: int = 5, torch_runs: int = 5, flax_runs: int = 5
) -> Iterator[Row]:
    """Time the network's gradient, then single steps, then whole runs.

    Args:
        dataset: MNIST, by its TFDS name or as a file.
        runs: how many seeds pooled OKO trains, or 0 for no whole runs.
        torch_runs: how many of them PyTorch trains.
        flax_runs: how many of them plain Flax trains.
    """
    backend.keep_freed_memory()  # it speeds the peers up too
    print(f"backend: {backend.describe()}\n")
    pool, _, test = data.split_for_study(data.load_dataset(dataset))
    config = make_config("paper", pool.inputs, 10, _SIZE)

    def job(seed: int) -> Job:
        subset = pool.take(data.draw_subset(pool.labels, 10, _SIZE, "uniform", seed).indices)
        return Job(subset.inputs, subset.labels, seed)

    for count in _BATCHES:
        yield _gradient(pool.take(slice(count)))
    yield _step(config, job(0))
    if runs:
        header = ["Training", "Runs", "First run", "Each run", "Accuracy"]
        jobs = [job(seed) for seed in range(runs)]
        print_markdown(header, _whole_runs(config, jobs, test, torch_runs, flax_runs))


def _gradient(batch: data.Examples) -> Row:
    """Forward and backward on the same images, from the same weights."""
    import torch

    network, images = models.Classifier(models.CNN(), models.SetHead(10)), batch.inputs / 255
    images = images.astype(np.float32)
    variables = jax.jit(network.init)(jax.random.key(0), images[:1])

    @jax.jit
    @jax.grad
    def gradient(params: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
        logits: Any = network.apply({**variables, "params": params}, images)
        return losses.cross_entropy(logits, labels).mean()

    peer = peers.torch_cnn_with(variables["params"])
    inputs, labels = torch.from_numpy(images).permute(0, 3, 1, 2), torch.tensor(batch.labels).long()
    arguments = jax.device_put((variables["params"], images, batch.labels))

    def theirs() -> None:
        peer.zero_grad()
        torch.nn.functional.cross_entropy(peer(inputs), labels).backward()

    def ours() -> Any:
        return jax.block_until_ready(gradient(*arguments))

    seconds, peer_seconds = _take_turns([ours, theirs], calls=1 + 1000 // len(batch))
    found = ours()["encoder"]["Conv_0"]["kernel"]
    expected = peer[0].weight.grad.permute(2, 3, 1, 0).numpy()
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    row = Row("CNN, forward and backward", f"{len(batch)} images", seconds)
    return row._replace(rival="PyTorch", rival_seconds=peer_seconds, is_peer=True)


def _step(config: Config, job: Job) -> Row:
    """With sampling and the optimiser included."""
    short = config.override(steps=50, batch_size=_POOL)
    trainers = [Trainer(name, short, 10) for name in ("oko-pooled", "vanilla")]
    fits = [functools.partial(trainer.fit, job.inputs, job.labels) for trainer in trainers]
    pooled, vanilla = _take_turns(fits, calls=1) / short.steps
    return Row(
        "`oko-pooled` step", f"{_POOL} images", pooled, rival="`vanilla`", rival_seconds=vanilla
    )


def _take_turns(contenders: Sequence[Callable[[], Any]], calls: int) -> np.ndarray:
    """Each contender's median seconds. Turns spread the machine's changing load over all."""
    seconds = np.empty((_TURNS, len(contenders), calls))
    for turn, contender, call in np.ndindex(seconds.shape):
        start = time.perf_counter()
        contenders[contender]()
        seconds[turn, contender, call] = time.perf_counter() - start
    return np.median(seconds, axis=(0, 2))


def _whole_runs(
    config: Config, jobs: list[Job], test: data.Examples, torch_runs: int, flax_runs: int
) -> Iterator[list[Any]]:
    def accuracy(predict: peers.Predict) -> float:
        return float(np.mean(predict(test.inputs).argmax(axis=1) == test.labels))

    def line(name: str, first: float, results: list[tuple[float, float]]) -> list[Any]:
        each, right = np.mean(results, axis=0)
        return [name, len(results), f"{first:.1f} s", f"{each:.1f} s", f"{right:.2%}"]

    trainer = Trainer("oko-pooled", config, 10)
    alone = trainer.fit(jobs[0].inputs, jobs[0].labels)[1]
    trained = [run.result() for run in trainer.fit_many(jobs)]
    yield line("`oko-pooled`", alone, [(seconds, accuracy(m.logits)) for m, seconds in trained])
    for name, make_peer, count in (
        ("PyTorch", peers.pytorch, torch_runs),
        ("plain jitted Flax", peers.plain_flax, flax_runs),
    ):
        train, results = make_peer(config), []
        for job in jobs[:count]:
            start = time.perf_counter()
            predict = train(job.inputs, job.labels, job.seed)
            results.append((time.perf_counter() - start, accuracy(predict)))
        if results:
            yield line(f"paper's sampler, {name}", results[0][0], results)
