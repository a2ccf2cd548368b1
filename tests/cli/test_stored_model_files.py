"""Model files of every released version open, and label new tables as they did."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stored_model_files import predictions, run

from metaseed.methods import METHODS
from metaseed.tables import TableModel

FOLDER = Path(__file__).with_name("model_files")
STORED = {
    f"{path.parent.name}/{entry['kind']}": entry
    for path in sorted(FOLDER.glob("*/answers.jsonl"))
    for entry in map(json.loads, path.read_text().splitlines())
}


def files(name):
    """The model file, and the table to label."""
    return FOLDER / f"{name}.json", (FOLDER / name).with_name(STORED[name]["table"])


def assert_same_answers(found, expected):
    """Outliers may change cluster: those releases assigned them by rules of their own."""
    assert found.keys() >= expected.keys()
    inliers = ~np.array(expected["outlier"], bool)
    for column, values in expected.items():
        if column.startswith("cluster"):
            assert (np.array(found[column]) == values)[inliers].all(), column
        else:
            assert found[column] == pytest.approx(values, rel=1e-3), column


@pytest.mark.parametrize("name", STORED)
def test_it_labels_a_table_as_it_did_also_when_saved_again(name, tmp_path):
    model, table = files(name)
    TableModel.load(model, METHODS).save(tmp_path / "again.json")
    for path in model, tmp_path / "again.json":
        found = predictions(path, table, tmp_path / f"{path.stem}.csv")
        assert_same_answers(found, STORED[name]["columns"])


@pytest.mark.parametrize("name", [name for name in STORED if "method" not in name])
def test_a_refit_keeps_its_numbers_and_names(name, tmp_path):
    model, table = files(name)
    run("cluster", table, "--from", model, "--out", tmp_path / "next")
    refitted = pd.read_csv(tmp_path / "next/clusters.csv", keep_default_na=False)
    for column, values in STORED[name]["columns"].items():
        if column.startswith("cluster"):
            assert (refitted[column] == values).mean() >= 0.8, column
