"""How many segments there are, how they are numbered, and what is said about them."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans
from metaseed.report.segments import write_report
from metaseed.report.wording import outliers_in_common, why_this_k
from metaseed.tables import cluster_table
from metaseed.tables.read import table

RNG = np.random.default_rng(0)
CLOUD = RNG.normal(size=(400, 2)) * [1, 0.35] @ [[1, 1], [-1, 1]]
GROUPS = RNG.choice(3, 450, p=[0.2, 0.5, 0.3])
CUSTOMERS = pl.DataFrame(
    {
        "name": [f"Firm number {i}" for i in range(450)],
        "spend": RNG.normal(np.array([100, 400, 700])[GROUPS], 45),
        "visits": RNG.normal(np.array([20, 10, 20])[GROUPS], 2),
        "Churn": np.where(RNG.random(450) < np.array([0.6, 0.1, 0.3])[GROUPS], "Yes", "No"),
        "score": RNG.normal(50 + GROUPS, 10),
    }
)


@pytest.fixture(scope="module")
def customers():
    return cluster_table(CUSTOMERS, ignore=["score"])


@pytest.fixture(scope="module")
def cloud():
    return cluster_table(CLOUD)


def test_a_cloud_gets_its_finest_stable_slices_and_is_called_one(cloud):
    summary = cloud.summary()
    assert KMeans("auto").fit(CLOUD).n_clusters_ == 1
    assert cloud.n_clusters > 1 and not cloud.k_selection.separated
    assert "slices of one cloud" in why_this_k(summary)
    weakest = {x["k"]: min(c["stability"] for c in x["clusters"]) for x in summary["levels"]}
    assert list(weakest) == list(range(2, 9))
    assert cloud.n_clusters == max(k for k, value in weakest.items() if value >= 0.75)
    assert weakest[cloud.n_clusters] == min(summary["stability"])


def test_loose_slices_are_given_as_such_where_none_is_stable():
    summary = cluster_table(np.random.default_rng(0).normal(size=(300, 3))).summary()
    assert summary["k"] > 1 and 0.6 <= min(summary["stability"]) < 0.75
    assert "not stable" in why_this_k(summary)


def test_rows_stay_one_cluster_where_nothing_is_stable():
    summary = cluster_table(np.random.default_rng(0).normal(size=(150, 30))).summary()
    assert summary["k"] == 1 and "they stay one cluster. Pass -k" in why_this_k(summary)


@pytest.mark.filterwarnings("ignore:The best k")
def test_a_range_is_kept_to():
    assert cluster_table(CUSTOMERS, range(2, 6), ignore=["score"]).n_clusters == 3
    result = cluster_table(np.random.default_rng(0).normal(size=(150, 30)), range(5, 7))
    assert result.n_clusters in (5, 6) and "not stable" in why_this_k(result.summary())


def test_clusters_are_numbered_by_size_in_any_order_of_the_rows(cloud, customers):
    order = np.random.default_rng(1).permutation(400)
    assert (cluster_table(CLOUD[order]).labels == cloud.labels[order]).all()
    assert (customers.labels == np.array([2, 0, 1])[GROUPS]).mean() > 0.99
    assert (customers.estimator.predict(customers.prepared.matrix) == customers.labels).all()


def test_each_segment_takes_its_rows_from_the_level_above(customers):
    coarse, fine = customers.summary()["levels"][:2]
    sources = np.array([segment["sources"] for segment in fine["clusters"]])
    shares = [segment["share"] for segment in coarse["clusters"]]
    np.testing.assert_allclose(sources.sum(axis=0), shares, atol=1e-3)
    np.testing.assert_allclose(sources.sum(axis=1), customers.sizes / 450, atol=0.01)


@pytest.mark.parametrize("n_sampled", [20_000, 100])
def test_every_column_describes_the_clusters(monkeypatch, n_sampled):
    monkeypatch.setattr(table, "SAMPLE_ROWS", n_sampled)
    frame = CUSTOMERS.clone()
    frame[7, "spend"] = 1e6
    result = cluster_table(frame, 3, ignore=["score"])
    rows, summary = result.to_frame().to_pandas(), result.summary()
    profiles = {column["name"]: column for column in summary["profiles"]}
    assert list(profiles) == ["spend", "visits", "Churn", "score"]
    churn = (rows.Churn == "Yes").groupby(rows.cluster).mean()
    assert profiles["Churn"]["lines"][1]["values"] == pytest.approx(churn.tolist())
    for name in ("spend", "score"):
        (line,), usual = profiles[name]["lines"], rows[~rows.outlier].groupby("cluster")[name]
        assert line["values"] == pytest.approx(usual.mean().tolist())
        assert line["spreads"][:3] == pytest.approx(usual.std(ddof=0).tolist())
    assert summary["worst_outliers"][0]["name"] == "Firm number 7"


def test_a_rule_is_right_as_often_as_it_says(cloud):
    for cluster in cloud.summary()["clusters"]:
        rule, meets = cluster["rule"], np.ones(400, bool)
        for condition in rule["conditions"]:
            cells = CLOUD[:, int(condition["name"][1]) - 1]
            meets &= cells > condition.get("above", -np.inf)
            meets &= cells <= condition.get("at_most", np.inf)
        is_member = cloud.labels == cluster["cluster"]
        assert rule["precision"] == pytest.approx(is_member[meets].mean())
        assert rule["recall"] == pytest.approx(meets[is_member].mean())
        assert min(rule["precision"], rule["recall"]) > 0.7


def test_members_are_named_from_the_most_typical(customers):
    distances = customers.estimator.transform(customers.prepared.matrix)
    for c, cluster in enumerate(customers.summary()["clusters"]):
        own = CUSTOMERS["name"].filter(customers.labels == c)
        assert {row["name"] for row in cluster["members"]} == set(own)
        assert cluster["typical"][0]["name"] == f"Firm number {distances[:, c].argmin()}"


def test_high_and_low_agree_with_the_means_beside_them():
    rng = np.random.default_rng(0)
    tiers = np.repeat([300, 2_000, 12_000, 90_000], 60)
    summary = cluster_table({"gdp": tiers * rng.lognormal(0, 0.2, 240)}, 4).summary()
    assert summary["columns_used"][0]["log_scale"]
    told = sorted((t["value"], t["side"]) for c in summary["clusters"] for t in c["traits"])
    assert [side for _, side in told] == [-1, -1, 0, 1]  # the third tier is below the mean


def test_many_outliers_get_their_reason():
    rng = np.random.default_rng(0)
    sessions, seconds = rng.normal(50, 8, 600).round(), rng.normal(60, 5, 600)
    sessions[:15], seconds[:15] = 1, rng.uniform(150, 2_000, 15)
    summary = cluster_table({"sessions": sessions, "seconds": seconds}, 1).summary()
    assert "farthest out in seconds" in outliers_in_common(summary)
    assert summary["outliers_in_common"]["rule"]["recall"] > 0.9


@pytest.mark.parametrize("name", ["cloud", "customers"])
def test_the_chart_shows_what_decided(request, name, tmp_path):
    result = request.getfixturevalue(name)
    write_report(result, tmp_path / "r.html")
    chart = (tmp_path / "r.html").read_text("utf-8").split("chart decision")[1].split("</svg>")[0]
    points = [part.split("</title>")[0].split(": ") for part in chart.split("<title>k = ")[1:]]
    values = {int(k): float(value) for k, value in points}
    bar = 0.75 if name == "cloud" else max(values.values())
    assert max(k for k in values if values[k] >= bar) == result.n_clusters
    assert ">0.5</text>" in chart


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["yes-no-survey", "towns-on-one-latitude", "across-the-date-line"])
def test_the_shared_faults_give_their_groups(faults_folder, name):
    groups = json.loads((faults_folder / "_expected.json").read_text("utf-8"))[f"{name}.csv"]
    labels = cluster_table(faults_folder / f"{name}.csv").labels
    assert adjusted_rand_score(list(groups["groups"]), labels) > 0.9
