import numpy as np
import pandas as pd
import polars as pl
import pytest
from customers import GROUPS, HEADER, MEASUREMENTS, customers, measurements
from sklearn.impute import KNNImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from metaseed.tables import TableModel, cluster_table, prepare_table
from metaseed.tables.prepare import filling, preparation
from metaseed.tables.prepare.skew import find_cofactor
from metaseed.tables.read import table

ROWS = customers()
FRAME = pl.DataFrame(ROWS, HEADER, orient="row")
RNG = np.random.default_rng(1)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        ("standard", StandardScaler().fit_transform),
        ("minmax", MinMaxScaler().fit_transform),
        ("none", np.asarray),
    ],
)
def test_measurements_are_scaled_as_scikit_learn_does(scale, expected):
    matrix, left_out = prepare_table(FRAME, scale=scale)
    np.testing.assert_allclose(matrix, expected(measurements(ROWS)), atol=1e-12)
    assert list(left_out.values()) == ["identifier", "text", "postcode", "category", "date"]


def test_a_large_table_goes_through_a_file_in_blocks(monkeypatch):
    monkeypatch.setattr(preparation, "MAX_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(table, "BLOCK_CELLS", 1)
    monkeypatch.setattr(table, "SAMPLE_ROWS", 500)
    values = 1.7e9 + RNG.normal(size=(9_000, 3)) + np.arange(9_000)[:, None] / 1000
    matrix, _ = prepare_table(values)
    assert isinstance(matrix, np.memmap)
    np.testing.assert_allclose(matrix, StandardScaler().fit_transform(values), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("", np.arange(60), "row number"),
        ("x", RNG.permutation(60) + 5000, "identifier"),
        ("CustomerID", RNG.integers(10**6, size=60), "identifier"),
        ("Kundennummer", RNG.choice(10**6, 60), "identifier"),
        ("x", RNG.integers(2 * 10**9, 9 * 10**9, 60), "identifier"),
        ("ZIP Code", RNG.integers(10_000, 99_999, 60), "postcode"),
        ("x", [row[2] for row in ROWS], "code with leading zeros"),
        ("x", 20260101 + RNG.integers(28, size=60), "date"),
        ("created_at", 1.7e9 + RNG.integers(10**7, size=60), "date"),
        ("target", GROUPS, "class label or code"),
        ("outlier_score", RNG.random(60), "result of an earlier run"),
        ("active", GROUPS % 2, "two-valued code"),
        ("Store", 100 + GROUPS, "class label or code"),
        ("Month", RNG.integers(1, 13, 60), "date"),
        ("Period", 202600 + RNG.integers(1, 13, 60), "date"),
        ("Cohort", 2020 + GROUPS, "date"),
        ("Work phone 2", np.array([5551234, 2125550100, 2125550199])[GROUPS], "identifier"),
        ("x", pd.Categorical(GROUPS), "category"),
        ("term", np.array(["3M", "6M", "12M"])[GROUPS], "category"),
        ("visits to store", GROUPS, None),
        ("x", [7.5] * 60, "constant"),
        ("x", ["n/a"] * 60, "empty"),
        ("x", [1.5, 2.5] + [None] * 58, "mostly empty"),
        ("paid", RNG.choice(10**6, 60), None),
        ("number of visits", RNG.integers(30, size=60), None),
        ("spend to date", RNG.integers(10_000, 50_000, 60), None),
        ("salary", np.sort(RNG.integers(20_000, 90_000, 60)), None),
        ("price index", RNG.random(60), None),
        ("rating", RNG.integers(1, 6, 60), None),
    ],
)
def test_what_is_no_measurement_is_left_out(name, cells, reason):
    _, left_out = prepare_table(pd.DataFrame({name: cells, "amount": RNG.random(60)}))
    assert list(left_out.values()) == ([reason] if reason else [])


def test_a_table_of_ticks_is_clustered_on_them():
    ticks = {name: (group == GROUPS).astype(int) for group, name in enumerate("abc")}
    assert adjusted_rand_score(GROUPS, cluster_table(ticks, 3).labels) == 1


def test_named_categories_and_dates_are_encoded():
    matrix, _ = prepare_table(FRAME, columns=["Region,joined"], scale="none")
    frame = FRAME.to_pandas()
    np.testing.assert_array_equal(matrix[:, :4], pd.get_dummies(frame.region))
    days = (pd.to_datetime(frame.joined) - pd.Timestamp(0)).dt.days
    np.testing.assert_array_equal(matrix[:, 4], days)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["$1", "€2", "$4"], {}, r"'a' mixes the units \$ and €"),
        (["01/02/2024", "03/04/2024"], {"columns": ["a"]}, "--date-format %d/%m/%Y or %m/%d/%Y"),
        ([f"name {i}x" for i in range(200)], {"columns": ["a"]}, "200 different values"),
        (["x", "y"], {}, "no column of measurements"),
        ([1.5, 2.5], {"ignore": ["aa"]}, "no column 'aa'; did you mean 'a'"),
        ([1e300, -1e300], {}, "too large"),
    ],
)
def test_doubts_are_refused_with_the_cause(cells, options, message):
    with pytest.raises(ValueError, match=message):
        prepare_table(pl.DataFrame({"a": cells}), **options)


def test_many_missing_cells_make_no_false_group_and_no_outliers():
    rng, groups = np.random.default_rng(0), np.arange(600) % 3
    values = np.array([[0, 0, 20.0], [20, 10, 0], [10, 20, 10]])[groups] + rng.normal(size=(600, 3))
    values[rng.random(600) < 0.3, 0] = np.nan
    result = cluster_table(values)
    assert adjusted_rand_score(groups, result.labels) == 1
    assert result.outliers.sum() <= 2
    summary = result.summary()
    assert summary["missing_cells"] == {"x1": np.isnan(values).sum()}
    usual = values[(result.labels == 1) & ~result.outliers]
    assert summary["clusters"][1]["means"] == pytest.approx(np.nanmean(usual, axis=0))


def test_a_mistyped_amount_does_not_erase_its_column():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": 10 * GROUPS + rng.normal(size=60), "b": GROUPS // 2 * 10 + rng.random(60)}
    )
    frame.loc[7, "a"] = 1e7
    result = cluster_table(frame, 3)
    assert np.flatnonzero(result.outliers).tolist() == [7]
    assert adjusted_rand_score(np.delete(GROUPS, 7), np.delete(result.labels, 7)) == 1
    (outlier,) = result.summary()["worst_outliers"]
    assert (outlier["row"], outlier["causes"][0]["feature"]) == (8, 0)
    assert outlier["causes"][0]["value"] == pytest.approx(1e7)


def test_skewed_amounts_give_their_groups_and_plain_means(tmp_path):
    rng = np.random.default_rng(0)
    groups = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    levels = np.array([[4, 1], [6.5, 2.7], [9, 4.4]])[groups]
    frame = pd.DataFrame(rng.lognormal(levels, 0.35), columns=["revenue", "hours"])
    frame["age"] = rng.normal(30 + 4 * groups, 3)
    frame.loc[5, "revenue"] = np.nan
    result = cluster_table(frame)
    assert adjusted_rand_score(groups, result.labels) > 0.98
    assert result.outliers.sum() <= 2
    summary = result.summary()
    assert [column["log_scale"] for column in summary["columns_used"]] == [True, True, False]
    usual = result.to_frame().query("not outlier").groupby("cluster")[list(frame)].mean()
    np.testing.assert_allclose([cluster["means"] for cluster in summary["clusters"]], usual)
    result.model.save(tmp_path / "model.json")
    again = TableModel.load(tmp_path / "model.json").predict(frame)
    np.testing.assert_array_equal(again.labels, result.labels)


def test_groups_of_one_spread_keep_their_scale_however_far_apart():
    values = np.repeat([5, 12, 300], [300, 200, 60]) + np.random.default_rng(0).normal(size=560)
    assert not cluster_table(values, 3).summary()["columns_used"][0]["log_scale"]


def test_unreadable_cells_and_rows_without_values_are_told():
    frame = FRAME.to_pandas().set_index("name")
    frame.iloc[4, -2] = "about 30"
    frame.iloc[[0, 9, 10], -3:] = None
    with pytest.warns(UserWarning) as told:
        result = cluster_table(frame, 3)
    assert "'visits', 'about 30' (data row 5)" in str(told[0].message)
    assert "no cluster: 3" in str(told[1].message)
    labelled = result.to_frame()
    pd.testing.assert_frame_equal(labelled[frame.columns], frame)
    assert np.flatnonzero(labelled.cluster < 0).tolist() == [0, 9, 10]
    known = result.labels >= 0
    assert adjusted_rand_score(GROUPS[known], result.labels[known]) == 1
    assert sum(cluster["size"] for cluster in result.summary()["clusters"]) == 57


def test_pandas_polars_and_arrays_agree():
    values = measurements(ROWS)
    nullable = pd.DataFrame(values, columns=MEASUREMENTS).convert_dtypes()
    results = [
        cluster_table(data, 3) for data in (FRAME.lazy(), FRAME.to_arrow(), nullable, values)
    ]
    assert [result.labels.tolist() for result in results] == [GROUPS.tolist()] * 4
    assert results[0].to_frame().columns == [*HEADER, "cluster", "outlier", "outlier_score"]


def test_profiles_are_filled_as_scikit_learn_fills():
    rows = RNG.normal(size=(80, 6))
    rows[:, 1:][RNG.random((80, 5)) < 0.3] = np.nan
    expected = KNNImputer(n_neighbors=3).fit_transform(rows)
    np.testing.assert_allclose(filling._filled_by_neighbours(rows), expected)


def test_skewed_net_amounts_take_a_log_scale_and_signed_groups_of_one_spread_none():
    rng = np.random.default_rng(0)
    net = rng.lognormal(5, 1.3, 600) * np.where(rng.random(600) < 0.1, -0.2, 1)
    assert find_cofactor(net) == np.median(np.abs(net))
    shares = [0.6, 0.3, 0.1]
    draws = (rng.normal(rng.choice(rng.normal(2, 5, 3), 300, p=shares)) for _ in range(200))
    assert sum(find_cofactor(x) > 0 for x in draws if (x < 0).mean() > 0.05) <= 4
