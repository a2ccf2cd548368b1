import json

import numpy as np
import polars as pl
import pytest

from metaseed.tables import read_table
from metaseed.tables.read import json_lines


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(json_lines, "_BATCH_ROWS", 2)


def written(tmp_path, records, encoding="utf-8"):
    lines = (x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in records)
    (tmp_path / "t").write_text("\n".join(lines), encoding)
    return tmp_path / "t"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_become_columns(tmp_path, encoding):
    records = [
        {"id": 2**70, "spend": 1, "home": None, "v": [1, 2]},
        {"spend": 2, "id": 7, "home": {"town": "Köln"}, "v": [3, 4.5]},
        "",
        {"id": "C9", "spend": 1.234, "*": True},
        {"spend": float("nan")},
        {},
    ]
    read = read_table(written(tmp_path, records, encoding))
    assert read.header == ["id", "spend", "v", "home.town", "*"]
    assert read.sample["id"].to_list() == [str(2**70), "7", "C9", None, None]
    assert read.sample["home.town"].to_list() == [None, "Köln", None, None, None]
    assert read.sample["v"][1] == "[3, 4.5]"
    np.testing.assert_array_equal(read.sample_numbers[:, 1], [1, 2, 1.234, np.nan, np.nan])


def test_what_polars_writes_comes_back(tmp_path):
    frame = pl.DataFrame({"x": np.random.default_rng(0).random(9), "n": range(9), "ok": [True] * 9})
    frame.write_ndjson(tmp_path / "t")
    assert read_table(tmp_path / "t").sample.equals(frame)


@pytest.mark.parametrize("line", ['{"a": ', "[1]", "7", "[" * 100_000], ids=range(4))
def test_a_broken_line_is_named(tmp_path, line):
    with pytest.raises(ValueError, match=r"Line 4 of .* not one whole JSON object"):
        read_table(written(tmp_path, [{"a": 1}, "", {"a": 2}, line]))


def test_too_many_cells_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_CELLS", 50)
    with pytest.raises(ValueError, match="limit of 50 cells"):
        read_table(written(tmp_path, [{f"k{i}": 1} for i in range(10)]))
