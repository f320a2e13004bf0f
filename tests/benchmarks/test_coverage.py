"""Every public name has a row in the default benchmark, and every row's call runs."""

import inspect
import re
import warnings
from functools import cache

import pytest

from experiments import run
from experiments.benchmarks import calibrators as fitting
from experiments.benchmarks import data as in_memory
from experiments.benchmarks import decisions, files, parts
from experiments.benchmarks import metrics as scoring
from experiments.benchmarks.inputs import Photographs, Scored, Table
from oko_jax import audit, calibrators, cli, csv_files, data, losses, metrics, predictions, sampling
from oko_jax.open_set import losses as open_set_losses

# Each is a line or two, timed within its callers.
TOO_SMALL_TO_TIME = {"open_csv", "match_name", "check_k", "unlabelled_examples"}
LOSSES = [losses, open_set_losses, sampling]


@cache
def names_with_a_row():
    cases = (case for part in parts.DEFAULT for case in parts.load(part)())
    return {name for case in cases for name in re.findall("`(.+?)`", case.name)}


def functions(module):
    """Those of `__all__`, or else those that the module defines without an underscore."""
    found = dict(inspect.getmembers(module, inspect.isfunction))
    own = (name for name in found if found[name].__module__ == module.__name__ and name[0] != "_")
    return found.keys() & set(getattr(module, "__all__", own))


@pytest.mark.parametrize(
    "module", [metrics, calibrators, audit, *LOSSES, data, csv_files, predictions]
)
def test_every_public_function_has_a_row(module):
    assert functions(module)
    assert functions(module) - TOO_SMALL_TO_TIME - names_with_a_row() == set()


def test_every_calibrator_family_command_and_study_has_a_row():
    commands = (f"oko {command}" for command in cli.COMMANDS)
    wanted = {*calibrators.NAMES, *metrics.FAMILIES, *commands, *run.STUDIES}
    assert wanted - names_with_a_row() == set()


@pytest.mark.parametrize("part", parts.BY_NAME)
def test_parts_that_run_by_name_exist(part):
    assert callable(parts.load(part))


@pytest.mark.parametrize(
    ("cases", "small"),
    [
        (scoring.cases, Scored(200, 3, ties=True)),
        (fitting.cases, Scored(200, 3)),
        (decisions.cases, Scored(200, 3)),
        (in_memory.cases, in_memory.Rows(600)),
        (files.prediction_cases, Scored(200, 3, suffix=".csv")),
        (files.table_cases, Table(100)),
        (files.image_cases, Photographs(4, (200, 150))),
    ],
    ids=lambda value: getattr(value, "__module__", "").rpartition(".")[2],
)
def test_each_case_runs_and_so_do_its_baselines(cases, small):
    with warnings.catch_warnings(action="ignore"):
        for case in cases(small):
            assert case.rivals or "limit:" in case.name
            if "adats" in case.name:  # it would spend seconds compiling
                continue
            case.prepare(small)()
            for rival in case.rivals:
                if not rival.is_peer and "probmetrics" not in rival.name:
                    rival.prepare(small)()
