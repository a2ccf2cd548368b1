"""Categories, near-copies, places and ages as inputs."""

import datetime

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from metaseed.report.wording import traits
from metaseed.tables import TableModel, cluster_table, prepare_table
from metaseed.tables.prepare.places import find_pairs

GROUPS = np.arange(240) % 3


def survey(yes="Yes", no="No"):
    rng = np.random.default_rng(0)
    items = {
        f"q{j}": np.where((j % 3 == GROUPS) ^ (rng.random(240) < 0.05), yes, no) for j in range(9)
    }
    others = {"age": rng.integers(18, 70, 240), "region": rng.choice(list("NESW"), 240)}
    return pl.DataFrame(items | others | {"Churn": np.where(GROUPS == 0, "Yes", "No")})


def measured(**more):
    rng = np.random.default_rng(0)
    values = np.array([[0, 0], [8, 0], [4, 7]])[GROUPS] + rng.normal(size=(240, 2))
    return pl.DataFrame({"spend": values[:, 0], "visits": values[:, 1], **more})


@pytest.mark.parametrize(("yes", "no"), [("Yes", "No"), (1, 0), (True, False), ("x", "")])
def test_a_survey_is_clustered_on_its_items(yes, no, tmp_path):
    result = cluster_table(survey(yes, no))
    assert adjusted_rand_score(GROUPS, result.labels) > 0.95
    assert list(result.left_out) == ["region", "Churn"]
    result.model.save(tmp_path / "model.json")
    assert (TableModel.load(tmp_path).predict(survey(yes, no)).labels == result.labels).all()


def test_a_yes_or_no_is_one_phrase():
    frame = measured(tasty=np.where(GROUPS == 1, "No", "Yes"))
    summary = cluster_table(frame, 2, columns=["tasty"]).summary()
    assert traits(summary, summary["clusters"][1]) == ["tasty = No (100%; overall 33.3%)"]


@pytest.mark.parametrize("named", [False, True])
def test_idle_categories_do_no_harm(named):
    rng = np.random.default_rng(1)
    frame = measured(**{f"c{j}": rng.choice(list("ab"), 240) for j in range(6)})
    result = cluster_table(frame, 3, columns=frame.columns if named else None)
    assert adjusted_rand_score(GROUPS, result.labels) > 0.98
    assert len(result.left_out) == (0 if named else 6)


def test_a_lone_flag_describes_until_it_is_added():
    frame = measured(paid=np.where(GROUPS == 0, "Yes", "No"))
    assert prepare_table(frame)[1] == {"paid": "category"}
    matrix, left_out = prepare_table(frame, add=["Paid"])
    assert matrix.shape == (240, 4) and not left_out
    with pytest.raises(ValueError, match="both --add and --ignore"):
        prepare_table(frame, add=["paid"], ignore=["paid"])


def test_near_copies_count_as_one_column():
    frame = measured()
    copied = frame.with_columns(upper=pl.col("spend") + 1, cents=(100 * pl.col("spend")).round(1))
    matrix, left_out = prepare_table(copied)
    np.testing.assert_allclose(pdist(matrix), pdist(prepare_table(frame)[0]), atol=1e-3)
    assert not left_out


def test_columns_that_only_share_two_far_groups_are_no_copies():
    values = 100 * (GROUPS[:, None] % 2) + np.random.default_rng(0).normal(size=(240, 2))
    np.testing.assert_allclose(prepare_table(values)[0].std(axis=0), 1)


@pytest.mark.parametrize(
    "towns",
    [
        [(45, 7), (45, 8), (45, 9)],
        [(-17, 180), (-20, 175), (-14, -172)],
        [(89.8, 0), (86, 100), (86, -100)],
        [(52, 0), (-41, 175), (40, -74)],
    ],
    ids=["one latitude", "date line", "pole", "world"],
)
def test_places_are_as_far_apart_as_on_the_globe(towns, tmp_path):
    rng = np.random.default_rng(0)
    degrees = np.array(towns)[GROUPS] + rng.uniform(-0.15, 0.15, (240, 2))
    degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
    kinds = {f"kind {j}": np.array(list("ab"))[np.arange(240) % 2] for j in range(3)}
    frame = pl.DataFrame({"Store LON": degrees[:, 1], **kinds, "Store LAT": degrees[:, 0]})
    result = cluster_table(frame, 3)
    assert adjusted_rand_score(GROUPS, result.labels) == 1 and list(result.left_out) == list(kinds)
    chords = np.sin(haversine_distances(np.radians(degrees))[np.triu_indices(240, 1)] / 2)
    ratios = pdist(result.prepared.matrix) / chords
    assert ratios.max() < 1.02 * ratios.min()
    for cluster in result.summary()["clusters"]:
        town = towns[GROUPS[result.labels == cluster["cluster"]][0]]
        assert np.abs((np.subtract(cluster["means"], town) + 180) % 360 - 180).max() < 0.1
    result.model.save(tmp_path / "model.json")
    again = TableModel.load(tmp_path).predict(frame.rename(str.upper))
    assert (again.labels == result.labels).all()


def test_coordinates_are_paired_by_their_other_words():
    names = ["pickup_lat", "dropoffLat", "dropoffLng", "pickup_lon", "long term", "Latency"]
    assert find_pairs(names) == [("pickup_lat", "pickup_lon"), ("dropoffLat", "dropoffLng")]


def test_a_birth_year_is_an_age():
    born = np.array([1950, 1975, 2000])[GROUPS] + np.random.default_rng(0).integers(4, size=240)
    result = cluster_table(measured(Year_Birth=born, Year=born), 3)
    assert result.left_out == {"Year": "date"}
    ages = datetime.date.today().year - born[(result.labels == 0) & ~result.outliers]
    assert result.summary()["clusters"][0]["means"][2] == pytest.approx(ages.mean())


@pytest.mark.parametrize("is_telling", [True, False])
def test_an_added_embedding_has_a_say_and_drowns_no_column(is_telling):
    rng = np.random.default_rng(0)
    groups = rng.choice(3, 300)
    vectors = rng.normal(is_telling * np.eye(3)[groups].repeat(8, axis=1) * 2 - 0.7, 0.7)
    numbers = rng.normal((not is_telling) * np.array([[0, 0], [7, 0], [3, 6]])[groups])
    table = pl.DataFrame(numbers, ["a", "b"]).with_columns(pl.Series("v", vectors.tolist()))
    assert adjusted_rand_score(groups, cluster_table(table, 3, add=["v"]).labels) > 0.9
