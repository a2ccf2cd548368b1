from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from metaseed.optimize.driver import HISTORY_DTYPE
from metaseed.study import Run, Study
from metaseed.study.statistics import friedman, holm, midranks, quartiles, rank_sum, signed_rank


def study_of(finals, minimum=None):
    """Return the study whose results are finals[problem][optimizer]."""
    runs = [
        Run(name, problem, seed, best, 10, 1.0, "", np.array([(1, 0, best)], HISTORY_DTYPE))
        for problem, row in finals.items()
        for name, values in row.items()
        for seed, best in enumerate(values)
    ]
    first = next(iter(finals.values()))
    n_runs, minima = len(first["a"]), dict.fromkeys(finals, minimum)
    return Study(runs, list(first), list(finals), minima, [], n_runs, 10, None, 0, 1e-8)


def test_holm_on_a_case_worked_by_hand():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


def test_quartiles_with_infinities():
    assert quartiles(np.array([1.0, 2, 3, 4])).tolist() == [1.75, 2.5, 3.25]
    assert quartiles(np.array([1.0, 2, np.inf, np.inf])).tolist() == [1.75, np.inf, np.inf]


def test_signed_rank_is_exact_on_tied_differences():
    assert signed_rank(np.full(7, 0.5)) == pytest.approx(2 / 2**7)


def test_tables_agree_with_scipy():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(9, 3, 15)) + np.array([0, 0.1, 2])[:, None]
    study = study_of({f"p{i}": dict(zip("abc", row, strict=True)) for i, row in enumerate(values)})

    medians = np.median(values, axis=2)
    assert [row.median for row in study.summary] == pytest.approx(medians.ravel())
    mean_ranks = stats.rankdata(medians, axis=1).mean(axis=0)
    assert dict(study.ranks) == pytest.approx(dict(zip("abc", mean_ranks, strict=True)))
    assert study.friedman_p == pytest.approx(stats.friedmanchisquare(*medians.T).pvalue)

    a, b, _ = values[0]
    assert study.pairs[0].p == pytest.approx(stats.mannwhitneyu(a, b).pvalue)
    assert study.pairs[0].effect == pytest.approx((a[:, None] < b).mean())
    assert min(row.p_holm for row in study.pairs) == pytest.approx(
        27 * min(row.p for row in study.pairs)
    )
    assert [row.better for row in study.overall] == ["", "a", "b"]
    assert "a beats c on" in str(study)
    assert "No difference between a and b" in str(study)
    assert "is the better across the problems" in str(study)


@pytest.mark.parametrize(
    ("low", "high", "minimum"),
    [
        (1.0, 1.0, None),
        (0.0, 5e-324, None),
        (78.85, np.nextafter(78.85, 99), None),
        (1e12, np.nextafter(1e12, 2e12), 0),
        (1e-25, 1e-12, 0),
        (np.inf, np.inf, None),
    ],
)
def test_ties_are_no_difference(low, high, minimum):
    row = {"a": [low] * 30, "b": [high] * 30, "c": [high] * 30}
    study = study_of(dict.fromkeys("pqrstuv", row), minimum)
    assert {(row.p, row.p_holm, row.effect) for row in study.pairs} == {(1, 1, 0.5)}
    assert {row.p for row in study.overall} == {study.friedman_p} == {1}
    assert {row.mean_rank for row in study.ranks} == {2}
    (sentence,) = study.verdict
    if np.isfinite(low) and (minimum is None or low < 1e-8):
        assert sentence.startswith("p, q, r, s, t, u and v are too easy")
    else:  # they agree, but on no optimum
        assert sentence == "No difference was found between a, b and c on any problem."


def test_one_easy_problem_is_named_beside_the_findings():
    study = study_of({"p": {"a": [1] * 9, "b": [2] * 9}, "q": {"a": [3] * 9, "b": [3] * 9}})
    assert study.verdict[0].startswith("a beats b on 1 of 2")
    assert "q is too easy" in str(study)


@pytest.mark.parametrize(("n_optimizers", "needed"), [(2, 6), (6, 10), (9, 11)])
def test_too_few_problems_are_said_to_be(n_optimizers, needed):
    def study(n_problems):
        row = {name: np.arange(3.0) + 9 * i for i, name in enumerate("abcdefghi"[:n_optimizers])}
        return study_of({f"p{i}": row for i in range(n_problems)})

    assert f"it takes at least {needed} problems" in str(study(needed - 1))
    assert not any(row.better for row in study(needed - 1).overall)
    if n_optimizers < 9:
        assert all(row.better for row in study(needed).overall)
        assert "can reach" not in str(study(needed))


def test_ties_do_not_chain():
    ladder = np.arange(14) * 0.006  # neighbours tie, and the ends are 0.078 apart
    finals = {"a": [0.0] * 14, "b": [0.078] * 14, "c": ladder}
    study = replace(study_of({"p": finals}, minimum=0), tolerance=0.01)
    for pair in study.pairs:
        gaps = np.subtract.outer(finals[pair.second], finals[pair.first])
        assert pair.effect == pytest.approx(np.mean((gaps > 0.01) + 0.5 * (abs(gaps) <= 0.01)))
    assert [pair.better for pair in study.pairs] == ["a", "a", "c"]
    assert midranks(np.array([0, 0.006, 0.012]), 0.01).tolist() == [1.5, 2, 2.5]


def test_ties_in_groups_get_scipys_corrections():
    values = np.random.default_rng(0).integers(4, size=(3, 12)) * 1.0
    assert rank_sum(*values[:2])[0] == pytest.approx(stats.mannwhitneyu(*values[:2]).pvalue)
    ranks = stats.rankdata(values.T, axis=1)
    assert friedman(ranks) == pytest.approx(stats.friedmanchisquare(*values).pvalue)


def test_success_and_expected_running_time():
    def run(seed, *history):
        entries = np.array([(at, 0, best) for at, best in history], HISTORY_DTYPE)
        return Run("a", "p", seed, history[-1][1], 100, 1.0, "", entries)

    runs = [run(0, (1, 9), (30, 5.05), (80, 5)), run(1, (1, 9), (50, 5.1)), run(2, (1, 7))]
    (row,) = Study(runs, ["a"], ["p"], {"p": 5}, [], 3, 100, None, 0, 1e-8, target=0.2).means
    finals = [5, 5.1, 7]
    assert row[2:5] == pytest.approx([np.mean(finals), np.std(finals, ddof=1), 0.7])
    assert (row.success_rate, row.ert) == (2 / 3, (30 + 50 + 100) / 2)


def test_small_units_do_not_hide_a_difference():
    study = study_of({"p": {"a": [1e-20] * 9, "b": [2e-20] * 9}})
    assert study.verdict[0] == "a beats b on p."


def test_too_few_runs_are_said_to_be():
    assert "with 3 runs each" in str(study_of({"p": {"a": [1, 2, 3], "b": [7, 8, 9]}}))


def apart(names, n_runs, n_problems):
    row = {name: np.arange(n_runs) + 100.0 * i for i, name in enumerate(names)}
    return study_of({f"p{i}": row for i in range(n_problems)})


def test_too_few_runs_are_said_to_be_beside_a_finding_across_problems():
    few = apart("abcdef", 10, 24)
    assert all(row.better and row.ties == 24 for row in few.overall)
    assert few.verdict[0].endswith("among 360 comparisons; it takes at least 11.")
    enough = apart("abcdef", 11, 24)
    assert all(row.wins == 24 for row in enough.overall)
    assert "No difference" not in str(enough)


def test_a_large_verdict_is_about_the_reference_though_it_is_last():
    study = apart("bcdea", 12, 2).against("a")
    assert study.verdict[0].startswith("b has the best mean rank")
    assert [line[:9] for line in study.verdict[1:5]] == [f"{name} beats a" for name in "bcde"]
    assert study.verdict[5].startswith("Of the 6 pairs without a, 6 differ")
    assert "without d" in str(study.against("d"))
    assert "without z" in str(study.renamed({"a": "z"}))


def test_a_value_that_the_finish_loses_again_is_no_success():
    history = np.array([(1, 0, 9), (10, 0, 3), (100, 0, 5)], HISTORY_DTYPE)
    runs = [Run("a", "p", 0, 5.0, 100, 1.0, "", history)]
    assert Study(runs, ["a"], ["p"], {"p": None}, [], 1, 100, None, 0, 1e-8).means[0].ert == 100


def test_equals_are_seldom_told_apart():
    rng = np.random.default_rng(1)
    alarms = [
        any(row.better for row in study_of(finals).pairs)
        for finals in ({p: {o: rng.random(12) for o in "abc"} for p in "pqrs"} for _ in range(60))
    ]
    assert np.mean(alarms) <= 0.1
