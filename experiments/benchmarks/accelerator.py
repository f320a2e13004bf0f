"""Check a GPU's results against the CPU's, then time training and utility calibration on it.

    python -m experiments.benchmarks accelerator

It needs no data, and exits with 1 if a check fails. Without an accelerator it scales itself down.
"""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax

from experiments.benchmarks import inputs, timing, training_peers
from experiments.benchmarks.accelerator_checks import CHECKS, CLASSES, paper_run
from oko_jax import metrics
from oko_jax.data import Examples
from oko_jax.errors import require
from oko_jax.training import Config, Job, Trainer, backend
from oko_jax.training.pace import Pace

_TARGET_SPEEDUP, _TARGET_SECONDS = 2, 0.05
_DEFAULT = " (default)"


class Scale(NamedTuple):
    seeds: int
    settings: dict[str, dict[str, int]]  # for each model, changes to the paper's recipe
    rows: int
    classes: int
    utilities: int


_FULL = Scale(5, {"cnn": {}, "resnet18": {"steps": 300}}, 25_000, 1000, 1000)
_FEW_STEPS = {"steps": 2, "batch_size": 2}
_SMALL = Scale(2, {"cnn": _FEW_STEPS, "resnet18": _FEW_STEPS}, 500, 20, 20)


def main(
    checks: tuple[str, ...] = tuple(CHECKS),
    models: tuple[Literal["cnn", "resnet18"], ...] = ("cnn", "resnet18"),
    utilities: bool = True,
) -> None:
    """Run the checks, then the timings.

    Args:
        checks: the results to compare.
        models: the networks to time.
        utilities: whether to time utility calibration.
    """
    require(set(checks) <= set(CHECKS), f"the checks are {', '.join(CHECKS)}")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    # JAX would otherwise take three quarters of the memory before PyTorch starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms:
        jax.config.update("jax_platforms", f"{platforms},cpu")
    print(f"backend: {backend.start()}\n")
    require(jax.device_count() == 1, "this needs one device; set CUDA_VISIBLE_DEVICES=0")
    scale = _SMALL if jax.default_backend() == "cpu" else _FULL
    if scale is _SMALL:
        print("No accelerator: this is a small trial on the CPU, and judges no target.\n")
    failed: list[str] = []
    if checks:
        timing.print_markdown(["Check", "Difference", "Allowed", ""], _check(checks, failed))
    for model in models:
        _time_training(model, scale)
    if utilities:
        _time_utilities(scale)
    if failed:
        raise SystemExit(f"differs from the CPU: {', '.join(failed)}")


def _check(names: tuple[str, ...], failed: list[str]) -> Iterator[list[str]]:
    for name in names:
        difference, allowed = CHECKS[name].difference(), CHECKS[name].tolerance
        agrees = difference <= allowed  # NaN does not
        if not agrees:
            failed.append(name)
        yield [name, f"{difference:.1e}", f"{allowed:.0e}", "agrees" if agrees else "DIFFERS"]


def _time_training(model: str, scale: Scale) -> None:
    """Everyone trains the paper's sets in float32, so all read equally many images."""
    config, train = paper_run(model)
    config = config.override(**scale.settings[model])
    ours, peers = _trainers(config, train, scale.seeds), _peers(config, train, scale.seeds)
    warm: dict[str, float] = {}

    def rows() -> Iterator[list[str]]:
        for name, call in (ours | peers).items():
            first, warm[name] = _seconds(call), _seconds(call)
            yield [name, timing.format_seconds(first), timing.format_seconds(warm[name])]

    title = f"{model}: {scale.seeds} seeds, {config.steps} steps of {3 * config.batch_size} images"
    timing.print_markdown([title, "First", "Again"], rows())
    if not peers:
        print("PyTorch is not installed, or cannot use this device, so it was not timed.\n")
        return
    (default,) = (name for name in ours if name.endswith(_DEFAULT))
    speedup = min(warm[name] for name in peers) / warm[default]
    verdict = _verdict(scale, f"{_TARGET_SPEEDUP}x", speedup >= _TARGET_SPEEDUP)
    print(f"The default trains {speedup:.2f}x as fast as PyTorch's best{verdict}.\n")


def _trainers(config: Config, train: Examples, seeds: int) -> dict[str, Callable[[], Any]]:
    jobs = [Job(train.inputs, train.labels, seed) for seed in range(seeds)]
    default = Trainer("oko", config, CLASSES).pace(jobs[0])
    together = min(default.together, seeds)
    default = Pace(together, default.at_once, default.in_threads and together > 1)
    paces = [Pace(*pair) for pair in itertools.product((1, seeds), (False, True))]
    calls: dict[str, Callable[[], Any]] = {}
    for pace in dict.fromkeys([*paces, default]):
        sharing = "in threads" if pace.in_threads else "together"
        name = f"{pace.together} {sharing}" if pace.together > 1 else "one at a time"
        name += ", at once" if pace.at_once else ", step by step"
        asked = None if pace == default else pace.together
        trainer = Trainer("oko", config, CLASSES, together=asked, at_once=pace.at_once)
        calls[name + _DEFAULT * (pace == default)] = functools.partial(_fit_all, trainer, jobs)
    return calls


def _fit_all(trainer: Trainer, jobs: list[Job]) -> None:
    for run in trainer.fit_many(jobs):
        run.result()


def _peers(config: Config, train: Examples, seeds: int) -> dict[str, Callable[[], Any]]:
    try:
        import torch
    except ImportError:
        return {}

    device = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
    if device == "cpu" and jax.default_backend() != "cpu":
        return {}

    def every_seed(compiled: bool) -> Callable[[], Any]:
        fit = training_peers.pytorch(config, train.inputs.shape[1], device, compiled)
        return lambda: [fit(train.inputs, train.labels, seed) for seed in range(seeds)]

    return {"PyTorch, eager": every_seed(False), "PyTorch, compiled": every_seed(True)}


def _time_utilities(scale: Scale) -> None:
    _, *on_host = inputs.synthetic_predictions(scale.rows, scale.classes)
    probs, labels = jax.device_put(on_host)
    measure = functools.partial(metrics.utility_calibration, family="linear", count=scale.utilities)

    def best(function: Callable[..., Any]) -> float:
        return min(_seconds(lambda: function(probs, labels).block_until_ready()) for _ in range(5))

    called, jitted = best(measure), best(jax.jit(measure))
    verdict = _verdict(scale, timing.format_seconds(_TARGET_SECONDS), called <= _TARGET_SECONDS)
    print(
        f"{scale.utilities:,} linear utilities on {scale.rows:,} x {scale.classes:,} take "
        f"{timing.format_seconds(called)}{verdict}. "
        f"Under `jit` they take {timing.format_seconds(jitted)}."
    )


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _verdict(scale: Scale, target: str, met: bool) -> str:
    return f": the target of {target} on an H100 is {'met' if met else 'MISSED'}" * (scale is _FULL)
