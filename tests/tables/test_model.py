import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from customers import GROUPS, HEADER, customers, respelled

from metaseed.tables import TableModel, cluster_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VERSION_1, VERSION_2 = (Path(__file__).with_name(f"model-v{n}.json") for n in (1, 2))
ROWS = customers()


def frame(rows):
    return pl.DataFrame(rows, HEADER, orient="row")


@pytest.fixture(scope="module")
def model():
    return cluster_table(frame(ROWS), 3).model


@pytest.mark.parametrize("keep_outliers", [False, True])
def test_a_saved_model_gives_fitted_rows_their_fitted_results(tmp_path, keep_outliers):
    rows = customers()
    rows[3][-1], rows[8][-2] = "", "400"
    fitted = cluster_table(frame(rows), 4, columns=HEADER[3:], keep_outliers=keep_outliers)
    fitted.model.save(tmp_path / "model.json")
    again = TableModel.load(tmp_path / "model.json").predict(frame(rows))
    assert again.to_frame().equals(fitted.to_frame())
    assert fitted.outliers[8] != keep_outliers


def test_a_version_1_file_still_predicts():
    """The fixture is never regenerated: it stands for the files that users already have."""
    rows = customers(seed=1)
    rows[0][-1], rows[1][-2] = "n/a", "400"
    new = TableModel.load(VERSION_1).predict(frame(rows))
    assert np.delete(new.labels, 1).tolist() == np.delete(GROUPS, 1).tolist()
    assert new.outliers[1] and new.outliers.sum() < 4


def test_a_version_1_file_keeps_its_results_when_saved_again(tmp_path):
    first = TableModel.load(VERSION_1)
    first.save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["version"] == 3
    second, rows = TableModel.load(tmp_path / "model.json"), frame(customers(seed=1))
    assert second.predict(rows).to_frame().equals(first.predict(rows).to_frame())
    stored = json.loads(VERSION_1.read_text())
    for column, entry in zip(second.preparation.columns, stored["columns"], strict=True):
        assert vars(column).items() >= entry.items()


def test_a_version_2_file_still_predicts():
    rows = respelled(customers(seed=1), spend=lambda x: f"{x} pts")
    new = frame(rows).with_columns(v=pl.concat_list(pl.col("visits", "returns").cast(float)))
    assert TableModel.load(VERSION_2).predict(new).labels.tolist() == GROUPS.tolist()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"center": ', f'"center": {10**30}, "scale": ', "'center' is missing or damaged"),
        ('"center": ', '"shrinkage": 2, "center": ', "'shrinkage' is unknown.*update metaseed"),
        ('"dtype": ', '"steps": [], "dtype": ', "'steps' is unknown.*update metaseed"),
        ('"length": 2', '"length": 1', "'length'"),
    ],
    ids=["huge", "column key", "key", "length"],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, old, new, message):
    (tmp_path / "model.json").write_text(VERSION_2.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        TableModel.load(tmp_path / "model.json")


def test_columns_are_matched_by_name(model):
    new = frame(customers(seed=2))[:, ::-1].rename(str.upper).with_columns(extra=pl.lit(1))
    assert model.predict(new).labels.tolist() == GROUPS.tolist()
    assert model.predict(new[4:5]).labels.tolist() == [1]
    with pytest.raises(ValueError, match="lacks the column 'visits'"):
        model.predict(new.drop("VISITS"))


@pytest.mark.parametrize(
    ("change", "n_rows", "message"),
    [
        ({"spend": lambda x: f"{float(x) * 100:.0f}"}, 60, "'spend' may have changed its unit"),
        ({"spend": lambda x: f"{float(x) * 100:.0f}"}, 2, "'spend' may have changed its unit"),
        ({"spend": lambda x: f"{float(x) / 1000}"}, 3, "'spend' may have changed its unit"),
        ({"visits": lambda x: f"{int(x) + 10}"}, 60, "'visits' has drifted"),
        ({"returns": lambda x: ""}, 60, "'returns' has no value in 100%"),
    ],
)
def test_a_changed_column_is_named(model, change, n_rows, message):
    with pytest.warns(UserWarning, match=message) as told:
        model.predict(frame(respelled(customers(seed=3), **change)[:n_rows]))
    assert len(told) == 1


def test_fresh_rows_of_the_same_kind_raise_no_alarm(model):
    for seed in range(10, 30):
        assert model.predict(frame(customers(seed))).labels.tolist() == GROUPS.tolist()


def test_any_damaged_part_is_refused_on_loading(tmp_path):
    path, text = tmp_path / "model.json", VERSION_1.read_text()
    sound = json.loads(text)
    places = [(sound, key) for key in sound] + [
        (sound["columns"][0], k) for k in sound["columns"][0]
    ]
    for holder, key in places:
        kept = holder[key]
        for damage in (None, {}, [[]], float("nan")):
            holder[key] = damage
            path.write_text(json.dumps(sound))
            with pytest.raises(ValueError, match=r"model\.json is not a"):
                TableModel.load(path)
        holder[key] = kept
    for damaged, message in [
        (text[:500], "cut off"),
        (text.replace('"version": 1', '"version": 4'), "version 4 model, newer"),
    ]:
        path.write_text(damaged)
        with pytest.raises(ValueError, match=message):
            TableModel.load(path)
