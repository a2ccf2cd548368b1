"""The aggregation against pandas, from declared types, in one block and in many."""

import numpy as np
import pandas as pd
import pytest

from metaseed.tables import TableModel, cluster_table
from metaseed.tables.prepare.columns import Column
from metaseed.tables.read import table as tables
from metaseed.tables.read.sources import as_table
from metaseed.tables.transactions import Aggregation, Source, Spread, aggregated, plan_aggregation

KINDS = ["Food", "Tools", "Toys"]


@pytest.fixture(autouse=True, params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr("metaseed.tables.read.typed.block_rows", lambda _: 37)
        monkeypatch.setattr("metaseed.tables.transactions.grouping._ROWS_BEFORE_MERGING", 50)


def order_lines(seed=0, n_orders=300):
    rng = np.random.default_rng(seed)
    order = np.repeat(np.arange(n_orders), rng.integers(1, 5, n_orders))
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(200, size=n_orders), "D")
    lines = pd.DataFrame(
        {
            "Order ID": [f"A{i}" for i in order],
            "Customer": rng.integers(40, size=n_orders)[order] + 500,
            "Date": days[order],
            "Kind": rng.choice(KINDS, len(order)),
            "Quantity": rng.integers(1, 6, len(order)),
            "Price": rng.uniform(1, 20, len(order)).round(2),
        }
    )
    lines["Country"] = np.array(["FR", "DE"])[lines.Customer % 2]
    return lines.sample(frac=1, random_state=seed)


def planned(frame, key="Customer", spread=None, codes=(), **edits):
    def source(name):
        kind = {"M": "date", "O": "category"}.get(frame[name].dtype.kind, "number")
        column = Column(name, placeholders=list(codes))
        if kind == "date":
            column = Column(name, "date", date_format="%Y-%m-%d")
        return Source(name, kind, "input", lambda: column, edits.get(name, ""))

    return plan_aggregation(as_table(frame), key, list(map(source, frame)), spread)


def applied(step, frame):
    return aggregated(step, as_table(frame)).origin.frame.set_index(step.key).sort_index()


def totals(frame, **options):
    return applied(planned(frame, **options).aggregation, frame)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-6, atol=1e-9)


def days_since(dates, lines):
    return (lines.Date.max() - dates).dt.days


def test_every_column_and_every_derived_one_has_a_line():
    lines = order_lines()
    plan = planned(lines)
    assert {name: p.aggregate for name, p in plan.proposals.items()} == {
        **dict.fromkeys(["Order ID", "Customer", "Kind"], "none"),
        **{"Date": "max", "Quantity": "sum|mean", "Price": "mean", "Country": "last"},
    }
    assert all(word in plan.proposals["Kind"].reason for word in (*KINDS, "--spread Kind"))
    assert list(plan.derived) == aggregated(plan.aggregation, as_table(lines)).columns
    inputs = [name for name, d in plan.derived.items() if d.role == "input" and not d.is_carried]
    assert inputs == ["count", "recency", "amount_sum", "amount_mean"]


@pytest.mark.parametrize("seed", range(3))
def test_declared_aggregates_are_what_is_computed(seed):
    lines = order_lines(seed)
    lines.loc[lines.index[::7], ["Price", "Kind"]] = None
    result = totals(lines, Price="sum|mean|min|max", Quantity="none", Kind="last", Date="min|max")
    own = lines.sort_values("Date", kind="stable").groupby("Customer")
    for how in ("sum", "mean", "min", "max"):
        assert_close(result[f"Price_{how}"], own.Price.agg(how))
    assert result.Kind.tolist() == own.Kind.last().tolist() and "Quantity_sum" not in result
    assert_close(result.recency, days_since(own.Date.max(), lines))
    assert_close(result.tenure, days_since(own.Date.min(), lines))
    assert_close(result.orders, own["Order ID"].nunique())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"Kind": "sum"}, "'Kind' cannot have the aggregate sum; it takes last or none"),
        ({"Date": "mean"}, "'Date' cannot have the aggregate mean"),
        ({"Customer": "last"}, "'Customer' cannot have"),
        ({"Price": "sum|none"}, "none beside others"),
        ({"Price": "sum-per-order"}, "no column is named as order numbers"),
        ({"spread": "Customer"}, "both name"),
    ],
)
def test_an_edit_that_cannot_hold_is_refused(edit, message):
    with pytest.raises(ValueError, match=message):
        planned(order_lines().drop(columns="Order ID"), **edit)


def test_an_orders_total_counts_once_but_quantity_and_price_never_do():
    lines = order_lines()
    of_order = lines.groupby("Order ID")
    lines["Quantity"], lines["Price"] = (
        of_order[x].transform("max") for x in ("Quantity", "Price")
    )
    lines["Total"] = (lines.Quantity * lines.Price).groupby(lines["Order ID"]).transform("sum")
    lines["Refund"] = np.where(np.arange(len(lines)) % 150 == 0, 4.5, 0)
    result, own = totals(lines), lines.groupby("Customer")
    orders = lines.drop_duplicates("Order ID").groupby("Customer")
    assert_close(result.Total_sum, orders.Total.sum())
    assert_close(result.Total_mean, orders.Total.mean())
    assert_close(result.amount_sum, orders.Total.sum())
    assert_close(result.Quantity_sum, own.Quantity.sum())
    assert_close(result.Refund_sum, own.Refund.sum())
    assert_close(totals(lines, Total="sum").Total_sum, own.Total.sum())


def with_returns(lines):
    returns = lines[::9].assign(Quantity=-1, Date=lines.Date.max())
    return pd.concat([lines, returns.assign(**{"Order ID": "C" + returns["Order ID"]})])


def test_returns_are_subtracted_and_are_no_purchases():
    lines = order_lines()
    both = with_returns(lines)
    result, bought = totals(both, codes=[-999, -1]), lines.groupby("Customer")
    assert_close(result.amount_sum, (both.Quantity * both.Price).groupby(both.Customer).sum())
    assert_close(result.orders, bought["Order ID"].nunique())
    assert_close(result.recency, days_since(bought.Date.max(), lines))
    assert planned(both, codes=[-999, -1]).proposals["Quantity"].valid_codes == (-1,)


def test_a_key_with_only_returns_has_no_recency():
    lines = order_lines()
    lines.loc[lines.Customer == 500, "Quantity"] = -2
    result = totals(lines).loc[500]
    assert result.orders == 0 and np.isnan(result.recency)


def test_the_debits_of_a_bank_statement_are_no_returns():
    lines = order_lines()
    lines = lines[["Customer", "Date"]].assign(Amount=-lines.Price)
    assert_close(totals(lines).recency, days_since(lines.groupby("Customer").Date.max(), lines))


def test_a_model_without_aggregates_gives_what_it_always_did():
    lines = with_returns(order_lines())
    columns = [Column("Customer"), Column("Order ID"), Column("Kind"), Column("Price")]
    columns += [
        Column("Quantity", placeholders=[-1]),
        Column("Date", "date", date_format="%Y-%m-%d"),
    ]
    step = Aggregation(columns, ["key", "order", "attribute", "price", "quantity", "date"])
    with pytest.warns(UserWarning, match="placeholder"):
        result, own = (
            applied(step.matched_to(as_table(lines), None), lines),
            lines.groupby("Customer"),
        )
    assert_close(result.orders, own["Order ID"].nunique())
    assert_close(result.recency, days_since(own.Date.max(), lines))
    assert_close(result.Quantity_sum, lines[lines.Quantity > 0].groupby("Customer").Quantity.sum())
    assert result.Kind.tolist() == own.Kind.max().tolist()


def payments(currencies):
    lines = order_lines()
    frame = lines[["Customer", "Date"]].assign(Amount=lines.Price)
    return frame.assign(Currency=np.resize(currencies, len(frame)))


def test_amounts_in_several_currencies_are_refused_unless_declared(monkeypatch):
    monkeypatch.setattr(tables, "SAMPLE_ROWS", 200)
    mixed = payments(["usd", "USD"])
    step = planned(mixed).aggregation
    mixed.iloc[-1, -1] = "jpy"
    with pytest.raises(ValueError, match=r"different currencies .*JPY, USD.* aggregate sum\|mean"):
        planned(mixed)
    with pytest.raises(ValueError, match="currencies JPY, USD"):
        applied(step, mixed)
    assert_close(
        totals(mixed, Amount="sum|mean").Amount_sum, mixed.groupby("Customer").Amount.sum()
    )


@pytest.mark.parametrize("name", ["Amount (USD)", "amount_eur", "AmountGBP", "Total €"])
def test_an_amount_named_for_one_currency_is_used_alone(name):
    mixed = payments(["usd", "jpy"])
    result = totals(mixed.assign(**{name: mixed.Amount / 2}))
    assert list(result.filter(like="_sum")) == [f"{name}_sum"]


def test_failed_payments_are_pointed_out():
    frame = payments(["Paid", "Paid", "Paid", "Failed"]).rename(columns={"Currency": "Status"})
    with pytest.warns(UserWarning, match="'Status' holds Paid 75%, Failed 25%"):
        assert "Paid 75%, Failed 25%" in planned(frame).proposals["Status"].reason


def country_years(share=1.0):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"country": np.repeat([f"L{i}" for i in range(30)], 8)})
    frame["year"] = np.tile(np.arange(2007, 1999, -1), 30)
    frame["life"], frame["Sales"] = rng.normal(70, 5, (2, 240)).round(1)
    return frame.sample(frac=share, random_state=0)


@pytest.mark.parametrize("share", [1, 0.8])
def test_repeated_measurements_are_averaged_or_spread_as_they_are(share):
    frame = country_years(share)
    result = totals(frame, key="country")
    assert list(result) == ["count", "life_mean", "Sales_mean"]
    assert_close(result.life_mean, frame.groupby("country").life.mean())
    spread = totals(frame, key="country", spread="year").filter(like="life: ")
    assert list(spread) == [f"life: {year}" for year in range(2000, 2008)]
    assert_close(spread, frame.pivot(index="country", columns="year", values="life"))


def test_a_category_is_spread_into_shares_of_the_net_amount():
    lines = with_returns(order_lines())
    lines.loc[lines.Customer == 500, "Quantity"] = -1
    plan = planned(lines, spread="Kind")
    names = [f"amount share: {kind}" for kind in KINDS]
    assert [name for name, derived in plan.derived.items() if derived.role == "input"] == names
    net = (lines.Quantity * lines.Price).groupby([lines.Customer, lines.Kind]).sum().clip(0)
    expected = net.unstack(fill_value=0).div(net.groupby("Customer").sum(), axis=0)
    assert_close(applied(plan.aggregation, lines)[names], expected)

    later = lines.replace({"Kind": {"Toys": "Games", "Food": "FOOD"}})
    with pytest.warns(UserWarning, match="no column for, such as 'games'"):
        result = applied(plan.aggregation, later)
    assert_close(result[names[:2]], expected[KINDS[:2]])


def test_rows_are_spread_where_there_is_no_measure():
    lines = order_lines()[["Customer", "Kind"]]
    result = totals(lines, spread="Kind").filter(like="Kind share")
    assert_close(result, pd.crosstab(lines.Customer, lines.Kind, normalize="index"))


def test_amounts_are_spread_over_periods_as_sums():
    lines = order_lines()
    lines = lines[["Customer"]].assign(Month=lines.Date.dt.month, Sales=lines.Price)
    expected = lines.groupby(["Customer", "Month"]).Sales.sum().unstack(fill_value=0)
    assert_close(totals(lines, spread="Month").filter(like="Sales: "), expected)


@pytest.mark.parametrize("spread", [None, "Kind"])
def test_a_stored_model_repeats_the_step_and_warns_once_of_a_short_period(tmp_path, spread):
    lines = with_returns(order_lines(n_orders=600))
    fitted = cluster_table(lines, 3, per="Customer", spread=spread, optimizer=None)
    fitted.model.save(tmp_path / "model.json")
    model = TableModel.load(tmp_path / "model.json")
    again = model.predict(lines.rename(columns=str.upper))
    np.testing.assert_array_equal(again.prepared.matrix, fitted.prepared.matrix)
    with pytest.warns(UserWarning) as told:
        model.predict(lines[lines.Date < "2026-02-01"])
    assert [str(warning.message)[:31] for warning in told] == ["These transactions span 31 days"]


def test_too_many_values_are_not_spread():
    lines = order_lines(n_orders=1_100)
    with pytest.raises(ValueError, match="over 1,000 values"):
        planned(lines, spread="Order ID")


def test_a_derived_column_yields_its_name_to_the_files_own():
    lines = order_lines()[["Customer", "Quantity"]].rename(columns={"Quantity": "count"})
    assert list(totals(lines)) == ["count (all rows)", "count_sum", "count_mean"]


@pytest.mark.parametrize(
    "damage",
    [
        {"roles": ["number", "key"]},
        {"roles": ["key", "date"]},
        {"aggregates": [[]]},
        {"aggregates": [[], ["median"]]},
        {"aggregates": [[], ["sum-per-order"]]},
        {"spread": Spread("b", ["x"], ["count"], True)},
    ],
)
def test_an_inconsistent_step_is_refused(damage):
    sound = {"columns": [Column("a"), Column("b")], "roles": ["key", "number"]}
    assert Aggregation(**sound).key == "a"
    with pytest.raises(ValueError, match="damaged"):
        Aggregation(**sound | damage)
