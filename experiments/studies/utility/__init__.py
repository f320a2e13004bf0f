"""The `utility` study: can calibrated probabilities be trusted for whatever is done with them?"""

import pandas as pd
import tyro

from experiments.studies.posthoc.folder import claim_out_folder, save_study
from experiments.studies.posthoc.options import check_calibrator_names
from experiments.studies.posthoc.sources import load_sources
from experiments.studies.utility import page
from experiments.studies.utility.findings import SETTING, measure
from experiments.studies.utility.options import Options
from oko_jax.report.tables import print_table

_TABLES = ("utilities.csv", "sample_size.csv", "bins.csv", "patching.csv")


def main(args: list[str]) -> None:
    options = tyro.cli(Options, args=args, prog="python -m experiments.run utility")
    options.check()
    names = check_calibrator_names(options.calibrators)
    lock = claim_out_folder(options.out, "utility", SETTING, _TABLES)
    sources = load_sources(options.predictions, options.runs, options.columns)
    with lock:
        measured, findings = [], []
        for source in sources:
            tables, found = measure(source, names, options)
            measured.append(tables)
            findings.append(found)
            print_table(page.score_table(found))
            print()
        joined = {f"{part}.csv": pd.concat(each[part] for each in measured) for part in measured[0]}
        save_study(options, joined, page.build(findings))
    print(f"Report: {options.out / 'report.html'}")
