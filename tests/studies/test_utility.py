import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from experiments.benchmarks.inputs import synthetic_predictions
from experiments.studies import utility
from experiments.studies.posthoc.sources import read_source
from experiments.studies.utility.protocol import Split
from oko_jax import calibrators, metrics
from oko_jax.errors import InputError

QUICK = [
    "--calibrators",
    "ts",
    "--splits",
    "2",
    "--utilities",
    "7",
    "--draws",
    "3",
    "--rounds",
    "3",
]


@pytest.fixture(scope="module")
def predictions(tmp_path_factory):
    file = tmp_path_factory.mktemp("predictions") / "sharp.npz"
    logits, _, labels = synthetic_predictions(600, 4, scale=3)
    np.savez(file, logits=logits, labels=labels, sample_weight=np.arange(600) % 8)
    return file


@pytest.fixture(scope="module")
def out(predictions):
    folder = predictions.with_name("out")
    utility.main([*QUICK, "--predictions", str(predictions), "--out", str(folder)])
    return folder


def test_results_are_scored_on_rows_that_the_fit_did_not_see(predictions, out):
    source = read_source(predictions)
    seen, unseen = map(source.take, source.split(1))
    fitted = calibrators.fit("ts", labels=seen.labels, sample_weight=seen.weights, **seen.scores)
    probs = fitted.predict_proba(**unseen.scores)
    top_k = metrics.utility_calibration(probs, unseen.labels, "top-k", sample_weight=unseen.weights)
    results = pd.read_csv(out / "results.csv").set_index(["split", "calibrator"]).uc_top_k
    assert_allclose(results[1, "ts"], top_k.max())
    assert results[1, "ts"] < results[1, "uncalibrated"]


def test_every_experiment_is_written_and_drawn(out):
    errors = pd.read_csv(out / "utilities.csv").groupby(["calibrator", "family"]).size()
    assert list(errors) == [7] * 4 * 5
    assert set(pd.read_csv(out / "sample_size.csv").rows) == {100, 250}
    assert len(pd.read_csv(out / "bins.csv")) == 2 * 4 * 14
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 4
    assert "patching-misaligned" in page


def test_patching_starts_uncalibrated_and_mends_its_own_family(out):
    rounds = pd.read_csv(out / "patching.csv").query("split == 0")
    results = pd.read_csv(out / "results.csv").query("split == 0").set_index("calibrator")
    for family in "aligned", "misaligned":
        errors = rounds[rounds.patched_for == family].set_index(["half", "round"])[f"uc_{family}"]
        ends = results[f"uc_{family}"][["uncalibrated", f"patching-{family}"]]
        assert_allclose(errors["evaluation"][[0, 3]], ends)
        assert errors["calibration", 3] < errors["calibration", 0] / 2


def test_the_smallest_source_still_gets_a_sample_size(predictions):
    split = Split(read_source(predictions).take(np.arange(20)), [], 0, 0, 1)
    (first, _) = split.by_sample_size(split.evaluation.probs, 2)
    assert 1 < first["rows"] < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--calibrators", "platt"], "no calibrator is called"), (["--draws", "1"], "--draws")],
)
def test_bad_options_are_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        utility.main([*options, "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


def test_another_studys_results_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("method,seed\noko,0\n")
    with pytest.raises(InputError, match="another study"):
        utility.main(["--out", str(tmp_path)])
