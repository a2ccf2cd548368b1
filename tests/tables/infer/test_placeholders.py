import numpy as np
import polars as pl
import pytest
from customers import GROUPS, MEASUREMENTS, customers, measurements
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from sklearn.metrics import adjusted_rand_score

from metaseed.tables import TableModel, cluster_table, prepare_table
from metaseed.tables.infer.placeholders import find_placeholders

RNG = np.random.default_rng(0)
CLEAN = pl.DataFrame(measurements(customers()), MEASUREMENTS)


def with_code(column, code, rows=range(0, 60, 4)):
    return CLEAN.with_columns(CLEAN[column].clone().scatter(list(rows), code))


@pytest.mark.parametrize("dtype", [pl.String, pl.Float32])
@pytest.mark.parametrize(("column", "code"), [("spend", -999.9), ("visits", 999)])
def test_placeholders_give_the_result_of_empty_cells(column, code, dtype):
    with pytest.warns(UserWarning, match=f"'{column}', '{code}.* placeholder.* 15"):
        result = cluster_table(with_code(column, code).cast(dtype))
    empty = cluster_table(with_code(column, None).cast(dtype))
    np.testing.assert_array_equal(result.prepared.matrix, empty.prepared.matrix)
    assert adjusted_rand_score(GROUPS, result.labels) == 1
    assert result.summary()["missing_cells"] == {column: 15}


@pytest.mark.parametrize(
    ("name", "values", "codes", "found"),
    [
        ("age", RNG.integers(18, 90, 200), [-1, 999], [-1, 999]),
        ("answer", RNG.integers(1, 6, 200), [99, -9], [-9, 99]),
        ("celsius", RNG.normal(5, 10, 200), [-99.9, -1], [-99.9]),
        ("score", RNG.integers(40, 101, 200), [99], []),
        ("fixed", [5] * 50, [-999], [-999]),
        ("sign", [1] * 50, [-1], []),
        ("mood", RNG.integers(0, 2, 200), [-1], []),
        ("paid", RNG.choice([9, 29, 49.99], 200), [99, 999, 99999], [99999]),
        ("unit price", RNG.choice([10, 25], 200), [99], []),
        ("cups of coffee", [0, 1, 2, 3] * 20, [99], [99]),
        ("MonthlyFee", [10, 25] * 20, [99], []),
        ("x", [*RNG.normal(10, 1, 500), 950, 1020], [999], []),
    ],
)
def test_only_a_code_that_stands_apart_is_one(name, values, codes, found):
    assert find_placeholders(name, np.array([*values, *codes * 5], float)) == found


@pytest.mark.parametrize("load", [load_breast_cancer, load_diabetes, load_digits, load_wine])
def test_clean_public_data_has_none(load):
    assert not any(find_placeholders("x", column) for column in load().data.T)


def test_a_placeholder_does_not_pass_a_postcode_for_a_measurement():
    postcodes = pl.Series("zip", [*RNG.integers(10_000, 99_999, 55), *[-999] * 5])
    assert prepare_table(CLEAN.with_columns(postcodes))[1] == {"zip": "postcode"}


@pytest.mark.filterwarnings("ignore:.*Column")
@pytest.mark.filterwarnings("ignore:In column")
def test_a_model_knows_its_placeholders_and_finds_new_ones(tmp_path):
    fitted = cluster_table(with_code("spend", -999), 3)
    fitted.model.save(tmp_path / "model.json")
    model = TableModel.load(tmp_path / "model.json")
    for table in with_code("spend", -999, [2])[:3], with_code("visits", 9999):
        rows = model.predict(table)
        np.testing.assert_array_equal(rows.labels, fitted.labels[: len(table)])
        assert not rows.outliers.any()


def test_they_can_be_kept():
    table = with_code("spend", -999)
    result = cluster_table(table, 3, scale="none", keep_placeholders=True)
    np.testing.assert_array_equal(result.prepared.matrix, table.to_numpy())
    np.testing.assert_array_equal(result.model.predict(table).prepared.matrix, table.to_numpy())
