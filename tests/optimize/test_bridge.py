"""Where pymoo needs help to do what was asked."""

import cma
import numpy as np
import pytest
from pymoo.algorithms.soo.nonconvex.ga import BGA, GA
from pymoo.operators.sampling.lhs import LHS

from metaseed import Problem, minimize
from metaseed.optimize.bridge import CMAES, DE
from metaseed_test_functions import booth


def test_a_whole_number_is_as_good_as_a_float():
    whole, real = (
        minimize(booth, DE(F=one, CR=one), max_evals=120, random_state=0) for one in (1, 1.0)
    )
    assert whole.fun == real.fun


@pytest.mark.parametrize(
    ("make", "words"),
    [(lambda: DE(variant="DE/rnd/1/bin"), "variant must"), (lambda: CMAES(sigma=0), "sigma must")],
)
def test_a_bad_parameter_is_refused_at_once(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_the_users_own_sampling_is_kept():
    seen = []
    problem = Problem(lambda x: seen.append(x) or x[:, 0], [0, 0], [20, 20])
    minimize(problem, GA(20, sampling=LHS()), max_evals=20, random_state=0)
    assert np.sort(seen[0][:, 0].astype(int)).tolist() == list(range(20))


def test_ctrl_c_inside_cma_ends_the_run(monkeypatch):
    def interrupted(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr(cma.CMAEvolutionStrategy, "tell", interrupted)
    with pytest.raises(KeyboardInterrupt):
        minimize(booth, "cmaes", max_evals=200, random_state=0)


def test_an_algorithm_for_bits_is_refused():
    with pytest.raises(ValueError, match=r"BGA failed.*real variables"):
        minimize(booth, BGA(pop_size=10), max_evals=50)
