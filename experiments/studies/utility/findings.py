"""One source taken through every split, and the means that the page shows."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from experiments.studies.posthoc.findings import Findings, collected_warnings
from experiments.studies.posthoc.sources import Source
from experiments.studies.utility.options import Options
from experiments.studies.utility.protocol import UNCALIBRATED, Row, Split
from oko_jax import metrics

Tables = dict[str, pd.DataFrame]

SETTING = ["source", "split", "calibrator"]


@dataclass(frozen=True)
class SourceFindings(Findings):
    """The results for one set of predictions. Columns are metrics, and values means over splits."""

    scores: pd.DataFrame  # by calibrator
    radii: pd.DataFrame  # half the width of each score's 95% interval
    errors: pd.DataFrame  # columns calibrator, family, error: a row for each utility; first split
    size_means: pd.DataFrame  # by calibrator and rows, over subsamples of the first split
    size_deviations: pd.DataFrame
    by_bins: pd.DataFrame  # by strategy, bins and calibrator
    by_round: pd.DataFrame  # by patched_for, half and round


def measure(source: Source, names: list[str], options: Options) -> tuple[Tables, SourceFindings]:
    """The source's rows of each CSV table, and their means."""
    with collected_warnings() as warned:
        tables = _run_splits(source, names, options)
    return tables, _summarise(source, tables, warned())


def _run_splits(source: Source, names: list[str], options: Options) -> Tables:
    rows: dict[str, list[Row]] = defaultdict(list)
    for seed in options.split_seeds(source.name):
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
