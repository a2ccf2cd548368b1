import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris

from metaseed import compare
from metaseed.cli import main
from metaseed.cli.compare import _problems


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = np.c_[load_iris().data, load_iris().target]
    np.savetxt("iris.csv", rows, "%g", ",", header="a,b,c,d,label", comments="")

    def run(line):
        status = main(["compare", *line.split()])
        return status, *capsys.readouterr()

    return run


def test_a_function_and_a_table(command, tmp_path):
    table = "iris.csv:k=3:scale=none:ignore=label"
    line = f"--optimizers fpa --problems booth,{table} --runs 2 --max-evals 44 --controls --jobs 1"
    status, printed, _ = command(line)
    assert status == 0
    with (tmp_path / "study/runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["n_evals"] for row in rows] == ["44"] * 12
    on_table = [float(row["best"]) for row in rows if row["problem"] == table]
    assert on_table == pytest.approx([78.8514] * 8, rel=1e-4)
    assert "78.85144" in printed
    assert "No difference can be shown with 2 runs" in (tmp_path / "study/report.html").read_text()


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        ("iris.csv", "iris.csv:k=3"),
        ("iris.csv:k=151", "k=151 is more than the 150 rows of iris.csv"),
        ("iris.csv:k=few", "k=few, k must be"),
        ("iris.csv:k=3:refin=false", "did you mean 'refine'"),
        ("iris.csv:k=3:refine=no", "refine must be"),
        ("iris.csv:k=3:scale=unit", "minmax"),
        ("iris.csv:k=3:labels=lable", "did you mean 'label'"),
        ("iris.csv:k=3:objective=distances", "did you mean 'distance'"),
        ("iris.csv:k=3:sheet=one", "so :sheet= does not apply"),
        ("sphere:dim=0.5-2", "range of whole numbers"),
        ("bbob:function=9-2", "a rising range"),
        ("sphere:dim=1-99999999999", "more than 1,000 items"),
        ("booth:as=f,hump:as=f", "both called 'f'"),
        ("absent.csv:k=3", "absent.csv"),
        ("both", "did you mean 'booth'"),
    ],
)
def test_a_bad_problem_gets_one_line(command, tmp_path, problem, words):
    status, _, complaint = command(f"--optimizers fpa --problems {problem}")
    assert status == 1
    assert complaint.splitlines()[-1].startswith("Error: ")
    assert words in complaint.splitlines()[-1]
    assert not (tmp_path / "study").exists()


def test_a_column_that_was_left_out_can_be_had_as_advised(command):
    problems, _ = _problems(["iris.csv:k=3:add=label", "iris.csv:k=3:columns=(a,c):scale=none"])
    assert problems[0].n_features > 4
    np.testing.assert_allclose(problems[1].X, load_iris().data[:, [0, 2]], rtol=1e-6)
    with pytest.warns(UserWarning, match="name it in :columns= or :add="):
        _problems(["iris.csv:k=3"])


def test_an_optimizer_whose_every_run_fails_is_a_failure(command, tmp_path):
    source = "import metaseed_plugins\nclass Bad(metaseed_plugins.PSO):\n    ask = None"
    (tmp_path / "bad.py").write_text(source)
    status, printed, _ = command("--optimizers bad.py,pso --problems hump --runs 2 --max-evals 60")
    assert status == 1
    assert "Bad failed in 2 runs" in printed


def test_a_file_brings_another_pymoo_algorithm(command, tmp_path):
    (tmp_path / "simplex.py").write_text(
        "from pymoo.algorithms.soo.nonconvex.nelder import NelderMead\n"
        "from metaseed.optimize.bridge import PymooOptimizer\n"
        "class Simplex(PymooOptimizer):\n"
        "    def __init__(self): super().__init__(NelderMead())\n"
    )
    assert command("--optimizers simplex.py --problems booth --runs 1 --max-evals 1.5e2")[0] == 0
    with (tmp_path / "study/runs.csv").open() as file:
        assert float(next(csv.DictReader(file))["best"]) < 1e-3


def test_check_goes_on_past_a_class_that_needs_an_argument(tmp_path, capsys):
    (tmp_path / "two.py").write_text(
        "from metaseed_plugins import PSO\n"
        "class Needy(PSO):\n    def __init__(self, n): ...\n"
        "class Fine(PSO): ...\n"
    )
    assert main(["check", str(tmp_path / "two.py")]) == 1
    needy, fine = capsys.readouterr().out.split("Fine\n")
    assert "Needy could not be created" in needy
    assert fine.startswith("  ok") and fine.endswith("1 failed.\n")


def test_client_must_be_a_client():
    with pytest.raises(ValueError, match=r"client takes a distributed\.Client, not a str"):
        compare("pso", "booth", max_evals=60, client="an address")


def test_a_table_with_classes_another_objective_and_short_labels(command, tmp_path):
    lines = Path("iris.csv").read_text().splitlines()
    Path("iris.csv").write_text("\n".join([*lines[:9], ",,,,2", *lines[9:]]))  # nothing to cluster
    table = "iris.csv:k=3:scale=none:labels=Label:objective=distance:refine=final"
    line = f"--optimizers pso:as=A,abc:as=B --problems {table}:as=iris --runs 2 --max-evals 500"
    status, _, told = command(f"{line} --reference B")
    assert status == 0
    assert "3 classes in 'label': 0 (50), 1 (50), 2 (50)." in told
    with (tmp_path / "study/runs.csv").open() as file:
        for row in csv.DictReader(file):
            assert row["problem"] == table
            assert float(row["best"]) == pytest.approx(97.2, abs=0.1)
            assert float(row["accuracy"]) in (133 / 150, 134 / 150)
    header, row, _ = (tmp_path / "study/paper/accuracy.csv").read_text("utf-8").splitlines()
    assert header == "problem,A,B"
    assert [cell.endswith("=") for cell in row.split(",")] == [False, True, False]
    assert (tmp_path / "study/paper/convergence-iris.pdf").read_bytes().startswith(b"%PDF")
