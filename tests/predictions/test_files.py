from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oko_jax.errors import InputError
from oko_jax.predictions import Columns, Predictions, read_predictions, write_predictions

PROBS = [[0.75, 0.25], [0.125, 0.875], [0.5, 0.5]]
LABELS = [0, 1, 1]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        if isinstance(content, dict):
            np.savez(path := tmp_path / "p.npz", **content)
        else:
            (path := tmp_path / "p.csv").write_text(content, encoding="utf-8", newline="")
        return read_predictions(path, Columns(**options))

    return read


CSV_FORMS = {
    "pandas": ",prob_0,prob_1,label\n0,0.75,0.25,0.0\n1,0.125,0.875,1.0\n2,0.5,0.5,1.0\n",
    "R": '"","prob_a.b","prob_c","label"\n"1",0.75,0.25,"a b"\n"2",.125,.875,"c"\n"3",.5,.5,"c"\n',
    "spreadsheet": "\ufeffRun 4;;\r\n;;\r\nLabel;Prob_Cat;Prob_Dog\r\ncat;0,75;0,25\r\n"
    "DOG ;0,125;0,875\r\n;;\r\ndog;0,5;0,5\r\n",
    "percent": "label,prob_0,prob_1\nFALSE,75%,25%\nTRUE,12.5%,87.5%\nTRUE,50%,50%\n",
    "accents": "label,prob_\u00e9,prob_e\ne\u0301,.75,.25\ne,.125,.875\ne,.5,.5\n",
    "indices": "label,prob_cat,prob_dog\n0,.75,.25\n1,.125,.875\n1,.5,.5\n",
    "from one": "label,prob_1,prob_2\n1,.75,.25\n2,.125,.875\n2,.5,.5\n",
    "unsorted": "label,prob_1,prob_0\n1,.75,.25\n0,.125,.875\n0,.5,.5\n",
    "one class": "label,prob_spam\nham,.25\nspam,.875\nspam,.5\n",
    "one column": "label,probability\nNo,.25\nYes,.875\nyes,.5\n",
}


@pytest.mark.parametrize("text", CSV_FORMS.values(), ids=list(CSV_FORMS))
def test_csv_as_tools_save_it(read, text):
    found = read(text)
    assert_array_equal(found.probs, PROBS)
    assert_array_equal(found.labels, LABELS)


@pytest.mark.parametrize(
    "arrays",
    [
        {"probs": PROBS, "labels": np.array(LABELS, float)[:, None]},
        {"logits": np.log(PROBS), "labels": np.array(LABELS, bool)},
        {"logits": np.log(PROBS), "probs": PROBS, "labels": LABELS},
        {"probs": [0.25, 0.875, 0.5], "labels": [-1, 1, 1]},
        {"probs": PROBS, "labels": ["z", "a", "a"], "class_names": ["z", "a"]},
        {"probs": PROBS, "labels": LABELS, "class_names": [1, 0]},
    ],
)
def test_npz_forms(read, arrays):
    found = read(arrays)
    assert_allclose(found.probs, PROBS)
    assert_array_equal(found.labels, LABELS)


def test_options_name_the_columns(read):
    text = "y,a,b,z,w,site\na,.75,.25,-1,2,x\nb,.125,.875,2,1,y\nb,.5,.5,0,0,x\n"
    both = read(
        text, label_column="y", prob_columns=("a", "b"), weight_column="w", group_column="site"
    )
    assert_array_equal(both.probs, PROBS)
    assert_array_equal(both.weights, [2, 1, 0])
    assert both.groups[0] == both.groups[2] != both.groups[1]
    lone = read(text, label_column="y", score_column="a", positive_class="a")
    assert (lone.class_names, lone.positive_class) == (("b", "a"), 1)
    assert_array_equal(lone.labels, [1, 0, 0])
    odds = read(text, label_column="y", logit_columns=("z",), positive_class="b")
    assert_allclose(odds.probs[:, 1], 1 / (1 + np.exp([1, -2, 0])))


def test_npy_is_mapped_and_its_kind_is_declared(tmp_path):
    for name in ("test_probs.npy", "out.npy"):
        np.save(tmp_path / name, PROBS)
    np.save(tmp_path / "y.npy", LABELS)
    columns = Columns(labels=tmp_path / "y.npy")
    mapped = read_predictions(tmp_path / "test_probs.npy", columns).probs
    while not isinstance(mapped, np.memmap):
        mapped = mapped.base
    assert mapped.filename.name == "test_probs.npy"
    with pytest.raises(InputError, match="--kind"):
        read_predictions(tmp_path / "out.npy", columns)
    with pytest.warns(UserWarning, match="like probabilities"):
        found = read_predictions(tmp_path / "out.npy", replace(columns, kind="logits"))
    assert list(found.scores) == ["logits"]


HEAD = "label,prob_a,prob_b\na,.5,.5\n\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (HEAD + "a,NaN,.5\n", {}, "line 4.*prob_a"),
        (HEAD + "a,-.1,1.1\n", {}, "line 4.*negative"),
        (HEAD + "a,.5,.6\n", {}, "line 4.*sum to 1.1"),
        (HEAD + "c,.5,.5\n", {}, "line 4.*'c' is not one of the classes 'a', 'b'"),
        (HEAD + "NA,.5,.5\n", {}, "line 4.*label is missing"),
        (HEAD, {"positive_class": "c"}, "--positive-class"),
        (HEAD, {"weight_column": "w"}, "no column 'w'"),
        ("label,prob_a,prob_b\n", {}, "no rows"),
        ("label,prob_a,prob_b,prob_c\n1,1,0,0\n2,1,0,0\n", {}, "line 2.*not one of the classes"),
        ("y,prob_a,prob_b\na,.5,.5\n", {}, "--label-column"),
        ("label,score\n1,.5\n", {}, "--score-column"),
        ("label,score\n1,.5\n0,3.2\n", {"score_column": "score"}, "line 3.*may be logits"),
        ("label,prob\nham,.5\nspam,.5\n", {}, "--positive-class"),
        ("label,prob\n0,.5\n1,.5\n2,.5\n", {}, "two classes"),
        ("label,prob_a\na,.5\nb,.5\n", {"positive_class": "b"}, "headed as class 'a'"),
        ("label,prob,sample_weight\n0,.5,1\n1,.5,-1\n", {}, "line 3.*weight -1"),
        ({"probs": PROBS, "labels": [0, 1, 2]}, {}, r"row 2.*'2'.*0\.\.1"),
        ({"probs": PROBS, "labels": [0, -1, 1]}, {}, r"row 1.*'-1'.*0\.\.1"),
        ({"probs": PROBS, "labels": [0, 1]}, {}, r"3 rows.*\(2,\)"),
        ({"probs": [[np.nan, 1]], "labels": [0]}, {}, "row 0.*NaN"),
        ({"probs": np.ones((0, 2)), "labels": []}, {}, "no rows"),
        ({"probs": np.ones((2, 2, 2)), "labels": [0, 1]}, {}, r"p\.npz.*\(2, 2, 2\)"),
        ({"probs": PROBS, "labels": LABELS, "class_names": ["a"]}, {}, "1 class_names"),
        ({"probs": PROBS, "logits": np.zeros((3, 2)), "labels": LABELS}, {}, "they differ"),
        ({"probs": np.array([{}]), "labels": [0]}, {}, "holds pickled"),
        ({"output": PROBS, "labels": LABELS}, {}, "it has 'output'"),
    ],
)
def test_bad_files_name_the_cause_and_the_place(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize("first", ["csv", "npz"])
@pytest.mark.parametrize("second", ["csv", "npz"])
def test_what_is_written_reads_back_through_either_format(read, tmp_path, first, second):
    found = read('id,label,prob_=x,"prob_y,z",n\n007,=x,.75,.25,1\n08,"y,z",.125,.875,2.5\n')
    for name in (f"first.{first}", f"second.{second}"):
        write_predictions(tmp_path / name, found)
        found = read_predictions(tmp_path / name)
    assert found.class_names == ("=x", "y,z")
    assert_array_equal(found.probs, PROBS[:2])
    assert_array_equal(found.labels, [0, 1])
    assert_array_equal(np.asarray(found.others["id"]), ["007", "08"])
    assert_array_equal(np.asarray(found.others["n"]).astype(float), [1, 2.5])


def test_users_columns_are_never_replaced_and_old_scores_cannot_pass_for_new(read, tmp_path):
    text = "predicted,prob_a,prob_b,logit_a,logit_b,label\nmine,.25,.75,5,0,a\n"
    write_predictions(tmp_path / "out.csv", read(text, kind="probs"), sets=np.ones((1, 2), bool))
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "predicted,prob_a,prob_b,original_logit_a,original_logit_b,label,"
        "predicted_2,prediction_set",
        "mine,0.25,0.75,5,0,a,b,a|b",
    ]


def test_narrowest_lead_survives_a_spreadsheets_15_digits(tmp_path):
    probs = np.array([[0.5, np.nextafter(0.5, 1)]])
    write_predictions(tmp_path / "out.csv", Predictions({"probs": probs}, ("a", "b")))
    row = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert float(f"{row.prob_b:.15g}") > float(f"{row.prob_a:.15g}")


def test_arrays_that_fit_no_column_are_named(read, tmp_path):
    found = read({"probs": PROBS, "labels": LABELS, "features": np.ones((3, 4))})
    with pytest.warns(UserWarning, match="'features'"):
        write_predictions(tmp_path / "out.csv", found)
