"""Rows are immutable, and what is derived from them keeps their weights, sizes and blank rows."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from metaseed.engine.rows.blocks import Totals
from metaseed.engine.rows.dense import Rows
from metaseed.engine.rows.mapped import MappedRows
from metaseed.engine.rows.sparse import SparseRows, WideSparseRows
from metaseed.engine.rows.unit import normalised

N = 200


@pytest.fixture(params=[Rows, SparseRows, WideSparseRows])
def rows(request):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (N, 3))
    rows = request.param(
        X if request.param is Rows else csr_array(X), rng.uniform(1, 2, N), is_request=True
    )
    return rows.with_sizes(rng.uniform(1, 2, N)).without(np.arange(N) % 7 == 3)


@pytest.mark.parametrize("name", ["X", "weights", "sizes", "blank", "first_row", "threads"])
def test_no_attribute_can_be_changed(rows, name):
    with pytest.raises(AttributeError, match="immutable"):
        setattr(rows, name, None)


def test_deriving_rows_leaves_the_original_as_it_was(rows):
    before = dict(vars(rows))
    assert rows.with_sizes(None).with_threads(7).reweighted(np.ones(N)).threads == 7
    assert vars(rows).keys() == before.keys()
    assert all(getattr(rows, name) is value for name, value in before.items())


@pytest.mark.parametrize(
    "span",
    [np.s_[:], np.s_[10:52], np.s_[4:9], np.s_[190:999], np.s_[::3], np.array([199, 3, 3, 0, 17])],
)
def test_a_part_keeps_weights_sizes_and_blank_rows(rows, span):
    part = rows.part(span)
    np.testing.assert_array_equal(part.weights, rows.weights[span])
    np.testing.assert_array_equal(part.sizes, rows.sizes[span])
    np.testing.assert_array_equal(part.blank, np.flatnonzero(np.arange(N)[span] % 7 == 3))


@pytest.mark.parametrize("view", [normalised, lambda rows: MappedRows(rows, np.negative, float)])
def test_a_view_keeps_them_too(rows, view):
    viewed = view(rows)
    assert viewed.is_request
    for name in "weights", "sizes", "blank":
        np.testing.assert_array_equal(getattr(viewed, name), getattr(rows, name))


def test_an_error_in_a_part_of_a_part_names_the_row_among_all():
    X = np.ones((N, 2))
    X[150, 1] = np.inf
    with pytest.raises(ValueError, match="row 150, column 1"):
        Rows(X).part(slice(100, N)).part(slice(40, 60)).check_finite()


def test_totals_with_and_without_missing_values_add_up():
    complete = Totals(np.ones((2, 2)), np.array([3.0, 4]), np.ones(2))
    masked = Totals(np.ones((2, 2)), np.array([2.0, 1]), np.ones(2), np.array([[2.0, 0], [1, 1]]))
    assert (complete + complete).observed is None
    for total in complete + masked, masked + complete:
        np.testing.assert_array_equal(total.feature_weights, [[5, 3], [5, 5]])
        np.testing.assert_array_equal(total.mass, [5, 5])
