"""Optimizers that own their loop."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from scipy import optimize
from sklearn.datasets import load_iris

from metaseed import KMeans, Problem, check_optimizer, compare, minimize
from metaseed.optimize import from_loop
from metaseed_plugins import PSO
from metaseed_test_functions import booth


def evolution(f, lower, upper, seed, popsize=8):
    optimize.differential_evolution(f, np.c_[lower, upper], popsize=popsize, rng=seed)


def annealing(f, lower, upper, seed):
    optimize.dual_annealing(f, np.c_[lower, upper], rng=seed)


def simplex(f, lower, upper, seed):
    optimize.minimize(f, f.sample(1)[0], method="Nelder-Mead")


def columns(f, lower, upper, seed):
    options = {"vectorized": True, "updating": "deferred", "rng": seed}
    optimize.differential_evolution(lambda x: f(x.T), np.c_[lower, upper], **options)


def threaded(f, lower, upper, seed):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(f, np.random.default_rng(seed).uniform(lower, upper, (50, 2))))


def swallowing(f, lower, upper, seed):
    for x in f.sample(90):
        with suppress(BaseException):
            f(x)


def counted():
    seen = []
    return Problem(lambda x: seen.extend(x) or booth(x), booth.lower, booth.upper), seen


@pytest.mark.parametrize("run", [evolution, annealing, simplex, columns, threaded, swallowing])
@pytest.mark.parametrize("budget", [1, 701])
def test_the_budget_is_exact_and_no_thread_is_left(run, budget):
    threads, (problem, seen) = threading.enumerate(), counted()
    result = minimize(problem, from_loop(run), max_evals=budget, random_state=0)
    assert len(seen) == result.n_evals == budget
    assert result.fun == booth(np.array(seen)).min()
    assert set(threading.enumerate()) <= set(threads)
    if budget > 1:
        assert result.fun < (5 if run in (threaded, swallowing) else 1e-3)


def test_the_loop_sees_what_it_would_see_alone():
    seeds, alone, (problem, seen) = [], [], counted()
    loop = from_loop(lambda f, *box_and_seed: seeds.append(box_and_seed) or evolution(f, *seeds[0]))
    minimize(problem, loop, max_evals=90, random_state=2**60)
    evolution(lambda x: alone.append(x) or booth(x), *seeds[0])
    np.testing.assert_array_equal(seen, alone[:90])
    assert 0 <= seeds[0][2] < 2**32


def test_an_optimizer_learns_its_budget():
    budgets = []

    class Curious(PSO):
        def start(self, problem, rng):
            budgets.append((problem.max_evals, problem.time_limit))
            super().start(problem, rng)

    def loop(f, lower, upper, seed):
        budgets.append((f.max_evals, f.time_limit))
        while True:
            f(lower)

    for optimizer in Curious(), from_loop(loop):
        minimize(booth, optimizer, max_evals=7)
        minimize(booth, optimizer, time_limit=0.001)
    assert budgets == [(7, None), (None, 0.001)] * 2


@pytest.mark.parametrize("run", [evolution, swallowing])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_of_the_function_comes_through(run, error):
    def raising(x):
        raise error

    with pytest.raises(error):
        minimize(Problem(raising, [0], [1]), from_loop(run), max_evals=9)


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (lambda f, lower, upper, seed: None, "returned without calling f"),
        (lambda f, lower, upper, seed: f([1, 2, 3]), "points of 2 coordinates"),
        (lambda f, lower, upper, seed: pickle.dumps(f), "another process"),
        (lambda f, bounds: None, r"run\(f, lower, upper, seed\)"),
    ],
)
def test_a_wrong_loop_is_named(run, words):
    with pytest.raises(ValueError, match=words):
        minimize(booth, from_loop(run), max_evals=9)


@pytest.mark.filterwarnings("ignore")
def test_a_loop_passes_the_check_and_seeds_k_means():
    check_optimizer(from_loop(evolution))
    X = np.c_[load_iris().data, np.ones(150)]  # annealing refuses a bound without width
    model = KMeans(3, optimizer=from_loop(annealing), random_state=0).fit(X)
    assert pickle.loads(pickle.dumps(model)).inertia_ == pytest.approx(78.85144)


def test_a_file_of_loops_is_compared_and_swept(tmp_path):
    (tmp_path / "loops.py").write_text(
        "from metaseed import register_optimizer\n"
        "from metaseed.optimize import from_loop\n"
        "@register_optimizer('walker')\n@from_loop\n"
        "def walk(f, lower, upper, seed, to=0):\n    f([1, to])\n"
    )
    study = compare(f"{tmp_path / 'loops.py'}:to=[3,4]", "booth", runs=1, max_evals=5, n_jobs=2)
    assert [(run.optimizer, run.best) for run in study.runs] == [
        ("walker:to=3", 0),
        ("walker:to=4", 5),
    ]
