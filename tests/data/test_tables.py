import json

import numpy as np
import pandas as pd
import pytest

from oko_jax.csv_files import reading
from oko_jax.data import (
    InputForm,
    TableEncoder,
    assign_folds,
    iter_inputs,
    load_dataset,
    load_inputs,
    load_test_set,
)
from oko_jax.errors import InputError

TABLE = (
    "id,size,colour,site,label\n007,1.5,red,a,yes\n008,,blue,a,no\n009,4.5,,b,yes\n010,3,Red,,no\n"
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        text = content if isinstance(content, str) else content.to_csv()
        (tmp_path / "a.csv").write_text(text)
        return tmp_path / "a.csv"

    return save


def test_a_table_with_text_and_gaps(saved):
    dataset = load_dataset(saved(TABLE), group="Site")
    train = dataset.train
    assert dataset.class_names == ("no", "yes") and train.labels.tolist() == [1, 0, 1, 0]
    assert list(train.inputs) == ["size", "colour"]
    assert train.ids.tolist() == ["007", "008", "009", "010"]
    folds = assign_folds(train, 2, 0)
    assert folds[0] == folds[1] != folds[2]
    z = 1.5**0.5
    np.testing.assert_allclose(
        TableEncoder.fit(train.inputs).transform(train.inputs),
        [[-z, 0, 1, 0, 0], [0, 1, 0, 0, 1], [z, 0, 0, 1, 0], [0, 0, 1, 0, 0]],
        atol=1e-6,
    )


def test_the_encoder_knows_only_training_rows_and_survives_json():
    from sklearn.preprocessing import StandardScaler

    numbers = np.random.default_rng(0).normal(5, 3, (60, 3))
    table = pd.DataFrame(numbers).assign(kind=["old"] * 40 + ["new"] * 20, flat=[0.1] * 59 + [9])
    encoder = TableEncoder.fit(table[:40])
    encoder = TableEncoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))
    features = encoder.transform(table.iloc[40:, ::-1])
    expected = StandardScaler().fit(numbers[:40]).transform(numbers[40:])
    assert features.dtype == np.float32 and features.shape == (20, 5)
    np.testing.assert_allclose(features, np.pad(expected, [(0, 0), (0, 2)]), atol=1e-6)
    with pytest.raises(InputError, match=r"lacks.*'kind'.*others.*'sort'"):
        encoder.transform(table.rename(columns={"kind": "sort"}))


def test_identifiers_are_never_features(saved):
    rng, rows = np.random.default_rng(0), np.arange(50)
    kept = {"lipid": rng.integers(0, 10**6, 50), "index": rng.random(50), "COVID": rows % 2}
    dropped = {"PatientId": rows // 2, "serial": rows + 900, "name": [f"n{row}" for row in rows]}
    table = pd.DataFrame(kept | dropped)
    with pytest.warns(UserWarning) as caught:
        assert list(load_dataset(saved(table.assign(label=rows // 25))).train.inputs) == list(kept)
    assert [str(warning.message).split("'")[1] for warning in caught] == list(dropped)
    with pytest.warns(UserWarning):
        assert list(TableEncoder.fit(table).columns) == list(kept)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,class\n1,x\n2,y\n", "no column 'label'; its columns are 'a', 'class'"),
        ("a,label\n1,x\n2,x\n", "column 'label': only one class"),
        ("a,label\n1,x\n\n2,\n", "line 4: the label in column 'label' is missing"),
        ("a,label\n1,0\n2,NA\n", "line 3: the label.* is missing"),
        ("a;label\n1;0,31\n2;1,7\n3;2,25\n", "column 'label'.*measurements"),
        ("a,label\n" + "".join(f"0.5,{20 + n % 40}\n" for n in range(200)), "measurements"),
        ("a,label\n" + "1.5,x\n2.5,y\n" * 3 + "1.5kg,x\n", "line 8: column 'a' holds '1.5kg'"),
        ('a,label\n"1,234",x\n"2,500",y\n', "decimals or thousands"),
        ("a,label\n1,x\ninf,y\n", "line 3: column 'a' is infinite"),
        ("a,label\n1,cat\n2,dog\n3,Cat\n", "'Cat', 'cat' look like spellings of one class"),
        ("id,label\n1,x\n2,y\n", "no feature columns"),
    ],
    ids=lambda value: value[:25],
)
def test_bad_tables_are_named(saved, content, message):
    with pytest.raises(InputError, match=message):
        load_dataset(saved(content))


def test_later_files_are_read_as_the_training_file_was(saved, monkeypatch):
    dataset = load_dataset(saved("code,size,label\n01,1,a\nx,2,b\n"))
    form = InputForm.of(dataset)
    test = load_test_set(saved("Size,label,code,note\n,b,01,hi\n"), dataset.class_names, form)
    assert test.labels.tolist() == [1] and test.inputs["code"].tolist() == ["01"]

    monkeypatch.setattr(reading, "_CHUNK_BYTES", 64)
    path = saved("size,code\n" + "".join(f"{n},01\n" for n in range(100)))
    batches = list(iter_inputs(path, form, batch_size=5))
    assert all(len(ids) <= 5 and (inputs["size"] == ids).all() for ids, inputs in batches)
    assert load_inputs(path, form).inputs["size"].tolist() == [*range(100)]
    with pytest.raises(InputError, match=r"lacks.*'size'.*others.*'width'"):
        load_inputs(saved("width,code\n1,x\n"), form)
    with pytest.raises(InputError, match="line 2: column 'size' holds 'big'"):
        load_inputs(saved("size,code\nbig,x\n"), form)
