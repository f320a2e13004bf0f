"""Runs what is missing from a study's folder, then reports on all of it."""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path

from experiments.studies.oko.options import Options
from experiments.studies.oko.plan import Cell, Planner, Run
from oko_jax import storage
from oko_jax.errors import DivergenceError, InputError
from oko_jax.training import Trainer, backend, runs
from oko_jax.training.checkpoints import Checkpoints
from oko_jax.training.progress import Progress
from oko_jax.training.provenance import versions

_SUMMARY_FILES = ("results.csv", "report.html", "config.json")


def run(options: Options, overrides: Mapping[str, str]) -> None:
    device = backend.start(options.hosts)
    first_host = backend.is_first_host()
    if first_host:
        print(f"backend: {device}")
    planner = Planner(options, overrides)
    asked = [planner.run(cell) for cell in planner.cells()]
    trainers = _make_trainers(asked)
    out = options.out or _default_folder(planner)

    with _claim(out) if first_host else nullcontext():
        pending = [run for run in asked if not runs.read_record(out / "runs" / run.name)]
        backend.check_hosts_agree([len(pending)])
        if first_host:
            print(f"runs: {len(pending)} to train, {len(asked) - len(pending)} already finished")
        diverged = _train(pending, trainers, out, options)
        if first_host and len(diverged) < len(asked):
            _report(planner, asked, out)
    if diverged:
        raise InputError(
            f"{diverged[0]}. Runs that diverged are missing from the results "
            f"({len(diverged)} of {len(asked)}); finished ones are kept in {out}"
        )


def _default_folder(planner: Planner) -> Path:
    words = "-".join(["oko", planner.options.preset, *planner.sources, planner.grid.recipe])
    return Path("results") / re.sub(r"[^\w.-]", "-", words.replace("-quick", "", 1))


def _make_trainers(asked: list[Run]) -> dict[str, Trainer]:
    """One for each group of runs that can share a compilation. Bad settings fail here, early."""
    groups = defaultdict(list)
    for run in asked:
        groups[run.recipe_key].append(run)
    return {
        key: Trainer(
            group[0].method,
            group[0].config,
            group[0].source.class_names,
            capacity=max(len(run.subset.indices) for run in group),
        )
        for key, group in groups.items()
    }


def _claim(out: Path) -> AbstractContextManager[None]:
    taken = [name for name in _SUMMARY_FILES if (out / name).exists()]
    # A folder called runs is no proof: TensorBoard makes one too.
    if taken and not any(out.glob("runs/*_seed*/run.json")):
        raise InputError(f"{out / taken[0]} is not from an oko study; choose another --out")
    (out / "runs").mkdir(parents=True, exist_ok=True)
    return storage.exclusive(out)


def _train(
    pending: list[Run], trainers: dict[str, Trainer], out: Path, options: Options
) -> list[str]:
    """Returns a line for each run that diverged, since one must not cost a long study its night."""
    last_use, diverged = {run.recipe_key: run for run in pending}, []
    with Progress(sum(run.config.steps for run in pending)) as progress:
        for number, run in enumerate(pending, start=1):
            title = "{dataset}, {method}, n = {train_size}, {distribution}, seed {seed}".format(
                **run.cell._asdict()
            )
            with progress.run(title, run.config.steps) as on_progress:
                try:
                    seconds = _train_one(run, trainers[run.recipe_key], out, options, on_progress)
                    outcome = f"{seconds:.1f} s"
                except DivergenceError as error:
                    outcome = str(error)
                    diverged.append(f"{title}: {error}")
            progress.say(f"[{number}/{len(pending)}] {title}: {outcome}")
            if last_use[run.recipe_key] is run:
                del trainers[run.recipe_key]  # frees its compiled programs
    return diverged


def _train_one(
    run: Run,
    trainer: Trainer,
    out: Path,
    options: Options,
    on_progress: Callable[[int, float], None],
) -> float:
    folder = out / "runs" / run.name
    checkpoints = Checkpoints(folder / "checkpoint", options.checkpoint_seconds)
    train, validation, test = run.source.examples(run.subset)
    model, seconds = trainer.fit(
        train.inputs, train.labels, run.cell.seed, checkpoints=checkpoints, on_progress=on_progress
    )
    if backend.is_first_host():
        context = {"backend": backend.describe(), "versions": versions()}
        record = run.record() | {"train_seconds": round(seconds, 3), **context}
        held_out = {"predictions": test, "validation": validation}
        runs.save_run(folder, record, model, held_out, options.keep_weights)
    checkpoints.clear()
    return seconds


def _report(planner: Planner, asked: list[Run], out: Path) -> None:
    from experiments.studies.oko import page, scores, summary

    finished, outdated = _finished_runs(planner, asked, out)
    if outdated:
        print(f"left out: {len(outdated)} earlier runs with other data, settings or code")
    if (out / "results.csv").exists() and scores.listed_runs(out / "results.csv") & outdated:
        kept = out / "earlier" / time.strftime("%Y-%m-%d-%H%M%S")
        kept.mkdir(parents=True, exist_ok=True)
        for name in filter(lambda name: (out / name).exists(), _SUMMARY_FILES):
            shutil.move(out / name, kept / name)
        print(f"their results and report are now in {kept}")

    scored = [scores.score(out / "runs" / name, planner.options.bins) for name in finished]
    settings = {
        "options": asdict(planner.options) | asdict(planner.grid),
        "overrides": planner.overrides,
        "backend": backend.describe(),
        "versions": versions(),
    }
    storage.write_json(out / "config.json", {"version": runs.VERSION, **settings})
    scores.write_results(out / "results.csv", scored)
    page.build(scored, settings).write(out / "report.html")
    summary.print_tables(scored)
    print(f"results: {out / 'results.csv'}\nreport: {out / 'report.html'}")


def _finished_runs(planner: Planner, asked: list[Run], out: Path) -> tuple[list[str], set[str]]:
    """The runs that this command's options would train the same way today, and all the others."""
    records = {path.name: runs.read_record(path) for path in sorted((out / "runs").iterdir())}
    current = [run.name for run in asked if records.get(run.name)]
    outdated = set()
    for name, record in records.items():
        if record and name not in current:
            cell = Cell(*(record[field] for field in Cell._fields))
            try:
                unchanged = cell.dataset in planner.sources and planner.run(cell).name == name
            except InputError:  # its method can no longer be loaded
                unchanged = False
            if unchanged:
                current.append(name)
            else:
                outdated.add(name)
    return current, outdated
