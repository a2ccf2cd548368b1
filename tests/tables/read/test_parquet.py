"""Parquet that would crash or mislead: bad text, far times, and tables with deleted rows."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metaseed.tables import cluster_table, read_table

X = np.repeat([0.5, 10.5], 30) + np.random.default_rng(0).random(60)


@pytest.mark.parametrize("form", ["plain", "dictionary", "list"])
def test_text_that_is_not_utf_8_is_refused_with_its_column(tmp_path, form):
    towns = pa.array(["Café".encode("latin-1")] * 60, pa.binary()).view(pa.string())
    towns = {
        "plain": towns,
        "dictionary": towns.dictionary_encode(),
        "list": pa.ListArray.from_arrays(list(range(61)), towns),
    }[form]
    pq.write_table(table := pa.table({"x": X, "town": towns}), tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=r"Column 'town' .* not UTF-8"):
        read_table(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="UTF8"):
        cluster_table(table, 2)


@pytest.mark.parametrize("named", ["", "data", "data/year=2024"])
@pytest.mark.parametrize("marker", ["metadata/v1.metadata.json", "_delta_log/0.json", ".hoodie/x"])
def test_a_table_that_keeps_deleted_rows_is_refused(tmp_path, marker, named):
    for path in (tmp_path / marker, tmp_path / "data/year=2024/0.parquet"):
        path.parent.mkdir(parents=True)
        pq.write_table(pa.table({"x": X}), path)
    with pytest.raises(ValueError, match="deleted rows"):
        read_table(tmp_path / named)


def test_parts_in_different_units_keep_their_times(tmp_path):
    times = {"ns": datetime.datetime(2024, 5, 1, 0, 0, 0, 7), "us": datetime.datetime(9999, 12, 31)}
    for unit, time in (times | {"ms": 2**63 - 1}).items():
        pq.write_table(pa.table({"t": pa.array([time], pa.timestamp(unit))}), tmp_path / unit)
    assert read_table(tmp_path).sample["t"].to_list() == [None, *times.values()]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("ns"), pa.timestamp("us", "+05:30")])
def test_infinite_times_are_missing(tmp_path, kind, is_used):
    limit = 2 ** (kind.bit_width - 1) - 1
    times = pa.array([limit, -limit, *range(0, 58_000, 1_000)], kind)
    pq.write_table(pa.table({"x": X, "t": times}), tmp_path / "t.parquet")
    result = cluster_table(tmp_path / "t.parquet", 2, add=["t"] * is_used, optimizer=None)
    assert result.to_frame()["t"].is_null().arg_true().to_list() == [0, 1]
    assert result.summary()["missing_cells"] == ({"t": 2} if is_used else {})
    result.write_csv(tmp_path / "out.csv")
