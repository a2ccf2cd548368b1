import numpy as np
import polars as pl
import pytest
from scipy.stats import zscore

from metaseed.tables import prepare_table

RNG = np.random.default_rng(0)
SALES = RNG.uniform(100, 900, (60, 4))
FRAME = pl.DataFrame(SALES, [f"week {j}" for j in range(4)]).with_columns(
    area=RNG.uniform(100, 900, 60)
)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("center", SALES - SALES.mean(axis=1, keepdims=True)),
        ("share", SALES / SALES.sum(axis=1, keepdims=True)),
        ("standard", zscore(SALES, axis=1)),
    ],
)
def test_only_the_inputs_that_share_a_scale_are_scaled(how, expected):
    matrix, _ = prepare_table(FRAME, row_scale=how, scale="none")
    np.testing.assert_allclose(matrix, np.c_[expected, FRAME["area"]])


@pytest.mark.parametrize(("how", "flat"), [("center", 0), ("share", 0.25), ("standard", 0)])
def test_a_row_without_a_shape_is_flat(how, flat):
    values = np.r_[SALES, [[0, 0, 0, 0], [0.1, 0.1, 0.1, 0.1]]]
    np.testing.assert_allclose(prepare_table(values, row_scale=how, scale="none")[0][-2:], flat)


def test_two_batteries_are_centred_apart():
    answers = np.c_[RNG.integers(1, 6, (200, 4)), RNG.integers(1, 11, (200, 3))]
    matrix, _ = prepare_table(
        pl.DataFrame(answers, list("abcdefg")), row_scale="center", scale="none"
    )
    np.testing.assert_allclose([matrix[:, :4].sum(axis=1), matrix[:, 4:].sum(axis=1)], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("table", "how", "message"),
    [
        (FRAME[:, 3:], "center", "three or more inputs on one scale"),
        (SALES - 500, "share", "negative values"),
        (FRAME, "sum", "center, share or standard"),
    ],
)
def test_what_cannot_be_scaled_is_refused(table, how, message):
    with pytest.raises(ValueError, match=message):
        prepare_table(table, row_scale=how)


def test_a_total_shows_which_columns_are_its_parts():
    frame = pl.DataFrame(SALES, ["Bakery", "Dairy", "Meat", "Drinks"])
    frame = frame.with_columns(Total=SALES.sum(axis=1), Floor=FRAME["area"])
    matrix, _ = prepare_table(frame, row_scale="share", scale="none")
    np.testing.assert_allclose(matrix, np.c_[SALES / SALES.sum(axis=1)[:, None], frame[:, 4:]])
