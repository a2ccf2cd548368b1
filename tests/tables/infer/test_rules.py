"""Values outweigh names."""

import numpy as np
import polars as pl
import pytest

from metaseed.tables import cluster_table, prepare_table

RNG = np.random.default_rng(0)
GROUPS = np.arange(240) % 3
AMOUNT = RNG.normal(size=240)


def around(*centers, spread=0.08):
    return np.rint(RNG.normal(1, spread, 240) * np.array(centers)[GROUPS])


def left_out(name, cells):
    return prepare_table({name: cells, "amount": AMOUNT})[1].get(name)


LARGE, SMALL, YEARLIKE = (
    around(30e3, 40e3, 50e3),
    around(8, 18, 28),
    around(1950, 2000, 2050, spread=0.004),
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, LARGE) for name in ["Sales Madrid", "Android", "Prepaid", "Sessions mobile"]),
        *((name, LARGE) for name in ["Revenue since launch", "Sales to date", "Income by state"]),
        *((name, LARGE) for name in ["Calls by phone", "Zipper sales", "Sales North Region"]),
        *((name, SMALL) for name in ["Students per class", "Lines of code", "Orders last month"]),
        *((name, SMALL) for name in ["Passengers first class", "city", "HR", "Number of stores"]),
        *((name, SMALL) for name in ["Visits/day", "Days", "Class size", "Age at rank"]),
        *((name, YEARLIKE) for name in ["Hours per year", "kWh/year", "Sales this year"]),
        ("Orders month", RNG.poisson(2, 240).clip(0, 11)),
        *((name, LARGE / 7000) for name in ["ID", "Rank", "Month", "Year", "Class", "State"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_measurement_with_a_telling_name_is_used(name, cells):
    assert left_out(name, cells) is None


SCORES = RNG.integers(0, 150, 240)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("trial", np.arange(240) % 40 + 1, "counter"),
        ("x", 240 - np.arange(240), "row number"),
        ("Platzierung", 1 + (SCORES[:, None] < SCORES).sum(axis=1), "rank"),
        ("x", pl.Series(SCORES).rank(), "rank"),
        ("x", np.arange(240) // 2 + 1, "rank"),
        ("Day of week", RNG.integers(0, 7, 240), "date"),
        ("mnth", RNG.integers(1, 13, 240), "date"),
        ("WeekNo", RNG.integers(1, 53, 240), "date"),
        ("day_of_year", RNG.integers(1, 366, 240), "date"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_values_prove_is_left_out_in_silence(name, cells, reason):
    assert left_out(name, cells) == reason


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("Sample Number", RNG.integers(1, 60, 240), "counter"),
        ("World rank", RNG.integers(1, 2000, 240), "rank"),
        ("order_month", RNG.integers(1, 13, 240), "date"),
        ("Month", RNG.integers(1, 4, 240), "date"),
        ("Year built", RNG.integers(1950, 2020, 240), "date"),
        ("county_fips", RNG.choice([1001, 6037, 17031, 48201], 240), "area code"),
        ("Area code", RNG.choice([408, 415, 510], 240), "area code"),
        ("Home state", RNG.choice([5, 6, 17, 29, 48], 240), "area code"),
        ("storeid", RNG.integers(1, 40, 240), "identifier"),
        ("Class", SMALL, "class label or code"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_rests_on_a_name_is_left_out_with_a_warning(name, cells, reason):
    with pytest.warns(UserWarning, match=rf"'{name}' \({reason}\).*--columns"):
        assert left_out(name, cells) == reason


def test_the_class_that_ends_a_file_without_names_is_left_out():
    with pytest.warns(UserWarning, match="'x4'"):
        assert list(prepare_table(np.c_[RNG.random((240, 3)), GROUPS + 1])[1]) == ["x4"]
    assert not prepare_table(np.c_[RNG.random((240, 2)), SMALL, GROUPS + 1])[1]


@pytest.mark.parametrize(
    "limit",
    [
        *("-128", "255", "-32768", "32767", "65535", "-2147483648", "4294967295"),
        *("-9223372036854775808", "-3.4028235e+38", "-3.4e38", "1.7976931348623157e308"),
    ],
)
def test_the_limits_of_types_are_placeholders(limit):
    cells = [limit if i % 10 == 0 else str(x) for i, x in enumerate(SMALL + AMOUNT)]
    frame = pl.DataFrame({"a": cells, "b": SMALL})
    with pytest.warns(UserWarning, match="placeholder.*missing: 24"):
        matrix, _ = prepare_table(frame)
    emptied = frame.with_columns(pl.col("a").replace(limit, None))
    np.testing.assert_array_equal(matrix, prepare_table(emptied)[0])


@pytest.mark.parametrize("far", [[8888], [-500], [997, 998]])
def test_another_value_that_repeats_far_away_stays_with_a_warning(far):
    values = np.r_[SMALL + AMOUNT, far * 9]
    with pytest.warns(UserWarning, match=f"{far[-1]} stands in .* used as it is"):
        np.testing.assert_array_equal(prepare_table({"a": values}, scale="none")[0][:, 0], values)


def test_a_column_that_mostly_says_never_is_told_so():
    days = np.where(np.arange(240) < 197, -1, RNG.integers(1, 400, 240))
    with pytest.warns(UserWarning, match="'pdays' was left out.*--keep-placeholders"):
        assert left_out("pdays", days) == "82% -1, which is taken for a placeholder"
    result = cluster_table({"pdays": days}, 2, keep_placeholders=True)
    assert not result.left_out
