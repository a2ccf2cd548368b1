"""Size limits and weights, through the command."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from metaseed.cli import main
from metaseed.tables import cluster_table

POINTS = make_blobs([150, 60, 30], centers=[[20, 20], [32, 20], [20, 32]], random_state=0)[0]
DEMAND = np.random.default_rng(0).integers(1, 30, len(POINTS))


def save(name, demand=DEMAND, rows=slice(None)):
    lines = [f"{x:.4f},{y:.4f},{w}" for (x, y), w in zip(POINTS, demand, strict=True)][rows]
    Path(name).write_text("\n".join(["east,north,Demand", *lines]), encoding="utf-8")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("in.csv")

    def command(line, status=0):
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    return command


def labels(path="in-clusters/clusters.csv"):
    with Path(path).open(encoding="utf-8-sig") as file:
        return np.array([int(row["cluster"]) for row in csv.DictReader(file)])


def test_the_report_shows_loads_and_cost_and_the_model_repeats_the_labels(run):
    line = "cluster in.csv -k 3 --ignore demand --keep-outliers"
    free = json.loads(run(f"{line} --json").out)
    summary = json.loads(run(f"{line} --equal-sizes --json").out)
    assert free["limits"] is None
    assert list(np.bincount(labels())) == summary["limits"]["loads"] == [80] * 3
    assert summary["limits"]["cost"] == pytest.approx(summary["sse"] / free["sse"] - 1)
    page = Path("in-clusters/report.html").read_text(encoding="utf-8")
    assert f"The limits raise the SSE by {summary['limits']['cost']:.2%}" in page
    assert "--equal-sizes" in page
    run("predict in-clusters in.csv --out again.csv")
    assert np.array_equal(labels("again.csv"), labels())


def test_limits_on_a_weight_hold_and_outlive_a_refit(run):
    said = run("cluster in.csv -k 4 --weight demand --size-min 800 --size-max 1000").out
    loads = np.bincount(labels(), DEMAND)
    assert 800 <= loads.min() <= loads.max() <= 1000
    assert "Demand (the rows' weight)" in said
    assert all(f"{load:,.0f}" in said for load in loads)
    save("later.csv", DEMAND[::-1])
    run("cluster later.csv --from in-clusters")
    loads = np.bincount(labels("later-clusters/clusters.csv"), DEMAND[::-1])
    assert 800 <= loads.min() <= loads.max() <= 1000


@pytest.mark.parametrize(("limit", "k"), [("200", 3), ("25", 10)])
def test_an_open_k_suits_the_rows_unless_the_limits_need_more(run, limit, k):
    run(f"cluster in.csv --ignore demand --size-max {limit}")
    assert len(np.bincount(labels())) == k
    assert np.bincount(labels()).max() <= int(limit)


def test_limits_for_each_cluster_keep_their_numbers():
    result = cluster_table(POINTS, 3, size_max=[30, None, 60])
    assert result.summary()["limits"]["loads"] == [30, 150, 60]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("-k 2 --size-max 80", 1, "2 clusters of at most 80 hold 160 rows, not 240."),
        ("-k 2-3 --size-max 70", 1, "3 clusters of at most 70 hold 210 rows, not 240."),
        ("--size-max 1.000", 2, "a whole number of rows"),
        ("--size-min 9 --size-max 8", 2, "--size-min 9 is above --size-max 8."),
        ("-k 3 --equal-sizes --method gfpa", 2, "--equal-sizes does not apply"),
        ("-k 3 --weight demnad", 1, "no column 'demnad' for --weight"),
    ],
)
def test_what_cannot_be_done_is_refused_in_one_sentence(run, options, status, message):
    said = run(f"cluster in.csv {options}", status).err
    assert message in said
    assert said.count("\n") == 1
    assert not Path("in-clusters/clusters.csv").exists()


@pytest.mark.parametrize("cell", ["", "-3", "many"])
def test_a_row_without_a_weight_is_named(run, cell):
    save("in.csv", [*DEMAND[:5], cell, *DEMAND[6:]])
    assert "line 7 of in.csv" in run("cluster in.csv -k 3 --weight demand", 1).err
