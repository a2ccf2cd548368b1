"""The plugins beside mealpy and niapy, the bridges beside their libraries, and the driver's memory.

pip install --no-deps mealpy niapy tqdm pandas   # mealpy pins an old numpy that it does not need
python benchmarks/optimizers.py [speed] [quality] [objectives] [loops] [bridge] [memory]
"""

import argparse
import tracemalloc
from contextlib import suppress
from functools import partial
from itertools import product
from time import perf_counter

import numpy as np
from _common import print_table
from scipy.optimize import differential_evolution
from sklearn.datasets import load_iris

import metaseed_test_functions as functions
from metaseed import CentroidProblem, Problem, minimize
from metaseed.optimize import from_loop
from metaseed.study.statistics import rank_sum
from metaseed_plugins import ABC, FPA, PSO

CANDIDATES, DIM = 50, 30
PLUGINS = {"FPA": FPA, "PSO": PSO, "ABC": ABC}
OBJECTIVES = ("sse", "distance", "davies_bouldin", "calinski_harabasz")
FUNCTIONS = ("sphere", "rosenbrock", "rastrigin", "ackley", "griewank", "schwefel")


class Spent(Exception):
    """Ends a peer's run on its exact budget, which it would otherwise overshoot."""


class Counted:
    """A function of one point that keeps the best value within the budget."""

    def __init__(self, function, budget):
        self.function, self.left, self.best = function, budget, np.inf

    def __call__(self, x):
        if not self.left:
            raise Spent
        self.left -= 1
        value = self.function(x)
        if value < self.best:
            self.best = value
        return value


def ours(name, problem, one_point, budget, seed):
    optimizer = PLUGINS[name](pop_size=CANDIDATES)
    return minimize(problem, optimizer, max_evals=budget, random_state=seed).fun


def mealpy(name, problem, one_point, budget, seed):
    import mealpy

    counted = Counted(one_point, budget)
    bounds = mealpy.FloatVar(lb=problem.lower, ub=problem.upper)
    model = getattr(getattr(mealpy, name), f"Original{name}")(budget // CANDIDATES, CANDIDATES)
    with suppress(Spent):
        model.solve({"obj_func": counted, "bounds": bounds, "log_to": None}, seed=seed)
    return counted.best


def niapy(name, problem, one_point, budget, seed):
    from niapy import problems, task
    from niapy.algorithms import basic

    counted = Counted(one_point, budget)

    class Wrapped(problems.Problem):
        _evaluate = staticmethod(counted)

    algorithm = {
        "FPA": basic.FlowerPollinationAlgorithm,
        "PSO": basic.ParticleSwarmAlgorithm,
        "ABC": basic.ArtificialBeeColonyAlgorithm,
    }[name](population_size=CANDIDATES, seed=seed)
    algorithm.run(task.Task(Wrapped(problem.dim, problem.lower, problem.upper), max_evals=budget))
    return counted.best


def seconds(call):
    began = perf_counter()
    call()
    return perf_counter() - began


def speed(arguments):
    """Each library gets the sphere in the form that is fastest for it."""
    print(f"Thousands of evaluations a second, {CANDIDATES} candidates, sphere in {DIM} dimensions")
    print(f"{'':5}{'metaseed':>10}{'mealpy':>10}{'niapy':>10}{'times':>8}   target 20")
    sphere, budget = functions.sphere(DIM), 10_000
    for name in PLUGINS:
        calls = [
            partial(run, name, sphere, lambda x: x @ x, budget) for run in (ours, mealpy, niapy)
        ]
        times = np.min([[seconds(partial(call, seed)) for call in calls] for seed in range(7)], 0)
        rates = "".join(f"{budget / time / 1000:10.0f}" for time in times)
        print(f"{name:5}{rates}{min(times[1:]) / times[0]:8.1f}")


def one_point(function, x):
    return function(x[None])[0]


def quality(arguments):
    print(f"Median of {arguments.runs} final values, {arguments.evals} evaluations, shifted")
    print(f"{'':16}{'metaseed':>11}{'mealpy':>11}{'niapy':>11}  against the better peer")
    for name in arguments.plugins.split(","):
        for title in FUNCTIONS:
            problem = functions.shifted(getattr(functions, title)(DIM), arguments.shift)
            given = name, problem, partial(one_point, problem.function), arguments.evals
            finals = np.array(
                [[run(*given, s) for s in range(arguments.runs)] for run in (ours, mealpy, niapy)]
            )
            medians = np.median(finals, axis=1)
            p, effect = rank_sum(finals[0], finals[1 + medians[1:].argmin()])
            verdict = "no difference" if p >= 0.05 else "better" if effect > 0.5 else "WORSE"
            print(
                f"{name:4}{title:12}{''.join(f'{m:11.3g}' for m in medians)}  {verdict}", flush=True
            )


class NumpyObjectives:
    """Each objective for one candidate: a matrix product, and reductions along the long axis."""

    def __init__(self, X, k):
        self.mean, self.k = X.mean(axis=0), k
        self.X = X - self.mean
        self.columns, self.norms = np.ascontiguousarray(self.X.T), np.vecdot(self.X, self.X)
        self.total = self.norms.sum()

    def _scores(self, x):
        centers = x.reshape(self.k, -1) - self.mean
        scores = (-2 * centers) @ self.columns
        scores += np.vecdot(centers, centers)[:, None]
        return scores

    def sse(self, x):
        return self._scores(x).min(axis=0).sum() + self.total

    def distance(self, x):
        return np.sqrt(np.abs(self._scores(x).min(axis=0) + self.norms)).sum()

    def _partition(self, x):
        scores = self._scores(x)
        members = (scores == scores.min(axis=0)).astype(float)
        sizes = members.sum(axis=1)
        return members, sizes, members @ self.X / np.maximum(sizes, 1)[:, None]

    def calinski_harabasz(self, x):
        _, sizes, means = self._partition(x)
        between = sizes @ np.vecdot(means, means)
        index = between / (self.total - between) * (len(self.X) - self.k) / (self.k - 1)
        return -index if sizes.all() else 1e30

    def davies_bouldin(self, x):
        members, sizes, means = self._partition(x)
        if not sizes.all():
            return 1e30
        own = np.einsum("ij,ij->j", self._scores(means + self.mean), members)
        spread = members @ np.sqrt(np.abs(own + self.norms)) / sizes
        apart = np.linalg.norm(means[:, None] - means, axis=2)
        apart[apart == 0] = np.inf
        return ((spread[:, None] + spread) / apart).max(axis=1).mean()


def objectives(arguments):
    """A plain search for centres. Both sides may use every core."""
    rng = np.random.default_rng(0)
    cloud = rng.normal(size=(5000, 20))
    cases = ("iris, k=3", load_iris().data, 3, 30), ("5,000 × 20, k=10", cloud, 10, 10)

    def rates(name, X, k, objective):
        problem = CentroidProblem(X, k, False, objective)
        theirs = getattr(NumpyObjectives(X, k), objective)
        point = problem.sample(1, rng)[0] + rng.normal(0, 0.01, problem.dim)
        assert np.isclose(problem(point), theirs(point), rtol=1e-6)
        contenders = [(ours, 5000), (mealpy, 300)]
        return [
            budget / min(seconds(partial(run, name, problem, theirs, budget, s)) for s in range(3))
            for run, budget in contenders
        ]

    def rows():
        for (title, X, k, target), objective in product(cases, OBJECTIVES):
            found = [rates(name, X, k, objective) for name in arguments.plugins.split(",")]
            cells = [f"{a / 1000:.0f} / {b / 1000:.1f} = {a / b:.1f}×" for a, b in found]
            yield [title, objective, *cells, f"{target}×"]

    print("Thousands of evaluations a second, metaseed / mealpy")
    print_table(["data", "objective", *arguments.plugins.split(","), "target"], rows())


def loops(arguments):
    """What `from_loop` adds to a loop that calls the same function by itself."""
    sphere, budget = functions.sphere(DIM), 10_000

    def bare(f, lower, upper, seed):
        while True:
            f(lower)

    def evolution(f, lower, upper, seed):
        differential_evolution(f, np.c_[lower, upper], rng=seed)

    def alone(run):
        with suppress(Spent):
            run(Counted(lambda x: x @ x, budget), sphere.lower, sphere.upper, 0)

    def rows():
        for run in bare, evolution:
            calls = partial(alone, run), partial(minimize, sphere, from_loop(run), max_evals=budget)
            own, wrapped = 1e6 / budget * np.min([list(map(seconds, calls)) for _ in range(3)], 0)
            yield [run.__name__, f"{own:.1f}", f"{wrapped:.1f}", f"{wrapped - own:.1f}", 50]

    print_table(["µs an evaluation", "alone", "from_loop", "added", "target"], rows())


def bridge(arguments):
    from pymoo.algorithms.soo.nonconvex import cmaes, de, ga, pso
    from pymoo.core.problem import Problem as PymooProblem
    from pymoo.optimize import minimize as pymoo_minimize

    problem, budget = functions.shifted(functions.sphere(DIM)), 5000

    class Native(PymooProblem):
        def _evaluate(self, x, out):
            out["F"] = problem.function(x)

    def native(algorithm, seed):
        box = Native(n_var=DIM, xl=problem.lower, xu=problem.upper)
        began = perf_counter()
        result = pymoo_minimize(box, algorithm, ("n_eval", budget), seed=seed)
        return (perf_counter() - began) / result.algorithm.evaluator.n_eval

    def bridged(algorithm, seed):
        run = partial(minimize, problem, algorithm, max_evals=budget, random_state=seed)
        return seconds(run) / budget

    print(f"Microseconds an evaluation\n{'':6}{'pymoo':>8}{'bridge':>8}{'added':>8}   target 20%")
    for cls in de.DE, ga.GA, pso.PSO, cmaes.CMAES:
        times = [[run(cls(pop_size=CANDIDATES), s) for run in (native, bridged)] for s in (1, 2, 3)]
        theirs, mine = 1e6 * np.min(times, axis=0)
        print(f"{cls.__name__:6}{theirs:8.1f}{mine:8.1f}{mine / theirs - 1:+8.0%}")


def memory(arguments):
    """The worst case for the history: every batch is an improvement."""
    budgets = 10**4, 10**5, 10**6
    print("Peak kilobytes\n" + " " * 5 + "".join(f"{budget:>12,}" for budget in budgets))
    falling = Problem(lambda x: np.full(len(x), -perf_counter()), [-1] * DIM, 1)
    for name in PLUGINS:
        peaks = []
        for budget in budgets:
            tracemalloc.start()
            ours(name, falling, None, budget, 0)
            peaks.append(tracemalloc.get_traced_memory()[1] / 1000)
            tracemalloc.stop()
        print(f"{name:5}" + "".join(f"{peak:12.0f}" for peak in peaks))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, quality, objectives, loops, bridge, memory)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--plugins", default=",".join(PLUGINS), help="for quality and objectives")
    parser.add_argument("--runs", type=int, default=7, help="for quality")
    parser.add_argument("--evals", type=int, default=20_000, help="for quality")
    parser.add_argument("--shift", type=int, default=0, help="the seed of the shifts")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
        print()
