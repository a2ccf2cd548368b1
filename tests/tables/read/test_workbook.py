"""Merged cells, and formulas that were never computed."""

import zipfile

import pytest
import xlsxwriter

from metaseed.tables import read_table


def test_a_cell_merged_downward_is_each_rows_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B1:C2", "Report")
        sheet.write_row("B4", ["Customer", "Amount"])
        sheet.merge_range("B5:B7", "Ann")
        sheet.merge_range("B9:B10", "Bob")
        sheet.write_column("C5", [1.5, 2.25, 8, 4.5])
        sheet.merge_range("C9:C10", 9.5)  # one record that is two rows high
    assert read_table(tmp_path / "t.xlsx").sample.rows() == [
        *[("Ann", "1.5"), ("Ann", "2.25"), ("Ann", "8"), ("", "4.5"), ("Bob", "9.5")]
    ]


def with_formulas(path, results, hidden=False):
    """Ten rows, of which the last have formulas in column C with these stored results."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b", "c"])
        for i in range(1, 11):
            sheet.write_row(i, 0, [i + 0.5, 7.25 * i % 5, 3.5 + i])
        for i, result in enumerate(results, 11 - len(results)):
            sheet.write_formula(i, 2, f"=A{i + 1}*B{i + 1}", None, result)
        sheet.set_column("C:C", None, None, {"hidden": hidden})
    return path


def replace_in_parts(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml.replace(old, new))


@pytest.mark.parametrize("stored", [b"<v>0</v>", b"<v></v>", b"<v />", b""])
def test_uncomputed_formulas_are_refused_by_name(tmp_path, stored):
    path = with_formulas(tmp_path / "t.xlsx", [0] * 7)
    replace_in_parts(path, b"</f><v>0</v>", b"</f>" + stored)
    with pytest.raises(ValueError, match="never computed, in C5, C6, C7, C8, C9 and 2 more"):
        read_table(path)


def test_a_formula_may_come_to_zero_or_be_hidden(tmp_path):
    assert read_table(with_formulas(tmp_path / "t.xlsx", [0, 2.5, 0])).n_rows == 10
    assert read_table(with_formulas(tmp_path / "t.xlsx", [0, 0], hidden=True)).n_rows == 10
    path = with_formulas(tmp_path / "t.xlsx", [0, 0])
    replace_in_parts(path, b' fullCalcOnLoad="1"', b"")  # as a spreadsheet saves it
    assert read_table(path).sample["c"].to_list()[-2:] == ["0", "0"]
