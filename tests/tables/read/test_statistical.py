import numpy as np
import pandas as pd
import pyreadstat
import pytest

from metaseed.tables import read_table
from metaseed.tables.read import statistical
from metaseed.tables.read.table import ColumnMetadata

FRAME = pd.DataFrame(
    {
        "often": np.resize([1.0, 2, 3, 9, np.nan], 40),
        "income": np.r_[-8, -1, np.random.default_rng(0).uniform(10, 90, 38)],
        "town": ["York", "Bath", "none", "Ely"] * 10,
    }
)
LABELS = {
    "column_labels": {"often": "How often?"},
    "variable_value_labels": {"often": {9: "Refused", 1: "Never", 2: "Rarely", 3: "Often"}},
}
WRITERS = {
    "sav": lambda path: pyreadstat.write_sav(FRAME, path, **LABELS),
    "zsav": lambda path: pyreadstat.write_sav(FRAME, path, compress=True, **LABELS),
    "dta": lambda path: pyreadstat.write_dta(FRAME, path, **LABELS),
    "old dta": lambda path: pyreadstat.write_dta(FRAME, path, version=10, **LABELS),
    "xpt": lambda path: pyreadstat.write_xport(FRAME, path, column_labels=LABELS["column_labels"]),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_codes_stay_and_labels_come_along(tmp_path, kind):
    WRITERS[kind](str(tmp_path / "t"))
    read = read_table(tmp_path / "t")
    assert read.sample["often"].cast(str).to_list()[:5] == ["1", "2", "3", "9", None]
    np.testing.assert_allclose(read.sample["income"], FRAME.income, rtol=1e-14)
    assert read.sample["town"].to_list() == FRAME.town.tolist()
    values = [("1", "Never"), ("2", "Rarely"), ("3", "Often"), ("9", "Refused")] * (kind != "xpt")
    assert read.metadata["often"].label == "How often?"
    assert list(read.metadata["often"].values.items()) == values


def test_spss_declares_missing_codes_and_ranges(tmp_path):
    missing = {"often": [9], "income": [{"lo": -9, "hi": -1}], "town": ["none"]}
    options = {"missing_ranges": missing, "variable_measure": {"often": "ordinal"}}
    pyreadstat.write_sav(FRAME, str(tmp_path / "t"), **LABELS, **options)
    assert read_table(tmp_path / "t").metadata == {
        "often": ColumnMetadata(
            "How often?", {"1": "Never", "2": "Rarely", "3": "Often"}, ["9"], "ordinal"
        ),
        "income": ColumnMetadata(missing=["-8", "-1"]),
        "town": ColumnMetadata(missing=["none"]),
    }


def test_statas_lettered_codes_are_missing(tmp_path):
    frame = pd.DataFrame({"x": [1, "a", 2]})
    labels = {"x": {1: "Yes", 2: "No", "a": "Refused"}}
    pyreadstat.write_dta(
        frame, str(tmp_path / "t"), missing_user_values={"x": ["a"]}, variable_value_labels=labels
    )
    read = read_table(tmp_path / "t")
    assert read.sample["x"].to_list() == [1, None, 2]
    assert read.metadata["x"].values == {"1": "Yes", "2": "No"}


@pytest.mark.parametrize("kind", WRITERS)
def test_files_that_are_cut_off_or_too_large_are_refused(tmp_path, monkeypatch, kind):
    WRITERS[kind](str(path := tmp_path / "t"))
    monkeypatch.setattr(statistical, "MAX_CELLS", 119)
    with pytest.raises(ValueError, match="limit of 119 cells"):
        read_table(path)
    monkeypatch.undo()
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match="cut off"):
        read_table(path)
