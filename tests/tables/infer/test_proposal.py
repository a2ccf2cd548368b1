"""Like columns are typed together, and a name alone decides little."""

import numpy as np
import polars as pl
import pyreadstat
import pytest
from sklearn.metrics import adjusted_rand_score

from metaseed.tables import TableModel, cluster_table, prepare_table

RNG = np.random.default_rng(0)
GROUPS = RNG.choice(3, 300)
TICKS = RNG.random((300, 9)) < np.where(np.arange(9) % 3 == GROUPS[:, None], 0.95, 0.05)
SHOPS = np.array(["Market", "Web shop", "Farm", "App", "Kiosk", "Mall", "Outlet", "Van", "Co-op"])
RATINGS = {
    f"Q{j}": RNG.normal(1.5 + 1.5 * ((GROUPS + j) % 3), 0.7).round().clip(1, 5) for j in range(5)
}
AMOUNT = RNG.normal(size=300)


def lines(table, **options):
    return {row["column"]: row for row in cluster_table(table, 2, **options).dictionary.to_dicts()}


@pytest.mark.parametrize("form", ["numbers", ", ", ";", "list"])
def test_ticked_boxes_are_a_yes_or_no_each(form, tmp_path):
    if form == "numbers":
        table = {
            f"Box {x}": np.where(TICKS[:, j], j + 1, np.nan) for j, x in enumerate("ABCDEFGHI")
        }
        table = pl.DataFrame(table, nan_to_null=True)
    else:
        chosen = [SHOPS[row].tolist() for row in TICKS]
        table = pl.DataFrame(
            {"Shops": chosen if form == "list" else [form.join(x) for x in chosen]}
        )
    result = cluster_table(table, 3)
    assert adjusted_rand_score(GROUPS, result.labels) > 0.9
    result.model.save(tmp_path / "model.json")
    assert (TableModel.load(tmp_path).predict(table).labels == result.labels).all()


@pytest.mark.parametrize(
    "cells",
    [
        [f"{a}, {b}" for a in ("Ng", "Roy", "Day", "Orr", "Fox") for b in ("Al", "Bo", "Cy", "Di")],
        ["$0 - $24,999", "$25,000 - $49,999", "$50,000 - $99,999", "$100,000+"],
        ["Yes, often", "Yes, at times", "No, never", "No"],
    ],
)
def test_a_comma_alone_makes_no_boxes(cells):
    assert lines({"x": np.resize(cells, 300), "amount": AMOUNT})["x"]["type"] == "category"


def test_na_is_missing_among_answers_and_a_value_among_codes():
    values = {"works": ["Yes", "No", "NA"], "region": ["EU", "NA", "APAC"]}
    values |= {"job": ["Nurse", "Cook", "NA", "Clerk"], "plan": ["None", "Basic", "Pro"]}
    table = {name: np.resize(cells, 300) for name, cells in values.items()} | {"amount": AMOUNT}
    assert [lines(table)[name]["missing"] for name in values] == ["NA", "", "NA", ""]
    assert cluster_table(table, 2, add=["works"]).summary()["missing_cells"] == {"works": 100}
    assert lines({"job": table["job"], "amount": AMOUNT})["job"]["missing"] == ""


def test_a_battery_has_one_scale_however_many_do_not_know():
    scale = ["Very unfavorably", "Somewhat unfavorably", "Somewhat favorably", "Very favorably"]
    table = {
        f"Q{j}": np.where(np.arange(300) < 3 + 40 * j, other, RNG.choice(scale, 300))
        for other in ["Who is that?"]
        for j in range(4)
    }
    with pytest.warns(UserWarning, match="'Who is that\\?' .* is not a known rating"):
        found = lines(table).values()
    assert {(x["role"], x["type"], x["values"]) for x in found} == {
        ("input", "rating", "|".join(scale))
    }


def test_a_question_on_the_scale_is_a_rating_whatever_its_name():
    assert lines(RATINGS | {"Country": RATINGS["Q0"][::-1]})["Country"]["role"] == "input"


def test_a_surveys_weight_and_id_are_no_inputs():
    table = RATINGS | {
        "RESPID": RNG.choice(9**6, 300, False),
        "weight": 0.4 + 0.6 * GROUPS + AMOUNT / 50,
    }
    with pytest.warns(UserWarning, match="--weight weight"):
        assert prepare_table(table)[1] == {"RESPID": "identifier", "weight": "survey weight"}
    assert not prepare_table({"weight": 70 + 9 * AMOUNT, "height": 170 + AMOUNT[::-1]})[1]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("sex", RNG.poisson(RNG.exponential(4, 300))),
        ("Births", RNG.integers(1850, 2020, 300)),
        ("HR", RNG.integers(0, 24, 300)),
    ],
)
def test_counts_with_a_telling_name_are_numbers(name, cells):
    matrix, _ = prepare_table({name: cells, "amount": AMOUNT}, scale="none")
    np.testing.assert_array_equal(matrix[:, 0], cells)


@pytest.mark.parametrize("subject", ["ratings", "place"])
def test_a_measurement_with_groups_of_its_own_is_an_input_and_an_idle_one_unsure(subject):
    rng = np.random.default_rng(1)
    place = {"lat": rng.normal(50 + GROUPS, 0.1), "lon": rng.normal(GROUPS, 0.1)}
    table = (RATINGS if subject == "ratings" else place) | {
        "Revenue": rng.normal(rng.choice([1000, 5000], 300), 300),
        "Floor area": rng.lognormal(5, 0.5, 300),
    }
    assert prepare_table(table)[1] == {"Floor area": f"unsure: unrelated to the {subject}"}


def test_the_items_of_a_long_question_get_short_labels():
    question = "Please say how much you agree with each of these statements"
    table = {f"{question} [{item}]": RATINGS[f"Q{j}"] for j, item in enumerate(SHOPS[:3])}
    assert [line["label"] for line in lines(table).values()] == SHOPS[:3].tolist()


def test_the_labels_and_missing_codes_of_an_spss_file_fill_the_dictionary(tmp_path):
    grades = {1: "Hate it", 2: "Meh", 3: "So-so", 4: "Like it", 5: "Love it", 8: "Don't know"}
    frame = pl.DataFrame(RATINGS).with_columns(brand=20.0 + GROUPS, area=1.0 + GROUPS)
    frame = frame.with_columns(frame["Q0"].scatter([0, 1, 2], [8, 9, 9]))
    pyreadstat.write_sav(
        frame,
        str(tmp_path / "t.sav"),
        column_labels={"Q0": "Taste"},
        variable_value_labels=dict.fromkeys(RATINGS, grades) | {"area": {1: "N", 2: "S", 3: "W"}},
        variable_measure={"brand": "nominal", "Q1": "nominal"},
        missing_ranges={"Q0": [9]},
    )
    result = cluster_table(tmp_path / "t.sav", 3)
    first, *_, brand, area = result.dictionary.to_dicts()
    assert brand["type"] == "category"
    assert (first["type"], first["label"], first["missing"]) == ("rating", "Taste", "9|8")
    assert (area["type"], area["values"]) == ("category", "1=N|2=S|3=W")
    assert result.summary()["missing_cells"] == {"Q0": 3}
    shown = next(column for column in result.summary()["profiles"] if column["name"] == "area")
    assert [line["level"] for line in shown["lines"]] == ["N", "S", "W"]


def test_a_total_and_a_guess_by_name_are_marked_unsure():
    parts = {name: RNG.normal(10, 2, 300) for name in "abcd"}
    found = lines(parts | {"Points": sum(parts.values()).round(1), "Region": GROUPS + 11})
    unsure = {name: x["role"] for name, x in found.items() if x["reason"].startswith("unsure")}
    assert unsure == {"Points": "input", "Region": "describe"}


def test_a_column_that_cannot_be_read_is_no_obstacle_once_it_is_left_out():
    table = RATINGS | {"Fee": [f"{x:.2f} {'$€'[i % 2]}" for i, x in enumerate(AMOUNT + 9)]}
    with pytest.raises(ValueError, match="mixes the units"):
        prepare_table(table)
    assert list(prepare_table(table, dictionary={"Fee": {"role": "skip"}})[1]) == ["Fee"]


def test_an_answer_that_the_model_lacks_is_told(recwarn):
    cells = [", ".join(SHOPS[row]) for row in TICKS]
    model = cluster_table({"Shops": cells}, 3).model
    model.predict({"Shops": cells})
    assert not recwarn
    with pytest.warns(UserWarning, match="the answer 'Drone' is not one"):
        model.predict({"Shops": [*cells, "Farm, Drone"]})
