"""The objectives and protocols of `CentroidProblem`, against numpy and scikit-learn."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score

from metaseed import CentroidProblem, minimize

IRIS = load_iris().data
REFERENCES = {
    "sse": lambda X, c: cdist(X, c, "sqeuclidean").min(axis=1).sum(),
    "distance": lambda X, c: cdist(X, c).min(axis=1).sum(),
    "davies_bouldin": lambda X, c: davies_bouldin_score(X - X[0], cdist(X, c).argmin(axis=1)),
    "calinski_harabasz": lambda X, c: -calinski_harabasz_score(X, cdist(X, c).argmin(axis=1)),
}
every = pytest.mark.parametrize("objective", REFERENCES)


def near_rows(X, k, m=4, noise=0.01):
    rng = np.random.default_rng(0)
    centers = X[[rng.choice(len(X), k, replace=False) for _ in range(m)]]
    return centers + noise * rng.normal(size=centers.shape)


@every
@pytest.mark.parametrize(("n", "d", "k"), [(9, 1, 2), (64, 8, 5), (333, 19, 11), (70, 130, 6)])
def test_a_population_is_scored_as_the_definition_has_it(objective, n, d, k):
    X = np.random.default_rng(n).normal(1000, 1, (n, d))
    centers = near_rows(X, k)
    values = CentroidProblem(X, k, False, objective)(centers.reshape(4, -1))
    np.testing.assert_allclose(values, [REFERENCES[objective](X, c) for c in centers], 1e-7)


@pytest.mark.parametrize("objective", ["sse", "distance", "calinski_harabasz"])
def test_clusters_too_fine_for_float32_are_still_exact(objective):
    X = np.random.default_rng(0).normal(size=(200, 3)) + 1e8 * (np.arange(200) % 2)[:, None]
    centers = X[:6] + 0.1
    value = CentroidProblem(X, 6, False, objective)(centers.ravel())
    assert value == pytest.approx(REFERENCES[objective](X, centers), rel=1e-9)


@every
def test_weights_act_as_repeats_on_any_storage_and_threads(objective):
    weights, centers = np.arange(150) % 3, near_rows(IRIS, 3, 400)
    expected = [REFERENCES[objective](IRIS.repeat(weights, axis=0), c) for c in centers[:3]]
    one, two = (
        CentroidProblem(X, 3, False, objective, sample_weight=weights, n_jobs=n)
        for X, n in [(IRIS, 1), (csr_array(IRIS), 2)]
    )
    values = one(centers.reshape(400, -1))
    np.testing.assert_allclose(values[:3], expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(two))(centers.reshape(400, -1)), values)


@pytest.mark.parametrize("objective", ["davies_bouldin", "calinski_harabasz"])
def test_an_index_does_not_reward_an_empty_cluster(objective):
    assert CentroidProblem(IRIS, 3, False, objective)(IRIS[[0, 0, 99]].ravel()) == np.inf


@pytest.mark.parametrize(
    ("refine", "optimizer", "budget"), [(False, "pso", 20_000), (True, "memetic", 9)]
)
def test_the_sum_of_distances_on_iris_reaches_its_known_minimum(refine, optimizer, budget):
    problem = CentroidProblem(IRIS, 3, refine, "distance")
    result = minimize(problem, optimizer, max_evals=budget, random_state=0)
    assert round(result.fun, 4) == 96.5403


@every
@pytest.mark.parametrize("refine", [True, False, "step", "final"])
def test_a_result_is_the_objective_at_its_centres(objective, refine):
    problem = CentroidProblem(IRIS, 4, refine, objective)
    result = minimize(problem, "fpa", max_evals=45, random_state=0)
    expected = REFERENCES[objective](IRIS, problem.centers(result.x))
    assert result.fun == result.history.best[-1] == pytest.approx(expected, rel=1e-6)


def lloyd(centers, max_iter):
    model = sklearn.cluster.KMeans(len(centers), init=centers, max_iter=max_iter, tol=0)
    return model.fit(IRIS).cluster_centers_


def test_a_step_is_one_lloyd_iteration():
    centers = near_rows(IRIS, 4)
    moved, values = CentroidProblem(IRIS, 4, "step").evaluate(centers.reshape(4, -1))
    expected = [lloyd(c, 1) for c in centers]
    np.testing.assert_allclose(moved.reshape(centers.shape), expected)
    np.testing.assert_allclose(values, [REFERENCES["sse"](IRIS, c) for c in expected])


def test_final_is_the_plain_search_and_then_k_means_once():
    plain, final = (
        minimize(CentroidProblem(IRIS, 6, refine), "gfpa", max_evals=90, random_state=1)
        for refine in (False, "final")
    )
    np.testing.assert_allclose(final.x, lloyd(plain.x.reshape(6, 4), 300).ravel())
    assert final.history.best.tolist() == [*plain.history.best, final.fun]
    assert final.n_evals == 90


def test_an_objective_of_the_users():
    def farthest(X, centers):
        return cdist(X, centers).min(axis=1).max()

    problem = CentroidProblem(IRIS, 3, objective=farthest)
    result = minimize(problem, "pso", max_evals=300, random_state=0)
    assert problem.name == "farthest, k=3"
    assert result.fun == farthest(IRIS, result.x.reshape(3, 4))
    assert result.fun < farthest(IRIS, lloyd(IRIS[::50], 300))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"objective": "davies-bouldin"}, "did you mean 'davies_bouldin'"),
        ({"objective": "davies_bouldin", "n_clusters": 1}, "at least 2"),
        ({"objective": lambda X, centers: X}, "must return one number"),
        ({"refine": "last"}, "refine must be"),
        ({"labels": [1, 2]}, "one for each row"),
        ({"labels": [1] * 150}, "two classes"),
    ],
)
def test_a_wrong_argument_is_named(given, words):
    with pytest.raises(ValueError, match=words):
        minimize(CentroidProblem(IRIS, **{"n_clusters": 3} | given), max_evals=1)


def test_recombining_takes_the_better_parent_in_each_region():
    """Three far places, of 2, 3 and 2 groups. Each parent is right in some, at the same k."""
    groups = np.array([[0, 0], [9, 0], [99, 0], [108, 0], [117, 0], [0, 99], [9, 99]], float)
    X = groups.repeat(30, axis=0) + np.random.default_rng(0).normal(0, 0.3, (210, 2))
    across = [[4.5, -0.2], [4.5, 0.2]]
    first = np.array([*across, [108, -0.2], [108, 0.2], [108, 0], *groups[5:]])
    second = np.array([*groups[:5], *(np.add(across, [0, 99]))]) + 0.01
    problem, rng = CentroidProblem(X, 7), np.random.default_rng(0)
    assert problem.recombine(first.ravel(), first.ravel(), rng) is None
    child = problem.centers(problem.recombine(first.ravel(), second.ravel(), rng))
    assert cdist(groups, child).min(axis=1).max() < 0.1


def test_recombining_moves_a_centre_from_one_region_to_another():
    pairs = np.array([[x, y] for x in (0, 99, 198) for y in (0, 9)], float)
    X = pairs.repeat(30, axis=0) + np.random.default_rng(0).normal(0, 0.3, (180, 2))
    first = np.array([[0, 4.5], [99, -0.2], [99, 0.2], [99, 9], [198, 0], [198, 9]])
    second = np.array([[0, 0], [0, 9], [99, 0], [99, 9], [197.8, 4.5], [198.2, 4.5]]) + 0.01
    problem = CentroidProblem(X, 6)
    child = problem.recombine(first.ravel(), second.ravel(), np.random.default_rng(0))
    assert cdist(pairs, problem.centers(child)).min(axis=1).max() < 0.1
