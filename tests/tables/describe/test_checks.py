"""Each check finds its fault and names a remedy that works; sound tables raise none."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from metaseed.tables import TableModel, cluster_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 300


def checks(table, k, **options):
    return {c["kind"]: c["columns"] for c in cluster_table(table, k, **options).checks}


def test_segments_that_are_one_columns_values():
    rng = np.random.default_rng(0)
    table = {"floors": rng.choice([3, 9], N), "a": rng.normal(size=N), "b": rng.normal(size=N)}
    assert checks(table, 2) == {"one-column": ["floors"]}
    assert checks(table, 2, columns=["floors"]) == {}


def test_a_segment_of_missing_values_around_a_few_wrong_ones():
    rng = np.random.default_rng(0)
    age = np.where(rng.random(3000) < 0.2, np.nan, rng.normal(17, 1, 3000))
    age[:40] = rng.normal(106, 1, 40)
    counts = {f"w{j}": rng.normal(size=3000) + 2 * np.isnan(age) * (j == 0) for j in range(6)}
    assert checks({"age": age, **counts}, 2, keep_outliers=True)["missing"] == ["age"]


def test_segments_of_who_was_asked():
    rng = np.random.default_rng(0)
    works = rng.random(N) < 0.6
    table = {"hours": rng.normal(5 + 30 * works, 4), "trips": rng.normal(2 + 8 * works)}
    table |= {f"job {x}": np.where(works, rng.normal(size=N), np.nan) for x in "ab"}
    assert checks(table, 2) == {"missing": ["job a", "job b"]}
    assert checks(table, 2, ignore=["job*"]) == {}


def test_curves_that_differ_in_level_follow_their_shapes_as_shares(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, N)
    shapes = 1 + np.exp(-((np.arange(12) - 3 * truth[:, None] - 2) ** 2) / 3)
    curves = shapes * rng.lognormal(2, 0.8, (N, 1)) * rng.normal(1, 0.05, (N, 12))
    table = pl.DataFrame(curves, [f"h{j}" for j in range(12)])
    assert checks(table, 3) == {"level": table.columns}
    result = cluster_table(
        table.with_columns(truth=truth.astype(str)), 3, row_scale="share", ignore=["truth"]
    )
    assert adjusted_rand_score(truth, result.labels) > 0.95 and not result.checks
    result.model.save(tmp_path / "model.json")
    assert (TableModel.load(tmp_path).predict(10 * table).labels == result.labels).all()


def test_raters_that_differ_in_level_follow_their_views_when_centred():
    rng = np.random.default_rng(0)
    truth = rng.choice(2, N)
    views = 0.6 * np.where(np.arange(10) % 2 == truth[:, None], 1, -1)
    answers = rng.normal(4 + views + rng.normal(0, 1.2, (N, 1)), 0.5).round().clip(1, 7)
    table = pl.DataFrame(answers, list("abcdefghij"))
    assert "level" in checks(table, 2)
    assert adjusted_rand_score(truth, cluster_table(table, 2, row_scale="center").labels) > 0.85


@pytest.mark.parametrize("is_number", [False, True])
def test_an_input_that_gives_a_described_column_away(is_number):
    rng = np.random.default_rng(0)
    risk = rng.normal(size=N) + 6 * (rng.random(N) < 0.3)
    table = {"spend": rng.normal(size=N), "visits": rng.normal(size=N), "score": risk}
    table["left"] = np.exp(risk / 3) if is_number else np.where(risk > 3, "Gone", "Here")
    assert checks(table, 2, ignore=["left"])["leak"] == ["score", "left"]
    assert "leak" not in checks(table, 2, ignore=["left", "score"])


def test_rows_that_are_periods():
    rng = np.random.default_rng(0)
    table = {"unit": np.repeat([f"Land {a}{b}" for a in "ABCDEF" for b in "aeiou"], 10)}
    table |= {"year": np.tile(np.arange(2000, 2010), 30)}
    table |= {name: rng.normal(np.repeat(rng.normal(0, 3, 30), 10)) for name in "ab"}
    assert checks(table, 3)["repeated"] == ["unit", "year"]
    assert "repeated" not in checks(table, 3, per="unit")


def test_sound_tables_seldom_raise_a_check():
    n_raised = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        k, d = rng.integers(3, 6), rng.integers(4, 9)
        groups = rng.choice(k, N)
        values = rng.normal(rng.normal(0, 2, (k, d))[groups])
        values[rng.random(values.shape) < 0.05] = np.nan
        table = pl.DataFrame(values, [f"m{j}" for j in range(d)]).with_columns(
            customer_id=rng.permutation(N) + 1000,
            store_id=rng.integers(100, 130, N),
            region=rng.choice(list("NESW"), N),
            churn=np.where(rng.random(N) < groups / k, "Yes", "No"),
        )
        n_raised += bool(checks(table, int(k)))
    assert n_raised <= 2
