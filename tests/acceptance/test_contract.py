"""Every estimator keeps the promises in tests/contract.py, under every combination of options.

Options are drawn independently and uniformly, which covers more combinations than Hypothesis does
in as many fits; `--seed-offset` draws others. A failure is shrunk to a simple `Case`, which
`verify(Case(...))` repeats. A new feature joins with an entry in `CHOICES`, a line in `options`,
and any refusal in `documented_refusal`.
"""

from collections import namedtuple

import contract
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from metaseed import KMeans, MiniBatchKMeans, RobustKMeans

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of too few distinct rows, or of k


@pytest.fixture(autouse=True)
def dask_without_threads():
    with dask.config.set(scheduler="synchronous"):
        yield


def pandas_frame(X):
    return pd.DataFrame(X, index=np.arange(len(X))[::-1]).add_prefix("x")


# These give the very bytes that a C-ordered float array gives.
LIKE_AN_ARRAY = {
    "array": np.array,
    "fortran": lambda X: np.array(X, order="F"),
    "view": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "pandas": pandas_frame,
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}
SPARSE = {"csr": sparse.csr_array, "csc": sparse.csc_matrix}
LAZY = {
    "dask array": lambda X: da.from_array(X, chunks=(1 + len(X) // 2, -1)),
    "dask frame": lambda X: dd.from_pandas(pd.DataFrame(X).add_prefix("x"), npartitions=2),
}
CONTAINERS = LIKE_AN_ARRAY | SPARSE | LAZY
VALUES = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "groups": lambda rng, n, d: rng.normal(rng.normal(0, 6, (5, d))[rng.integers(5, size=n)]),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "ties": lambda rng, n, d: rng.integers(3, size=(n, d)),
    "offset": lambda rng, n, d: rng.normal(size=(n, d)) + 1e4 * rng.integers(2, size=d),
    "mostly zero": lambda rng, n, d: rng.random((n, d)) * (rng.random((n, d)) < 0.05),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "equal": lambda rng, n: np.full(n, 2.5),
    "counts": lambda rng, n: rng.integers(1, 20, n),
    "zeros": lambda rng, n: np.r_[1, rng.choice([0, 0.1, 1, 30], n - 1)],
    "skewed": lambda rng, n: 1 + rng.pareto(1, n),
}
# From the mean load, and the size of the heaviest row: with that much slack, they can be met.
LIMITS = {
    "none": lambda k, mean, row: {},
    "equal": lambda k, mean, row: {"equal_sizes": True},
    "max": lambda k, mean, row: {"size_max": 1.05 * mean + row},
    "min": lambda k, mean, row: {"size_min": max(np.floor(0.95 * mean - row), 0)},
    "each": lambda k, mean, row: {"size_max": [None, *(row + mean * np.arange(1, k) / k)]},
}
# The simplest choice comes first, and is the default of `Case`. Repeats raise the odds.
CHOICES = {
    "estimator": ["KMeans", "KMeans", "RobustKMeans", "RobustKMeans", "MiniBatch", "partial_fit"],
    "n": [12, 1, 2, 5, 33, 65, 100, 300, 300, 1500, 11_000],
    "d": [2, 1, 3, 5, 17, 70, 150],
    "k": [2, 1, 3, 5, 8, 17, 40, "auto"],
    "values": [*VALUES],
    "dtype": ["float64", "float64", "float32", "float32", "int64", "uint8"],
    "scale": [1, 1, 1e-25, 1e15],
    "weights": ["none", *WEIGHTS],
    "metric": ["euclidean"] * 4 + ["cosine", "cosine", "pooled", "per_cluster"],
    "missing": [0, 0, 0, 0.1, 0.5],
    "limits": ["none"] * 4 + [*LIMITS],
    "n_fixed": [0, 0, 0, 0, 1, 3],
    "optimizer": ["memetic", "memetic", None, "gfpa"],
    "effort": ["fast", "fast", "balanced"],
    "init": ["k-means++", "k-means++", "random", "array"],
    "seed": range(1000),
}
Case = namedtuple(
    "Case", ["container", *CHOICES], defaults=["array", *(c[0] for c in CHOICES.values())]
)
CASES_PER_CONTAINER = 60
MOST_VALUES = 50_000  # keeps each fit short


def data(case, rng):
    n, dtype = min(case.n, MOST_VALUES // case.d), np.dtype(case.dtype)
    X = VALUES[case.values](rng, n, case.d).astype(float)
    X[0, 0] = X[0, 0] or 1  # so that cosine has a row to cluster
    if dtype.kind == "f":
        X *= case.scale
        X.ravel()[1:][rng.random(X.size - 1) < case.missing] = np.nan
    else:
        X = np.ceil(10 * abs(X)) % (np.iinfo(dtype).max + 1)
        X[0, 0] = X[0, 0] or 1
    return X.astype(dtype), WEIGHTS[case.weights](rng, n)


def options(case, X, weights, rng):
    """The estimator's arguments, as far as it takes them."""
    streamed = case.estimator == "partial_fit"
    k = min(3 if case.k == "auto" else case.k, len(X))
    complete = np.nan_to_num(X)
    some_rows = complete[rng.choice(np.flatnonzero(complete.any(axis=1)), k)]
    init = some_rows if case.init == "array" else case.init
    chosen = {"n_clusters": k, "init": init, "random_state": case.seed}
    if case.estimator == "MiniBatch":
        return chosen
    if case.k == "auto" and case.init != "array" and case.limits != "each" and not streamed:
        chosen["n_clusters"] = "auto"
    chosen |= {"optimizer": case.optimizer, "effort": case.effort, "metric": case.metric}
    if case.metric in ("pooled", "per_cluster"):
        chosen |= {"metric": "mahalanobis", "covariance": case.metric}
    if case.missing:
        chosen["missing"] = "ignore"
    if case.n_fixed:
        chosen["fixed_centers"] = some_rows[: case.n_fixed]
    sizes = np.ones(len(X)) if weights is None else weights
    if case.metric == "euclidean" and case.container not in SPARSE:
        sizes = sizes * ~np.isnan(X).all(axis=1)
    return chosen | LIMITS[case.limits](k, sizes.sum() / k, sizes.max())


def documented_refusal(case, X, chosen):
    """Words of which the error has one, for each reason that the docs give to refuse the fit."""
    constrained = {"size_min", "size_max", "equal_sizes", "fixed_centers"} & chosen.keys()
    metric, is_sparse = chosen.get("metric", "euclidean"), case.container in SPARSE
    takes_nan = "missing" in chosen and metric == "euclidean" and not is_sparse
    reasons = {
        "NaN": np.isnan(X).any() and not takes_nan,
        "partial_fit": case.estimator == "partial_fit" and (constrained or metric == "mahalanobis"),
        "[Mm]ahalanobis": constrained and metric == "mahalanobis",
        "Dask": constrained and case.container in LAZY,
    }
    return "|".join(words for words, applies in reasons.items() if applies)


def fitted(case, batches, chosen):
    kind = {"RobustKMeans": RobustKMeans, "MiniBatch": MiniBatchKMeans}.get(case.estimator, KMeans)
    model = kind(**chosen)
    for X, weights in batches:
        fit = model.partial_fit if case.estimator == "partial_fit" else model.fit
        fit(X, sample_weight=weights)
    return model


def verify(case):
    rng, container = np.random.default_rng(case.seed), CONTAINERS[case.container]
    streamed = case.estimator == "partial_fit"
    batches = [data(case, rng) for _ in range(3 if streamed else 1)]
    chosen = options(case, *batches[0], rng)
    passed = [(container(X.copy()), None if w is None else w.copy()) for X, w in batches]
    if words := documented_refusal(case, np.vstack([X for X, _ in batches]), chosen):
        with pytest.raises((ValueError, AttributeError), match=words):
            fitted(case, passed, chosen)
        return
    try:
        model = fitted(case, passed, chosen)
    except ValueError as error:
        if "does not take wide sparse data" in str(error) and case.d > 17:
            return
        raise
    contract.check(model, *batches[-1], container, streamed)

    for (X, weights), (X_after, weights_after) in zip(batches, passed, strict=True):
        assert_array_equal(X_after.toarray() if sparse.issparse(X_after) else np.array(X_after), X)
        assert_array_equal(weights_after, weights)
    if case.container in LIKE_AN_ARRAY and case.dtype != "uint8":  # which is searched in float32
        as_floats = [(X if X.dtype.kind == "f" else X.astype(float), w) for X, w in batches]
        one_thread = {} if case.estimator == "MiniBatch" else {"n_jobs": 1}
        expected = fitted(case, as_floats, chosen | one_thread)
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert_array_equal(model.labels_, expected.labels_)


def fails(case):
    try:
        verify(case)
    except (Exception, pytest.fail.Exception):
        return True
    return False


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_fit_keeps_the_contract(container):
    rng = np.random.default_rng(list(CONTAINERS).index(container))
    for _ in range(CASES_PER_CONTAINER):
        case = Case(container, *(each[rng.integers(len(each))] for each in CHOICES.values()))
        if fails(case):
            for name, simplest in Case._field_defaults.items():
                case = simpler if fails(simpler := case._replace(**{name: simplest})) else case
            print(case)
            verify(case)
            pytest.fail("The case failed once, and then passed: a fit does not repeat.")


def with_value(array, index, value):
    array = np.array(array)
    array[index] = value
    return array


ROWS = VALUES["groups"](np.random.default_rng(0), 60, 3)
ONES = np.ones(len(ROWS))
# The error's words, then the rows, weights and options that call for it.
REFUSED = [
    ("NaN", with_value(ROWS, (7, 1), np.nan), None, {}),
    ("infinity", with_value(ROWS, (7, 1), np.inf), None, {"missing": "ignore"}),
    ("overflow", ROWS * 1e200, None, {}),
    ("n_samples=2 ", ROWS[:2], None, {}),
    ("negative", ROWS, with_value(ONES, 7, -1), {}),
    ("zero", ROWS, 0 * ONES, {}),
    ("hold 57 rows, not 60|Dask", ROWS, None, {"size_max": 19}),
    ("hold a weight of 90, not 120|Dask", ROWS, 2 * ONES, {"size_max": 30}),
    ("more than n_clusters|Dask", ROWS, None, {"fixed_centers": ROWS[:4]}),
]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("Estimator", [KMeans, RobustKMeans])
def test_bad_input_is_refused_and_leaves_the_fitted_model_as_it_was(Estimator, container):
    convert = CONTAINERS[container]
    model = Estimator(3, random_state=0).fit(convert(ROWS))
    defaults = model.get_params()
    for words, X, weights, chosen in REFUSED:
        with pytest.raises(ValueError, match=words):
            model.set_params(**defaults | chosen).fit(convert(X), sample_weight=weights)
    model.set_params(**defaults)
    for words, X in ("NaN", REFUSED[0][1]), ("feature", ROWS[:, :2]):
        with pytest.raises(ValueError, match=words):
            np.asarray(model.predict(convert(X)))
    contract.check(model, ROWS, container=convert)


def altered(name, change):
    """A fault in an attribute, or in what a method returns."""

    def spoil(model):
        original = getattr(model, name)
        if callable(original):
            setattr(model, name, lambda *args, **kwargs: change(original(*args, **kwargs)))
        else:
            setattr(model, name, change(original))

    return spoil


def exchange_two(labels):
    """Keeps the cluster sizes."""
    other = np.flatnonzero(labels != labels[-1])[-1]
    return with_value(labels, [-1, other], labels[[other, -1]])


def pickled_as_another_model(model):
    reduced = model.renumbered([0, 2, 1]).__reduce_ex__(2)
    model.__reduce_ex__ = lambda protocol: reduced


PLAIN, EQUAL = KMeans(3), KMeans(3, equal_sizes=True)
WITH_INIT, ROBUST = KMeans(3, init=ROWS[:3]), RobustKMeans(3)
# For each promise, a model and a fault that it must catch.
FAULTS = {
    "attributes_have_their_shapes_and_types": (PLAIN, altered("labels_", lambda x: x - 1)),
    "each_label_is_the_nearest_center": (PLAIN, altered("labels_", exchange_two)),
    "size_limits_hold": (EQUAL, altered("labels_", lambda x: with_value(x, 0, x[0] + 1))),
    "limited_labels_are_optimal_without_weights": (EQUAL, altered("labels_", exchange_two)),
    "fixed_centers_stay": (
        KMeans(3, fixed_centers=ROWS[:1]),
        altered("fixed_centers", lambda x: x + 1e-9),
    ),
    "free_centers_are_the_means_of_their_rows": (
        PLAIN,
        altered("cluster_centers_", lambda x: x + 1e-6),
    ),
    "clusters_are_numbered_by_their_first_rows": (PLAIN, altered("labels_", lambda x: 2 - x)),
    "inertia_is_the_sse_of_the_labels": (ROBUST, altered("inertia_", lambda x: x * (1 + 1e-7))),
    "the_result_is_no_worse_than_an_array_init": (WITH_INIT, altered("inertia_", lambda x: 99 * x)),
    "predict_gives_the_cheapest_center": (EQUAL, altered("predict", exchange_two)),
    "transform_gives_the_distances": (
        KMeans(3, metric="mahalanobis"),
        altered("transform", lambda x: x * 1.001),
    ),
    "score_is_minus_the_weighted_sse": (
        KMeans(3, metric="cosine"),
        altered("score", lambda x: x / 2),
    ),
    "outliers_are_the_rows_above_the_threshold": (ROBUST, altered("outliers_", np.logical_not)),
    "a_pickle_gives_the_same_answers": (EQUAL, pickled_as_another_model),
    "renumbered_permutes_every_answer": (
        EQUAL,
        altered("renumbered", lambda model: KMeans.renumbered(model, [0, 2, 1])),
    ),
    "from_centers_gives_the_same_answers": (
        PLAIN,
        altered("from_centers", lambda model: model.renumbered([0, 2, 1])),
    ),
}


@pytest.mark.parametrize("promise", contract.PROMISES, ids=lambda promise: promise.__name__)
def test_each_promise_rejects_a_spoilt_model(promise):
    estimator, spoil = FAULTS[promise.__name__]
    model = clone(estimator).set_params(random_state=0).fit(ROWS)
    promise(contract.Fit(model, ROWS))
    spoil(model)
    with pytest.raises(AssertionError):
        promise(contract.Fit(model, ROWS))
