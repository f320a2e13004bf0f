"""Runs what is missing from a study's folder, then reports on all of it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from experiments.studies.folders import SUMMARY_FILES, refuse_others_files, set_aside
from experiments.studies.grid.plan import PlannedRun, Study
from oko_jax import csv_files, storage
from oko_jax.errors import DivergenceError, InputError
from oko_jax.training import Job, Trainer, backend, runs
from oko_jax.training.backend import Hosts
from oko_jax.training.checkpoints import Checkpoints
from oko_jax.training.progress import Progress
from oko_jax.training.provenance import versions


def conduct(hosts: Hosts, plan: Callable[[], Study]) -> None:
    device = backend.start(hosts)
    first_host = backend.is_first_host()
    if first_host:
        print(f"backend: {device}")
    study = plan()
    asked = [study.run(cell) for cell in dict.fromkeys(study.cells())]
    trainers = _make_trainers(asked, study.options.together)
    out = study.options.out or _default_folder(study)

    with _claim(out, study) if first_host else nullcontext():
        pending = [run for run in asked if not runs.read_record(out / "runs" / run.name)]
        backend.check_hosts_agree([len(pending)])
        for record in out.glob("runs/*/run.json"):  # a kill may have come just after it
            Checkpoints(record.with_name("checkpoint")).clear()
        if first_host:
            print(f"runs: {len(pending)} to train, {len(asked) - len(pending)} already finished")
        diverged = []
        with Progress(sum(run.config.steps for run in pending)) as progress:
            outcomes = _train(pending, trainers, out, study, progress)
            for number, (run, outcome) in enumerate(outcomes, start=1):
                progress.say(f"[{number}/{len(pending)}] {run.title}: {outcome}")
                if isinstance(outcome, DivergenceError):
                    diverged.append(f"{run.title}: {outcome}")
        if first_host and len(diverged) < len(asked):
            _report(study, asked, out)
    if diverged:
        raise InputError(
            f"{diverged[0]}. Runs that diverged are missing from the results "
            f"({len(diverged)} of {len(asked)}); finished ones are kept in {out}"
        )


def _default_folder(study: Study) -> Path:
    words = "-".join([study.name, study.options.preset, *study.sources, study.grid.recipe])
    return Path("results") / re.sub(r"[^\w.-]", "-", words.replace("-quick", "", 1))


def _by_recipe(some: list[PlannedRun]) -> dict[str, list[PlannedRun]]:
    groups = defaultdict(list)
    for run in some:
        groups[run.recipe_key].append(run)
    return groups


def _make_trainers(asked: list[PlannedRun], together: int | None) -> dict[str, Trainer]:
    """One for each group of runs that can share a compilation. Bad settings fail here, early."""
    return {
        key: Trainer(
            group[0].method,
            group[0].config,
            group[0].class_names,
            capacity=max(len(run.rows) for run in group),
            together=together,
        )
        for key, group in _by_recipe(asked).items()
    }


def _claim(out: Path, study: Study) -> AbstractContextManager[None]:
    # A folder called runs is no proof: TensorBoard makes one too.
    first = next(out.glob("runs/*_seed*/run.json"), None)
    record = first and runs.read_record(first.parent)
    if record and not record.keys() >= set(study.cell_type._fields):
        raise InputError(f"{out} holds another kind of study; choose another --out")
    if not record:
        refuse_others_files(out, SUMMARY_FILES, study.name)
    (out / "runs").mkdir(parents=True, exist_ok=True)
    return storage.exclusive(out)


def _train(
    pending: list[PlannedRun],
    trainers: dict[str, Trainer],
    out: Path,
    study: Study,
    progress: Progress,
) -> Iterator[tuple[PlannedRun, str | DivergenceError]]:
    """Goes on after a run diverges, since one must not cost a long study its night."""

    def job(run: PlannedRun) -> Job:
        folder = out / "runs" / run.name
        return replace(
            run.prepare(folder),
            checkpoints=Checkpoints(folder / "checkpoint", study.options.checkpoint_seconds),
            on_progress=progress.follow(run.title, run.config.steps),
        )

    for key, group in _by_recipe(pending).items():
        trainer = trainers.pop(key)  # and with it go its compiled programs
        for run, trained in zip(group, trainer.fit_many(map(job, group)), strict=True):
            folder = out / "runs" / run.name
            try:
                model, seconds = trained.result()
                if backend.is_first_host():
                    held_out = run.finish(folder, trained.job, trainer.method, model)
                    context = {"backend": backend.describe(), "versions": versions()}
                    record = run.record() | {"train_seconds": round(seconds, 3), **context}
                    runs.save_run(folder, record, model, held_out, study.options.keep_weights)
            except DivergenceError as error:
                yield run, error
            else:
                Checkpoints(folder / "checkpoint").clear()
                yield run, f"{seconds:.1f} s"
            progress.finish(run.title)


def _report(study: Study, asked: list[PlannedRun], out: Path) -> None:
    finished, outdated = _finished_runs(study, asked, out)
    if outdated:
        print(f"left out: {len(outdated)} earlier runs with other data, settings or code")
    if (results := out / "results.csv").exists() and _listed_runs(results) & outdated:
        set_aside(out, SUMMARY_FILES)

    command = {
        "options": asdict(study.options) | asdict(study.grid),
        "overrides": study.overrides,
        "backend": backend.describe(),
        "versions": versions(),
    }
    storage.write_json(out / "config.json", {"version": runs.VERSION, **command})
    study.report([out / "runs" / name for name in finished], out, command)
    print(f"results: {out / 'results.csv'}\nreport: {out / 'report.html'}")


def _listed_runs(path: Path) -> set[str]:
    return set(csv_files.open_csv(path, expected=("run",)).read().text("run"))


def _finished_runs(study: Study, asked: list[PlannedRun], out: Path) -> tuple[list[str], set[str]]:
    """The runs that this command's options would train the same way today, and all the others."""
    records = {path.name: runs.read_record(path) for path in sorted((out / "runs").iterdir())}
    current = [run.name for run in asked if records.get(run.name)]
    outdated = set()
    for name, record in records.items():
        if record and name not in current:
            cell = study.cell_type(*(record[field] for field in study.cell_type._fields))
            try:
                unchanged = cell.dataset in study.sources and study.run(cell).name == name
            except InputError:  # its method can no longer be loaded
                unchanged = False
            if unchanged:
                current.append(name)
            else:
                outdated.add(name)
    return current, outdated
