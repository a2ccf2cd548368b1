"""What holds for every registered optimizer, and what each plugin must reach."""

import importlib

import numpy as np
import pytest
from sklearn.datasets import load_iris

import metaseed
from metaseed import Problem, check_optimizer, list_optimizers, minimize
from metaseed.optimize import resolve_optimizer
from metaseed_plugins import ABC, FPA, GFPA, PSO
from metaseed_test_functions import booth, hump, mccormick, price1, shifted, sphere

PLUGINS = ["fpa", "gfpa", "pso", "abc"]
GENERAL = [name for name in list_optimizers() if not resolve_optimizer(name).requires]
FOUR = pytest.mark.parametrize("problem", [booth, mccormick, hump, price1], ids=lambda p: p.name)

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*1-D is not supported")


def pymoo_algorithm(module, name, **parameters):
    found = importlib.import_module(f"pymoo.algorithms.soo.nonconvex.{module}")
    return getattr(found, name)(**parameters)


def recorded(problem):
    """Return a copy of the problem, and the list of the batches that it evaluates."""
    batches = []
    copy = Problem(lambda x: batches.append(x) or problem(x), problem.lower, problem.upper)
    return copy, batches


def median_error(problem, optimizer, max_evals, seeds=9):
    ends = [minimize(problem, optimizer, max_evals=max_evals, random_state=s) for s in range(seeds)]
    return np.median([end.fun for end in ends]) - problem.minimum


@pytest.mark.parametrize("name", list_optimizers())
def test_conformance(name):
    outcomes = check_optimizer(name)
    assert len(outcomes) >= 8
    if name in PLUGINS:
        assert {outcome.status for outcome in outcomes} == {"passed"}


@pytest.mark.parametrize("name", GENERAL)
def test_exact_budget_inside_a_pinned_box_with_nan_on_half(name):
    half = Problem(lambda x: np.where(x[:, 0] > 0, np.nan, x[:, 2] ** 2), [-1, 3, -1], [1, 3, 1])
    problem, batches = recorded(half)
    result = minimize(problem, name, max_evals=110, random_state=0)
    points = np.concatenate(batches)
    assert len(points) == result.n_evals == 110
    assert ((points >= half.lower) & (points <= half.upper)).all()
    assert result.fun == np.nanmin(half(points))


@pytest.mark.parametrize("name", GENERAL)
def test_a_box_that_is_one_point(name):
    result = minimize(Problem(booth, [1, 3], [1, 3]), name, max_evals=110, random_state=0)
    assert (result.fun, result.n_evals) == (0, 110)


@pytest.mark.parametrize("name", GENERAL)
def test_the_first_population_is_the_problems_sample(name):
    problem, batches = recorded(booth)
    problem.sample = lambda m, rng: rng.uniform(7, 8, (m, 2))
    minimize(problem, name, max_evals=15, random_state=0)
    assert ((batches[0] >= 7) & (batches[0] <= 8)).all()


@FOUR
@pytest.mark.parametrize("name", PLUGINS)
def test_plugins_solve_the_four_functions(name, problem):
    assert -1e-12 < median_error(problem, name, 4000) < 1e-5


@FOUR
@pytest.mark.parametrize("name", sorted(set(GENERAL) - set(PLUGINS)))
def test_the_others_come_near(name, problem):
    assert median_error(problem, name, 900, seeds=1) < (20 if problem is price1 else 0.2)


@pytest.mark.parametrize("name", PLUGINS)
def test_plugins_reach_the_lowest_sse_of_iris(name):
    problem = metaseed.CentroidProblem(load_iris().data, 3)
    assert minimize(problem, name, max_evals=100, random_state=0).fun == pytest.approx(
        78.8514, 1e-6
    )
    plain = metaseed.CentroidProblem(load_iris().data, 3, refine=False)  # with no help at all
    assert minimize(plain, name, max_evals=9000, random_state=0).fun < 78.86


def test_an_optimizer_that_returns_one_point_fails_that_test():
    points = np.tile(load_iris().data[::50].ravel(), (50, 1))

    class OnePoint(PSO):
        def ask(self, progress):
            return points

        def tell(self, candidates, fitness):
            pass

    with pytest.raises(AssertionError):
        test_plugins_reach_the_lowest_sse_of_iris(OnePoint())


@pytest.mark.parametrize("name", PLUGINS)
def test_plugins_do_not_depend_on_units(name):
    unit = 2.0**-30  # a power of two, so that the arithmetic is exactly the same
    scaled = Problem(lambda x: unit * booth(x / unit), unit * booth.lower, unit * booth.upper)
    first, second = (minimize(p, name, max_evals=1500, random_state=0) for p in (booth, scaled))
    np.testing.assert_array_equal(first.x * unit, second.x)


@pytest.mark.parametrize("name", PLUGINS)
def test_plugins_find_minima_off_the_middle_and_on_the_walls(name):
    assert median_error(shifted(sphere(20)), name, 15_000, seeds=3) < 1e-4
    slope = Problem(lambda x: x.sum(axis=1), [0] * 6, 1, minimum=0)
    assert median_error(slope, name, 3000, seeds=3) < 1e-6


@pytest.mark.parametrize(("relative", "deviation"), [(True, 2.0), (False, 0.1)])
def test_gfpa_perturbs_the_best_after_each_stall(relative, deviation):
    problem, batches = recorded(Problem(lambda x: x[:, 0] * 0, [-10] * 40, 10))
    problem.sample = lambda m, rng: np.zeros((m, 40))
    minimize(problem, GFPA(pop_size=4, relative=relative), max_evals=4 + 21 * 30, random_state=0)
    assert [len(batch) for batch in batches[1:]] == [4, 4, 4, 4, 4, 1] * 30
    assert np.std(batches[6::6]) == pytest.approx(deviation, rel=0.1)


def test_gfpas_noise_gets_a_stuck_search_moving():
    stuck = {"gamma": 0, "p": 1}
    assert median_error(booth, GFPA(**stuck, patience=1), 2000) < 0.1 * median_error(
        booth, FPA(**stuck), 2000
    )


@pytest.mark.parametrize(
    "optimizer",
    [
        GFPA(gamma=0.01, toward_best=False, redraw=0, relative=False),
        PSO(inertia=(0.9, 0.4), social=2, max_speed=0.2, flight_time=(1.5, 0.15), redraw=0),
        ABC(pop_size=20, guidance=1, focus=1, limit=10),
    ],
    ids=["gfpa", "pso", "abc"],
)
def test_the_papers_settings_work(optimizer):
    check_optimizer(optimizer)
    assert median_error(booth, optimizer, 2000) < 0.1


@pytest.mark.parametrize(
    ("module", "name"),
    [("pso", "PSO"), ("es", "ES"), ("nelder", "NelderMead"), ("cmaes", "BIPOPCMAES")],
)
def test_a_pymoo_instance_repeats_and_touches_nothing(module, name):
    algorithm = pymoo_algorithm(module, name)
    before = repr(np.random.get_state())  # noqa: NPY002
    first, second = (minimize(booth, algorithm, max_evals=610, random_state=0) for _ in range(2))
    assert (first.fun, first.n_evals) == (second.fun, 610)
    assert first.fun < 2
    assert repr(np.random.get_state()) == before  # noqa: NPY002
    assert algorithm.problem is None


def test_a_pymoo_instance_keeps_the_start_that_it_was_given():
    problem, batches = recorded(booth)
    minimize(problem, pymoo_algorithm("cmaes", "CMAES", x0=np.array([2.0, 4.0])), max_evals=20)
    assert batches[0].tolist() == [[2, 4]]


def test_a_pymoo_algorithm_that_ends_early_begins_again():
    algorithm = pymoo_algorithm("cmaes", "CMAES", maxfevals=30)
    assert minimize(booth, algorithm, max_evals=200, random_state=0).n_evals == 200
