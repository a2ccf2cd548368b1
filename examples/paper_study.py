"""From a new optimizer to the tables and figures of a paper, in paper-study/paper/.

python examples/paper_study.py [RUNS [PROBLEM ...]]
"""

import sys

import numpy as np
from sklearn.datasets import load_iris, load_wine

from metaseed import CentroidProblem, Optimizer, check_optimizer, compare
from metaseed.report.study import write_paper, write_report


class Pursuit(Optimizer):
    """Differential evolution in which each point chases one of the leaders, ever fewer of them."""

    def __init__(self, pop_size=30, crossover=0.9):
        self.pop_size, self.crossover = pop_size, crossover

    def start(self, problem, rng):
        self.rng = rng
        self.points = problem.sample(self.pop_size, rng)
        self.fitness = None

    def ask(self, progress):
        x, rng, m = self.points, self.rng, self.pop_size
        if self.fitness is None:
            return x
        leaders = self.fitness.argsort()[: 1 + int(m / 2 * (1 - progress))]
        chased = x[rng.choice(leaders, m)]
        difference = x[rng.permutation(m)] - x[rng.permutation(m)]
        moved = x + rng.uniform(0.4, 1, (m, 1)) * (chased - x + difference)
        return np.where(rng.random(x.shape) < self.crossover, moved, x)

    def tell(self, candidates, fitness):
        if self.fitness is None:
            self.points, self.fitness = candidates, fitness
        better = fitness <= self.fitness
        self.points[better], self.fitness[better] = candidates[better], fitness[better]


def main(runs=30, *chosen):
    check_optimizer(Pursuit())
    problems = {"Booth": "booth", "McCormick": "mccormick", "Hump": "hump", "Price": "price1"}
    for name in "sphere", "rosenbrock", "rastrigin", "ackley", "griewank", "schwefel":
        problems[name.capitalize()] = f"{name}:dim=30:shifted"
    for name, data in ("Iris", load_iris()), ("Wine", load_wine()):
        problems[name] = CentroidProblem(data.data, 3, refine="final", labels=data.target)
    problems = {name: problems[name] for name in chosen or problems}

    optimizers = {"Pursuit": Pursuit(), "FPA": "fpa", "GFPA": "gfpa", "PSO": "pso", "ABC": "abc"}
    study = compare(
        optimizers, problems, runs=int(runs), max_evals=2000, controls=True, out="paper-study"
    )
    write_paper(study, "paper-study/paper", reference="Pursuit")
    write_report(study, "paper-study/report.html", reference="Pursuit")
    print(study)
    print("Now run pdflatex paper.tex in paper-study/paper.")


if __name__ == "__main__":
    main(*sys.argv[1:])
