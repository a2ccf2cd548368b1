import time
import tracemalloc

import numpy as np
import pytest

from metaseed import Optimizer, Problem, minimize
from metaseed_plugins import PSO
from metaseed_test_functions import booth


def squares(x):
    return (x**2).sum(axis=1)


class Scripted(Optimizer):
    """Asks for the same points every time, and reports to functions that a copy shares."""

    def __init__(self, points, on_ask=None, on_tell=None):
        self.points, self.on_ask, self.on_tell = points, on_ask, on_tell

    def start(self, problem, rng):
        pass

    def ask(self, progress):
        if self.on_ask:
            self.on_ask(progress)
        return self.points

    def tell(self, candidates, fitness):
        if self.on_tell:
            self.on_tell((candidates, fitness))


class Halving(Problem):
    """Improves its candidates, three at a time, at two units of work each."""

    batch_size = 3

    def __init__(self):
        super().__init__(None, [-8], [8])

    def start(self, rng):
        self.work, self.sizes, self.drawn = 0, [], rng.random()

    def evaluate(self, candidates):
        self.sizes.append(len(candidates))
        self.work += 2 * len(candidates)
        return candidates / 2, squares(candidates / 2)


EIGHT = np.arange(8.0, 0, -1)[:, None]


def test_slices_are_joined_and_told_as_the_problem_left_them():
    problem, told = Halving(), []
    result = minimize(problem, Scripted(EIGHT, on_tell=told.append), max_evals=12)
    assert problem.sizes == [3, 3, 2, 3, 1]
    assert len(told) == 1
    np.testing.assert_array_equal(told[0][0], EIGHT / 2)
    np.testing.assert_array_equal(told[0][1], squares(EIGHT / 2))
    assert (result.x, result.fun) == ([0.5], 0.25)


def test_the_first_budget_spent_ends_the_run_and_sets_the_progress():
    shares = []
    search = Scripted(EIGHT, on_ask=shares.append)
    assert minimize(Halving(), search, max_evals=100, max_work=40).n_evals == 22
    assert shares == [0, 0.4, 0.8]
    assert minimize(Halving(), search, max_work=1e-9).n_evals == 3


def test_a_time_limit_ends_the_run():
    def slow(x):
        time.sleep(0.01)
        return squares(x)

    result = minimize(Problem(slow, [-1], [1]), Scripted(EIGHT), time_limit=0.03)
    assert result.seconds >= 0.03
    assert 8 <= result.n_evals <= 24


def test_a_callback_sees_each_slice_and_can_stop_the_run():
    states = []
    result = minimize(
        Halving(), Scripted(EIGHT), max_evals=60, callback=lambda s: states.append(s) or s.fun < 4
    )
    assert [(s.n_evals, s.fun, s.progress) for s in states] == [(3, 9, 0.05), (6, 2.25, 0.1)]
    assert result.n_evals == 6


def test_outside_points_and_nan_are_brought_into_the_box():
    told = []
    search = Scripted([[9, -np.inf], [np.nan, 0.5]], on_tell=told.append)
    minimize(Problem(squares, [0, 0], [1, 1]), search, max_evals=3)
    assert told[0][0].tolist() == [[1, 0], [0, 0.5]]


def test_a_function_that_changes_its_argument_does_no_harm():
    def careless(x):
        x -= 1
        return squares(x)

    result = minimize(Problem(careless, -5, [5, 5]), "pso", max_evals=2000, random_state=0)
    np.testing.assert_allclose(result.x, 1, atol=1e-4)


def test_a_function_without_any_value_ends_at_infinity():
    result = minimize(Problem(lambda x: x[:, 0] * np.nan, [1], [2]), max_evals=50)
    assert result.fun == np.inf
    assert 1 <= result.x[0] <= 2


def test_history_is_the_running_best():
    values = []
    problem = Problem(lambda x: values.extend(booth(x)) or booth(x), booth.lower, booth.upper)
    result = minimize(problem, "fpa", max_evals=1500, random_state=0)
    history = result.history
    np.testing.assert_array_equal(history.best, np.minimum.accumulate(values)[history.n_evals - 1])
    assert (np.diff(history.best) < 0).all()
    assert (np.diff(history.seconds) >= 0).all()
    assert history.best[-1] == result.fun == booth(result.x)


def test_memory_does_not_grow_when_every_batch_improves():
    def peak(budget):
        count = iter(range(budget))
        falling = Problem(lambda x: np.full(len(x), -next(count)), [0], [9])
        tracemalloc.start()
        result = minimize(falling, Scripted(EIGHT), max_evals=budget)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result.history.best[-1] == 1 - budget / 8
        assert len(result.history) <= 400
        return size

    assert (
        peak(60_000) < 100_000
    )  # an entry for each of the 7,500 batches would take ten times that


@pytest.mark.parametrize("make", [int, np.int32, np.random.default_rng, np.random.RandomState])
def test_every_kind_of_seed_repeats(make):
    ends = [minimize(booth, max_evals=60, random_state=make(seed)).fun for seed in (3, 3, 4)]
    assert ends[0] == ends[1] != ends[2]


def test_the_problem_has_a_generator_of_its_own():
    problem, drawn = Halving(), []
    for optimizer in "pso", "abc":
        minimize(problem, optimizer, max_evals=5, random_state=1)
        drawn.append(problem.drawn)
    assert drawn[0] == drawn[1] != np.random.default_rng(1).random()


def test_an_instance_is_left_as_it_was():
    optimizer = PSO(pop_size=7)
    before = dict(vars(optimizer))
    minimize(booth, optimizer, max_evals=50)
    assert vars(optimizer) == before


class Needy(Scripted):
    requires = ("n_clusters",)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: minimize(booth), "Give a budget"),
        (lambda: minimize(booth, max_evals=0), "max_evals must be a finite number above 0"),
        (lambda: minimize(booth, max_evals=2.5), "whole number"),
        (lambda: minimize(booth, time_limit=float("nan")), "time_limit must"),
        (lambda: minimize(booth, max_evals=5, random_state=-1), "random_state must"),
        (lambda: minimize(squares, max_evals=5), "wrap a function"),
        (lambda: minimize(booth, "gpfa", max_evals=5), "did you mean 'gfpa'"),
        (lambda: minimize(booth, None, max_evals=5), "must be a registered name"),
        (lambda: minimize(booth, Needy(EIGHT), max_evals=5), "Needy cannot search booth.*n_clus"),
        (lambda: minimize(booth, Scripted(None), max_evals=5), r"\(m, 2\).*returned None"),
        (lambda: minimize(booth, Scripted(np.empty((0, 2))), max_evals=5), "at least one row"),
        (lambda: minimize(Problem(np.sum, [0], [1]), max_evals=5), "one value for each row"),
        (lambda: Problem(squares, [0, 2], [1, 1]), "dimension 1 runs from 2.0 to 1.0"),
        (lambda: Problem(squares, [0], [np.inf]), "must be finite"),
        (lambda: Problem(squares, [0, 0], [1, 1, 1]), "shapes are"),
        (lambda: Problem(None, [0], [1]), "callable"),
        (lambda: PSO(pop_size=1), "pop_size must be a whole number of at least 2"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("route", [lambda p: p, lambda p: p.evaluate, lambda p: p.function])
def test_an_optimizer_gets_no_evaluation_outside_the_budget(route):
    class Peeking(PSO):
        def start(self, problem, rng):
            route(problem)(problem.sample(1000, rng))

    with pytest.raises(ValueError, match="return those points from ask"):
        minimize(booth, Peeking(), max_evals=50)


def test_an_optimizer_cannot_move_the_box_of_later_runs():
    class Shrinking(PSO):
        def start(self, problem, rng):
            problem.lower += 1
            problem.visited = isinstance(problem, Problem)
            super().start(problem, rng)

    problem = Problem(squares, [-5, -5], [5, 5])
    minimize(problem, Shrinking(), max_evals=50)
    assert problem.lower.tolist() == [-5, -5]
    assert problem.visited


def test_a_function_of_one_point_is_refused_though_the_batch_is_square():
    with pytest.raises(ValueError, match="axis=1"):
        minimize(Problem(lambda x: sum(x**2), [-5] * 20, 5), PSO(pop_size=20), max_evals=200)
    square = np.arange(9.0).reshape(3, 3)
    assert Problem(squares, [0] * 3, 9)(square).tolist() == [5, 50, 149]


@pytest.mark.parametrize("callback", [None, lambda state: None])
def test_max_work_alone_is_refused_where_no_work_is_counted(callback):
    with pytest.raises(ValueError, match="counts no work"):
        minimize(booth, max_work=10, callback=callback)
