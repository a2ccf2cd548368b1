"""Separators, headers and encodings of text; what workbooks hide; Parquet's types and vectors."""

import csv
import datetime
import decimal
import multiprocessing
import os
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from customers import GROUPS, MEASUREMENTS, as_text, customers, load, measurements, save
from sklearn.metrics import adjusted_rand_score

from metaseed.tables import TableModel, cluster_table, prepare_table, read_table

RNG = np.random.default_rng(0)
VALUES = measurements(customers())
ROWS = [[f"C{i}", *row] for i, row in enumerate(VALUES.tolist())]
HEADER = ["name", *MEASUREMENTS]


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return tmp_path / "t.csv"


def assert_clean(source):
    np.testing.assert_array_equal(prepare_table(source, scale="none")[0], VALUES)


@pytest.mark.filterwarnings("ignore:Column .* was left out")
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "cell", ["[1, 2, 3, 4, 5, 6]", "1 2 3 4 5 6 7", "1|2|3|4|5|6", "1;2;3;4;5;6"]
)
def test_the_header_votes_against_a_separator_within_cells(tmp_path, separator, cell):
    rows = [[*HEADER, "last 6 months"], *([*row, cell] for row in ROWS)]
    assert_clean(save(tmp_path / "t.csv", rows, delimiter=separator))


@pytest.mark.parametrize("rows", [[3], [250], range(300)], ids=["early", "late", "all"])
@pytest.mark.parametrize("name", ['24", black', 'Screen 24"', 'a "b", C:\\d'])
def test_a_backslash_may_guard_a_quote(tmp_path, name, rows):
    names = [name if i in rows else "plain" for i in range(300)]
    guarded = (x.replace('"', '\\"') for x in names)
    text = "name,n\n" + "".join(f'"{x}",{i}.5\n' for i, x in enumerate(guarded))
    assert read_table(written(tmp_path, text)).sample["name"].to_list() == names


@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.9])
def test_tabs_that_only_line_cells_up_make_no_column(tmp_path, share, has_header):
    gaps = np.where(RNG.random((60, 2)) < share, "\t\t", "\t")
    lines = (f"{a}{x}{b}{y}{c}\n" for (a, b, c), (x, y) in zip(VALUES, gaps, strict=True))
    assert_clean(written(tmp_path, "a\tb\tc\n" * has_header + "".join(lines)))


def test_an_empty_cell_between_tabs_is_still_a_cell(tmp_path):
    rows = [[a, "" if i % 4 else b, c] for i, (a, b, c) in enumerate(VALUES)]
    read = read_table(save(tmp_path / "t.tsv", rows, delimiter="\t"))
    np.testing.assert_array_equal(read.sample_numbers[:, 2], VALUES[:, 2])


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (["Name,Shop,,", ",spend,visits,returns"], "Name,Shop spend,Shop visits,Shop returns"),
        ([",Web,,Shop", "Name,spend,visits,spend"], "Name,Web spend,Web visits,Shop spend"),
        (["Name,Sales,,Cost", ",2023,2024,2024"], "Name,Sales 2023,Sales 2024,Cost 2024"),
        ([",2023,,2024", "Name,a,b,a"], "Name,2023 a,2023 b,2024 a"),
        (["Name,A,A,B", "Name,x,y,x"], "Name,A x,A y,B x"),
        (
            ["Client,Net,Shop,Goods", "name,spend,visits,back"],
            "Client name,Net spend,Shop visits,Goods back",
        ),
        (["Sales report,,,", ",spend,visits,returns"], "unnamed 1,spend,visits,returns"),
    ],
    ids=range(7),
)
def test_two_rows_of_names_are_joined(tmp_path, rows, names):
    read = read_table(written(tmp_path, "\n".join([*rows, as_text(ROWS)])))
    assert read.columns == names.split(",")
    assert_clean(read)


def test_a_joined_column_answers_to_its_own_name(tmp_path):
    read = read_table(written(tmp_path, "Name,Shop,,\n,spend,visits,returns\n" + as_text(ROWS)))
    assert read.find("Spend") == "Shop spend"


@pytest.mark.parametrize("first", ["Ann,refused,refused,refused", "Ann,,,", "Ann,5 b,n/a,1 e"])
def test_a_first_row_without_numbers_is_still_a_row(tmp_path, first):
    read = read_table(written(tmp_path, f",spend,visits,returns\n{first}\n{as_text(ROWS)}"))
    assert (read.n_rows, read.columns[1:]) == (61, MEASUREMENTS)


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp949", "서울특별시 부산광역시 인천광역시"),
        ("cp1253", "Αθήνα Θεσσαλονίκη Πάτρα"),
        ("cp1255", "ירושלים חיפה נתניה"),
        ("big5", "臺北市 高雄市 新竹縣"),
    ],
)
def test_other_scripts_are_decoded(tmp_path, encoding, towns):
    rows = [[town, *row[1:]] for town, row in zip(towns.split() * 20, ROWS, strict=True)]
    read = read_table(save(tmp_path / "t.csv", [HEADER, *rows], encoding))
    assert read.sample["name"].to_list() == towns.split() * 20


@pytest.mark.parametrize("encoding", [None, "cp1250", "cp1251", "cp1253", "cp1256", "cp932"])
def test_no_number_depends_on_the_code_page(tmp_path, recwarn, encoding):
    rows = [[name, f"£{spend:.0f}", *rest] for name, spend, *rest in ROWS]
    read = read_table(save(tmp_path / "t.csv", [HEADER, *rows], "cp1252"), encoding=encoding)
    np.testing.assert_array_equal(read.sample_numbers[:, 1], VALUES[:, 0].round())
    assert ["--encoding" in str(told.message) for told in recwarn] == [True] * (encoding is None)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_stray_byte_in_utf_8_is_refused_with_its_line(tmp_path, start):
    text = as_text([HEADER, *ROWS]).replace("C2,", "Café,").encode()
    (tmp_path / "t.csv").write_bytes(start + text.replace(b"C40", b"C\x9640"))
    with pytest.raises(ValueError, match="line 42"):
        read_table(tmp_path / "t.csv")


def test_reading_leaves_the_process_as_it_was(tmp_path):
    before = csv.field_size_limit(), dict(os.environ)
    path = written(tmp_path, f'a, note\n1.5, "{"x" * 200_000}"\n2.5, y\n')
    assert len(read_table(path).sample["note"][0]) == 200_000
    pq.write_table(pa.table({"t": pa.array([0], pa.timestamp("s", "+05:30"))}), tmp_path / "t.pq")
    read_table(tmp_path / "t.pq")
    assert (csv.field_size_limit(), dict(os.environ)) == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_told_why_it_cannot_work():
    prepare_table(VALUES)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(RuntimeError, match="spawn"),
    ):
        pool.apply_async(cluster_table, [VALUES]).get(20)


def test_hidden_columns_are_left_out_unless_named(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("Notes").set_column("C:C", None, None, {"hidden": True})
        sheet = book.add_worksheet("Data & more")
        for i, row in enumerate([[*HEADER, "h1", "h2"], *([*row, *RNG.random(2)] for row in ROWS)]):
            sheet.write_row(i, 1, row)
        sheet.set_column("F:G", None, None, {"hidden": True})
    assert prepare_table(tmp_path / "t.xlsx")[1] == {
        "name": "identifier",
        "h1": "hidden",
        "h2": "hidden",
    }
    assert prepare_table(tmp_path / "t.xlsx", columns=["h1"])[0].shape == (60, 1)


@pytest.mark.parametrize("n_dates", [2, 20, 50])
def test_decimals_that_a_spreadsheet_made_dates_are_told(tmp_path, n_dates):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "dd. mmm"}) as book:
        sheet = book.add_worksheet()
        dates = [datetime.date(2026, 1 + i % 12, 1 + i % 28) for i in range(n_dates)]
        sheet.write_column("A1", ["weight", *VALUES[n_dates:, 0], *dates])
        sheet.write_column("B1", ["visits", *VALUES[:, 1]])
    with pytest.warns(UserWarning) as told:
        prepare_table(tmp_path / "t.xlsx")
    assert "'weight'" in str(told[0].message) and "mixes numbers and dates" in str(told[0].message)


def parquet(path, columns, rows=slice(None), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(dict(zip(MEASUREMENTS, VALUES.T, strict=True)) | columns)
    pq.write_table(table[rows], path, **options)
    return path


@pytest.mark.parametrize(
    ("cell", "kind", "text"),
    [
        (0, pa.timestamp("ms", "GMT+08:00"), "1970-01-01T00:00:00.000+0000"),
        (decimal.Decimal("1.50"), pa.decimal256(50, 2), "1.50"),
        (decimal.Decimal("1.50"), pa.decimal256(9, 2), "1.50"),
        (np.float16(1.5), pa.float16(), "1.5"),
        (None, pa.null(), ""),
        (1000, pa.time32("ms"), "00:00:01"),
        (5, pa.duration("s"), "0:00:05"),
        (b"ab", pa.binary(2), "6162"),
        ([("a", 1)], pa.map_(pa.string(), pa.int8()), '[["a", 1]]'),
        (["a"], pa.list_(pa.string()), '["a"]'),
        ({"t": 0}, pa.struct({"t": pa.timestamp("ms", "Mars/Olympus")}), ""),
    ],
    ids=str,
)
def test_no_type_in_parquet_stops_a_run(tmp_path, recwarn, cell, kind, text):
    path = parquet(tmp_path / "t.parquet", {"odd": pa.array([cell] * 60, kind)})
    result = cluster_table(path, 3, keep_outliers=True, optimizer=None)
    result.write_csv(tmp_path / "out.csv")
    assert (list(result.left_out), load(tmp_path / "out.csv")[1][3]) == (["odd"], text)
    assert len(recwarn) == ("Mars" in str(kind))
    assert all("'odd' was left out: its type cannot be read" in str(w.message) for w in recwarn)


def test_the_last_date_of_a_warehouse_is_written_as_stored(tmp_path):
    dates = pa.array([datetime.datetime(9999, 12, 31)] * 60, pa.timestamp("us"))
    path = parquet(tmp_path / "t.parquet", {"until": dates}, use_deprecated_int96_timestamps=True)
    cluster_table(path, 3).write_csv(tmp_path / "out.csv")
    assert load(tmp_path / "out.csv")[1][3].startswith("9999-12-31")


def test_a_folder_of_parts_is_one_table(tmp_path):
    parquet(tmp_path / "t/year=2024/part-2.parquet", {"n": pa.array([1] * 60, "int8")}, slice(20))
    parquet(tmp_path / "t/year=2024/part-10", {"n": [1.0] * 60}, slice(20, 45))
    parquet(tmp_path / "t/year=2025/part-0.parquet", {}, slice(45, 60))
    parquet(tmp_path / "t/year=2025/part-1.parquet", {}, slice(0))
    parquet(tmp_path / "t/_temporary/part-0.parquet", {})
    (tmp_path / "t/_SUCCESS").touch()
    assert_clean(tmp_path / "t")
    assert read_table(tmp_path / "t").sample["year"].to_list() == ["2024"] * 45 + ["2025"] * 15
    pq.write_table(pa.table({"other": [1]}), tmp_path / "t/z.parquet")
    with pytest.raises(ValueError, match=r"z\.parquet have different columns"):
        read_table(tmp_path / "t")


DIRECTIONS = RNG.normal(size=(3, 16))[GROUPS] + 0.1 * RNG.normal(size=(60, 16))
EMBEDDINGS = (DIRECTIONS * RNG.lognormal(0, 1, (60, 1))).round(4)
NAMES = [row[0] for row in ROWS]


def typed_vectors(spell, separator=","):
    rows = [["doc", "v"], *zip(NAMES, map(spell, EMBEDDINGS), strict=True)]
    return lambda folder: save(folder / "t.csv", rows, delimiter=separator)


def stored_vectors(kind):
    def write(folder):
        cells = pa.array(EMBEDDINGS.tolist()).cast(kind)
        pq.write_table(pa.table({"doc": NAMES, "v": cells}), folder / "t.parquet")
        return folder / "t.parquet"

    return write


VECTORS = {
    "json": typed_vectors(lambda v: v.tolist()),
    "semicolons": typed_vectors(lambda v: v.tolist(), ";"),
    "numpy": typed_vectors(str),
    "repr": typed_vectors(lambda v: repr(v.astype(np.float32))),
    "list of numpy": typed_vectors(list),
    "postgres": typed_vectors(lambda v: "{" + ",".join(map(str, v)) + "}"),
    "list": stored_vectors(pa.large_list(pa.float64())),
    "fixed": stored_vectors(pa.list_(pa.float32(), 16)),
    "pandas": lambda _: pd.DataFrame({"doc": NAMES, "v": list(EMBEDDINGS)}),
    "polars": lambda _: pl.DataFrame({"doc": NAMES, "v": EMBEDDINGS}),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", VECTORS)
def test_embeddings_in_one_column_are_compared_by_direction(tmp_path, form):
    matrix, left_out = prepare_table(VECTORS[form](tmp_path))
    lengths = np.linalg.norm(EMBEDDINGS, axis=1, keepdims=True)
    np.testing.assert_allclose(matrix, EMBEDDINGS / lengths, atol=1e-6)
    assert left_out == {"doc": "identifier"}


def test_vectors_need_no_header(tmp_path):
    assert_clean(written(tmp_path, "".join(f"{row}\n" for row in VALUES.tolist())))


def test_a_model_of_vectors_labels_them_in_another_format(tmp_path):
    fitted = cluster_table(VECTORS["list"](tmp_path))
    assert adjusted_rand_score(GROUPS, fitted.labels) == 1
    assert [(c["name"], c["by_cosine"]) for c in fitted.summary()["columns_used"]] == [("v", True)]
    fitted.model.save(tmp_path / "model.json")
    fitted.write_csv(tmp_path / "out.csv")
    model = TableModel.load(tmp_path / "model.json")
    np.testing.assert_array_equal(model.predict(tmp_path / "out.csv").labels, fitted.labels)
    cells = [*EMBEDDINGS[:59].tolist(), [1.0, 2.0]]
    with pytest.warns(UserWarning) as told:
        assert model.predict({"V": cells}).labels.tolist() == [*fitted.labels[:59], -1]
    assert "(data row 60) is not a vector of 16 numbers" in str(told[0].message)


def test_other_vectors_keep_their_lengths_and_count_as_one_column():
    assert_clean({"doc": NAMES, "v": VALUES.tolist()})
    frame = {"v": VALUES.tolist(), "x": RNG.random(60)}
    assert prepare_table(frame)[1] == {"v": "vectors of 3 numbers"}
    variances = prepare_table(frame, columns=["v", "x"])[0].var(axis=0)
    widest = np.linalg.eigvalsh(np.cov(VALUES.T, bias=True))[-1]
    np.testing.assert_allclose(variances, [*VALUES.var(axis=0) / widest, 1])
