import numpy as np
import polars as pl
import pytest
import xlsxwriter
from customers import read_cells
from sklearn.metrics import adjusted_rand_score

from metaseed.report.wording import traits, why_this_k
from metaseed.tables import TableModel, cluster_table, prepare_table, read_table

RNG = np.random.default_rng(1)
GROUPS = RNG.choice(3, 600, p=[0.5, 0.3, 0.2])
REVENUE = RNG.normal(np.array([600, 2500, 6000])[GROUPS], 150).round(2)
TENURE = RNG.integers(1, 900, 600)
IDS = RNG.permutation(90_000)[:600] + 10_000


@pytest.mark.parametrize("seed", [1, 2])  # with one the rows are sliced, with the other left whole
def test_groups_that_a_flat_column_hides_are_pointed_out(seed):
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    revenue = rng.normal(np.array([600, 2500, 6000])[groups], 150).round(2)
    frame = pl.DataFrame({"Net revenue": revenue, "Tenure": rng.integers(1, 900, 600)})
    summary = cluster_table(frame).summary()
    assert summary["groups_by_column"] == {"Net revenue": 3}
    assert "--columns 'Net revenue'" in why_this_k(summary)
    assert adjusted_rand_score(groups, cluster_table(frame, columns=["Net revenue"]).labels) == 1


@pytest.mark.parametrize("width", [1, 2])
def test_a_flat_cloud_gets_a_usable_k_and_no_column(width):
    summary = cluster_table(np.random.default_rng(0).random((600, width))).summary()
    assert not summary["k_selection"]["separated"] and summary["groups_by_column"] == {}
    assert 2 <= summary["k"] <= 8 and min(summary["stability"]) >= 0.75
    assert "slices of one cloud" in why_this_k(summary)


def test_number_signs_and_words_mark_ids_but_not_counts():
    names = ["N° client", "Numéro client", "Nº cliente", "Código", "Номер клиента", "№ заказа"]
    counts = dict.fromkeys(["No. employees", "Número de visitas"], REVENUE.round() + 1000)
    _, left_out = prepare_table(pl.DataFrame(dict.fromkeys(names, IDS) | counts))
    assert left_out == dict.fromkeys(names, "identifier")


def test_a_column_like_an_id_is_warned_of_in_any_language():
    amounts = np.unique((100 * REVENUE).round())[:500]
    with pytest.warns(UserWarning, match="'Asiakas' was used.*--ignore") as told:
        prepare_table(pl.DataFrame({"Asiakas": IDS[:500], "Myynti": amounts}))
    assert len(told) == 1


def test_money_and_bounds_are_read():
    expected = {"Rs. 2,414.56": 2414.56, "Rs.500": 500, "Rs. 1,20,000/-": 120_000, "kr.75": 75}
    expected |= {"Fr. 500.00": 500, "Fr. 1'500.–": 1500, "500 руб": 500, "2 414,56 руб.": 2414.56}
    expected |= {"-5 руб.": -5, "500.00-": -500, "$5,000+": 5000, "<5": 5, ">= 1.5": 1.5}
    expected |= {"10+ years": 10, "5k+": 5000, "1e+3": 1000, "A+": None, "1+1": None}
    read = read_cells(list(expected))
    assert dict(zip(expected, read, strict=True)) == expected


@pytest.mark.parametrize(("cap", "divisor"), [(5000, 1), (999, 10)])
def test_capped_cells_keep_the_top_segment(cap, divisor):
    cells = [f"{cap}+" if x > 5000 else f"{x / divisor:.2f}" for x in REVENUE]
    with pytest.warns(UserWarning, match=rf"'{cap}\+' are read as their bound"):
        result = cluster_table(pl.DataFrame({"Revenue": cells}), 3)
    assert adjusted_rand_score(GROUPS, result.labels) == 1


def test_bands_stay_a_category():
    frame = pl.DataFrame({"a": REVENUE, "Age": ["<18", "18-64", "65+"] * 200})
    assert prepare_table(frame)[1] == {"Age": "category"}


@pytest.mark.parametrize("n_rows", [60, 600])
def test_a_named_column_of_unreadable_numbers_shows_a_cell(n_rows):
    frame = pl.DataFrame({"Call": [f"0:{13 + i // 60}:{i % 60:02}" for i in range(n_rows)]})
    with pytest.raises(ValueError, match="'0:13:00' cannot be read as numbers"):
        prepare_table(frame, columns=["Call"])


def test_rows_below_the_totals_are_counted(tmp_path):
    rows = "".join(f"c{i},{i},{2 * i}\n" for i in range(1, 11))
    (tmp_path / "t.csv").write_text(f"name,a,b\n{rows}Total,55,110\nLate Ltd,,\nLater Ltd,,\n")
    table = read_table(tmp_path / "t.csv")
    assert table.n_rows == 10 and table.origin.skipped == {
        "of totals or averages": [12],
        "of remarks": [13, 14],
    }


def test_an_uncomputed_total_is_no_customer(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["name", *"abcde", "Total SA", "Total"])
        sheet.write_column("B1", ["spend", 5, 7, 9, 4, 2, 0, "=SUM(B2:B7)"])
    table = read_table(tmp_path / "t.xlsx")
    assert table.sample["name"].to_list() == [*"abcde", "Total SA"]
    assert "Skipped 1 row of totals or averages: line 8." in table.origin.told()


def test_cells_that_prove_their_decimal_mark_overrule_the_option_aloud(tmp_path):
    (tmp_path / "t.csv").write_text("spend;b\n$2,414.56;1\n$1,200;5\n$3.50;3\n")
    with pytest.warns(UserWarning, match="--decimal does not apply"):
        matrix, _ = prepare_table(read_table(tmp_path / "t.csv", decimal=","), scale="none")
    assert matrix[:, 0].tolist() == [2414.56, 1200, 3.5]


def test_unnamed_columns_must_be_as_many_as_the_models(tmp_path):
    rows = np.c_[np.arange(600), REVENUE, REVENUE / 2]
    fitted = cluster_table(rows, 3)
    fitted.model.save(tmp_path / "model.json")
    model = TableModel.load(tmp_path / "model.json")
    assert (model.predict(rows).labels == fitted.labels).all()
    with pytest.raises(ValueError, match="it has 4 and the model's table had 3"):
        model.predict(np.c_[TENURE, rows])


def test_a_middle_segment_gets_figures_and_every_trait_is_shaded():
    rng = np.random.default_rng(0)
    spend = np.repeat([100, 1000, 10_000], 100) * rng.lognormal(0, 0.1, 300)
    summary = cluster_table(pl.DataFrame({"spend": spend}), 3).summary()
    middle = sorted(summary["clusters"], key=lambda c: c["means"])[1]
    own, overall = spend[100:200].mean(), spend.mean()
    (phrase,) = traits(summary, middle)
    assert phrase.startswith(f"mid-range spend ({own:,.0f}")
    assert f"overall {overall:,.0f}" in phrase

    frame = pl.DataFrame({"spend": REVENUE, "Age": rng.normal(40 + 6 * (GROUPS == 2), 10)})
    clusters = cluster_table(frame, 3, scale="none").summary()["clusters"]
    assert any(0.3 < abs(z) < 0.5 for c in clusters for z in c["contrasts"])
    assert all(set(np.flatnonzero(c["shades"])) == set(c["stands_out"]) for c in clusters)
