"""Ratings that were exported as numbers: several columns that end at the same grade.

Together they show what no single one does: that they are answers, and that a 9 is none.
"""

from collections import defaultdict

import numpy as np

from metaseed.tables.infer.ratings import LEAST_GRADES, LEAST_QUESTIONS

_HIGHEST_GRADE = 10
_LEAST_AT_TOP = 0.15  # of an even share: a scale is cut off at its end, where counts thin out
_BY_CHANCE = 3  # rows that tie for the highest of any small whole numbers
_NO_ANSWER = (8, 9, 77, 88, 97, 98, 99, 997, 998, 999)


def find_coded(values: np.ndarray) -> dict[int, tuple[int, list[float]]]:
    """Return, for each column that holds such ratings, its top grade and no-answer codes."""
    first = values[:100]
    may_be = ((first == np.rint(first)) & (first <= _NO_ANSWER[-1]) | np.isnan(first)).all(axis=0)
    by_top: dict[int, dict[int, dict[float, int]]] = defaultdict(dict)
    for j in np.flatnonzero(may_be).tolist():
        distinct, counts = np.unique(values[values[:, j] >= 0, j], return_counts=True)
        if top := _top(distinct.tolist()):
            by_top[top][j] = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    found: dict[int, tuple[int, list[float]]] = {}
    for top, questions in sorted(by_top.items(), reverse=True):
        answers = [item for counts in questions.values() for item in counts.items()]
        n_at_top = sum(n for answer, n in answers if answer == top) - _BY_CHANCE * len(questions)
        is_cut_off = top * n_at_top >= _LEAST_AT_TOP * sum(n for _, n in answers)
        if len(questions) >= LEAST_QUESTIONS and is_cut_off:
            # One question may never get the highest grade.
            members = questions | by_top.get(top - 1, {})
            codes = sorted({x for counts in members.values() for x in counts if x > top + 1})
            found |= dict.fromkeys(members, (top, codes))
    return found


def _top(answers: list[float]) -> int | None:
    """The highest grade, if the answers are grades and codes. An 8 that follows a 7 is a grade."""
    top = max((answer for answer in answers if answer not in _NO_ANSWER), default=0)
    while top + 1 in answers[: _HIGHEST_GRADE + 1]:
        top += 1
    grades = [answer for answer in answers if answer <= top]
    is_scale = len(grades) >= LEAST_GRADES and top <= _HIGHEST_GRADE
    return int(top) if is_scale and not any(grade % 1 for grade in grades) else None
