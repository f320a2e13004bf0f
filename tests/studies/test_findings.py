import warnings

import pandas as pd

from experiments.studies.posthoc.findings import (
    Findings,
    add_warnings,
    best_cells,
    collected_warnings,
)
from oko_jax.report.page import Page


def test_cells_that_tie_as_printed_are_all_best():
    scores = pd.DataFrame({"accuracy": [0.8, 0.9, 0.7], "nll": [0.30001, 0.5, 0.30004]})
    assert best_cells(scores, 1, higher_is_better=["accuracy"]) == {(1, 1), (0, 2), (2, 2)}


def test_a_page_lists_each_warning_once_and_says_how_many_it_leaves_out():
    with collected_warnings() as warned:
        for number in [*range(40)] * 2:
            warnings.warn(f"fault {number}.", stacklevel=1)
    page = Page("Title")
    add_warnings(page, Findings("source", (20, 2), 1, warned()))
    html = page.html()
    assert "(30 of 40)" in html
    assert html.count("fault 0.") == 1
    assert "fault 30." not in html
