import csv
import pickle
from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from metaseed import CentroidProblem, KMeans, compare, minimize
from metaseed.study.controls import RandomSearch, RestartProblem

IRIS = load_iris().data


def test_those_that_find_the_same_partition_tie():
    problem = CentroidProblem(IRIS, 3)
    study = compare("memetic,gfpa", problem, runs=9, max_evals=25, controls=True, n_jobs=1)
    assert study.optimizers == ["memetic", "gfpa", "random", "kmeans++", "resubmit"]
    assert [row.median for row in study.summary] == pytest.approx(
        [78.85144142614601] * 5, rel=1e-10
    )
    assert {run.n_evals for run in study.runs} == {25}
    assert study.verdict[0].startswith("SSE, k=3 is too easy")
    assert "78.85144" in study.verdict[0]


@pytest.mark.parametrize("refine", [True, False])
def test_a_run_is_scored_on_all_weighted_rows(refine):
    weights = np.arange(150) % 3
    problem = CentroidProblem(IRIS, 7, refine, sample_weight=weights)
    (run,) = compare("pso", problem, runs=1, max_evals=60, n_jobs=1).runs
    centers = minimize(problem, "pso", max_evals=60, random_state=run.seed).x.reshape(7, 4)
    expected = weights @ cdist(IRIS, centers, "sqeuclidean").min(axis=1)
    assert run.best == run.history["best"][-1] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("refine", [True, False])
def test_restarts_pay_by_the_start_or_by_the_pass(monkeypatch, refine):
    models, fit = [], KMeans.fit
    monkeypatch.setattr(
        KMeans, "fit", lambda self, *a, **k: models.append(self) or fit(self, *a, **k)
    )
    problem = RestartProblem(CentroidProblem(IRIS, 6, refine), 40)
    result = minimize(problem, RandomSearch(), max_evals=40, random_state=0)
    assert result.fun == min(model.inertia_ for model in models)
    if refine:
        assert len(models) == 40
    else:
        assert sum(model.n_iter_ + 1 for model in models) in (40, 41)


@pytest.mark.parametrize("refine", [True, False])
def test_a_workers_copy_of_the_problem_gives_the_same_runs(refine):
    def bests(problem):
        study = compare("abc", problem, runs=2, max_evals=30, controls=True, n_jobs=1)
        return [run.best for run in study.runs]

    problem = CentroidProblem(IRIS, 9, refine)
    assert bests(problem) == bests(pickle.loads(pickle.dumps(problem)))


def test_restarts_sit_out_the_functions_but_a_plugin_may_not():
    study = compare("pso", "booth,blobs:k=3", runs=2, max_evals=10, controls=True, n_jobs=1)
    assert list(study.by_problem["booth"]) == ["pso", "random"]
    assert list(study.by_problem["blobs:k=3"]) == ["pso", "random", "kmeans++", "resubmit"]
    assert {row.optimizer for row in study.ranks} == {"pso", "random"}
    with pytest.raises(ValueError, match="Memetic cannot search booth"):
        compare("memetic", "booth,blobs", max_evals=10)


def test_a_used_problem_resumes_and_other_rows_are_refused(tmp_path):
    given = {"runs": 2, "max_evals": 6, "out": tmp_path, "n_jobs": 1}
    problem = CentroidProblem(IRIS, 5)
    first, again = (compare("memetic", problem, **given) for _ in range(2))
    assert [run.seconds for run in first.runs] == [run.seconds for run in again.runs]
    with pytest.raises(ValueError, match="has changed"):
        compare("memetic", CentroidProblem(IRIS[::-1], 5), **given)


def distances(centers):
    return cdist(IRIS, centers.reshape(-1, 4)).min(axis=1)


class Powers(CentroidProblem):
    power = 1

    def evaluate(self, candidates):
        candidates = super().evaluate(candidates)[0]
        return candidates, np.array([(distances(c) ** self.power).sum() for c in candidates])


@pytest.mark.parametrize("refine", [True, False, "step", "final"])
def test_a_subclass_is_scored_by_its_own_objective_and_so_are_its_controls(refine):
    problem = Powers(IRIS, 3, refine)
    study = compare("pso", problem, runs=1, max_evals=60, controls=True, n_jobs=1)
    assert all(96.54 < run.best < 135 for run in study.runs)  # the SSE is about 79
    x = minimize(problem, "pso", max_evals=60, random_state=study.runs[0].seed).x
    assert study.runs[0].best == pytest.approx(distances(x).sum(), rel=1e-12)


def test_what_a_subclass_adds_is_part_of_the_problem(tmp_path):
    problem, given = Powers(IRIS, 3, False), {"runs": 1, "max_evals": 30, "out": tmp_path}
    compare("pso", problem, **given)
    problem.power = 3
    with pytest.raises(ValueError, match="has changed"):
        compare("pso", problem, **given)


@pytest.mark.parametrize("refine", [True, False, "step", "final"])
def test_a_controls_recorded_seed_repeats_its_run(refine):
    problem = CentroidProblem(IRIS, 9, refine)
    study = compare("pso", problem, runs=1, max_evals=12, controls=True, n_jobs=1)
    assert ("resubmit" in study.optimizers) == (refine in (True, "step"))
    for run in study.runs:
        assert minimize(problem, run.optimizer, max_evals=12, random_state=run.seed).fun == run.best


def test_resubmit_asks_for_what_it_was_handed():
    problem, asked, told = CentroidProblem(IRIS, 9, "step"), [], []
    evaluate = problem.evaluate
    problem.evaluate = lambda x: asked.append(x.copy()) or told.append(evaluate(x)) or told[-1]
    minimize(problem, "resubmit", max_evals=4, random_state=0)
    np.testing.assert_array_equal(asked[1:], [x for x, _ in told[:-1]])


def test_runs_are_scored_against_the_known_classes_and_keep_their_centres(tmp_path):
    species = load_iris().target_names[load_iris().target].astype(object)
    species[:7] = None, "", np.nan, None, "", np.nan, None  # not known, so not scored
    given = {"runs": 2, "max_evals": 40, "out": tmp_path, "controls": True, "n_jobs": 1}
    for _ in "run", "resumed":
        study = compare("fpa", CentroidProblem(IRIS, 3, "final", labels=species), **given)
    with (tmp_path / "runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    for run, row in zip(study.runs, rows, strict=True):
        assert run.best == pytest.approx((distances(run.centers) ** 2).sum())
        found, classes = cdist(IRIS, run.centers).argmin(axis=1)[7:], load_iris().target[7:]
        accuracy = max(
            np.mean(np.take(order, found) == classes) for order in permutations(range(3))
        )
        ari, nmi = adjusted_rand_score(classes, found), normalized_mutual_info_score(classes, found)
        scores = [float(row[name]) for name in ("accuracy", "ari", "nmi")]
        assert scores == run.class_scores == pytest.approx([accuracy, ari, nmi])
