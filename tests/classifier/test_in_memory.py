import numpy as np
import pandas as pd
import pytest

from oko_jax import data
from oko_jax.classifier.in_memory import to_dataset, to_inputs
from oko_jax.errors import InputError

LABELS = np.arange(60) % 2
TABLE = pd.DataFrame(
    {
        "age": [str(20 + row % 25) if row != 7 else "?" for row in range(60)],
        "share": [f"{row % 20}%" for row in range(60)],
        "rooms": ["1", "2", "3+"] * 20,
        "weight": np.arange(60) / 7,
    }
)


def dataset_of(x):
    return to_dataset(x, LABELS, None, 64)[0]


def test_a_frame_from_read_csv_is_read_like_its_file(tmp_path):
    TABLE.assign(label=LABELS).to_csv(tmp_path / "a.csv", index=False)
    from_file, from_frame = data.load_dataset(tmp_path / "a.csv"), dataset_of(TABLE)
    form = data.InputForm.of(from_frame)
    assert list(form.columns.values()) == ["number", "number", "text", "number"]
    for table in (from_frame.train.inputs, to_inputs(TABLE, form)):
        pd.testing.assert_frame_equal(table, from_file.train.inputs)
    assert TABLE["age"][7] == "?"


def test_lists_that_mix_numbers_and_text_keep_their_numbers():
    rows = TABLE[["rooms", "weight"]].to_numpy().tolist()
    assert dataset_of(rows).train.inputs["1"].tolist() == TABLE["weight"].tolist()


def test_postcodes_and_categoricals_stay_categories():
    codes = pd.Series([f"0{1000 + row % 15}" for row in range(60)])
    table = pd.DataFrame({"postcode": codes, "age": TABLE["age"].astype("category")})
    assert set(data.InputForm.of(dataset_of(table)).columns.values()) == {"text"}


def test_a_word_among_measurements_and_a_repeated_column_are_named():
    form, mistaken = data.InputForm.of(dataset_of(TABLE)), TABLE.replace("?", "old")
    for read in (dataset_of, lambda table: to_inputs(table, form)):
        with pytest.raises(InputError, match="'age' holds 'old' in row 7"):
            read(mistaken)
        with pytest.raises(InputError, match="more than one column called 'age'"):
            read(TABLE[["age", *TABLE]])
