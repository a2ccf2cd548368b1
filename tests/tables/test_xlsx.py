"""What is written to a workbook comes back, through calamine, with its type."""

import datetime
import zipfile

import numpy as np
import pytest
import xlsxwriter
from customers import load, save
from python_calamine import CalamineWorkbook

from metaseed.tables import cluster_table, read_table, xlsx

X = (np.repeat([100, 900], 15) + 10 * np.random.default_rng(0).random(30)).round(2).tolist()


def labelled(source):
    return cluster_table(source, 2, columns=["x"], optimizer=None, keep_outliers=True)


def written(tmp_path, source):
    xlsx.write_workbook(tmp_path / "out.xlsx", labelled(source))
    book = CalamineWorkbook.from_path(tmp_path / "out.xlsx")
    return book.get_sheet_by_name("clusters", load_merged_cells=False).to_python()[1:]


CELLS = {
    "1.234,5": 1234.5,
    "-7": -7,
    "12,5 %": 0.125,
    "3,50 €": 3.5,
    "31.01.2026": datetime.date(2026, 1, 31),
    "2026-01-31 06:00": datetime.datetime(2026, 1, 31, 6),
    "1/31/2026 6:00 PM": datetime.datetime(2026, 1, 31, 18),
    "06:30:00": datetime.time(6, 30),
    "36:00:00": datetime.timedelta(hours=36),
    # A type would change or guess these.
    **{x: x for x in ("01067", "+4930123456", "1234567890123456789", "5000+", "=1+1")},
    **{x: x for x in ("01/02/2026", "2026-01-31T06:00+02:00", "2026-01-31T06:00Z")},
}


def test_the_cells_of_a_csv_file_get_types(tmp_path):
    rows = [["x", *(f"c{j}" for j in range(len(CELLS)))]]
    rows += [[str(x).replace(".", ","), *CELLS] for x in X]
    rows[-1][1:4] = ["n/a", "", "see note"]
    back = written(tmp_path, save(tmp_path / "t.csv", rows, delimiter=";"))
    assert [row[0] for row in back] == X
    assert back[0][1:-3] == list(CELLS.values())
    assert back[-1][1:4] == ["n/a", "", "see note"]


def test_a_workbooks_times_and_hidden_columns_stay(tmp_path):
    times = {"hh:mm": datetime.time(6, 30), "[h]:mm": datetime.timedelta(hours=36)}
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("B1", ["x", "at", "took"])
        sheet.write_column("B2", X)
        for j, (form, time) in enumerate(times.items(), 2):
            sheet.write_column(1, j, [time] * 30, book.add_format({"num_format": form}))
        sheet.set_column("C:C", None, None, {"hidden": True})
    assert written(tmp_path, tmp_path / "t.xlsx")[0][1:3] == list(times.values())
    assert read_table(tmp_path / "out.xlsx").origin.hidden_columns == [1]


def test_a_frames_text_stays_text_and_its_durations_do_not(tmp_path):
    took = datetime.timedelta(days=2, hours=3)
    frame = {"x": X, "code": ["12"] * 30, "took": [took] * 30}
    assert written(tmp_path, frame)[0][1:3] == ["12", took]


def test_a_cell_that_is_cut_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="column 'note' were cut to 32,767"):
        assert len(written(tmp_path, {"x": X, "note": ["a" * 40_000] * 30})[0][1]) == 32_767


def test_a_sheet_may_pass_the_limit_of_plain_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 4_000)
    monkeypatch.setattr(xlsx, "_ZIP64_BYTES", 2_000)
    assert [row[0] for row in written(tmp_path, {"x": X})] == X


def test_full_width_formulas_are_guarded_in_csv(tmp_path):
    labelled({"x": X, "note": ["＝1+1", "＠A1", "＋A1"] * 10}).write_csv(tmp_path / "out.csv")
    assert [row[1] for row in load(tmp_path / "out.csv")[1:4]] == ["'＝1+1", "'＠A1", "'＋A1"]
