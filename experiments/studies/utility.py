"""The `utility` study: can calibrated probabilities be trusted for whatever is done with them?"""

import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import tyro
from rich.console import Console
from rich.markup import escape
from rich.progress import track

from experiments.studies.sources import (
    Source,
    check_calibrator_names,
    check_out_folder,
    load_sources,
    save_study,
)
from experiments.studies.utility_protocol import UNCALIBRATED, Row, Split
from oko_jax import metrics
from oko_jax.metrics.inputs import check_count
from oko_jax.predictions import Columns
from oko_jax.report.tables import print_table
from oko_jax.report.utility_study import SourceFindings, score_table, study_page

Tables = dict[str, pd.DataFrame]
_CALIBRATORS = ("auto", "ts", "ets", "vs", "dirichlet", "irm", "irova", "patching")
_KEYS = ["source", "split", "calibrator"]


@dataclass(frozen=True)
class Options:
    """Compare calibrators by utility calibration, which needs no bins."""

    predictions: tuple[Path, ...] = ()
    """Predictions files, or folders of finished `oko` studies; by default two models on digits."""
    runs: tuple[str, ...] = ()
    """Names or patterns of a study's runs; by default those of its first seed."""
    calibrators: tuple[str, ...] = _CALIBRATORS
    """The calibrators to compare. The first is also scored on smaller samples."""
    splits: int = 5
    """How many times to cut the rows into a calibration and an evaluation half."""
    utilities: int = 1000
    """How many utilities to draw from each family for the eCDFs."""
    draws: int = 50
    """How many subsamples to score at each sample size."""
    rounds: int = 100
    """The most rounds of patching for aligned and for misaligned gains."""
    seed: int = 0
    """The seed of the utilities and of the first split; the other splits follow it."""
    out: Path = Path("results/utility")
    """The folder for report.html, the CSV tables and config.json."""
    columns: tyro.conf.OmitArgPrefixes[Columns] = field(default_factory=Columns)


def main(args: list[str]) -> None:
    options = tyro.cli(Options, args=args, prog="python -m experiments.run utility")
    names = check_calibrator_names(options.calibrators)
    for setting, least in {"splits": 1, "utilities": 1, "draws": 2, "rounds": 1, "seed": 0}.items():
        check_count(getattr(options, setting), f"--{setting}", least)
    check_out_folder(options.out, _KEYS)
    sources = load_sources(options.predictions, options.runs, options.columns)
    options.out.mkdir(parents=True, exist_ok=True)
    measured, findings = [], []
    for source in sources:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            measured.append(_measure(source, names, options))
        notes = list(dict.fromkeys(str(warning.message) for warning in caught))
        findings.append(_summarise(source, measured[-1], notes))
        print_table(score_table(findings[-1]))
        print()
    joined = {f"{part}.csv": pd.concat(each[part] for each in measured) for part in measured[0]}
    save_study(options.out, options, joined)
    study_page(findings).write(options.out / "report.html")
    print(f"Report: {options.out / 'report.html'}")


def _measure(source: Source, names: list[str], options: Options) -> Tables:
    rows: dict[str, list[Row]] = defaultdict(list)
    seeds = range(options.seed, options.seed + options.splits)
    for seed in track(seeds, escape(source.name), console=Console(stderr=True), transient=True):
        split = Split(source, names, seed, options.seed, options.rounds)
        setting = {"source": source.name, "split": seed}
        rows["patching"] += (setting | row for row in split.by_round())
        for name, probs in split.outputs():
            parts = {"results": split.scores(probs), "bins": split.by_bins(probs)}
            if seed == options.seed:
                parts["utilities"] = split.by_utility(probs, options.utilities)
                if name in (UNCALIBRATED, *names[:1]):
                    parts["sample_size"] = split.by_sample_size(probs, options.draws)
            for part, found in parts.items():
                rows[part] += (setting | {"calibrator": name} | row for row in found)
    return {part: pd.DataFrame(found) for part, found in rows.items()}


def _summarise(source: Source, tables: Tables, notes: list[str]) -> SourceFindings:
    def grouped(part: str, *keys: str) -> pd.api.typing.DataFrameGroupBy:
        table = tables[part].drop(columns=["source", "split", "draw"], errors="ignore")
        return table.groupby([*keys], sort=False)

    def radius(values: pd.Series) -> float:
        interval = metrics.mean_interval(values)
        return interval.high - interval.estimate

    return SourceFindings(
        name=source.name,
        shape=source.probs.shape,
        splits=tables["results"].split.nunique(),
        scores=grouped("results", "calibrator").mean(),
        radii=grouped("results", "calibrator").agg(radius),
        errors=tables["utilities"],
        size_means=grouped("sample_size", "calibrator", "rows").mean(),
        size_deviations=grouped("sample_size", "calibrator", "rows").std(),
        by_bins=grouped("bins", "strategy", "bins", "calibrator").mean(),
        by_round=grouped("patching", "patched_for", "half", "round").mean(),
        warnings=notes,
    )
