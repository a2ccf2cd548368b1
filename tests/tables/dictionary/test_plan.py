"""What a dictionary declares is what the fit uses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from metaseed.tables import TableModel, cluster_table, prepare_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SIZES = ["Small", "Regular", "Jumbo"]
SHOPS = ["Market", "Web shop", "Farm", "Kiosk"]
AGREE = ["Disagree", "Neutral", "Agree"]


def table(rng, n=120):
    """Three groups, in a random choice of columns of every type."""
    groups = rng.choice(3, n)

    def noisy(n_values):
        return np.where(rng.random(n) < 0.8, groups % n_values, rng.choice(n_values, n))

    ticks = rng.random((n, 4)) < np.array([[9, 9, 1, 1], [1, 9, 9, 1], [1, 1, 5, 9]])[groups] / 10
    columns = {
        "id": 1000 + np.arange(n),
        "age": np.where(rng.random(n) < 0.1, -1, rng.integers(20, 40, n) + 15 * groups),
        "visits": rng.poisson(3 + 6 * groups),
        "zone": noisy(3) + 1,
        "size": np.array(SIZES)[noisy(3)],
        "member": np.array(["Yes", "No", "NA"])[noisy(3)],
        "a|b=c": np.array(["x|y", "k=1", "-z"])[noisy(3)],
        "shops": [", ".join(np.array(SHOPS)[row]) for row in ticks],
        "joined": [f"2024-{1 + 3 * g:02}-{rng.integers(1, 28):02}" for g in groups],
        "lat": rng.normal(45 + groups, 0.2),
        "lon": rng.normal(7 - groups, 0.2),
        **{f"q{j}": np.array(AGREE)[noisy(3)] for j in range(3)},
        **{f"r{j}": np.clip(2 * noisy(3) + rng.integers(0, 3, n), 1, 5) for j in range(3)},
    }
    kept = {name: cells for name, cells in columns.items() if rng.random() < 0.7}
    return pl.DataFrame({"spend": rng.normal(100 + 50 * groups, 9), **kept})


def declare(name, cells, rng):
    """A random entry for a column, and the features that plain numpy makes of it as an input."""
    values = cells.to_numpy()
    if name == "shops":
        options = list(rng.permutation(SHOPS)[:3])
        ticks = [[x in cell.split(", ") for x in options for _ in "ny"] for cell in values]
        return {"type": "boxes", "values": options}, np.array(ticks) == [False, True] * 3
    if name == "joined":
        days = values.astype("datetime64[D]").astype(float)
        return {"type": "date", "min": "2024-01-10"}, np.where(days < 19732, np.nan, days)[:, None]
    levels = [x.item() if hasattr(x, "item") else x for x in rng.permutation(np.unique(values))]
    if len(levels) > 5 or (cells.dtype.is_numeric() and rng.random() < 0.4):
        low, high = np.quantile(values, [0.05, 0.95]).tolist()
        code = values[0].item()
        valid = (values >= low) & (values <= high) & (values != code)
        entry = {"type": "number", "min": low, "max": high, "missing": [code]}
        return entry, np.where(valid, values, np.nan)[:, None]
    dropped = levels.pop()
    known = np.where(values == dropped, np.nan, 1)[:, None]
    indicators = values[:, None] == np.array(levels)
    if cells.dtype == pl.String and rng.random() < 0.5:
        grades = indicators @ np.arange(1, len(levels) + 1)
        return {"type": "rating", "values": levels, "missing": [dropped]}, known * grades[:, None]
    labels = {level: f"label {i}" for i, level in enumerate(levels)}
    return {"type": "category", "values": labels, "missing": [dropped]}, known * indicators


@pytest.mark.parametrize("seed", range(12))
def test_whatever_is_declared_is_what_the_fit_uses(seed, tmp_path):
    rng = np.random.default_rng(seed)
    frame = table(rng)
    dictionary, features = {"spend": {"role": "input"}}, [frame["spend"].to_numpy()[:, None]]
    for cells in frame.get_columns()[1:]:
        entry, own = declare(cells.name, cells, rng)
        role = rng.choice(["input", "describe", "skip"], p=[0.5, 0.3, 0.2])
        dictionary[cells.name] = entry | {"role": role, "label": f"The {cells.name}"}
        features += [own] * (role == "input")
    result = cluster_table(frame, 3, dictionary=dictionary, scale="none")
    np.testing.assert_array_equal(result.prepared.matrix, np.hstack(features))
    shown = {column["label"].split(":")[0] for column in result.summary()["profiles"]}
    assert shown == {e.get("label", x) for x, e in dictionary.items() if e["role"] != "skip"}
    result.model.save(tmp_path / "model.json")
    again = TableModel.load(tmp_path).predict(frame)
    np.testing.assert_array_equal(again.prepared.matrix, result.prepared.matrix)


@pytest.mark.parametrize("seed", range(12))
def test_an_unedited_dictionary_changes_nothing(seed, tmp_path):
    rng = np.random.default_rng(seed)
    frame = table(rng)
    options = [{}, {"add": frame.columns[-2:]}, {"columns": frame.columns[::2]}][seed % 3]
    first = cluster_table(frame, 3, **options)
    assert first.dictionary["column"].to_list() == frame.columns
    first.write_dictionary(tmp_path / "columns.csv")
    for dictionary in tmp_path / "columns.csv", first.dictionary.to_pandas():
        second = cluster_table(frame, 3, dictionary=dictionary)
        np.testing.assert_array_equal(second.prepared.matrix, first.prepared.matrix)
        assert second.dictionary.drop("reason").equals(first.dictionary.drop("reason"))
        assert second.summary()["profiles"] == first.summary()["profiles"]
    refit = cluster_table(frame, from_model=first.model, dictionary=tmp_path / "columns.csv")
    assert adjusted_rand_score(first.labels, refit.labels) > 0.9


RNG = np.random.default_rng(0)
GROUPS = np.arange(150) % 3
FRAME = pl.DataFrame(
    {
        "who": [f"Firm {i}" for i in range(150)],
        "spend": RNG.normal(100 + 50 * GROUPS, 5),
        "visits": RNG.normal(20 - 5 * GROUPS, 1),
        "load": RNG.uniform(1, 9, 150),
        "size": np.array(SIZES)[GROUPS],
    }
)


def test_an_unedited_line_of_dates_that_read_in_two_ways_is_no_error():
    frame = FRAME.with_columns(day=pl.Series(["01/02/2024", "03/04/2024"] * 75))
    dictionary = cluster_table(frame, 3).dictionary
    assert cluster_table(frame, 3, dictionary=dictionary).dictionary.equals(dictionary)


def test_options_win_over_the_dictionary():
    dictionary = {"spend": {"role": "skip"}, "size": {"role": "input"}}
    assert list(prepare_table(FRAME, dictionary=dictionary)[1]) == ["who", "spend"]
    left_out = prepare_table(FRAME, dictionary=dictionary, add=["spend"], ignore=["size"])[1]
    assert list(left_out) == ["who", "size"]


def test_the_role_weight_is_the_option():
    declared = cluster_table(FRAME, 4, dictionary=[{"column": "LOAD", "role": "weight"}])
    given = cluster_table(FRAME, 4, weight="load")
    np.testing.assert_array_equal(declared.estimator.inertia_, given.estimator.inertia_)
    assert declared.summary()["limits"] == given.summary()["limits"]


def test_a_declared_id_names_the_rows():
    frame = FRAME.with_columns(ref=pl.Series(RNG.normal(size=150)))
    result = cluster_table(frame, 3, dictionary={"ref": {"role": "id"}})
    assert result.summary()["name_column"] == result.model.cluster_sizes.id_column == "ref"


def test_no_missing_code_can_be_declared():
    frame = FRAME.with_columns(FRAME["spend"].clone().scatter([1, 2], -999))
    for missing, count in ("", 2), ("(none)", 0):
        result = cluster_table(frame, 3, dictionary={"spend": {"missing": missing}})
        assert result.summary()["missing_cells"].get("spend", 0) == count


@pytest.mark.filterwarnings("error")
def test_declared_codes_and_ranges_are_counted_without_a_warning():
    cells = FRAME["spend"].cast(pl.String).scatter([1, 2, 3], ["Refused", "7.0", "4000"])
    dictionary = pd.DataFrame({"column": ["spend"], "missing": ["7|refused"], "max": [300.0]})
    result = cluster_table(FRAME.with_columns(cells), 3, dictionary=dictionary)
    assert result.summary()["missing_cells"] == {"spend": 3}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"column": "size", "role": "inptu"}, "'inptu', which is not one of.*did you mean 'input'"),
        ({"column": "size", "role": "input", "type": "number"}, "cannot be read as a number"),
        ({"column": "size", "role": "describe", "type": "date"}, "cannot be read as a date"),
        ({"column": "size", "type": "rating"}, "list its answers in order"),
        ({"column": "size", "type": "rating", "values": "S|M|L"}, "'Jumbo', which values lacks"),
        ({"column": "spend", "role": "input", "type": "text"}, "is text"),
        ({"column": "spend", "role": "input", "type": "category"}, "150 different values"),
        ({"column": "spend", "min": "9", "max": "1"}, "above its max"),
        ({"column": "spend", "max": "1,000"}, "no plain number"),
        ({"column": "spend", "max": "2024-12-31"}, "takes numbers"),
        ({"column": "spend", "missing": "998,999"}, "unclear missing code"),
        ({"column": "spend", "min": "900"}, "no value"),
        ({"column": "spend", "colour": "red"}, "'colour' is not one of the fields"),
    ],
)
def test_a_wrong_entry_gets_one_sentence_with_its_place(entry, message):
    with pytest.raises(ValueError, match=f"^Row 2 of the dictionary: .*{message}"):
        cluster_table(FRAME, 3, dictionary=[{"column": "who"}, entry])


def test_an_entry_for_an_absent_column_is_told():
    with pytest.warns(UserWarning, match="'spent' is not in .*did you mean 'spend'"):
        prepare_table(FRAME, dictionary={"spent": {"role": "skip"}})


def test_a_refit_keeps_the_dictionary_and_refuses_to_change_an_input(tmp_path):
    dictionary = {"load": {"role": "skip"}, "size": {"label": "Pack"}, "spend": {"max": 205}}
    cluster_table(FRAME, 3, dictionary=dictionary).model.save(tmp_path / "model.json")
    assert "Jumbo" not in (tmp_path / "model.json").read_text()
    refit = cluster_table(FRAME, from_model=tmp_path, dictionary={"visits": {"label": "Trips"}})
    assert {column["label"] for column in refit.summary()["profiles"]} == {"spend", "Trips", "Pack"}
    assert refit.summary()["missing_cells"] == {"spend": (FRAME["spend"] > 205).sum()}
    for edit in {"spend": {"max": 100}}, {"spend": {"role": "skip"}}, {"size": {"role": "input"}}:
        with pytest.raises(ValueError, match="--from keeps"):
            cluster_table(FRAME, from_model=tmp_path, dictionary=edit)


def purchases():
    rng = np.random.default_rng(0)
    who = rng.choice(60, 900)
    kinds = np.where(rng.random(900) < 0.8, who % 3, rng.choice(3, 900))
    return pl.DataFrame(
        {
            "Customer": [f"C{i:03}" for i in who],
            "Date": [f"2025-03-{day:02}" for day in rng.integers(1, 29, 900)],
            "Category": np.array(["Food", "Tools", "Toys"])[kinds],
            "Qty": rng.integers(1, 3, 900),
            "Price": rng.uniform(5, 50, 900).round(2),
            "Country": np.array(["Chile", "Peru"])[who % 2],
        }
    )


@pytest.mark.parametrize("spread", [None, "Category"])
def test_under_per_every_column_has_a_line_and_unedited_ones_change_nothing(spread):
    frame, options = purchases(), {"per": "Customer", "spread": spread}
    first = cluster_table(frame, 3, **options)
    assert sorted(first.dictionary["column"]) == sorted({*frame.columns, *first.table.columns})
    second = cluster_table(frame, 3, dictionary=first.dictionary, **options)
    np.testing.assert_array_equal(second.prepared.matrix, first.prepared.matrix)
    assert second.dictionary.drop("reason").equals(first.dictionary.drop("reason"))
    refit = cluster_table(frame, from_model=first.model, dictionary=first.dictionary)
    assert sorted(refit.dictionary["column"]) == sorted(first.dictionary["column"])


def test_under_per_the_entries_of_transactions_reach_their_totals():
    frame = purchases()
    dictionary = {"Price": {"aggregate": "max", "max": 40, "label": "Unit price"}}
    result = cluster_table(frame, 3, per="Customer", dictionary=dictionary)
    expected = frame.filter(pl.col("Price") <= 40).group_by("Customer").agg(pl.max("Price"))
    joined = result.to_frame().join(expected, "Customer")
    np.testing.assert_allclose(joined["Price_max"], joined["Price"])
    assert "Unit price_max" in {column["label"] for column in result.summary()["profiles"]}
    with pytest.raises(ValueError, match=r"'Category' cannot be an input.*--spread Category"):
        cluster_table(frame, 3, per="Customer", add=["Category"])


@pytest.mark.parametrize(
    ("form", "entry", "n_missing"),
    [
        ("{}", {"missing": "998, 999"}, 2),
        ("{}", {"missing": "998;999"}, 2),
        ("{}", {"missing": "7,8"}, 98),
        ("{}%", {"min": 1, "max": 200}, 2),
        ("{}%", {"max": "200%"}, 2),
        ("{}.000,5", {"max": "998.001"}, 1),
    ],
)
def test_codes_and_bounds_are_read_as_people_type_them(form, entry, n_missing):
    frame = FRAME.with_columns(x=pl.Series([form.format(x) for x in [998, 999, *GROUPS[2:] + 7]]))
    result = cluster_table(frame, 3, dictionary={"x": entry | {"role": "input", "type": "number"}})
    assert result.summary()["missing_cells"] == {"x": n_missing}


def test_a_pattern_names_columns_and_a_misspelled_value_is_told():
    assert (
        list(prepare_table(FRAME, dictionary={"*s*": {"role": "skip"}})[1])[1:3]
        == FRAME.columns[1:3]
    )
    with pytest.warns(UserWarning, match="no value 'Jumob'; did you mean 'Jumbo'"):
        prepare_table(FRAME, dictionary={"size": {"values": "Small|Regular|Jumob"}})


def test_under_per_cells_out_of_range_are_counted_and_spread_values_are_labelled():
    frame, options = purchases(), {"per": "Customer", "spread": "Category"}
    dictionary = {"Price": {"max": 40}, "Category": {"values": "Food=Basics"}}
    summary = cluster_table(frame, 3, dictionary=dictionary, **options).summary()
    assert f"Price {(frame['Price'] > 40).sum()}" in " ".join(summary["input"]["notes"])
    assert "amount share: Basics" in {column["label"] for column in summary["profiles"]}
    with pytest.raises(ValueError, match="cannot merge"):
        cluster_table(frame, 3, dictionary={"Category": {"values": "Food=A|Toys=A"}}, **options)


def test_an_iso_bound_applies_to_dates_in_digits():
    frame = FRAME.with_columns(day=20240110 + 100 * GROUPS)
    result = cluster_table(frame, 3, dictionary={"day": {"role": "input", "max": "2024-02-29"}})
    assert result.summary()["missing_cells"] == {"day": 50}


def test_a_column_that_ends_at_zero_is_no_rating():
    frame = FRAME.with_columns(depth=pl.col("spend").min() - pl.col("spend"))
    assert cluster_table(frame, 3).dictionary["type"][-1] == "number"


def test_under_per_a_bill_is_an_amount_and_a_return_with_two_signs_is_negative():
    frame = purchases().with_columns(Bill=pl.col("Price") + 0.25)
    sign = np.where(np.arange(900) % 30, 1, -1)
    signed = frame.with_columns(pl.col("Qty", "Price") * sign)
    totals = cluster_table(signed, 3, per="Customer").to_frame()
    assert totals["Bill_sum"].sum() == pytest.approx(frame["Bill"].sum())
    assert totals["amount_sum"].sum() == pytest.approx((frame["Qty"] * frame["Price"] * sign).sum())
