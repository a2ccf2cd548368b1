import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from metaseed import Problem, compare
from metaseed.optimize.driver import HISTORY_DTYPE
from metaseed.report.study import _rank_caption, _stems, write_paper, write_report
from metaseed.report.study_plots import alike_groups, convergence_figure, finals_figure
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
    values, errors, success, ert, *_ = paper_tables(study, "mine")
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


def test_the_p_values_against_the_reference_are_scipys():
    a, b = 101 + np.random.default_rng(0).random((2, 9))
    *_, each, overall = paper_tables(made_up(a=a, b=b, c=b + 5), "b")
    assert each.columns == overall.columns == ["a", "c"]
    expected = [stats.mannwhitneyu(b, other).pvalue for other in (a, b + 5)]
    assert [float(c.value) for c in each.rows["f_1 & γ"]] == pytest.approx(expected, rel=5e-3)
    assert [cell.mark for cell in each.rows["f_1 & γ"]] == ["=", "−"]


def test_a_caption_says_when_no_mark_could_be_other_than_equal():
    study = replace(made_up(a=[101, 102], b=[201, 202]), n_runs=2)
    assert paper_tables(study)[0].caption.endswith("it takes at least 4.")


def test_a_control_that_sat_out_is_named_beside_the_ranks():
    problems = ["booth", "blobs:k=2:rows=20"]
    study = compare("pso,abc", problems, runs=1, max_evals=2, controls=True, n_jobs=1)
    assert "The ranks leave out kmeans++ and resubmit" in _rank_caption(study)


@pytest.mark.parametrize(
    ("errors", "labels"),
    [
        ([1.5, 18], ["2", "5", "10", "20"]),
        ([0.31, 0.34], ["0.31", "0.32", "0.33", "0.34"]),
        ([0, 2e-5], ["10⁻⁷", "10⁻⁶", "10⁻⁵", "≤10⁻⁸"]),
    ],
)
def test_ticks_are_round_and_the_floor_is_marked(errors, labels):
    axis = finals_figure(made_up(a=100 + np.array(errors)), "f_1 & γ").axes[0].xaxis
    assert [label.get_text() for label in axis.get_ticklabels()] == labels


def test_a_curve_shows_values_below_every_final_one():
    history = np.array([(1, 0, 9), (20, 0, 4), (50, 0, 3), (100, 0, 5)], HISTORY_DTYPE)
    runs = [Run("a", "p", 0, 5.0, 100, 1.0, "", history)]
    study = Study(runs, ["a"], ["p"], {"p": None}, [], 1, 100, None, 0, 1e-8)
    heights = 10 ** convergence_figure(study, "p").axes[0].lines[0].get_ydata()
    assert heights[[9, 29, 59, 99]] == pytest.approx([6, 1, 0.1, 2])


def test_file_names_begin_with_the_data_set():
    options = ":k=3:labels=species:objective=calinski_harabasz:refine=final:scale=none"
    labels = [f"{'far/' * 30}iris.csv{options}", f"C:\\data\\wine.csv{options}", "SSE/n", "sse n"]
    stems = _stems(labels)
    assert [stem[:12] for stem in stems] == ["iris-csv-k-3", "wine-csv-k-3", "sse-n", "sse-n-2"]


def test_the_paper_compiles_and_has_each_figure_twice(tmp_path):
    odd = {"[a]^~\\{\x1b": np.arange(101.0, 110), "*b#<%>": [100] * 8 + [np.inf]}
    earlier = ["accuracy.tex", "accuracy.csv", "finals-old.pdf", "finals-old.png"]
    for name in *earlier, "finals-mine.pdf":
        (tmp_path / name).touch()
    (tmp_path / "paper.tex").write_text(
        "% Also in {} and {}\n% Also in {} and {}\n".format(*earlier)
    )
    write_paper(made_up(**odd), tmp_path)
    named = re.findall(r"Also in (\S+) and (\S+)", (tmp_path / "paper.tex").read_text())
    left = {path.name for path in tmp_path.iterdir()} - {"paper.tex", "finals-mine.pdf"}
    assert left == set(sum(named, ()))
    assert (tmp_path / "finals-mine.pdf").exists()
    for name in "ranks", "convergence-f-1", "finals-f-1":
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (tmp_path / f"{name}.pdf").read_bytes()
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    line = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    subprocess.run(line, cwd=tmp_path, check=True)
