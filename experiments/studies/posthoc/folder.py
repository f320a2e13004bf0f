"""A study's output folder."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from experiments.studies.folders import RESULTS, SUMMARY_FILES, refuse_others_files, set_aside
from experiments.studies.posthoc.options import PosthocOptions
from oko_jax.csv_files import open_csv, write_csv
from oko_jax.errors import InputError
from oko_jax.report.page import Page
from oko_jax.storage import exclusive, write_json


def claim_out_folder(
    out: Path, study: str, first_columns: Sequence[str], tables: Sequence[str]
) -> AbstractContextManager[None]:
    """The folder's lock, or an error if these tables or the report would replace others' files.

    A study knows its own results.csv by the `first_columns`.
    """
    if out.is_file():
        raise InputError(f"{out} is a file; --out names a folder")
    if not (results := out / RESULTS).exists():
        refuse_others_files(out, [*SUMMARY_FILES, *tables], study)
    elif list(open_csv(results).names[: len(first_columns)]) != [*first_columns]:
        raise InputError(f"{out} holds another study's results; choose another folder with --out")
    return exclusive(out)


def save_study(options: PosthocOptions, tables: Mapping[str, pd.DataFrame], page: Page) -> None:
    """Write each table under its file name, the options as config.json, and the report."""
    out = options.out
    if (out / RESULTS).exists():
        set_aside(out, [*SUMMARY_FILES, *tables])
    # The results come first, since they show the folder to be this study's after a stop.
    for name, table in sorted(tables.items(), key=lambda item: item[0] != RESULTS):
        write_csv(out / name, {column: table[column].to_numpy() for column in table})
    versions = {package: version(package) for package in ("oko_jax", "numpy", "scipy")}
    write_json(out / "config.json", {"options": asdict(options), "versions": versions})
    page.write(out / "report.html")
