import csv
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from metaseed import Problem, compare, minimize
from metaseed.cli import main
from metaseed.optimize import driver
from metaseed.study.design import parameters_of
from metaseed.study.fingerprint import fingerprint
from metaseed_plugins import GFPA, PSO
from metaseed_test_functions import booth, rastrigin, shifted

JAYA = Path(__file__).parents[2] / "examples/plugin_package/metaseed_jaya.py"
SMALL = {"runs": 3, "max_evals": 110, "n_jobs": 1}


def results(study):
    return [(*run.task, run.best, run.n_evals, run.history["best"].tolist()) for run in study.runs]


def listed(folder):
    with (folder / "runs.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_each_run_has_the_budget_and_a_seed_that_repeats_it(tmp_path):
    problems = {"booth": booth, "rastrigin:dim=3:shifted=4": shifted(rastrigin(3), 4)}
    optimizers = {"fpa": "fpa", "gfpa:pop_size=7:relative=False": GFPA(7, relative=False)}
    compare("fpa, gfpa:pop_size=7:relative=false", list(problems), out=tmp_path, **SMALL)
    rows = listed(tmp_path)
    assert len({row["seed"] for row in rows}) == len(rows) == 12
    for row in rows:
        again = minimize(
            problems[row["problem"]],
            optimizers[row["optimizer"]],
            max_evals=110,
            random_state=int(row["seed"]),
        )
        assert (float(row["best"]), row["n_evals"]) == (again.fun, "110")


def test_a_run_does_not_depend_on_its_company():
    alone, among = compare("pso", "booth", **SMALL), compare("abc,pso", "hump,booth", **SMALL)
    assert results(alone) == results(among)[-3:]
    assert results(alone) != results(compare("pso", "booth", random_state=1, **SMALL))


def test_processes_give_the_same_results_and_survive_a_crash():
    class Crashing(PSO):
        def ask(self, progress):
            os._exit(1)

    problems = {"hump": "hump", "own": Problem(lambda x: np.abs(x).sum(axis=1), [-1] * 4, 2)}
    serial = compare([JAYA, "abc"], problems, **SMALL)
    assert results(compare([JAYA, "abc"], problems, **SMALL | {"n_jobs": 2})) == results(serial)

    study = compare([Crashing(), "abc"], "hump", **SMALL | {"n_jobs": 2, "runs": 1})
    assert [run.error[-9:] for run in study.runs] == ["abruptly.", ""]


def test_a_long_study_moves_to_processes_unless_it_cannot_travel(monkeypatch):
    monkeypatch.setattr("metaseed.study.workers._SECONDS_ALONE", 1e-9)
    lock = threading.Lock()
    stuck = Problem(lambda x: lock and booth(x), booth.lower, booth.upper, name="booth")
    serial = results(compare("pso", "booth", **SMALL))
    for problem in booth, stuck:
        assert results(compare("pso", problem, **SMALL | {"n_jobs": None})) == serial
    with pytest.raises(ValueError, match="cannot be sent to workers"):
        compare("pso", stuck, **SMALL | {"n_jobs": 2})


def test_a_dask_cluster_gives_the_same_results_though_a_worker_dies(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = str(tmp_path / "died")

    class DiesOnce(PSO):
        def start(self, problem, rng):
            if os.getpid() != parent and not Path(marker).exists():
                Path(marker).touch()
                os._exit(1)
            super().start(problem, rng)

    parent = os.getpid()
    given = [JAYA, DiesOnce()], "booth,sphere:rotated"
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        study = compare(*given, client=client, out=tmp_path / "out", **SMALL)
        address = cluster.scheduler_address
        line = f"compare --optimizers abc --problems hump --runs 1 --scheduler {address}"
        assert main([*line.split(), "--out", str(tmp_path / "command")]) == 0
    assert Path(marker).exists()
    assert results(study) == results(compare(*given, **SMALL))
    assert len(listed(tmp_path / "out")) == 12


@pytest.fixture
def one_worker():
    """A client of one worker process with two threads, which gives up a task at its first death."""
    distributed = pytest.importorskip("distributed")
    scheduler = {"dashboard_address": "127.0.0.1:0", "allowed_failures": 0}
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=scheduler,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.filterwarnings("ignore:The Dask cluster has no worker")
def test_runs_on_one_dask_worker_do_each_other_no_harm(one_worker, tmp_path):
    class Crashing(PSO):
        def ask(self, progress):
            os._exit(1)

    def alone(x):
        (tmp_path / "busy").touch(exist_ok=False)
        time.sleep(0.005)
        (tmp_path / "busy").unlink()
        return x[:, 0]

    slow = Problem(lambda x: time.sleep(0.05) or x[:, 0], [0], [1])
    study = compare([Crashing(), "abc"], slow, runs=1, max_evals=200, client=one_worker)
    assert [run.error[-9:] for run in study.runs] == ["abruptly.", ""]
    timed = compare("abc", Problem(alone, [0], [1]), runs=4, time_limit=0.03, client=one_worker)
    assert [run.error for run in timed.runs] == [""] * 4

    one_worker.close()
    with pytest.raises(OSError, match="has closed"):
        compare("abc", "booth", client=one_worker, **SMALL)


def test_a_timed_search_for_centres_keeps_to_one_thread():
    class Asking(PSO):
        def start(self, problem, rng):
            raise RuntimeError(f"n_jobs={problem.n_jobs}")

    (run,) = compare(Asking(), "blobs", runs=1, time_limit=0.01, n_jobs=1).runs
    assert "n_jobs=1" in run.error


def test_what_is_found_after_the_time_limit_does_not_count(monkeypatch):
    calls = []
    monkeypatch.setattr(driver, "perf_counter", lambda: 0.03 * len(calls))

    def later_is_better(x):
        calls.append(len(x))
        return np.full(len(x), -len(calls))

    problem = Problem(later_is_better, [0], [1])
    (run,) = compare("random", problem, runs=1, time_limit=0.1, n_jobs=1).runs
    assert run.best == run.history["best"][-1] == 1 - len(calls)
    assert run.seconds <= 0.1


def test_a_plugin_that_raises_is_recorded_and_the_study_goes_on(tmp_path):
    class Raising(PSO):
        def ask(self, progress):
            return super().ask(progress) if progress < 0.3 else 1 / 0

    study = compare([Raising(), "abc"], "booth", out=tmp_path, **SMALL | {"runs": 6})
    rows = listed(tmp_path)
    assert [row["status"] for row in rows] == ["failed"] * 6 + ["ok"] * 6
    assert (rows[0]["best"], rows[0]["n_evals"]) == ("", "50")
    assert "ZeroDivisionError: division by zero (in ask, test_compare.py" in rows[0]["error"]
    assert study.verdict[0] == "abc beats Raising on booth."
    assert "Raising failed in 6 runs" in study.verdict[-1]


def test_a_killed_study_resumes(tmp_path):
    given = [str(JAYA), "de"], ["booth", "schwefel:dim=3:shifted"]
    script = (
        "import os, metaseed\n"
        f"metaseed.compare(*{given}, out={str(tmp_path)!r}, **{SMALL},"
        " progress=lambda done, total: done == 5 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    before = listed(tmp_path)
    assert len(before) == 5
    for name in "runs.csv", "histories.jsonl":
        with (tmp_path / name).open("a") as file:
            file.write('{"optimizer": "d')

    counts = []
    study = compare(*given, out=tmp_path, progress=lambda *n: counts.append(n), **SMALL)
    assert counts == [(done, 12) for done in range(5, 13)]
    assert results(study) == results(compare(*given, **SMALL))
    assert len(listed(tmp_path)) == 12
    assert all(row in listed(tmp_path) for row in before)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"max_evals": 111}, "it has max_evals 110, not 111"),
        ({"random_state": 1}, "seed 0"),
        ({"optimizers": {"mine": PSO(social=1)}}, "mine has changed"),
        ({"problems": {"flat": rastrigin(2)}}, "flat has changed"),
    ],
)
def test_a_different_study_is_refused(tmp_path, change, words):
    given = {"optimizers": {"mine": PSO()}, "problems": {"flat": booth}, "out": tmp_path} | SMALL
    compare(**given)
    before = listed(tmp_path)
    with pytest.raises(ValueError, match=f"holds a different study .*{words}"):
        compare(**given | change)
    assert listed(tmp_path) == before


def test_an_edit_to_a_plugins_code_makes_a_different_study(tmp_path):
    file, source = tmp_path / "mine.py", JAYA.read_text()
    for text in source, f"# a comment\n{source}":
        file.write_text(text)
        compare(file, "booth", out=tmp_path, **SMALL)
    file.write_text(source.replace("- away", "+ away"))
    with pytest.raises(ValueError, match="Jaya has changed"):
        compare(file, "booth", out=tmp_path, **SMALL)


@pytest.mark.parametrize("edited", ["mine.py", "jaya_steps.py"])
def test_so_does_an_edit_to_its_settings_or_to_a_neighbour(tmp_path, monkeypatch, edited):
    monkeypatch.syspath_prepend(tmp_path)
    source = JAYA.read_text().replace("- away", "- SETTINGS['away'] * jaya_steps.SIZE * away")
    (tmp_path / "mine.py").write_text(f"{source}\nimport jaya_steps\nSETTINGS = {{'away': 0.25}}\n")
    (tmp_path / "jaya_steps.py").write_text("SIZE = 0.25\n")
    compare(tmp_path / "mine.py", "booth", out=tmp_path, **SMALL)
    (tmp_path / edited).write_text((tmp_path / edited).read_text().replace("0.25", "0.5"))
    with pytest.raises(ValueError, match="Jaya has changed"):
        compare(tmp_path / "mine.py", "booth", out=tmp_path, **SMALL)


@pytest.mark.parametrize(
    "source",
    [
        "class A:\n @staticmethod\n def step(): return 0.25",
        "class A:\n @property\n def step(self): return 0.25",
        "class B:\n size = 0.25\nclass A:\n def step(self): return B.size",
        "size = 0.25\nclass A:\n def step(self): return lambda: size",
    ],
)
def test_a_fingerprint_follows_all_the_code_of_a_class(source):
    def digest(text):
        exec(text, names := {"__name__": "notebook"})
        return fingerprint(names["A"])

    assert digest(source) == digest(source) != digest(source.replace("0.25", "0.5"))


def test_two_versions_of_a_file_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "old.py", "new.py":
        (tmp_path / name).write_text(JAYA.read_text())
    study = compare("old.py,new.py,pso", "booth", **SMALL)
    assert study.optimizers == ["old.py:Jaya", "new.py:Jaya", "pso"]
    # Three pairs need 2 / C(2n, n) < 0.05 / 3.
    assert study.verdict[0].endswith("it takes at least 5.")


def test_a_fingerprint_follows_what_a_function_closes_over():
    def problem(place, log):
        return Problem(lambda x: log.append(1) or (x[:, 0] - place) ** 2, [0], [9])

    assert fingerprint(problem(1, [])) == fingerprint(problem(1, [1]))
    assert fingerprint(problem(1, [])) != fingerprint(problem(2, []))


def test_somebody_elses_files_are_not_replaced(tmp_path):
    (tmp_path / "runs.csv").write_text("my own")
    with pytest.raises(ValueError, match="not from a study"):
        compare("pso", "booth", out=tmp_path, **SMALL)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my own"]


def test_the_bias_check_exposes_a_pull_to_the_middle():
    class Shrinking(PSO):
        def ask(self, progress):
            return super().ask(progress) * (1 - progress) ** 4

    given = [Shrinking(), "abc"], "sphere"
    study = compare(*given, controls=True, bias_check=True, runs=8, max_evals=600, n_jobs=1)
    assert study.ranks[0].optimizer == "Shrinking"
    assert [row[:2] for row in study.bias] == [
        ("Shrinking", True),
        ("abc", False),
        ("random", False),
    ]
    assert "Shrinking is drawn to the middle" in str(study)
    assert {row.problem for row in study.pairs} == {"sphere"}


def test_a_file_gives_each_of_its_optimizers_or_the_one_named(tmp_path):
    file = tmp_path / "two.py"
    second = "@metaseed.register_optimizer('pso')\nclass Other(Jaya): pass"
    file.write_text(f"import metaseed\n{JAYA.read_text()}\n{second}")
    assert compare(file, "booth", **SMALL).optimizers == ["Jaya", "pso"]
    assert compare(f"{file}:jaya:pop_size=5", "booth", **SMALL).optimizers == ["Jaya:pop_size=5"]


def test_labels_stay_text_in_spreadsheets_and_latex(tmp_path):
    compare({"=1+1": "pso", "a_b & 5%": "abc"}, "booth", out=tmp_path, **SMALL)
    assert listed(tmp_path)[0]["optimizer"] == "'=1+1"
    assert "booth,'=1+1," in (tmp_path / "tables/summary.csv").read_text()
    assert r"booth & a\_b \& 5\% & $" in (tmp_path / "tables/summary.tex").read_text()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"optimizers": "randon"}, "did you mean 'random'"),
        ({"optimizers": "pso:popsize=9"}, "did you mean 'pop_size'"),
        ({"optimizers": "pso:30"}, "name=value"),
        ({"optimizers": "pso:pop_size=many"}, "whole number"),
        ({"optimizers": "pso,pso"}, "both called 'pso'"),
        ({"optimizers": "absent.py"}, "no file absent.py"),
        ({"optimizers": "kmeans++"}, "cannot search booth"),
        ({"optimizers": []}, "at least one optimizer"),
        ({"problems": "rastrign"}, "did you mean 'rastrigin'"),
        ({"problems": "sphere:shift"}, "did you mean 'shifted'"),
        ({"problems": "sphere:shifted=far"}, "whole number"),
        ({"problems": "booth:dim=3"}, "Unknown booth parameter 'dim'"),
        ({"problems": "sphere:dim=0"}, "dim must be"),
        ({"runs": 0}, "runs must be"),
        ({"time_limit": 1}, "not both"),
        ({"max_evals": None}, "Give a budget"),
        ({"n_jobs": 0}, "number of jobs"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, change, words):
    given = {"optimizers": "pso", "problems": "booth", "out": tmp_path / "out"} | SMALL
    with pytest.raises(ValueError, match=words):
        compare(**given | change)
    assert not list(tmp_path.iterdir())


def test_an_optimizer_that_ignores_its_seed_is_named():
    class Fixed(PSO):
        def start(self, problem, rng):
            super().start(problem, np.random.default_rng(42))

    study = compare([Fixed(), "pso"], "booth", runs=4, max_evals=4000, n_jobs=1)
    assert study.too_easy  # every run ends alike, but only one optimizer's take the same steps
    assert [line.split()[0] for line in study.verdict if "same run" in line] == ["Fixed"]


def test_a_study_without_any_result_has_no_findings():
    scalar = Problem(np.sum, [0, 0], [1, 1])
    verdict = compare("pso,abc", scalar, runs=5, max_evals=50, n_jobs=1).verdict
    assert [line[:20] for line in verdict] == ["pso failed in 5 runs", "abc failed in 5 runs"]


def test_a_misspelt_reference_is_refused_before_any_run(tmp_path):
    with pytest.raises(ValueError, match="did you mean 'swarm'"):
        compare("pso:as=swarm,abc", "booth", max_evals=50, reference="swam", out=tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_a_parameter_kept_under_another_name_is_not_recorded_as_its_default():
    class Renaming(PSO):
        def __init__(self, wolves=30, social=2.0):
            super().__init__(pop_size=wolves, social=social)

    assert parameters_of(Renaming(wolves=10, social=1.0)) == {"social": 1.0}


@pytest.mark.parametrize(
    ("given", "remedy"), [(rastrigin, r"as in rastrigin\(\)"), (np.eye(3), "CentroidProblem")]
)
def test_what_is_nearly_a_problem_gets_its_own_remedy(given, remedy):
    with pytest.raises(ValueError, match=remedy):
        compare("pso", [given], max_evals=50)
