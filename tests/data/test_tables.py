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


MOMENTS = pd.date_range("2021-01-05 09:30", periods=40, freq="500h")


def visits(dates):
    return pd.DataFrame({"seen": dates, "label": np.resize(["a", "b"], len(dates))})


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_every_spelling_of_a_date_gives_that_date(saved, spelling):
    table = load_dataset(saved(visits(MOMENTS.strftime(spelling)))).train.inputs
    assert table["seen"].tolist() == MOMENTS.tolist()


def test_time_zones_and_gaps_read_alike_from_a_file_and_a_frame(saved):
    zoned = pd.Series(MOMENTS.tz_localize("UTC").tz_convert("Asia/Kolkata"))
    zoned[3] = pd.NaT
    table = load_dataset(saved(visits(zoned))).train.inputs
    assert table["seen"].drop(3).tolist() == MOMENTS.delete(3).tolist()
    frame = zoned.to_frame("seen")
    features = TableEncoder.fit(frame).transform(frame)
    assert np.array_equal(features, TableEncoder.fit(table).transform(table))
    assert features[3].tolist() == [0] * 7 + [1]


def test_a_date_gives_its_place_in_time_and_in_the_cycles_that_training_covered():
    def days(*dates):
        return pd.DataFrame({"day": dates})

    encoder = TableEncoder.fit(days("2024-01-01", "2024-01-09", "2024-01-29"))
    encoder = TableEncoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))
    mondays = encoder.transform(days("2023-12-25", "2024-01-15", "2031-06-02"))
    np.testing.assert_allclose(mondays[:, 0], [-(3**0.5), 0, 3**0.5], atol=1e-6)
    angle = 2 * np.pi * 4 / 7  # 1970 began on a Thursday
    weekday = 2**0.5 * np.array([np.sin(angle), np.cos(angle)])
    np.testing.assert_allclose(mondays[:, 1:], [weekday] * 3, atol=1e-6)


def test_the_order_of_day_and_month_is_never_guessed(saved):
    with pytest.raises(InputError, match=r"line 3: .*'02/03/2024'.* 2024-03-02 or 2024-02-03"):
        load_dataset(saved(visits(["01/01/2024", "02/03/2024"])))
    with pytest.raises(InputError, match=r"line 3: .*'01/13/2024', which is not a date, day first"):
        load_dataset(saved(visits(["13/01/2024", "01/13/2024"])))
    with pytest.raises(InputError, match=r"line 9: .*'soon', which is not a date$"):
        load_dataset(saved(visits(["2024-01-01"] * 7 + ["soon"])))
    for shown, meant in (("13/01/2024", "2024-03-02"), ("01/13/2024", "2024-02-03")):
        form = InputForm.of(load_dataset(saved(visits([shown, "01/01/2024"]))))
        later = load_inputs(saved("seen,note\n02/03/2024,\n2020-05-06,\n"), form).inputs["seen"]
        assert later.tolist() == [pd.Timestamp(meant), pd.Timestamp("2020-05-06")]


@pytest.mark.parametrize("years", [range(1928, 1995), range(1961, 2011), range(2025, 2046)])
def test_two_digit_years_are_one_stretch_of_time_that_the_model_remembers(saved, years):
    loaded = load_dataset(saved(visits([f"1/31/{year % 100:02}" for year in years])))
    assert loaded.train.inputs["seen"].dt.year.tolist() == list(years)
    for year in (years[0] - 2, years[-1] + 2):
        later = load_inputs(saved(f"seen,note\n1/2/{year % 100:02},\n"), InputForm.of(loaded))
        assert later.inputs["seen"].tolist() == [pd.Timestamp(year, 1, 2)]


def test_two_digit_years_that_fill_a_century_are_refused(saved):
    with pytest.raises(InputError, match="'seen': its years span about a century"):
        load_dataset(saved(visits([f"1/31/{year:02}" for year in range(0, 100, 2)])))


def test_sept_is_a_month_and_a_databases_zero_date_is_a_gap(saved):
    seen = load_dataset(saved(visits(["1 Sept 2024", "0000-00-00"]))).train.inputs["seen"]
    assert seen[0] == pd.Timestamp("2024-09-01") and pd.isna(seen[1])


def test_a_last_word_among_words_is_no_caption(saved):
    table = "id,length,label\nword,4,a\nsong,4,b\ncount,5,b\n"
    assert load_dataset(saved(table)).train.ids.tolist() == ["word", "song", "count"]


def test_versions_and_codes_are_not_dates(saved):
    table = visits(["1.2.10", "1.3.11"]).assign(code=["4000-77-12", "4001-90-13"])
    assert set(InputForm.of(load_dataset(saved(table))).columns.values()) == {"text"}


def test_a_date_that_gives_the_class_away_is_not_a_feature(saved):
    table = visits(MOMENTS).assign(label=np.arange(40) // 20, size=0.5)
    with pytest.warns(UserWarning, match="'seen' is not used.*its own period"):
        assert list(load_dataset(saved(table)).train.inputs) == ["size"]


BODY = "id,kind,size,count,label\n" + "".join(
    f"r{n},{'total' if n % 3 else 'partial'},{n / 4},{n},{n % 2}\n" for n in range(1, 21)
)


@pytest.mark.parametrize("chunk_bytes", [64, 1 << 20])
@pytest.mark.parametrize(
    "foot",
    [
        "Total,,52.5,210,\n",
        "\n,Grand total:,52.5,,\n",
        ",,52.5,210,10\n",
        "Average,,2.6,10.5,\n",
    ],
)
def test_totals_at_the_foot_are_neither_trained_on_nor_predicted(
    saved, monkeypatch, foot, chunk_bytes
):
    clean = load_dataset(saved(BODY))
    monkeypatch.setattr(reading, "_CHUNK_BYTES", chunk_bytes)
    with pytest.warns(UserWarning, match="last row is left out, as totals"):
        assert load_dataset(saved(BODY + foot)).train.inputs.equals(clean.train.inputs)
    with pytest.warns(UserWarning, match="totals"):
        batches = list(iter_inputs(saved(BODY + foot), InputForm.of(clean)))
    assert np.concatenate([ids for ids, _ in batches]).tolist() == clean.train.ids.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [
        "kind,size,label\npartial,1,a\npartial,2,b\ntotal,9,b\n",
        "kind,size,label\npoor,1,a\naverage,2,b\naverage,3,b\n",
        "x,y,label\n1,1,0\n2,2,1\n3,3,1\n",
        "x,y,label\n" + "1,2,0\n1,3,1\n" * 4 + "8,5,1\n",
    ],
)
def test_a_last_row_that_only_resembles_totals_stays(saved, content):
    assert len(load_dataset(saved(content)).train) == content.count("\n") - 1


def test_several_rows_of_totals_go_together(saved):
    with pytest.warns(UserWarning, match="last 2 rows"):
        assert len(load_dataset(saved(BODY + "Sum,,52.5,210,\nMean,,2.6,10.5,\n")).train) == 20


@pytest.mark.parametrize(
    "pool",
    [
        "size,colour,site\n2,red,a\n,green,b\n",
        "label,Site,colour,size\nyes,a,red,2\nother,b,green,\n",
        "size,colour,site,label\n2,red,a,\n,green,b,\n",
    ],
)
def test_a_pool_is_the_same_whatever_its_labels_and_order_of_columns(saved, pool):
    form = InputForm.of(load_dataset(saved(TABLE)))
    expected = pd.DataFrame({"size": [2, np.nan], "colour": ["red", "green"], "site": ["a", "b"]})
    assert load_inputs(saved(pool), form).inputs.equals(expected)
