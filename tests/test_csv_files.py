import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from oko_jax.csv_files import open_csv, reading, write_csv
from oko_jax.errors import InputError


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "a.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


SAME_TABLE = {
    "clean": "p,q,label\n0.25,-1500.5,a b\n1,2,c\n",
    "semicolons and decimal commas": "p;q;label\n0,25;-1500,5;a b\n1;2;c\n",
    "quoted decimal commas": 'p,q,label\n"0,25","-1.500,5",a b\n1,2,c\n',
    "thousands and percent": 'p,q,label\n25%,"-1,500.5",a b\n100%,2,c\n',
    "negatives in brackets": 'p,q,label\n0.25,"($1,500.50)",a b\n1,2,c\n',
    "trailing minus": "p;q;label\n0,25;1.500,5-;a b\n1;2;c\n",
    "tabs": "p\tq\tlabel\n0.25\t-1500.5\ta b\n1\t2\tc",
    "Excel": "\ufeffsep=;\r\nP;Q;Label\r\n0,25;-1500,5;a b\r\n;;\r\n1;2;c\r\n;;\r\n",
    "old Mac": "p,q,label\r0.25,-1500.5,a b\r1,2,c\r",
    "title": "Résultats\n\np,q,label\n0.25,-1500.5,a b\n\n  \n1,2,c\n",
    "padded title": "Results,,\n,,\np,q,label\n0.25,-1500.5,a b\n1,2,c\n",
    "title as wide as the table": "Results, May, final\np,q,label\n0.25,-1500.5,a b\n1,2,c\n",
    "spaces": "p , q, label \n 0.25, -1500.5, a b \n1, 2, c\n",
    "write.csv": '"","p","q","label"\n"1",0.25,-1500.5,"a b"\n"2",1,2,"c"\n',
    "write.table": '"p" "q" "label"\n"1" 0.25 -1500.5 "a b"\n"2" 1 2 "c"\n',
    "trailing separators": "p,q,label,\n0.25,-1500.5,a b,\n1,2,c,\n",
    "trailing separators below the header": "p,q,label\n0.25,-1500.5,a b,\n1,2,c,\n",
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=list(SAME_TABLE))
def test_every_way_of_saving_gives_the_same_table(saved, content):
    file = open_csv(saved(content), expected=["label"])
    rows = file.read()
    assert [name.lower() for name in file.names if name] == ["p", "q", "label"]
    assert rows.numbers(map(file.require, "pq")).tolist() == [[0.25, -1500.5], [1, 2]]
    assert rows.text(file.require("label")).tolist() == ["a b", "c"]


@pytest.mark.parametrize("gap", ["", "NA", "N/A", "NULL", "null", "?", " none", "-"])
@pytest.mark.parametrize("mark", [".", ","])
@pytest.mark.parametrize("row", [1, 900])
def test_a_gap_anywhere_is_nan_and_no_text(saved, gap, mark, row):
    cells = [f"{n}{mark}5" if n != row else gap for n in range(1000)]
    rows = open_csv(saved("p;t\n" + "".join(f"{cell};x\n" for cell in cells))).read()
    values, text_rows = rows.try_numbers("p")
    expected = np.where(np.arange(1000) == row, np.nan, np.arange(1000) + 0.5)
    assert np.array_equal(values, expected, equal_nan=True) and not text_rows.size


def test_only_a_number_is_made_negative_by_brackets_or_a_trailing_minus(saved):
    rows = open_csv(saved("p,t\n(12%),x\n(inf),x\nA-,x\n(-1),x\n1-2,x\n")).read()
    values, text_rows = rows.try_numbers("p")
    assert values[0] == -0.12 and text_rows.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("rows", [50, 200_000])
def test_an_archive_that_is_cut_short_is_named(tmp_path, rows):
    packed = gzip.compress(("p,t\n" + "".join(f"{n},x\n" for n in range(rows))).encode())
    (path := tmp_path / "cut.csv.gz").write_bytes(packed[:-40])
    for read in (lambda file: file.read(), lambda file: list(file.chunks())):
        with pytest.raises(InputError, match=r"cut\.csv\.gz cannot be read"):
            read(open_csv(path))


def test_one_column_of_decimal_commas_is_not_two_columns(saved):
    rows = open_csv(saved("score\n0,5\n1\n0,25\n")).read()
    assert rows.numbers(["score"]).ravel().tolist() == [0.5, 1, 0.25]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('Title\n\np,t\n1,"two\nlines"\n\n,\nabc,x\n', "line 8: column 'p' holds 'abc'"),
        ("p,t\n1,x\n,y\n", "line 3: column 'p' is empty"),
        ("p,t\n1,x\nNaN,y\n", "line 3: column 'p' holds 'NaN'"),
        ("p,t\n1,x\n2,y\n3,y,z\n", "line 4: the row has 3 cells"),
        ('p,t\n"1,234",x\n', "line 2.*decimals or thousands"),
        ('p,t\n1,x\n2,"y\n3,z\n', "line 3: a quote is never closed"),
        ("p,p\n1,2\n", "two columns are named 'p'"),
        ("q,t\n1,2\n", "no column 'p'; its columns are 'q', 't'"),
        ("p,t\n", "no rows"),
        ("p,t\n\n,\n", "no rows"),
        ("\n", "is empty"),
        ("p,t\n1,é\n".encode("cp1252"), "not UTF-8"),
        (b"p,t\n" + b"1,x\n" * 5000 + b"1,\xe9\n", "not UTF-8"),
        ("p,t\n1,x\n".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        file = open_csv(saved(content))
        file.read().numbers([file.require("p")])


def test_missing_cells_are_nan_where_allowed(saved):
    rows = open_csv(saved("p,t\n1.5,a\n,b\nNA,c\n-Inf,d\n")).read()
    found = rows.numbers(["p"], allow_missing=True).ravel()
    np.testing.assert_array_equal(found, [1.5, np.nan, np.nan, -np.inf])


def test_floats_come_back_bit_for_bit(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-300, 300, 3000)
    write_csv(tmp_path / "a.csv", {"x": values, "y": rng.random(3000)})
    assert (open_csv(tmp_path / "a.csv").read().numbers(["x"])[:, 0] == values).all()
    assert (np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1)[:, 0] == values).all()


def test_text_is_kept_and_never_becomes_a_formula(tmp_path):
    texts = ["007", "=1+1", "@a", "+b", "-c", "-0.5", "'=d", "'e", " f ", 'g,"h"\ni', "\tj", "NA"]
    write_csv(tmp_path / "a.csv", {"=name": texts, "n": range(len(texts))})
    plain = pd.read_csv(tmp_path / "a.csv", dtype=str, keep_default_na=False)
    assert [cell for cell in [*plain, *plain.iloc[:, 0]] if cell[0] in "=+-@\t"] == ["-0.5"]
    rows = open_csv(tmp_path / "a.csv").read()
    assert rows.column("=name").to_pylist() == texts
    write_csv(tmp_path / "b.csv", {name: rows.column(name) for name in rows.file.names})
    assert pd.read_csv(tmp_path / "b.csv", dtype=str, keep_default_na=False).equals(plain)


def test_chunks_cover_the_file_and_know_their_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 256)
    parts = ({"n": np.arange(start, start + 100), "t": ["a"] * 100} for start in (0, 100, 200))
    write_csv(tmp_path / "a.csv.gz", parts)
    assert gzip.decompress((tmp_path / "a.csv.gz").read_bytes()).startswith(b"n,t\n0,a\n")
    chunks = list(open_csv(tmp_path / "a.csv.gz").chunks())
    assert len(chunks) > 3
    assert np.concatenate([rows.numbers(["n"])[:, 0] for rows in chunks]).tolist() == [*range(300)]
    assert chunks[-1].where(len(chunks[-1]) - 1).endswith("line 301")


def test_a_stream_that_fails_leaves_the_old_file(saved):
    def parts():
        yield {"n": [1]}
        raise InputError("bad row")

    path = saved("old")
    with pytest.raises(InputError):
        write_csv(path, parts())
    assert path.read_text() == "old"


def test_reading_a_clean_file_does_not_import_pandas(saved):
    code = (
        "import sys; from oko_jax.csv_files import open_csv; rows = open_csv(sys.argv[1]).read();"
        "rows.numbers('pq'); rows.text('label'); assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, saved(SAME_TABLE["clean"])], check=True)


@pytest.mark.parametrize(
    "body",
    [
        "0.25,007\n1e-3,b\n",
        '"0.25",007\n 1e-3 ,"b"\n',
        "0.25,007\n,\n1e-3,b\n",
        "25%,007\n0.1%,b\n",
    ],
)
def test_naming_the_number_columns_changes_no_result(tmp_path, body):
    (path := tmp_path / "t.csv").write_text("x,name\n" + body)
    rows = open_csv(path).read(numbers=["x"])
    assert rows.numbers(["x"]).tolist() == [[0.25], [0.001]]
    assert rows.text("name").tolist() == ["007", "b"]


@pytest.mark.parametrize(("cell", "problem"), [("", "is empty"), ("nan", "holds 'nan'")])
def test_a_named_number_column_still_gives_the_line_of_a_bad_cell(tmp_path, cell, problem):
    (path := tmp_path / "t.csv").write_text(f"x,name\n0.5,a\n{cell},b\n")
    with pytest.raises(InputError, match=f"line 3: column 'x' {problem}"):
        open_csv(path).read(numbers=["x"]).numbers(["x"])


def test_quoted_lines_stay_in_their_cell_when_the_first_quote_comes_late(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 256)
    note = "1,a\n" * 40
    (path := tmp_path / "t.csv").write_text("x,name\n" + "1,a\n" * 20_000 + f'2,"{note}"\n' * 9)
    rows = open_csv(path).read(numbers=["x"])
    assert len(rows) == 20_009
    assert rows.column("name")[-1].as_py() == note


def test_a_column_of_few_spellings_is_parsed_row_for_row(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,name\n" + "5%,a\nnone,a\nmany,a\n2,a\n" * 100)
    values, text_rows = open_csv(path).read().try_numbers("x")
    np.testing.assert_array_equal(values, [0.05, np.nan, np.nan, 2] * 100)
    assert text_rows.tolist() == list(range(2, 400, 4))


@pytest.mark.parametrize("space", ["\u00a0", "\u202f"])
def test_thousands_marked_by_unbreakable_spaces_show_the_decimal_comma(tmp_path, space):
    (path := tmp_path / "t.csv").write_text(f"x;name\n1{space}310,56;a\n2{space}000,5;b\n", "utf-8")
    assert open_csv(path).read().numbers(["x"]).tolist() == [[1310.56], [2000.5]]


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("before", [1, 200])
@pytest.mark.parametrize("read", [lambda file: file.read(), lambda file: list(file.chunks())])
def test_a_row_past_the_size_limit_is_named(saved, quote, before, read):
    path = saved("x,note\n" + "1,a\n" * before + f"2,{quote}{'b' * 9_000_000}{quote}\n3,c\n")
    with pytest.raises(InputError, match=f"line {before + 2}: a row is longer than .* 4 MB"):
        read(open_csv(path))


@pytest.mark.parametrize("shape", [(10_000, 3), (30, 600)])
def test_number_columns_keep_their_places_across_chunks(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 100_000)
    values, names = np.arange(np.prod(shape)).reshape(shape), [f"x{n}" for n in range(shape[1])]
    write_csv(path := tmp_path / "t.csv", dict(zip(names, values.T / 4, strict=True)))
    rows = open_csv(path).read(numbers=names)
    np.testing.assert_array_equal(rows.numbers(names[::-1]), values[:, ::-1] / 4)


def test_texts_that_differ_only_in_spaces_are_one_in_every_chunk(saved, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 256)
    rows = open_csv(saved("x,name\n" + "1,b\n2, a\n" * 100 + "3,c\n4,b \n5,a\n")).read()
    values, codes = rows.distinct("name")
    assert values == ["b", "a", "c"]
    assert codes.tolist() == [0, 1] * 100 + [2, 0, 1]
