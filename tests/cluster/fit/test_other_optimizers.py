"""An effort gives any optimizer enough generations to matter."""

import pytest
from sklearn.datasets import load_digits

from metaseed import KMeans, Optimizer


@pytest.mark.parametrize(("effort", "least"), [("fast", 1), ("balanced", 3)])
def test_a_population_of_twenty_is_told_its_results(effort, least):
    told = []

    class Restarts(Optimizer):
        def start(self, problem, rng):
            self.problem, self.rng = problem, rng

        def ask(self, progress):
            return self.problem.sample(20, self.rng)

        def tell(self, candidates, fitness):
            told.append(fitness.min())

    model = KMeans(12, optimizer=Restarts(), effort=effort, random_state=0)
    assert model.fit(load_digits().data[:600]).inertia_ <= min(told) * (1 + 1e-5)
    assert len(told) >= least
