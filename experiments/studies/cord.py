"""The `cord` study: what does it cost, or gain, to keep every top-1 prediction when calibrating?"""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import tyro
from rich.console import Console
from rich.markup import escape
from rich.progress import track

from experiments.studies.cord_protocol import COMPARED, Row, Split, needs_repair
from experiments.studies.shift import Shift, ShiftKind, make_shift, read_shift
from experiments.studies.sources import (
    Source,
    check_calibrator_names,
    check_out_folder,
    load_sources,
    save_study,
)
from oko_jax import calibrators, metrics
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import check_count
from oko_jax.predictions import Columns
from oko_jax.report.cord_study import SourceFindings, headline_table, study_page
from oko_jax.report.tables import print_table

_SETTING = ["source", "split", "calibration_share", "calibration_rows", "severity"]


@dataclass(frozen=True)
class Options:
    """Compare every calibrator with and without CORD, the repair that keeps each prediction."""

    predictions: tuple[Path, ...] = ()
    """Predictions files, or folders of finished `oko` studies; by default two models on digits."""
    runs: tuple[str, ...] = ()
    """Names or patterns of a study's runs; by default those of its first seed."""
    calibrators: tuple[str, ...] = tuple(
        name for name in calibrators.NAMES if name not in ("none", "adats")
    )
    """The calibrators to compare."""
    adats: bool = False
    """Add AdaTS, on logits. It trains a network for each split, which takes minutes on a CPU."""
    splits: int = 5
    """How many times to cut the rows into a calibration and an evaluation half."""
    sweep: bool = True
    """Also refit on 10% to 90% of the calibration half."""
    shift: ShiftKind = "corruptions"
    """For image models: corruptions applied here, or CIFAR-10-C downloaded through TFDS."""
    corruptions: tuple[str, ...] = ()
    """The kinds of corruption; by default all."""
    shifted: tuple[Path, ...] = ()
    """For one source: its predictions on shifted inputs, one file a severity, mildest first."""
    seed: int = 0
    """The first split's seed; the others follow it."""
    out: Path = Path("results/cord")
    """The folder for report.html, results.csv, intervals.csv and config.json."""
    columns: tyro.conf.OmitArgPrefixes[Columns] = field(default_factory=Columns)


def main(args: list[str]) -> None:
    options = tyro.cli(Options, args=args, prog="python -m experiments.run cord")
    names = _calibrator_names(options)
    check_count(options.splits, "--splits")
    check_count(options.seed, "--seed", least=0)
    check_out_folder(options.out, _SETTING)
    sources = load_sources(options.predictions, options.runs, options.columns)
    if options.shifted and len(sources) > 1:
        raise InputError(f"--shifted belongs to one source, but there are {len(sources)}")
    shifts = [
        read_shift(source, options.shifted, options.columns)
        if options.shifted
        else make_shift(source, options.shift, options.corruptions, options.seed)
        for source in sources
    ]
    options.out.mkdir(parents=True, exist_ok=True)
    results, findings = zip(
        *(
            _study(source, shift, names, options, len(sources))
            for source, shift in zip(sources, shifts, strict=True)
        ),
        strict=True,
    )
    intervals = pd.concat(each.intervals for each in findings)
    save_study(
        options.out, options, {"results.csv": pd.concat(results), "intervals.csv": intervals}
    )
    study_page(findings).write(options.out / "report.html")
    print_table(headline_table(findings))
    print(f"Report: {options.out / 'report.html'}")


def _calibrator_names(options: Options) -> list[str]:
    names = check_calibrator_names([*options.calibrators, *(["adats"] if options.adats else [])])
    if not any(map(needs_repair, names)):
        changing = ", ".join(filter(needs_repair, calibrators.NAMES))
        raise InputError(f"CORD has nothing to repair; add a calibrator from {changing}")
    return names


def _study(
    source: Source, shift: Shift | None, names: list[str], options: Options, num_sources: int
) -> tuple[pd.DataFrame, SourceFindings]:
    rows: list[Row] = []
    seeds = range(options.seed, options.seed + options.splits)
    console = Console(stderr=True)
    comparisons = num_sources * len(COMPARED)
    # Small calibration sets raise the same warnings hundreds of times; the page lists each once.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for seed in track(seeds, escape(source.name), console=console, transient=True):
            split = Split(source, names, seed)
            if not split.repairable:
                causes = "; ".join(str(warning.message) for warning in caught)
                raise InputError(f"{source.name} leaves CORD nothing to repair: {causes}")
            rows += [
                *split.clean(),
                *(split.smaller() if options.sweep else ()),
                *(split.shifted(shift) if shift else ()),
            ]
            if seed == options.seed:
                intervals = list(split.intervals(comparisons * sum(map(needs_repair, names))))
    results = pd.DataFrame(rows)
    clean = results.query("calibration_share == 1 and severity == 0")
    reductions = _reductions(results[results.calibrator.isin(split.averaged)])
    by_split = reductions.query("calibration_share == 1 and severity == 0").groupby("split").mean()

    def means(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
        return table.groupby([*keys], sort=False).mean(numeric_only=True)

    return results, SourceFindings(
        name=source.name,
        shape=source.probs.shape,
        splits=options.splits,
        averaged=list(split.averaged),
        scores=means(clean, "calibrator", "repair"),
        ablations=means(clean[clean.calibrator.isin(split.averaged)], "repair"),
        reduction={
            name: metrics.mean_interval(by_split[name], comparisons=comparisons)
            for name in COMPARED
        },
        intervals=pd.DataFrame(intervals),
        by_size=means(reductions.query("severity == 0"), "calibration_share", "calibrator"),
        by_severity=means(reductions.query("calibration_share == 1"), "severity", "calibrator"),
        shift=shift.description if shift else None,
        warnings=list(dict.fromkeys(str(warning.message) for warning in caught)),
    )


def _reductions(results: pd.DataFrame) -> pd.DataFrame:
    """Direct minus repaired, for each fit. For TPCR that is the direct output's own."""
    paired = results.set_index(["repair", *_SETTING, "calibrator"])[[*COMPARED, "tpcr"]]
    return paired.xs("direct") - paired.xs("cord")
