"""The columns that name rows, and that pair them with an earlier table's."""

import json

import numpy as np
import pytest

from metaseed.cli import main


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [("price", "<b>{}</b>", None), ("customer id", "C{}", "customer id")],
)
def test_amounts_that_were_not_read_identify_no_row(tmp_path, header, cell, expected):
    rng = np.random.default_rng(0)
    rows = zip(100 + rng.permutation(900)[:60], rng.normal(size=(60, 2)), strict=True)
    lines = [f"{cell.format(number)},{x:.3f},{y:.3f}" for number, (x, y) in rows]
    (tmp_path / "in.csv").write_text("\n".join([f"{header},x,y", *lines]))
    main(["cluster", str(tmp_path / "in.csv"), "-k", "2", "--out", str(tmp_path / "out")])
    model = json.loads((tmp_path / "out/model.json").read_text("utf-8"))
    assert model.get("id_column") == expected
