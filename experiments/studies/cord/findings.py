"""One source taken through every split, and the means that the page shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from experiments.studies.cord.options import Options
from experiments.studies.cord.protocol import COMPARED, Row, Split, needs_repair
from experiments.studies.cord.shift import Shift
from experiments.studies.posthoc.findings import Findings, collected_warnings
from experiments.studies.posthoc.sources import Source
from oko_jax import metrics
from oko_jax.errors import InputError
from oko_jax.metrics import Interval

SETTING = ["source", "split", "calibration_share", "calibration_rows", "severity"]


@dataclass(frozen=True)
class SourceFindings(Findings):
    """Means over splits for one set of predictions. A reduction is direct minus repaired."""

    averaged: Sequence[str]  # the calibrators that means over calibrators include
    scores: pd.DataFrame  # by calibrator and repair
    ablations: pd.DataFrame  # by repair, over the averaged calibrators
    reduction: Mapping[str, Interval]  # by metric, over those calibrators
    intervals: pd.DataFrame  # columns calibrator, metric, estimate, low, high; first split
    by_size: pd.DataFrame  # reductions by calibration share and calibrator
    by_severity: pd.DataFrame  # reductions by severity and calibrator
    shift: str | None

    @property
    def repaired(self) -> list[str]:
        return list(self.intervals.calibrator.unique())


def measure(
    source: Source, shift: Shift | None, names: list[str], options: Options, num_sources: int
) -> tuple[pd.DataFrame, SourceFindings]:
    """The source's rows of results.csv, and their means."""
    rows: list[Row] = []
    comparisons = num_sources * len(COMPARED)
    with collected_warnings() as warned:
        for seed in options.split_seeds(source.name):
            split = Split(source, names, seed)
            if not split.repairable:
                causes = "; ".join(warned())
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
        warnings=warned(),
    )


def _reductions(results: pd.DataFrame) -> pd.DataFrame:
    """Direct minus repaired, for each fit. For TPCR that is the direct output's own."""
    paired = results.set_index(["repair", *SETTING, "calibrator"])[[*COMPARED, "tpcr"]]
    return paired.xs("direct") - paired.xs("cord")
