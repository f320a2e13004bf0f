import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from experiments.studies.posthoc.folder import claim_out_folder
from experiments.studies.posthoc.sources import Source, load_sources
from oko_jax import metrics
from oko_jax.errors import InputError


def save_predictions(path, rows=40, **more):
    logits = np.random.default_rng(0).normal(size=(rows, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, logits=logits, labels=np.arange(rows) % 3, **more)
    return logits


@pytest.fixture
def study(tmp_path):
    runs = [(f"{method}-{seed}", seed) for method in ("oko", "vanilla") for seed in (3, 4)]
    for run, _ in runs:
        save_predictions(tmp_path / "runs" / run / "predictions.npz", class_names=["a", "b", "c"])
    lines = ["run,seed", *(f"{run},{seed}" for run, seed in runs)]
    (tmp_path / "results.csv").write_text("\n".join(lines))
    return tmp_path


def names(sources):
    return [source.name for source in sources]


def test_a_file_keeps_its_weights_and_groups_through_take(tmp_path):
    logits = save_predictions(
        tmp_path / "net.npz", sample_weight=np.arange(40.0), groups=np.arange(40) // 20
    )
    (source,) = load_sources([tmp_path / "net.npz"])
    part = source.take(np.array([38, 1]))
    assert part.name == "net"
    assert_allclose(part.probs, softmax(logits[[38, 1]], axis=1))
    assert_array_equal([part.labels, part.weights], [[2, 1], [38, 1]])
    assert part.groups[0] != part.groups[1]


def test_files_of_the_same_name_are_told_apart(tmp_path):
    paths = [tmp_path / folder / "test.npz" for folder in "ab"]
    for path in paths:
        save_predictions(path)
    assert names(load_sources(paths)) == [str(path) for path in paths]


def test_a_study_gives_its_first_seed_or_the_runs_asked_for(study):
    assert names(load_sources([study])) == ["oko-3", "vanilla-3"]
    chosen = load_sources([study], ["oko*", "vanilla-4"])
    assert names(chosen) == ["oko-3", "oko-4", "vanilla-4"]
    assert chosen[0].class_names == ("a", "b", "c")


@pytest.mark.parametrize("groups", [None, np.arange(101) // 4, np.arange(101) > 95])
def test_halves_are_disjoint_and_keep_groups_whole(groups):
    source = Source(
        "s", {"probs": np.ones((101, 2)) / 2}, np.zeros(101, int), ("a", "b"), None, groups
    )
    first, second = source.split(0)
    assert_array_equal(np.sort([*first, *second]), np.arange(101))
    assert min(len(first), len(second)) >= (5 if groups is not None and groups.max() == 1 else 48)
    if groups is None:
        assert set(first) != set(source.split(1)[0])
    else:
        assert not set(groups[first]) & set(groups[second])


def test_without_paths_the_sources_are_real_models_on_digits():
    for source in load_sources([]):
        assert 0.9 < metrics.accuracy(source.probs, source.labels) < 0.99
        examples, score = source.load_classifier()
        assert_allclose(score(examples.inputs[:5])["probs"], source.probs[:5])


def test_another_studys_folder_is_not_written_over(study):
    def claim(folder, first_column):
        return claim_out_folder(folder, "cord", [first_column], ["intervals.csv"])

    with claim(study, "run"), claim(study / "new", "source"):
        second = claim(study, "run")
        with pytest.raises(InputError, match="another command"):
            second.__enter__()
    assert not (study / "new").exists()
    with pytest.raises(InputError, match="another study's results"):
        claim(study, "source")
    for name in ("config.json", "report.html", "intervals.csv"):
        (theirs := study / name[0]).mkdir()
        (theirs / name).write_text("mine")
        with pytest.raises(InputError, match=f"{name} is not from the cord study"):
            claim(theirs, "source")


def test_bad_sources_name_their_cause(study):
    save_predictions(study / "few.npz", rows=5)
    for paths, runs, message in [
        ([study], ["focal*"], r"no run .* matches.*oko-3"),
        ([study / "runs"], [], "not a finished"),
        ([study / "few.npz"], [], "5 rows"),
        ([study, study], [], "twice"),
        ([], ["oko*"], "no study was given"),
    ]:
        with pytest.raises(InputError, match=message):
            load_sources(paths, runs)


def test_a_calibrator_too_large_to_fit_is_left_out_with_a_warning():
    logits = np.random.default_rng(0).normal(size=(30, 1000))
    source = Source("wide", {"logits": logits}, logits.argmax(axis=1), tuple(map(str, range(1000))))
    with pytest.warns(UserWarning, match="ms is left out"):
        assert source.fit("ms") is None
