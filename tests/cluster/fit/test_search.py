import _thread
import csv
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_iris

from metaseed import CentroidProblem, KMeans, Optimizer, list_optimizers, minimize

IRIS = load_iris().data
# Proven optima: Aloise, Hansen and Liberti, Mathematical Programming 131, 2012.
IRIS_OPTIMA = {2: 152.348, 3: 78.8514, 5: 46.4462, 8: 29.9889, 10: 25.8341}
UNIFORM = np.random.default_rng(0).random((3000, 2))


def sse(X, centers):
    return cdist(X, centers, "sqeuclidean").min(axis=1).sum()


class Restarts(Optimizer):
    def start(self, problem, rng):
        self.problem, self.rng = problem, rng

    def ask(self, progress):
        return self.problem.sample(2, self.rng)

    def tell(self, candidates, fitness):
        pass


@pytest.mark.parametrize("optimizer", list_optimizers())
def test_every_optimizer_reaches_the_optimum_on_iris(optimizer):
    model = KMeans(3, optimizer=optimizer, random_state=0).fit(IRIS)
    assert model.inertia_ == pytest.approx(IRIS_OPTIMA[3], abs=1e-4)
    # A fit refines any candidate to that. After one pass each, it takes a search to come near.
    stepped = minimize(CentroidProblem(IRIS, 3, "step"), optimizer, max_evals=600, random_state=0)
    assert stepped.fun < 1.001 * IRIS_OPTIMA[3]


@pytest.mark.parametrize("k", IRIS_OPTIMA)
def test_thorough_reaches_published_optima(k):
    model = KMeans(k, effort="thorough", random_state=k).fit(IRIS)
    assert model.inertia_ == pytest.approx(IRIS_OPTIMA[k], rel=1e-5)


def test_thorough_reaches_the_proven_optima_of_most_clusters(data_folder):
    with (data_folder / "_optima.csv").open() as file:
        hardest = [row for row in csv.DictReader(file) if int(row["k"]) == 50]
    assert hardest
    for row in hardest:
        table = np.genfromtxt(data_folder / f"{row['dataset']}.csv", delimiter=",", names=True)
        X = np.column_stack([table[name] for name in table.dtype.names if name != "label"])
        model = KMeans(50, effort="thorough", random_state=0).fit(X)
        assert model.inertia_ == pytest.approx(float(row["sse"]), rel=1e-5)


@pytest.mark.parametrize("optimizer", ["memetic", "fpa", "gfpa", "pso", "abc", Restarts()])
def test_any_optimizer_beats_ten_scikit_learn_starts(optimizer):
    X = UNIFORM[:1000]
    theirs = sklearn.cluster.KMeans(60, n_init=10, random_state=0).fit(X).inertia_
    assert KMeans(60, optimizer=optimizer, random_state=0).fit(X).inertia_ < 0.98 * theirs
    # That is the refinement's doing. Without it, the optimizer itself has to make progress.
    problem = CentroidProblem(X, 60, False)
    runs = [minimize(problem, optimizer, max_evals=600, random_state=seed) for seed in range(5)]
    assert sum(run.fun < run.history.best[0] for run in runs) >= 2


class OnePoint(Restarts):
    def start(self, problem, rng):
        self.point = problem.sample(1, rng)

    def ask(self, progress):
        return self.point


@pytest.mark.parametrize(
    "test",
    [
        test_every_optimizer_reaches_the_optimum_on_iris,
        test_any_optimizer_beats_ten_scikit_learn_starts,
    ],
)
def test_an_optimizer_that_returns_one_point_fails_those_tests(test):
    with pytest.raises(AssertionError):
        test(OnePoint())


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("X", [load_digits().data, np.random.default_rng(1).random((70_000, 3))])
def test_a_seed_gives_the_same_bytes_on_any_thread_count(effort, X):
    fits = [KMeans(15, effort=effort, random_state=3, n_jobs=n).fit(X) for n in (1, 2, 4)]
    assert len({model.cluster_centers_.tobytes() + model.labels_.tobytes() for model in fits}) == 1


def test_the_history_falls_to_the_inertia():
    model = KMeans(80, random_state=0).fit(UNIFORM)
    assert len(model.history_) > 1
    assert (np.diff(model.history_.sse) < 0).all()
    assert (np.diff(model.history_.seconds) > 0).all()
    assert model.history_.sse[-1] == model.inertia_


@pytest.mark.parametrize("optimizer", ["memetic", "pso", None])
@pytest.mark.parametrize("limit", [1e-6, 0.1])
@pytest.mark.usefixtures("ticking_clock")
def test_a_time_limit_is_spent_and_ends_in_a_finished_solution(optimizer, limit):
    model = KMeans(30, optimizer=optimizer, time_limit=limit, random_state=0, n_jobs=1).fit(UNIFORM)
    assert model.history_.seconds[-1] >= limit
    assert model.converged_
    means = [UNIFORM[model.labels_ == c].mean(axis=0) for c in range(30)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    assert model.inertia_ == pytest.approx(sse(UNIFORM, means))


@pytest.fixture
def hearing_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("width", [4, 30])
def test_ctrl_c_ends_a_fit_and_its_threads(width, hearing_ctrl_c):
    X = np.random.default_rng(2).random((30_000, width))
    for settings in {}, {"time_limit": 1}:  # the compiler would not hear it
        KMeans(300, **settings).fit(X)
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        KMeans(300, time_limit=60).fit(X)

    def is_idle():
        before = time.process_time()
        time.sleep(0.2)
        return time.process_time() - before < 0.01

    assert any(is_idle() for _ in range(50))  # a search that ran on would last a minute


def test_memory_does_not_grow_with_rows_times_k():
    X = np.random.default_rng(3).random((100_000, 2))
    model = KMeans(1500, effort="fast", random_state=0).fit(X)  # compiles
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(X)


def test_without_refinement_candidates_are_only_scored():
    problem = CentroidProblem(IRIS, 4, refine=False)
    candidates = problem.sample(5, np.random.default_rng(0))
    returned, fitness = problem.evaluate(candidates.copy())
    np.testing.assert_array_equal(returned, candidates)
    np.testing.assert_allclose(fitness, [sse(IRIS, c) for c in problem.centers(candidates)])
    assert cdist(candidates.reshape(-1, 4), IRIS).min(axis=1).max() == 0


def test_refined_candidates_come_back_descended_and_in_one_order():
    problem = CentroidProblem(IRIS, 3)
    problem.start(np.random.default_rng(0))
    returned, fitness = problem.evaluate(problem.sample(6, np.random.default_rng(1)))
    np.testing.assert_allclose(fitness, [sse(IRIS, c) for c in problem.centers(returned)], 1e-5)
    assert np.ptp(returned, axis=0).max() < 0.1


def test_a_problem_can_be_searched_again_with_the_same_result():
    problem = CentroidProblem(UNIFORM[:500], 25)
    first, second = (minimize(problem, "memetic", max_evals=9, random_state=1) for _ in range(2))
    assert first.n_evals == 9
    np.testing.assert_array_equal(first.x, second.x)


def test_memetic_refuses_a_problem_without_centres():
    from metaseed_test_functions import booth

    with pytest.raises(ValueError, match="n_clusters"):
        minimize(booth, "memetic", max_evals=10)
