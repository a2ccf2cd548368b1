"""Stored arrays are checked on loading, since the kernels check no index."""

import copy
import json
import pickle

import numpy as np
import pytest
from stored_models import fit, rows

from metaseed.cluster.storing.export import export_state, restore_state

DAMAGES = {
    "longer": lambda array: np.concatenate([array, array[-1:]]),
    "shorter": lambda array: array[:-1],
    "wider": lambda array: np.concatenate([array, array], axis=-1),
    "one more axis": lambda array: array[None, None],
    "not finite": lambda array: array * np.nan,
    "text": lambda array: np.full(array.shape, "?"),
    "a mapping": lambda array: {},
}


def arrays_in(record, path=()):
    for name, value in record.items():
        if isinstance(value, dict):
            yield from arrays_in(value, (*path, name))
        elif np.ndim(value) and np.size(value):
            yield (*path, name)


def damaged(record, path, damage):
    holder = record = copy.deepcopy(record)
    for name in path[:-1]:
        holder = holder[name]
    holder[path[-1]] = damage(np.array(holder[path[-1]]))
    return record


def unpickled(model, state):
    other = object.__new__(type(model))
    other.__setstate__(state)
    return other


@pytest.mark.parametrize(
    "kind", ["stream", "stream-missing", "robust-per-cluster", "robust-limits-weighted"]
)
def test_any_damaged_array_of_a_pickle_is_refused(kind):
    model = fit(kind)
    state = model.__getstate__()
    paths = list(arrays_in(state["_fitted"], ("_fitted",)))
    assert len(paths) >= 5
    for path in paths:
        for damage in DAMAGES.values():
            with pytest.raises(ValueError, match="state has no usable"):
                unpickled(model, damaged(state, path, damage))


@pytest.mark.parametrize(
    "edges",
    [
        lambda edges: edges * 10**6,
        lambda edges: edges - 10**6,
        lambda edges: edges[::-1],
        lambda edges: np.r_[0, 10**9, edges[2:]],
        lambda edges: np.r_[0, 0, edges[2:]],
        lambda edges: np.r_[0, 2**63 - 1, -(2**63) + 5, edges[-1]],
    ],
)
def test_indices_of_micro_clusters_out_of_range_are_refused(edges):
    model = fit("stream")
    state = damaged(model.__getstate__(), ("_fitted", "stream", "pieces", "edges"), edges)
    with pytest.raises(ValueError, match="no usable 'edges'"):
        unpickled(model, state)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("geometry",), None),
        (("geometry", "record"), "stream"),
        (("stream", "pieces"), 3),
        (("stream", "mass"), [-1, 1, 1]),
        (("record",), "unknown"),
    ],
    ids=str,
)
def test_a_part_of_the_wrong_kind_is_refused(path, value):
    model = fit("stream")
    with pytest.raises(ValueError, match="state has no usable"):
        unpickled(model, damaged(model.__getstate__(), ("_fitted", *path), lambda _: value))


@pytest.mark.parametrize("kind", ["kmeans", "detector"])
def test_a_width_that_is_not_that_of_the_arrays_is_refused_on_use(kind):
    model = fit(kind)
    other = unpickled(model, model.__getstate__() | {"n_features_in_": 2})
    with pytest.raises(ValueError, match="X has 2 features, but"):
        other.predict(rows(1)[:, :2])


@pytest.mark.parametrize("kind", ["method-wk", "method-local-space", "method-dlckdt"])
def test_a_published_methods_pickle_is_checked_too(kind):
    model = fit(kind)
    for name in model.export_state().keys() - {"mean_distance_"}:
        with pytest.raises(ValueError, match="state has no usable"):
            unpickled(model, damaged(model.__getstate__(), (name,), DAMAGES["wider"]))


@pytest.mark.parametrize("kind", ["robust-per-cluster", "robust-limits-cosine"])
def test_any_damaged_array_of_a_json_state_is_refused(kind):
    state = json.loads(json.dumps(export_state(fit(kind))))
    paths = list(arrays_in(state))
    assert len(paths) >= 4
    for path in paths:
        for damage in *DAMAGES.values(), lambda _: None:
            with pytest.raises(ValueError, match="state has no usable"):
                restore_state(damaged(state, path, damage))


def test_arrays_of_another_type_or_layout_are_converted():
    model, X = fit("stream"), rows(1)
    state = model.__getstate__()
    for path in arrays_in(state["_fitted"], ("_fitted",)):
        state = damaged(state, path, lambda array: np.asfortranarray(array, ">f8"))
    expected = pickle.loads(pickle.dumps(model)).partial_fit(X).cluster_centers_
    assert (unpickled(model, state).partial_fit(X).cluster_centers_ == expected).all()
