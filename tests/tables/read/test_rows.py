"""A row is dropped only on proof, and is then counted with its line."""

import numpy as np
import pytest
import xlsxwriter
from customers import save

from metaseed.tables import read_table
from metaseed.tables.read import delimited, table

RNG = np.random.default_rng(0)
HEADER = ["name", "spend", "visits"]
VALUES = np.c_[RNG.uniform(100, 900, 40).round(2), RNG.integers(1, 30, 40)]
ROWS = [[f"C{i}", *row] for i, row in enumerate(VALUES.tolist())]
TOTALS = "of totals or averages"


def summed(label, values=VALUES, how=np.sum):
    return [label, *how(values, axis=0).round(2)]


def grouped(label, above=False):
    rows = []
    for part in (slice(0, 7), slice(7, 8), slice(8, 25), slice(25, 40)):
        total = [summed(label.format(part.start), VALUES[part])]
        rows += total + ROWS[part] if above else ROWS[part] + total
    return rows


STATISTICS = {"Min": np.min, "Max": np.max, "Median": np.median, "Mean": np.mean, "Sum": np.sum}
WITH_TOTALS = {
    "on top": [summed("Total"), *ROWS],
    "on top, without a word": [summed("World"), *ROWS],
    "blank, at both ends": [summed(""), *ROWS, summed("Totals")],
    "in Hungarian": [*ROWS, summed("Összesen")],
    "with an average on top": [summed("Total"), summed("Average", how=np.mean), *ROWS],
    "with a rate": [*ROWS, ["Total", VALUES[:, 0].sum().round(2), 3]],
    "statistics": [*ROWS, *(summed(label, how=how) for label, how in STATISTICS.items())],
    "subtotals in Hungarian": [*grouped("Részösszeg"), summed("Összesen")],
    "a pivot table": [*grouped("Region {}", above=True), summed("Grand Total")],
    "subtotals under a total": [summed("All"), *grouped("Region {} total")],
    "one subtotal": [*ROWS[:9], summed("Subtotal", VALUES[:9]), *ROWS[9:]],
}


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
@pytest.mark.parametrize("form", WITH_TOTALS)
def test_totals_are_skipped_and_counted_with_their_lines(tmp_path, monkeypatch, form, is_large):
    if is_large:
        monkeypatch.setattr(table, "SAMPLE_ROWS", 30)
    rows = WITH_TOTALS[form]
    path = save(tmp_path / "t.csv", [HEADER, *rows])
    read = read_table(path)
    assert [name for block in read.blocks() for name in block["name"]] == [r[0] for r in ROWS]
    assert read.origin.skipped == {TOTALS: [i for i, r in enumerate(rows, 2) if r not in ROWS]}
    assert read_table(path, keep_rows=True).n_rows == len(rows)


@pytest.mark.parametrize("label", ["Consumer", "Average", "Total", "Summer", "Sum", "Median"])
@pytest.mark.parametrize("width", [1, 3])
def test_a_label_on_many_rows_is_a_category(tmp_path, label, width):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows = [[rng.choice([label, "Other"]), *row] for row in rng.integers(0, 4, (300, width))]
        path = save(tmp_path / "t.csv", [["kind", *"abc"[:width]], *rows])
        assert read_table(path).n_rows == 300


def test_ordinary_rows_are_never_taken_for_sums(tmp_path):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        n = rng.choice([6, 12, 40, 300])
        counts = rng.integers(1, 4, (n, 1))
        values = [
            counts * [1, 12.5, 2.5, 10],  # an order's columns are multiples of each other
            rng.integers(-2, 3, (n, 1 + seed % 3)),
            np.sort(rng.pareto(0.8, (n, 2)), axis=0)[::-1].round(2),
            np.repeat(rng.random((n, 2)).round(3), 2, axis=0),
        ][seed % 4]
        rows = [[f"C{i}", *row] for i, row in enumerate(values)]
        path = save(tmp_path / "t.csv", [["name", *"abcd"[: values.shape[1]]], *rows])
        assert read_table(path).n_rows == len(rows), seed


@pytest.mark.parametrize("at", [0, 40])
def test_a_large_customer_called_total_stays_with_a_warning(tmp_path, at):
    rows = [*ROWS[:at], ["Total", 4000, 110], *ROWS[at:]]
    with pytest.warns(UserWarning, match=f"'Total' was kept.* line {at + 2}"):
        assert read_table(save(tmp_path / "t.csv", [HEADER, *rows])).n_rows == 41


@pytest.mark.parametrize("note", ["two\nlines", 'a 5" nail\n'])
def test_lines_are_the_files_own(tmp_path, monkeypatch, note):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1)
    rows = [[note, 5.5, 3], [], *ROWS * 60, HEADER, *ROWS]
    total = summed("Total", np.vstack([[5.5, 3], *[VALUES] * 61]))
    path = save(tmp_path / "t.csv", [["Report"], [], HEADER, ["", "EUR", "n"], *rows, total])
    lines = path.read_text().splitlines()
    assert read_table(path).origin.skipped == {
        "above the table": [1],
        "of units": [4],
        "repeating the header": [len(lines) - 41],
        TOTALS: [len(lines)],
    }


@pytest.mark.parametrize("phases", [("before", "after"), ("min", "max"), ("a", "b", "count")])
@pytest.mark.parametrize("n_people", [5, 150])
def test_ids_and_dates_that_resemble_the_row_above_are_no_evidence(tmp_path, phases, n_people):
    rng, n = np.random.default_rng(0), n_people * len(phases)
    columns = {
        "record": 10_001 + np.arange(n),
        "created": 1_735_700_000 + rng.integers(1, 3_000, n).cumsum(),
        "person": np.repeat(rng.integers(1_000, 9_000, n_people), len(phases)),
        "phase": phases * n_people,
        "score": rng.normal(70, 10, n).round(1),
    }
    path = save(tmp_path / "t.csv", [list(columns), *zip(*columns.values(), strict=True)])
    assert read_table(path).n_rows == n


def test_a_last_customer_called_max_is_no_maximum(tmp_path):
    rows = [[name, 70_001 + i, 20_250_101 + i // 2, x] for i, (name, x, _) in enumerate(ROWS)]
    rows[-1][0] = "Max Miller"
    assert read_table(save(tmp_path / "t.csv", [["name", "id", "day", "x"], *rows])).n_rows == 40


@pytest.mark.parametrize("label", ["Land insgesamt", "Részösszeg"])
@pytest.mark.parametrize("n_sums", [1, 2])
def test_subtotals_that_mix_sums_with_rates_and_codes_are_skipped(tmp_path, label, n_sums):
    rng, rows = np.random.default_rng(0), []
    for group, size in enumerate([12, 1, 7, 2, 20, 9]):
        values = np.c_[rng.uniform(200, 900, (size, n_sums)), rng.uniform(3, 40, (size, 3))].round(
            1
        )
        rates = np.average(values[:, n_sums:], axis=0, weights=values[:, 0])
        rows += [["District", len(rows) + i, *row] for i, row in enumerate(values)]
        rows.append([label, 901 + group, *values[:, :n_sums].sum(axis=0).round(1), *rates.round(1)])
    read = read_table(save(tmp_path / "t.csv", [["name", "no", *"abcde"[: n_sums + 3]], *rows]))
    assert read.sample["name"].to_list() == ["District"] * 51


def test_a_total_may_be_labelled_beside_the_table(tmp_path):
    path = save(tmp_path / "t.csv", [HEADER, [*summed(""), "Grand total"], *ROWS])
    assert read_table(path).origin.skipped == {TOTALS: [2]}


def test_filtered_rows_are_used_and_told_and_their_total_is_found(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([HEADER, *ROWS, summed("Total", VALUES[:8])], 2):
            sheet.write_row(i, 0, row)
        for i in range(11, 43):
            sheet.set_row(i, None, None, {"hidden": True})
    with pytest.warns(UserWarning, match="hides 32 rows, which were used"):
        read = read_table(tmp_path / "t.xlsx")
    assert (read.n_rows, read.origin.skipped) == (40, {TOTALS: [44]})
    assert "hides 32 rows, which were used like the others: lines 12, 13" in read.origin.told()[0]
