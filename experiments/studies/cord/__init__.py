"""The `cord` study: what does it cost, or gain, to keep every top-1 prediction when calibrating?"""

import pandas as pd
import tyro

from experiments.studies.cord import page
from experiments.studies.cord.findings import SETTING, measure
from experiments.studies.cord.options import Options
from experiments.studies.cord.shift import make_shift, read_shift
from experiments.studies.posthoc.folder import claim_out_folder, save_study
from experiments.studies.posthoc.sources import load_sources
from oko_jax.errors import InputError
from oko_jax.report.tables import print_table


def main(args: list[str]) -> None:
    options = tyro.cli(Options, args=args, prog="python -m experiments.run cord")
    options.check()
    names = options.calibrator_names()
    lock = claim_out_folder(options.out, "cord", SETTING, ["intervals.csv"])
    sources = load_sources(options.predictions, options.runs, options.columns)
    if options.shifted and len(sources) > 1:
        raise InputError(f"--shifted belongs to one source, but there are {len(sources)}")
    shifts = [
        read_shift(source, options.shifted, options.columns)
        if options.shifted
        else make_shift(source, options.shift, options.corruptions, options.seed)
        for source in sources
    ]
    with lock:
        results, findings = zip(
            *(
                measure(source, shift, names, options, len(sources))
                for source, shift in zip(sources, shifts, strict=True)
            ),
            strict=True,
        )
        intervals = pd.concat(each.intervals for each in findings)
        tables = {"results.csv": pd.concat(results), "intervals.csv": intervals}
        save_study(options, tables, page.build(findings))
    print_table(page.headline_table(findings))
    print(f"Report: {options.out / 'report.html'}")
