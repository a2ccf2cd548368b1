"""Names, refits, transactions and workbooks, through the command."""

import datetime
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from customers import GROUPS, HEADER, customers, load, respelled, save
from python_calamine import CalamineWorkbook

from metaseed.cli import main
from metaseed.tables import TableModel, cluster_table

ROWS = customers()


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Path("may.csv"), [HEADER, *ROWS])

    def command(line, status=0):
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    return command


def transactions(seed=0):
    rng = np.random.default_rng(seed)
    owners = np.repeat(np.arange(45), np.tile([2, 6, 14], 15))
    days = pd.Timestamp("2026-03-01") + pd.to_timedelta(rng.integers(90, size=len(owners)), "D")
    sales = pd.DataFrame({"CustomerID": 5000 + owners, "Date": days.strftime("%Y-%m-%d")})
    sales["Qty"], sales["UnitPrice"] = rng.integers(1, 9, 330), rng.uniform(1, 20, 330).round(2)
    sales["Country"] = np.array(["FR", "DE"])[owners % 2]
    return sales.sample(frac=1, random_state=seed)


def test_a_name_is_in_every_output_and_outlasts_a_refit(run):
    printed = run("cluster may.csv --out may --name '2==Cash <users>' --name 0=Small")
    assert "2 =Cash <users>" in printed.out
    assert "Cluster 2: =Cash &lt;users&gt;" in Path("may/report.html").read_text("utf-8")
    run("predict may may.csv --out again.csv")
    run("cluster may.csv --from may/model.json --name 1=Regulars --out june")
    for path, middle in (("may/clusters", ""), ("again", ""), ("june/clusters", "Regulars")):
        header, *rows = load(Path(f"{path}.csv"))
        assert header[-1] == "cluster_name"
        assert [row[-1] for row in rows] == ["Small", middle, "'=Cash <users>"] * 20


def test_a_refit_keeps_the_numbers_and_tells_who_moved(run):
    run("cluster may.csv --out may")
    june = customers(seed=1)
    june[0][-3:] = june[2][-3:]
    june = [row for i, row in enumerate(june) if i % 3 != 1 or i < 30][::-1]
    save(Path("june.csv"), [HEADER, *june, ["9001", *ROWS[2][1:]]])
    for line, moves in (
        ("cluster june.csv --from may --out june", "june/moves.csv"),
        ("predict may june.csv", "june-clusters-moves.csv"),
    ):
        summary = json.loads(run(f"{line} --json").out)
        assert (summary["sizes"], summary["earlier"]["sizes"]) == ([19, 10, 22], [20, 20, 20])
        counts = [summary["earlier"]["moves"][f"n_{x}"] for x in ("stayed", "moved", "new", "gone")]
        assert counts == [49, 1, 1, 10]
        assert load(Path(moves)) == [
            ["customer_id", "earlier_cluster", "cluster"],
            ["1001", "0", "2"],
        ]
    assert "49 stayed" in Path("june/report.html").read_text("utf-8")
    assert "1001" not in Path("may/model.json").read_text("utf-8").replace(".", " ").split('"')


def test_rows_beside_a_model_count_only_if_they_are_its_own(run):
    run("cluster may.csv --out may")
    run("cluster may.csv -k 2 --out other")
    Path("other/clusters.csv").replace("may/clusters.csv")
    assert "takes the earlier clusters.csv" in run("predict may may.csv").out


def test_risen_spending_shows_in_predict_and_moves_a_refits_centres(run):
    run("cluster may.csv --out may")
    save(Path("june.csv"), [HEADER, *respelled(ROWS, spend=lambda x: f"{1.5 * float(x):.2f}")])
    printed = run("predict may june.csv").out
    assert "rows  earlier  outliers  earlier" in printed and "(earlier 0)" in printed
    refit = cluster_table("june.csv", from_model="may")
    assert refit.labels.tolist() == GROUPS.tolist() and not refit.outliers.any()


def test_slices_of_a_cloud_keep_their_numbers():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2_000, 3))
    fitted, kept = cluster_table(rows, 4), rng.permutation(2_000)[:1_800]
    refit = cluster_table(rows[kept] + rng.normal(0, 0.05, (1_800, 3)), from_model=fitted.model)
    assert (refit.labels == fitted.labels[kept]).mean() >= 0.95


def test_a_cluster_whose_rows_are_gone_keeps_its_place():
    frame = pd.DataFrame(ROWS, columns=HEADER)
    model = cluster_table(frame, 3, names={1: "Regulars"}).model
    with pytest.warns(UserWarning) as told:
        refit = cluster_table(frame[GROUPS != 1], from_model=model)
    assert any("Cluster 1 ('Regulars') has" in str(warning.message) for warning in told)
    assert refit.sizes.tolist() == [20, 0, 20]
    assert refit.model.predict(frame).labels.tolist() == GROUPS.tolist()
    assert refit.summary()["clusters"][1]["size"] == 0


def test_transactions_become_one_row_for_each_customer(run):
    sales = transactions()
    sales.to_csv("sales.csv", index=False)
    assert "pass --per CustomerID" in run("cluster sales.csv -k 2").err
    assert "--per" not in run("cluster sales.csv -k 3 --per customerid --out o").err
    written = pd.read_csv("o/clusters.csv", index_col="CustomerID").sort_index()
    sales["amount"], sales["Date"] = sales.Qty * sales.UnitPrice, pd.to_datetime(sales.Date)
    own = sales.groupby("CustomerID")
    expected = {"count": own.size(), "recency": (sales.Date.max() - own.Date.max()).dt.days}
    expected |= {"amount_sum": own.amount.sum(), "amount_mean": own.amount.mean()}
    for name, values in (expected | {"Qty_sum": own.Qty.sum()}).items():
        np.testing.assert_allclose(written[name], values, rtol=1e-6)
    assert written.Country.equals(own.Country.first())
    run("predict o sales.csv --out again.csv")
    assert Path("again.csv").read_bytes() == Path("o/clusters.csv").read_bytes()
    refit = cluster_table(transactions(1), from_model="o")
    assert isinstance(refit.to_frame(), pd.DataFrame) and len(refit.labels) == 45
    assert refit.summary()["earlier"]["moves"]["n_new"] == 0


def test_totals_are_measurements_whatever_they_look_like():
    days = pd.date_range("2026-01-01", periods=90)
    sales = pd.DataFrame({"user": [f"u{i % 30}" for i in range(90)], "Date": days})
    assert "recency" not in cluster_table(sales, 2, per="user").left_out  # though it counts down


def test_a_workbook_gets_a_workbook_in_which_text_stays_text(run):
    texts = ["=1+1", "00123", "1e5", "2026-01-02", "TRUE", " a <&> b ", "_x0041_", "two\nlines"]
    rows = [
        [
            texts[i % 8],
            [7, "7", True][i % 3],
            datetime.date(2026, 1, 1 + i % 28),
            *map(float, row[-3:]),
        ]
        for i, row in enumerate(ROWS)
    ]
    with xlsxwriter.Workbook(
        "in.xlsx", {"strings_to_formulas": False, "default_date_format": "d/m/yy"}
    ) as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([["=note", "mixed", *HEADER[-4:]], *rows]):
            sheet.write_row(i, 0, row)
    run("cluster in.xlsx -k 3 --columns spend,visits,returns --name 0==A1 --out o")
    book = CalamineWorkbook.from_path("o/clusters.xlsx")
    header, *written = book.get_sheet_by_name("clusters", load_merged_cells=False).to_python()
    assert header == [
        "=note",
        "mixed",
        *HEADER[-4:],
        "cluster",
        "outlier",
        "outlier_score",
        "cluster_name",
    ]
    assert [row[:6] for row in written] == rows and written[2][1] is True
    assert [(row[6], row[7], row[9]) for row in written[:2]] == [(0, False, "=A1"), (1, False, "")]
    titles, *lines = book.get_sheet_by_name("profiles", load_merged_cells=False).to_python()
    spend = next(line for line in lines if line[:2] == ["spend", "mean"])
    assert titles[3] == "Cluster 0: =A1"
    assert spend[3] == pytest.approx(np.mean([row[3] for row in rows[::3]]))


def test_a_range_of_k_and_stability_in_json(run):
    summary = json.loads(run("cluster may.csv -k 2-5 --json").out)
    assert summary["k_selection"]["k_values"] == [2, 3, 4, 5] and summary["stability"] == [1, 1, 1]


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("may.csv --name 3=More", 1, "no cluster 3 to name; they are numbered 0 to 2"),
        ("may.csv --name 0=A --name 1=A", 1, "the same name"),
        ("may.csv --name Cash", 2, "--name takes"),
        ("may.csv -k 6-3", 2, "-k takes"),
        ("may.csv --per customer_id", 1, "one row for each value"),
        ("may.csv --per client", 1, "no column 'client'"),
        ("few.csv --from may", 1, "lacks the columns 'visits', 'returns'"),
        ("may.csv --from may -k 4", 1, "-k cannot change it"),
        ("may.csv --from may --out may", 1, "would replace an input"),
        ("may.csv --from .", 1, "No such file"),
    ],
)
def test_bad_input_gets_one_sentence_and_writes_nothing(run, line, status, cause):
    cluster_table("may.csv", 3).model.save("may/model.json")
    save(Path("few.csv"), [row[:-2] for row in (HEADER, *ROWS)])
    before = sorted(Path().rglob("*"))
    printed = run(f"cluster {line}", status)
    assert cause in printed.err and printed.err.count("\n") == 1 and printed.out == ""
    assert sorted(Path().rglob("*")) == before


def test_damaged_names_counts_and_steps_are_refused(tmp_path):
    path = tmp_path / "model.json"
    cluster_table(transactions(), 2, per="CustomerID", names={0: "A"}).model.save(path)
    sound = json.loads(path.read_text())
    for key in ("names", "sizes", "n_outliers", "id_column", "per", "scale"):
        for damage in ([], {}, [[], []], 7, [{"role": "date", "name": "x"}]):
            path.write_text(json.dumps(sound | {key: damage}))
            with pytest.raises(ValueError, match="is not a usable model"):
                TableModel.load(path)


def test_a_tables_own_total_is_the_amount_and_rates_are_only_averaged(run):
    sales = transactions()
    sales["Discount"] = np.resize([0, 0.1, 0.25], 330)
    sales["Margin"] = np.resize(["5%", "12%", "31%", "8%"], 330)
    sales.to_csv("plain.csv", index=False)
    assert "amount is Qty times UnitPrice" in run("cluster plain.csv -k 2 --per CustomerID").out
    sales["Line Total"] = (sales.Qty * sales.UnitPrice * (1 - sales.Discount)).round(2)
    sales.to_csv("sales.csv", index=False)
    assert "amount is Line Total" in run("cluster sales.csv -k 2 --per CustomerID --out o").out
    written = pd.read_csv("o/clusters.csv", index_col="CustomerID").sort_index()
    own = sales.groupby("CustomerID")
    assert list(written.filter(like="_sum")) == ["Qty_sum", "Line Total_sum"]
    np.testing.assert_allclose(written["Line Total_sum"], own["Line Total"].sum())
    np.testing.assert_allclose(written.Discount_mean, own.Discount.mean(), rtol=1e-6)
    run("predict o sales.csv --out again.csv")
    assert Path("again.csv").read_bytes() == Path("o/clusters.csv").read_bytes()


def test_ids_that_only_count_the_rows_pair_no_strangers(run):
    def numbered(name, order):
        save(Path(name), [HEADER, *([str(i), *ROWS[j][1:]] for i, j in enumerate(order, 1))])

    numbered("first.csv", range(60))
    numbered("same.csv", [2, *range(1, 60)])
    numbered("others.csv", np.random.default_rng(0).permutation(60))
    run("cluster first.csv -k 3 --out o")
    assert "59 stayed in their cluster, 1 moved" in run("predict o same.csv").out
    assert "who moved is not known" in run("predict o others.csv").out
    assert not Path("others-clusters-moves.csv").exists()


def test_another_mix_of_segments_is_no_new_unit_and_an_empty_one_has_no_traits(run):
    run("cluster may.csv -k 3 --out may")
    june = [ROWS[i] for i in (*range(0, 12, 3), *range(2, 60, 3))]
    save(Path("june.csv"), [HEADER, *june])
    printed = run("cluster june.csv --from may")
    assert "'spend' has drifted: " in printed.err and "unit" not in printed.err
    assert "no rows" in printed.out and "mid-range" not in printed.out


def test_predict_says_that_it_does_not_keep_size_limits(run):
    run("cluster may.csv -k 3 --equal-sizes --out o")
    assert "prices, not its size limits" in run("predict o may.csv").err


def test_a_short_embedding_that_is_left_out_names_its_option(run):
    vectors = np.random.default_rng(0).normal(size=(60, 16)).round(3).tolist()
    pd.DataFrame(ROWS, columns=HEADER).assign(embedding=vectors).to_csv("v.csv", index=False)
    assert "--columns embedding" in run("cluster v.csv -k 2").err


def test_named_clusters_are_not_lost_to_a_plain_run(run):
    run("cluster may.csv -k 3 --name '0=Small, new, 2=Large'")
    kept = Path("may-clusters/model.json").read_bytes()
    assert json.loads(kept)["names"] == ["Small, new", None, "Large"]
    assert "--from may-clusters" in run("cluster may.csv -k 2", 1).err
    assert Path("may-clusters/model.json").read_bytes() == kept
    assert "named 'Large'" in run("cluster may.csv -k 2 --name 0=Others", 1).err
    run("cluster may.csv -k 2 --name 0=Others,1=Large")


@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_refit_refuses_a_column_in_another_unit(factor):
    may = pd.DataFrame(np.random.default_rng(0).gamma(4, size=(200, 2)), columns=["a", "b"])
    model = cluster_table(may, 3).model
    with (
        pytest.warns(UserWarning, match="unit"),
        pytest.raises(ValueError, match=f"'b' are {factor} times"),
    ):
        cluster_table(may.assign(b=may.b * factor), from_model=model)
    assert cluster_table(may.assign(b=may.b * 1.1), from_model=model).n_clusters == 3


def test_transactions_of_a_shorter_period_are_pointed_out(run):
    sales = transactions()
    sales.to_csv("quarter.csv", index=False)
    sales[sales.Date < "2026-04-01"].to_csv("march.csv", index=False)
    run("cluster quarter.csv --per CustomerID -k 3 --out o")
    assert "span" not in run("predict o quarter.csv").err
    assert "span 31 days, and the model's spanned 90" in run("predict o march.csv").err


def test_predict_writes_a_workbook(run):
    run("cluster may.csv -k 3 --out o")
    run("predict o may.csv --out labelled.xlsx")
    book = CalamineWorkbook.from_path("labelled.xlsx")
    header, *rows = book.get_sheet_by_name("clusters", load_merged_cells=False).to_python()
    titles, *fitted = load(Path("o/clusters.csv"))
    at = header.index("cluster")
    assert header == titles and [row[at] for row in rows] == [int(row[at]) for row in fitted]


def test_names_are_added_one_at_a_time(run):
    run("cluster may.csv -k 3 --name 0=Small,1=Middle")
    run("cluster may.csv -k 3 --name 2=Large --name 1=Regular")
    assert TableModel.load("may-clusters").names == {0: "Small", 1: "Regular", 2: "Large"}
    assert "0=Small" in Path("may-clusters/report.html").read_text("utf-8")
    assert load(Path("may-clusters/clusters.csv"))[1][-1] == "Small"


def test_names_do_not_land_on_other_clusters_than_those_shown(run):
    run("cluster may.csv -k 2")
    shown = Path("may-clusters/model.json").read_bytes()
    assert "repeat its options" in run("cluster may.csv --name 0=Small", 1).err
    assert Path("may-clusters/model.json").read_bytes() == shown
    assert "check that each name" in run("cluster may.csv -k 3 --name 0=Small").err
    save(Path("may.csv"), [HEADER, *customers(seed=1)])
    assert "last run" not in run("cluster may.csv --name 0=Small").err


def test_the_weight_is_named_by_its_first_words(run):
    pd.DataFrame({"x": np.arange(30) ** 1.5, "Load (kg)": [2, 3.5, 7] * 10}).to_csv("d.csv")
    summary = json.loads(run("cluster d.csv -k 2 --weight load --json").out)
    assert sum(summary["limits"]["loads"]) == 125
