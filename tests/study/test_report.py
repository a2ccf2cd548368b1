import shutil
import subprocess

import numpy as np
import pytest

from metaseed import Problem, compare
from metaseed.optimize.driver import HISTORY_DTYPE
from metaseed.report.study import write_paper, write_report
from metaseed.report.study_plots import alike_groups, convergence_figure
from metaseed.report.study_tables import as_latex, as_rows, paper_tables
from metaseed.study import Run, Study
from metaseed_plugins import PSO

ODD = "<b>群れ</b> $x^$ " + "long" * 20


class Failing(PSO):
    def ask(self, progress):
        raise RuntimeError("<script>alert(1)</script>")


@pytest.fixture(scope="module")
def study():
    optimizers = {ODD: "pso", "_abc": "abc", "failing": Failing()}
    problems = {"hump": "hump", "nowhere": Problem(lambda x: x[:, 0] * np.nan, [0], [1])}
    return compare(optimizers, problems, runs=8, max_evals=400, controls=True, n_jobs=1)


@pytest.fixture(scope="module")
def report(study, tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "report.html"
    write_report(study, path)
    return path


def test_the_page_in_a_browser(open_page, study, report):
    page = open_page(report)

    def texts(selector):
        return [element.text for element in page.find_elements("css selector", selector)]

    assert texts("#verdict li") == study.verdict
    assert texts(".problem h2") == ["hump", "nowhere"]
    assert len(texts("img")) == 5
    first, second = texts(".summary tbody td")[:2]
    assert first == ODD
    assert float(second) == pytest.approx(np.median(study.finals("hump", ODD)), rel=1e-5)

    assert not any(texts(".pairs td"))
    page.find_element("tag name", "summary").click()
    assert texts(".pairs td")[:2] == [ODD, "_abc"]


def test_the_curve_ends_at_the_median_error(study):
    line = convergence_figure(study, "hump").axes[0].lines[1]
    error = np.median(study.finals("hump", "_abc")) - study.minima["hump"]
    assert line.get_xdata()[-1] == 400
    assert 10 ** line.get_ydata()[-1] == pytest.approx(error)


def test_bars_join_only_those_that_do_not_differ():
    assert alike_groups(tuple("abcd"), {("c", "a"), ("a", "d")}) == [(0, 1), (1, 3)]
    assert alike_groups(tuple("ab"), {("a", "b")}) == []


def made_up(**finals):
    runs = [
        Run(name, "f_1 & γ", seed, best, 10, 1.0, "", np.array([(4, 0, best)], HISTORY_DTYPE))
        for name, values in finals.items()
        for seed, best in enumerate(values)
    ]
    return Study(runs, list(finals), ["f_1 & γ"], {"f_1 & γ": 100.0}, [], 9, 10, None, 0, 1e-8)


def test_a_table_bolds_the_best_and_marks_each_against_the_reference():
    spread = np.arange(9.0)
    study = made_up(
        low=100 + spread * 1e-9, mine=101 + spread, twin=101 + spread, high=200 + spread
    )
    values, errors, success, ert = paper_tables(study, "mine")
    assert as_rows(values)[1][2:] == ["105.0 ± 2.7", "105.0 ± 2.7 =", "204.0 ± 2.7 −"]
    assert as_rows(errors)[1][1] == "4.000e-9 ± 2.7e-9 +"
    assert as_rows(errors)[2][1:] == ["1/0/0", "", "0/1/0", "0/0/1"]
    assert as_rows(success)[1][1:3] + as_rows(ert)[1][1:3] == ["100%", "0%", "4", "–"]
    assert as_latex(errors).count(r"\mathbf") == 1
    assert r"f\_1 \& $\gamma$ & $\mathbf{4.000{\times}10^{-9}}$ $+$ & $5.000$ &" in as_latex(errors)
    with pytest.raises(ValueError, match="did you mean 'mine'"):
        paper_tables(study, "mien")


def test_a_table_shows_the_digit_in_which_the_best_differs():
    values = paper_tables(made_up(a=[178.85144] * 9, b=[178.85567] * 9))[0]
    assert as_rows(values)[1][1:] == ["178.85 ± 0", "178.86 ± 0 −"]


def test_the_paper_compiles_and_has_each_figure_twice(tmp_path):
    odd = {"[a]^~\\{\x1b": np.arange(101.0, 110), "*b#<%>": [100] * 8 + [np.inf]}
    write_paper(made_up(**odd), tmp_path)
    for name in "ranks", "convergence-f-1", "finals-f-1":
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (tmp_path / f"{name}.pdf").read_bytes()
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    line = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    subprocess.run(line, cwd=tmp_path, check=True)
