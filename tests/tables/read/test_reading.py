import csv
import datetime
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from customers import (
    HEADER,
    MEASUREMENTS,
    as_text,
    customers,
    load,
    measurements,
    read_cells,
    respelled,
    save,
)

from metaseed.tables import cluster_table, prepare_table, read_table
from metaseed.tables.read import delimited, table
from metaseed.tables.read.dates import choose_format, parse_dates

ROWS = customers()
CLEAN = as_text([HEADER, *ROWS])


def summed(label, rows, how=np.sum):
    return [label, *[""] * 4, *how(measurements(rows), axis=0).round(2)]


def with_subtotals():
    rows = []
    for start in range(0, 60, 15):
        rows += [*ROWS[start : start + 15], summed("Subtotal", ROWS[start : start + 15])]
        if start % 30:
            rows.append(summed("Region total", ROWS[start - 15 : start + 15]))
    return [*rows, summed("Grand total", ROWS), summed("Average", ROWS, np.mean)]


def german(cell):
    return f"{float(cell):,.3f}".translate(str.maketrans(",.", ".,")).removesuffix("0")


def numbers_of(read, columns=MEASUREMENTS):
    return read.numbers(pl.concat(read.blocks())[columns])


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return tmp_path / "t.csv"


FORMS = {
    "tabs": as_text([HEADER, *ROWS], delimiter="\t"),
    "bars": as_text([HEADER, *ROWS], delimiter="|"),
    "spaces": as_text([HEADER, *ROWS], delimiter=" "),
    "german": as_text([HEADER, *respelled(ROWS, spend=german, returns=german)], delimiter=";"),
    "german in quotes": as_text([HEADER, *respelled(ROWS, spend=german, returns=german)]),
    "currency": as_text(
        [
            HEADER,
            *respelled(ROWS, spend=lambda x: f"${float(x):,}", returns=lambda x: f"{float(x):.1%}"),
        ]
    ),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "all quoted, spaces after": as_text([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace(
        "\n", " \n"
    ),
    "padded": as_text([HEADER, *ROWS], delimiter="|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "title": f"Customers, 2026\nRows:,60\n\n{CLEAN}",
    "comments": f"# Exported: today\n# Source: shop\n{CLEAN}",
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "sep line": f"sep=,\n{CLEAN}",
    "group names": f"Who,,,,,What,,\n{CLEAN}",
    "units": as_text([HEADER, [""] * 5 + ["EUR", "-", "(share)"], *ROWS]),
    "empty rows": as_text([HEADER, *ROWS[:5], [], [""] * 8, *ROWS[5:], [" "] * 8]),
    "trailing separator": as_text([HEADER, *([*row, ""] for row in ROWS)]),
    "saved index": as_text([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "row names": as_text([HEADER, *([i, *row] for i, row in enumerate(ROWS))], delimiter="\t"),
    "stray quote": CLEAN.replace("Café 8", 'Café 8"'),
    "totals": as_text([HEADER, *ROWS, ["Total", *[""] * 4, *measurements(ROWS).sum(0)], ["Note"]]),
    "stale totals": as_text([HEADER, *ROWS, summed("Total", ROWS[5:])]),
    "subtotals": as_text([HEADER, *with_subtotals()]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_numbers(tmp_path, form):
    read = read_table(written(tmp_path, FORMS[form]))
    np.testing.assert_allclose(numbers_of(read), measurements(ROWS), rtol=1e-14)
    assert read.sample["postcode"].to_list() == [row[2] for row in ROWS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_encoding_is_found_and_named(tmp_path, encoding):
    read = read_table(written(tmp_path, CLEAN, encoding))
    assert (read.origin.encoding, read.columns) == (encoding, HEADER)
    assert read.sample.rows() == list(map(tuple, ROWS))


@pytest.mark.parametrize("note", ["one\ntwo, three", 'a "b"', "plain"])
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, note):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1)
    rows = [(str(i), note * (1 + i % 3)) for i in range(5_000)]
    text = as_text([["n", "note"], *rows]).replace("\n4000,", '\n4000",')
    read = read_table(written(tmp_path, text))
    rows[4000] = ('4000"', rows[4000][1])
    assert len(list(read.blocks())) > 2
    assert pl.concat(read.blocks()).rows() == rows


def test_the_sample_spans_a_large_table(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(table, "BLOCK_CELLS", 1)
    np.save(tmp_path / "t.npy", np.arange(30_000))
    read = read_table(tmp_path / "t.npy")
    assert read.sample["x1"].to_list() == read.sample_rows.tolist()
    assert np.histogram(read.sample_rows, 5, (0, 30_000))[0] == pytest.approx([100] * 5, abs=35)


@pytest.mark.parametrize(
    ("text", "columns", "values"),
    [
        ("1.5,2\n3,4.5\n5,1\n", ["x1", "x2"], [[1.5, 2], [3, 4.5], [5, 1]]),
        ("1,5;2,5\n3,5;4,5\n", ["x1", "x2"], [[1.5, 2.5], [3.5, 4.5]]),
        ("  1.5   2\n 10.5  -4\n", ["x1", "x2"], [[1.5, 2], [10.5, -4]]),
        ("*,^a$\n1.5,2\n3,4\n", ["column *", "column ^a$"], [[1.5, 2], [3, 4]]),
        ("# a b\n1.5 2\n3 4\n", ["a", "b"], [[1.5, 2], [3, 4]]),
        ("2025,2026\n1.5,2\n3,4\n", ["2025", "2026"], [[1.5, 2], [3, 4]]),
        ("0,1\n1.5,2.5\n3.5,4.5\n", ["0", "1"], [[1.5, 2.5], [3.5, 4.5]]),
        ("net spend\n1,5\n2\n3,25\n", ["net spend"], [[1.5], [2], [3.25]]),
        ('a,b\n"52,000",1\n"61,500",2\n', ["a", "b"], [[52000, 1], [61500, 2]]),
        ("a;b\n1.234;0,5\n999;1,5\n", ["a", "b"], [[1234, 0.5], [999, 1.5]]),
    ],
)
def test_small_layouts(tmp_path, text, columns, values):
    read = read_table(written(tmp_path, text))
    assert (read.columns, numbers_of(read, columns).tolist()) == (columns, values)


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        *[("1,234", ".", 1234), ("1,234", ",", 1.234), ("1.234", ",", 1234), ("1.5", ",", 1.5)],
        *[("1\u202f234,5 €", ",", 1234.5), ("1'234.5", ".", 1234.5), ("12,34,567", ".", 1234567)],
        *[
            ("(12.5)", ".", -12.5),
            ("12.5-", ".", -12.5),
            ("−3", ".", -3),
            ("-$1,000.5", ".", -1000.5),
        ],
        *[("１２", ".", 12), (" 7 kg ", ".", 7), ("1,5E-2", ",", 0.015), ("50 %", ".", 0.5)],
        *[("Shop 4", ".", None), ("1.2.2024", ".", None), ("1-2", ".", None), ("4 K", ".", 4)],
        *[("1.2k", ".", 1200), ("-$3,5M", ",", -3.5e6), ("2km", ".", 2), ("3MB", ".", 3)],
    ],
)
def test_numbers_as_typed(cell, mark, value):
    assert read_cells([cell], mark) == [value]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-13",
        "13.01.24",
        "1/13/2024 12:00 AM",
        "13 Jan 2024",
        "2024-01-13T02:00+02:00",
        "2024/01/13 02:00:00 AM GMT+2",
        "Saturday, January 13, 2024",
        "Jan 13, 2024 at 12:00 AM EST",
        "Sat, 13 Jan 2024 05:30:00 +0530",
        "Fri Jan 12 2024 19:00:00 GMT-0500 (Eastern Standard Time)",
    ],
)
def test_dates_as_typed(cell):
    cells = pl.Series([cell])
    days = (datetime.date(2024, 1, 13) - datetime.date(1970, 1, 1)).days
    assert parse_dates(cells, choose_format(cells, None)).item() == days


def test_a_given_date_format_may_describe_the_whole_cell():
    cells, form = pl.Series(["06h00 on 02.01.1970", None]), "%Hh%M on %d.%m.%Y"
    assert parse_dates(cells, choose_format(cells, form)).to_list() == [1.25, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* 3 cells, not 2"),
        ('a,b\n1,2\n"3,4\n5,6\n', "Line 3 .* not closed"),
        ('{"a": [1,2,3],\n "b": [4,5,6]}', "is JSON"),
        ("1,2,3\n2,1,1\n3,3,2\n", "--header-row"),
        (",".join(["1"] * 20_001), "limit is 20,000"),
        ("\x89PNG\r\n\x1a\n" + "\0\1\2" * 99, "not text"),
    ],
    ids=range(9),
)
def test_bad_text_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(written(tmp_path, text, "latin-1"))


def test_options_settle_doubts(tmp_path):
    path = written(tmp_path, "a;b\n1.234;1\n2.345;5\n")
    with pytest.raises(ValueError, match=r"'1\.234'.*--decimal"):
        read_table(path).check_decimal_mark("a")
    assert numbers_of(read_table(path, decimal=","), ["a"])[0] == 1234
    assert read_table(written(tmp_path, "1,2,3\n2,1,1\n"), header_row=0).n_rows == 2
    path = save(tmp_path / "greek.csv", [["ποσό", "b"], [1, 2]], "cp1253")
    assert read_table(path, encoding="cp1253").columns == ["ποσό", "b"]
    with pytest.raises(ValueError, match="not utf-8 text"):
        read_table(path, encoding="utf-8")


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i + 2, 1, row)
    return path


def test_a_workbook_gives_its_table_as_typed(tmp_path):
    typed = respelled(
        ROWS,
        customer_id=int,
        joined=datetime.date.fromisoformat,
        spend=float,
        visits=int,
        returns=float,
    )
    path = workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Data=[["Title"], HEADER, *typed])
    read = read_table(path)
    assert (read.origin.sheet, read.columns) == ("Data", HEADER)
    assert read.sample[:, :5].rows() == [tuple(row[:5]) for row in ROWS]
    np.testing.assert_array_equal(numbers_of(read), measurements(ROWS))


def test_two_tables_need_a_sheet(tmp_path):
    path = workbook(tmp_path / "t.xlsx", May=[HEADER, *ROWS], June=[HEADER, *ROWS[:40]])
    with pytest.raises(ValueError, match=r"'May', 'June'.*--sheet"):
        read_table(path)
    with pytest.raises(ValueError, match="no sheet 'July'"):
        read_table(path, sheet="July")
    assert read_table(path, sheet="june").n_rows == 40


def test_workbooks_past_the_limits_are_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    with pytest.raises(ValueError, match="limit of 50,000,000 cells"):
        read_table(tmp_path / "far.xlsx")
    with zipfile.ZipFile(tmp_path / "far.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 60_000_000)
    with pytest.raises(ValueError, match="unpacks to about 60 MB"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize("kind", ["npy", "parquet", "xlsx"])
def test_binary_files_are_read_and_cut_off_ones_refused(tmp_path, kind):
    path, values = tmp_path / f"t[1].{kind}", measurements(ROWS)
    frame = pl.DataFrame(values, ["x1", "x2", "x3"])
    writers = {"parquet": frame.write_parquet, "xlsx": frame.write_excel}
    writers.get(kind, lambda path: np.save(path, values.astype(">f8")))(path)
    np.testing.assert_array_equal(numbers_of(read_table(path), frame.columns), values)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"cut.off"):
        read_table(path)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "t.npy", np.array([{}], object))
    with pytest.raises(ValueError, match="not an array of numbers"):
        read_table(tmp_path / "t.npy")


def test_subtotals_are_found_across_blocks_and_a_customer_called_total_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1)
    amounts = np.random.default_rng(0).integers(10, 99, (30, 200, 2))
    rows = [["name", "a", "b"]]
    for group in amounts:
        rows += [["Total" if i == 7 else "Shell", *row] for i, row in enumerate(group)]
        rows.append(["Total", *group.sum(axis=0)])
    read = read_table(written(tmp_path, as_text(rows)))
    assert len(list(read.blocks())) > 1
    np.testing.assert_array_equal(numbers_of(read, ["a", "b"]), amounts.reshape(-1, 2))
    assert read.sample.equals(pl.concat(read.blocks()))


def test_an_accountants_dash_beside_a_currency_is_zero():
    assert read_cells([" $-   ", "-   €", "-", " $(5.00)"]) == [0, 0, None, -5]


@pytest.mark.parametrize("cell", ["x^2", '"Best" shop', '"a" or "b"', r'"a \"b\" c"'])
def test_cells_that_polars_would_misread_stay_as_typed(tmp_path, cell):
    read = read_table(written(tmp_path, f"name\tn\n{cell}\t1.5\nplain\t2.5\nplain\t4.5\n"))
    assert read.sample.rows()[:2] == [(cell, "1.5"), ("plain", "2.5")]


def test_thousands_written_as_k_are_no_unit_and_no_gap():
    matrix, _ = prepare_table({"a": ["$950", "$1.2k", "$700", "$2M"]}, scale="none")
    assert matrix.ravel().tolist() == [950, 1200, 700, 2e6]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (pa.array([0] * 60, pa.timestamp("ms", "+05:30")), "1970-01-01T00:00:00.000+0000"),
        (pa.array([2**31 - 1] + [0] * 59, pa.date32()), ""),
        (pa.array([1 - 2**63] + [0] * 59, pa.timestamp("us")), ""),
        (pa.array(pd.Series(pd.PeriodIndex(["2020-01", "2021-06"] * 30, freq="M"))), "600"),
        (pa.array(["10", "25", "70"] * 20).dictionary_encode(), "10"),
    ],
    ids=["half-hour zone", "last date", "first time", "period", "category"],
)
def test_parquet_columns_that_are_no_measurements_pass_through(tmp_path, cells, first):
    pq.write_table(pa.table({"c": cells, "a": measurements(ROWS)[:, 0]}), tmp_path / "t.parquet")
    result = cluster_table(tmp_path / "t.parquet", 3)
    result.write_csv(tmp_path / "out.csv")
    assert (list(result.left_out), load(tmp_path / "out.csv")[1][0]) == (["c"], first)


def test_the_index_that_pandas_saves_in_parquet_is_left_out(tmp_path):
    index = np.random.default_rng(0).choice(10**6, 60)
    pd.DataFrame(measurements(ROWS), index, MEASUREMENTS).to_parquet(tmp_path / "t.parquet")
    assert prepare_table(tmp_path / "t.parquet")[1] == {"__index_level_0__": "identifier"}


def test_npy_records_may_be_many_and_hold_bytes(tmp_path):
    np.save(tmp_path / "t.npy", np.rec.fromarrays([[b"ab", b"c"], *np.ones((700, 2))]))
    assert read_table(tmp_path / "t.npy").sample.row(0) == ("ab", *[1] * 700)


@pytest.mark.parametrize(("good", "bad"), [(b"}", b" "), (b"<f8", b",f8")])
def test_a_damaged_npy_header_is_refused(tmp_path, good, bad):
    path = tmp_path / "t.npy"
    np.save(path, np.ones((3, 2)))
    path.write_bytes(path.read_bytes().replace(good, bad))
    with pytest.raises(ValueError, match="cut off"):
        read_table(path)


def test_masked_cells_are_missing():
    values = np.ma.masked_equal([[1, 2], [0, 3], [5, 7], [6, 9]], 0)
    assert cluster_table(values, 2).summary()["missing_cells"] == {"x1": 1}


def test_a_table_far_down_a_sheet_that_is_formatted_to_its_end(tmp_path):
    values = np.random.default_rng(0).random((4, 60)).round(3)
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([[f"c{j}" for j in range(60)], *values]):
            sheet.write_row(300 + i, 2, row)
        sheet.write_blank(1_000_000, 0, None, book.add_format({"bold": True}))
        sheet.set_row(1_048_575, 30)
    read = read_table(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(numbers_of(read, [f"c{j}" for j in range(60)]), values)


def test_an_impossible_duration_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet().write("A1", 1e18, book.add_format({"num_format": "[h]:mm"}))
    with pytest.raises(ValueError, match="formatted as a time"):
        read_table(tmp_path / "t.xlsx")


def test_parquet_blocks_cross_row_groups_and_columns_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_CELLS", 1)
    values = np.random.default_rng(0).random((5_000, 19))
    names = ["*", "^x.*$", *(f"x{j}" for j in range(17))]
    pq.write_table(pa.table(list(values.T), names), tmp_path / "t.parquet", row_group_size=1_500)
    np.testing.assert_array_equal(pl.concat(read_table(tmp_path / "t.parquet").blocks()), values)
