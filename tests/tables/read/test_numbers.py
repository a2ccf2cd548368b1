"""A column of numbers is read as numbers, whatever surrounds them."""

import numpy as np
import polars as pl
import pytest
from customers import read_cells

from metaseed.tables import TableModel, cluster_table, prepare_table

RNG = np.random.default_rng(0)
AMOUNTS = RNG.uniform(100, 900, 60).round(2)
OTHER = RNG.normal(size=60)


@pytest.mark.parametrize(
    "form",
    [
        *("Ł{}", "Â£{}", "Ј{}", "â‚¬{}", "\ufffd{}", "₲{}", "KES {}", "R{}", "S/.{}", "approx. {}"),
        *("{} pts", "{}µg/m³", "{} l/100km", "{} m²", "{} Punkte", "{}円", "{} 件", "{}x", "{} K"),
        *("${}/month", "{} per day", "{} m", "{}t", "'{}", '="{}"', "={}", "\t{}", "`{}", "~{}"),
        *("\u200e{}", "{}\u200b", "\u202a{}\u202c", "{}\u00a0kg", "{}*", "{}¹", "{}[2]", "{} (p)"),
    ],
)
@pytest.mark.parametrize("amounts", [AMOUNTS, -AMOUNTS], ids=["plus", "minus"])
def test_what_all_cells_share_is_no_part_of_their_numbers(form, amounts):
    assert read_cells([form.format(x) for x in amounts]) == amounts.tolist()


@pytest.mark.parametrize(
    "expected",
    [
        {"125 b": 125, "126": 126, "127 ep": 127, ": c": None, "128p": 128, "129 E": 129},
        {"£1.20": 1.2, "£2": 2, "60p": None},
        {"12 p": 12, "13 e": 13},
        {"12.5% p": 0.125, "13%": 0.13, "14%": 0.14},
        {"125¹": 125, "126²³": 126, "127": 127, "128†": 128, "129 (1)": 129, "130[a]": 130},
        {"950M": 950e6, "2B": 2e9, "1.5T": 1.5e12, "800K": 800e3},
        {"£900k": 900e3, "£2.5m": 2.5e6, "-£1.5bn": -1.5e9, "£950": 950},
        {"2.5B": 2.5e9, "950000000": 950e6, "800000000": 800e6},
        {"125b": 125, "126": 126, "127": 127},
        {"3,5 Mio. €": 3.5e6, "1,25 Mrd. €": 1.25e9},
        {"2 million": 2e6, "3 billion": 3e9, "5万": 5e4, "2亿": 2e8},
        {"45.5 N": 45.5, "33.25 S": -33.25},
        {"45.5°E": 45.5, "3°W": -3},
        {"50.00 CR": -50, "20.00": 20},
        {"▲5": 5, "▼3": -3},
        {"15%": 15, "20%": 20, "18": 18},
        {"15%": 0.15, "20%": 0.2, "0.18": 0.18},
        {"1 item": 1, "2 items": 2, "7 items": 7},
        {"١٢٣": 123, "۴٫۵": 4.5},
        {"-\ufeff5": -5, "'-6": -6, "‐7": -7, "'+8": 8, "$(9)": -9, "(10) kg": -10, "11- kg": -11},
        {"12": 12, "13": 13, "about 14": None, "15 apples": None, "1-2": None, "5'11": None},
    ],
    ids=lambda expected: next(iter(expected)),
)
def test_a_column_settles_what_its_letters_mean(expected):
    assert dict(zip(expected, read_cells(list(expected)), strict=True)) == expected


@pytest.mark.parametrize(
    "labels",
    [
        {1: "1 - Not at all", 5: "5 - Very much"},
        {1: "Strongly disagree (1)", 5: "Strongly agree (5)"},
        {1: "1 (worst)", 3: "3 = neutral", 5: "5: best"},
        {1: "Poor - 1", 5: "Excellent - 5"},
        {1: "1-Poor", 2: "2-Fair", 3: "3-Good", 4: "4-Very good", 5: "5-Excellent"},
        {-2: "I hate it!-2", 2: "I love it!+2"},
    ],
    ids=range(6),
)
def test_labels_on_a_scale_leave_its_numbers(labels):
    grades = list(range(min(labels), max(labels) + 1)) * 6
    assert read_cells([labels.get(grade, str(grade)) for grade in grades]) == grades


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cells",
    [
        [f"C{1000 + 37 * i}" for i in range(60)],
        [f"INV-{i}" for i in range(60)],
        [f"Клиент {i}" for i in range(60)],
        [f"{10 + 3 * i} Main Street" for i in range(60)],
        [f"{i}.jpeg" for i in range(60)],
        [f"v1.{i % 9}" for i in range(60)],
        ["1 - North", "2 - South", "3 - West"] * 20,
        ["1st", "2nd", "3rd", "4th", "5th", "6th", "7th", "8th", "9th", "10th"] * 6,
        ["2 bedrooms", "3 rooms", "Studio", "Loft"] * 15,
    ],
    ids=lambda cells: cells[0],
)
def test_codes_stay_codes(cells):
    assert list(prepare_table({"c": cells, "x": OTHER})[1]) == ["c"]


@pytest.mark.parametrize(
    "cells",
    [
        [f"0:{i}:{i * 7 % 60:02}" for i in range(60)],
        [f"{i}/{i + 70}" for i in range(60)],
        [f"{x} ± 0.2" for x in AMOUNTS],
        [f"Q{x:.0f}" for x in 10 ** RNG.uniform(2, 5, 60)],
        [f"{x}.5" for x in AMOUNTS],
        [f"{x} {'acres' if i % 2 else 'hectares'}" for i, x in enumerate(AMOUNTS)],
        [f"{x} {'d' if i % 2 else 'h'}" for i, x in enumerate(AMOUNTS)],
        ["refused" if i % 5 < 3 else str(x) for i, x in enumerate(AMOUNTS)],
    ],
    ids=lambda cells: cells[0],
)
def test_digits_are_never_left_out_as_text_in_silence(cells):
    with pytest.warns(UserWarning, match="'c' was left out: it is mostly digits"):
        assert prepare_table({"c": cells, "x": OTHER})[1] == {"c": "text"}


@pytest.mark.parametrize("units", [("{} kg", "{} g"), ("{} °C", "{} °F"), ("${}", "{} €")])
def test_two_units_are_no_flags(units):
    with pytest.raises(ValueError, match="mixes the units"):
        prepare_table({"c": [units[i % 2].format(x) for i, x in enumerate(AMOUNTS)]})


def test_another_unit_past_the_sample_is_told(monkeypatch):
    monkeypatch.setattr("metaseed.tables.read.table.SAMPLE_ROWS", 20)
    cells = [f"${x}" for x in AMOUNTS]
    cells[0], cells[4] = "€5", f"{cells[4]}*"
    with pytest.warns(UserWarning, match="'€5' .data row 1. is not a number.*missing: 1"):
        prepare_table({"c": cells, "x": OTHER})


@pytest.mark.filterwarnings("error")
def test_a_model_reads_one_new_row_as_the_fitted_column_was_read(tmp_path):
    frame = pl.DataFrame(
        {"cap": ["2.5B", "400M", "3B", "500M"] * 9, "nps": ["9 - Top", "2", "8", "1"] * 9}
    ).with_columns(pl.col("cap").str.replace("400M", "450.5M"))
    fitted = cluster_table(frame, 2, keep_outliers=True)
    fitted.model.save(tmp_path / "model.json")
    again = TableModel.load(tmp_path / "model.json").predict(frame[:1])
    np.testing.assert_array_equal(again.prepared.matrix, fitted.prepared.matrix[:1])
