"""columns.csv: the analyst edits it in a spreadsheet, and repeats the command."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from metaseed.cli import main

SHEET = Path("out/columns.csv")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng, groups = np.random.default_rng(0), np.arange(150) % 3
    age = np.where(np.arange(150) % 20 == 0, np.resize([-1, 999, 999], 150), 30 + 9 * groups)
    columns = {
        "id": np.arange(150) + 500,
        "spend": rng.normal(100 + 50 * groups, 25),
        "visits": rng.normal(20 - 5 * groups, 3),
        "age": age + rng.integers(9, size=150) * (abs(age - 40) < 20),
        "1-2": rng.normal(groups),
        "город": rng.choice(["Омск", "Тула"], 150),
    }
    pl.DataFrame(columns).write_csv("in.csv")

    def run(options="", status=0):
        assert main(shlex.split(f"cluster in.csv -k 3 --out out --json {options}")) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


def lines():
    with SHEET.open(encoding="utf-8-sig", newline="") as file:
        return {row["column"]: row for row in csv.DictReader(file)}


def edit(changes, encoding="utf-8-sig", delimiter=","):
    rows = lines()
    for name, cells in changes.items():
        rows[name] = rows.get(name, {"column": name}) | cells
    with SHEET.open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(rows["id"]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows.values())


def used(summary):
    return [column["name"] for column in summary["columns_used"]]


def test_every_column_has_a_line_that_a_spreadsheet_leaves_alone(run):
    run()
    assert list(lines()) == ["id", "spend", "visits", "age", "'1-2", "город"]
    assert [line["role"] for line in lines().values()] == ["id", *["input"] * 4, "describe"]
    assert lines()["age"]["missing"] == "'-1|999"
    written = SHEET.read_bytes()
    assert run()["dictionary"]["edits"] == [] and SHEET.read_bytes() == written


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8", ","), ("cp1252", ";"), ("utf-16", "\t")]
)
def test_an_edit_is_used_told_and_kept_however_the_sheet_is_saved(run, encoding, delimiter):
    run()
    edit({"visits": {"role": "describe", "label": "Trips"}}, encoding, delimiter)
    for _ in range(2):
        summary = run()
        assert used(summary) == ["spend", "age", "1-2"]
        assert summary["dictionary"]["edits"] == [{"column": "visits", "fields": ["role", "label"]}]
    assert "Trips" in Path("out/report.html").read_text("utf-8")
    edit({"visits": {"role": "input", "label": ""}})
    assert run()["dictionary"]["edits"] == []


@pytest.mark.parametrize("method", ["", "--method spectral"])
def test_options_win_and_last_one_run(run, method):
    run(method)
    edit({"visits": {"role": "skip"}})
    assert used(run(f"--columns visits,age {method}")) == ["visits", "age"]
    assert (lines()["visits"]["role"], lines()["spend"]["role"]) == ("skip", "describe")
    assert used(run(f"--ignore visits {method}")) == ["spend", "age", "1-2"]
    assert used(run(method)) == ["spend", "age", "1-2"]


def test_cells_that_were_not_edited_are_proposed_anew(run):
    run()
    edit({"spend": {"label": "Sales"}, "visits": {"max": "90"}})
    pl.read_csv("in.csv").drop("visits").with_columns(age=7).write_csv("in.csv")
    summary = run()
    assert used(summary) == ["spend", "1-2"] and lines()["age"]["reason"] == "constant"
    assert "'visits' is not in in.csv" in summary["warnings"][0]
    assert (lines()["spend"]["label"], lines()["visits"]["max"]) == ("Sales", "90")


def test_a_new_type_keeps_the_role_beside_it(run):
    run()
    edit({"age": {"type": "category"}})
    assert {"name": "age", "kind": "category"}.items() <= run()["columns_used"][2].items()


def test_an_edit_keeps_the_cells_on_which_it_rests(run):
    rng = np.random.default_rng(0)
    answers = {f"Q{j}": rng.integers(1, 6, 150) for j in range(3)}
    bands = rng.choice(["18-24", "25-34", "55+"], 150)
    pl.read_csv("in.csv").with_columns(**answers, band=bands).write_csv("in.csv")
    run()
    changes = {"Q0": {"values": "5|4|3|2|1"}, "band": {"role": "input", "type": "rating"}}
    edit(changes)
    for _ in range(2):
        grades = {column["name"]: column["grades"] for column in run()["columns_used"]}
        assert grades["Q0"] == {"5": 1, "4": 2, "3": 3, "2": 4, "1": 5}
        assert grades["band"] == {"18-24": 1, "25-34": 2, "55+": 3}


def test_a_partial_dictionary_from_elsewhere_lasts_one_run(run):
    Path("mine.csv").write_text("Column;Role;Missing\nSPEND;skip;\n\nage;;-1|999|30\n")
    summary = run("--dictionary mine.csv")
    n_missing = pl.read_csv("in.csv")["age"].is_in([-1, 999, 30]).sum()
    assert "spend" not in used(summary) and summary["missing_cells"] == {"age": n_missing}
    assert "--dictionary mine.csv" in Path("out/report.html").read_text("utf-8")
    assert "spend" in used(run())


def test_a_sheet_of_the_users_own_is_all_edits(run):
    SHEET.parent.mkdir()
    SHEET.write_text("column,role\nspend,describe\n")
    assert "spend" not in used(run()) and "spend" not in used(run("--dictionary out/columns.csv"))


@pytest.mark.parametrize(
    "cells", [{"role": "inpt"}, {"type": "vector"}, {"missing": "#NAME?"}, {"aggregate": "total"}]
)
def test_a_wrong_entry_gets_its_line_and_nothing_is_written(run, cells):
    run()
    edit({"visits": cells})
    before = {path: path.read_bytes() for path in SHEET.parent.iterdir()}
    error = run(status=1)
    assert error.count("\n") == 1 and "columns.csv, line 4: column 'visits'" in error
    assert {path: path.read_bytes() for path in SHEET.parent.iterdir()} == before


def test_checks_come_first(run, capsys):
    frame = pl.read_csv("in.csv")
    frame.with_columns(score=pl.col("город").eq("Омск") * 9 + pl.col("1-2")).write_csv("in.csv")
    main(shlex.split("cluster in.csv -k 6 --out out"))
    assert capsys.readouterr().out.startswith("Check (leak): 'город' is nearly determined")
    page = Path("out/report.html").read_text("utf-8")
    assert page.index("Check (leak)") < page.index("150 rows")


def test_awkward_names_and_values_come_back_as_no_edit(run):
    names = ["=1+1", "'quoted", "two\r\nlines", "007", "TRUE", "Mar 2020", "a;b", "\x1b[31m", "q=|"]
    values = ["-x|y", "'a'", "=cmd", "k=1", "back\\slash\\", "<=5", "x" * 140_000]
    cells = {name: np.resize(np.roll(values, j)[:3], 150).tolist() for j, name in enumerate(names)}
    pl.read_csv("in.csv").hstack(pl.DataFrame(cells)).write_csv("in.csv")
    first = run()
    assert not any(cell[:1] in tuple("=+@") for line in lines().values() for cell in line.values())
    assert run() == first and first["dictionary"]["edits"] == []
    assert run("--dictionary out --out other")["profiles"] == first["profiles"]


def test_the_folders_own_sheet_can_be_taken_whole_and_what_reverts_is_told(run):
    run("--ignore age")
    assert "age" not in used(run("--dictionary out/columns.csv"))
    summary = run()
    assert "age" in used(summary) and summary["dictionary"]["changed"] == ["age"]
