"""study_format_1 is a study as the first format wrote it, less its page. It must never change."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from oko_jax import data
from oko_jax.training.runs import load_run

SAVED = Path(__file__).with_name("study_format_1")
(RUN,) = (SAVED / "runs").iterdir()
COMMAND = (
    "study oko --model linear --steps 100 --train-sizes 100 --learning-rate 0.03 "
    "--methods oko-pooled --seeds 0 --calibration-size 20 --out ."
)


def test_a_run_in_the_first_format_predicts_as_it_did():
    run = load_run(RUN)
    test = data.split_for_study(data.load_dataset(run.dataset))[2]
    saved = np.load(RUN / "predictions.npz")
    assert np.array_equal(test.labels, saved["labels"])
    np.testing.assert_allclose(run.logits(test.inputs), saved["logits"], atol=1e-4)


@pytest.mark.parametrize("stop_at", ["report.html", "results.csv"])
def test_a_study_in_the_first_format_is_continued_and_nothing_is_lost(bench, monkeypatch, stop_at):
    def stopping(path, target, replace=Path.replace):
        if path.name == stop_at:
            raise KeyboardInterrupt
        return replace(path, target)

    folder = bench.folder("format-1", SAVED)
    (folder / "report.html").write_text("the old page")
    before = {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stopping)
        assert bench.run(COMMAND, folder) == 130
    assert bench.run(COMMAND, folder) == 0

    # The training code has changed since, so the run is trained again beside the old one.
    (earlier,) = (folder / "earlier").iterdir()
    for name, content in before.items():
        assert ((folder if name.parts[0] == "runs" else earlier) / name).read_bytes() == content
    (new,) = pd.read_csv(folder / "results.csv").itertuples()
    assert new.run != RUN.name and new.accuracy > 0.75
