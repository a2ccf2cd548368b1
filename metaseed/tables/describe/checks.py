"""Five checks that the segments are a finding, and not an artefact of the columns.

Each looks at the result on a sample of the rows, and names the edit or option that answers it.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from metaseed.tables.describe.profiles import Profiles
from metaseed.tables.describe.repeated import repeated_rows
from metaseed.tables.dictionary.plan import ColumnPlan
from metaseed.tables.infer.evidence import FEW_VALUES, LEAST_ROWS
from metaseed.tables.infer.ratings import is_nonresponse
from metaseed.tables.infer.rules import MOSTLY_EMPTY
from metaseed.tables.prepare.columns import Column, encode, feature_owners, read_values

_MOST_ROWS = 4_000
_MOST_INPUTS, _MOST_DESCRIBED = 40, 20  # of those that differ most between the segments
_DETERMINED = 0.9  # Cohen's kappa between each row and its nearest neighbour in one column
_ALSO_DETERMINED, _NEIGHBOUR_ROWS = 0.7, 1_000  # the same in all other inputs, on so many rows
_FINDING = 0.2  # the share of a column's variance between segments from which it stands out
_MISSING_EXCESS = 0.5  # of a segment's share of missing values, over that of the other rows
_LEAST_BATTERY, _DECIDING_SHARE = 4, 2 / 3  # columns, and their share of all that differs
# The share of like columns' contrasts that their mean explains, and that has its sign.
_LEVEL_SHARE, _SAME_SIGN = 0.6, 0.95
_FOLLOWS = 0.95  # R² of an input's contrasts with that level
_LISTED = 3

Check = dict[str, Any]


def run_checks(
    plan: ColumnPlan, labels: np.ndarray, used: Profiles, unused: Profiles | None
) -> list[Check]:
    """Return each check that fails. `labels` are those of the table's sampled rows."""
    found = [_check("repeated", *repeated) for repeated in filter(None, [repeated_rows(plan)])]
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_MOST_ROWS]
    if len(rows) < LEAST_ROWS or len(np.unique(labels[rows])) < 2:
        return found
    sample, labels = plan.table.sample[rows], labels[rows]
    values = read_values(plan.table, sample, used.columns)
    if unused:
        at = _strongest(unused, _MOST_DESCRIBED, _FINDING)
        described = [unused.columns[j] for j in at]
        found += _leaks(plan, used, values, described, read_values(plan.table, sample, described))
    found += _missing(used.columns, values, labels)
    found += _one_column(plan, used, values, labels)
    return found + list(_level(plan, used, labels))


def _check(kind: str, columns: Sequence[str], text: str) -> Check:
    return {"kind": kind, "columns": list(dict.fromkeys(columns)), "text": text}


def _listed(columns: Sequence[str]) -> str:
    quoted = [repr(name) for name in dict.fromkeys(columns)]
    if len(quoted) > _LISTED:
        return f"{', '.join(quoted[:_LISTED])} and {len(quoted) - _LISTED:,} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))


def _strongest(profiles: Profiles, most: int, least: float = 0) -> list[int]:
    order = np.argsort(-profiles.strengths, kind="stable")[:most].tolist()
    return sorted(j for j in order if profiles.strengths[j] >= least)


def _neighbour_kappa(by: np.ndarray, classes: np.ndarray) -> float:
    """Cohen's kappa of each row's class with that of the next row in the order of `by`.

    It is a leave-one-out estimate of how well `by` alone predicts the class. Rows must be shuffled.
    """
    known = ~(np.isnan(by) | np.isnan(classes))
    classes = classes[known][np.argsort(by[known], kind="stable")].astype(int)
    counts = np.bincount(classes)
    if 2 * len(classes) < len(known) or len(classes) - counts.max() < LEAST_ROWS / 2:
        return 0.0
    expected_changes = (len(classes) - 1) * (1 - ((counts / len(classes)) ** 2).sum())
    # Even a perfect order changes class once between each two of them.
    changes = np.count_nonzero(np.diff(classes)) - (np.count_nonzero(counts) - 1)
    return float(1 - changes / expected_changes)


def _leaks(
    plan: ColumnPlan,
    used: Profiles,
    values: np.ndarray,
    described: Sequence[Column],
    outcomes: np.ndarray,
) -> Iterator[Check]:
    """What the other inputs determine as well is a group that they found, and no leak."""
    inputs = _strongest(used, _MOST_INPUTS)
    for column, outcome in zip(described, outcomes.T, strict=True):
        if not column.levels:  # a number is determined as far as its quartile is
            if plan.sources or column.kind != "number" or np.isnan(outcome).all():
                continue
            edges = np.nanquantile(outcome, [0.25, 0.5, 0.75])
            outcome = np.where(np.isnan(outcome), np.nan, np.searchsorted(edges, outcome))
        leaks = [
            used.columns[j]
            for j in inputs
            if _neighbour_kappa(values[:, j], outcome) >= _DETERMINED
        ]
        if plan.entries[column.input_name].reason == MOSTLY_EMPTY:  # as a series' first years are
            leaks = [c for c in leaks if not _are_of_one_series(c.name, column.name)]
        n_leaks = len({c.copy_of or c.name for c in leaks})
        are_few = 0 < n_leaks <= np.clip(len(used.columns) // 4, 1, _LISTED)
        if are_few and not _others_agree(used.columns, leaks, values, outcome):
            culprits = [c.input_name for c in leaks]
            it = "it" if len(leaks) == 1 else "them"
            yield _check(
                "leak",
                [*culprits, column.input_name],
                f"{column.input_name!r} is nearly determined by the input{'s' * (len(leaks) > 1)} "
                f"{_listed(culprits)}, so its differences between segments are no finding. If one "
                f"was computed from the other, give {it} the role describe in columns.csv, or "
                f"pass --ignore {shlex.quote(','.join(culprits[:_LISTED]))}.",
            )


def _are_of_one_series(one: str, other: str) -> bool:
    return re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other)


def _others_agree(
    columns: Sequence[Column], leaks: Sequence[Column], values: np.ndarray, classes: np.ndarray
) -> bool:
    """Whether leave-one-out 1-NN on the other inputs predicts the class, by Cohen's kappa."""
    names = {column.name for column in leaks}
    is_other = np.array([column.name not in names for column in columns])[feature_owners(columns)]
    rows = np.flatnonzero(~np.isnan(classes))[:_NEIGHBOUR_ROWS]
    if not is_other.any():
        return True
    features, classes = encode(values[rows], columns)[:, is_other], classes[rows].astype(int)
    n_known = np.maximum((~np.isnan(features)).sum(axis=0), 1)
    features = np.nan_to_num(features - np.nansum(features, axis=0) / n_known)
    distances = (features**2).sum(axis=1) - 2 * features @ features.T
    np.fill_diagonal(distances, np.inf)
    errors = (classes[distances.argmin(axis=1)] != classes).mean()
    by_chance = 1 - ((np.bincount(classes) / len(rows)) ** 2).sum()
    return bool(errors <= (1 - _ALSO_DETERMINED) * by_chance)


def _missing(columns: Sequence[Column], values: np.ndarray, labels: np.ndarray) -> Iterator[Check]:
    is_missing, sizes = np.isnan(values), np.bincount(labels)
    for j, column in enumerate(columns):
        if column.levels:  # "No answer" may have been kept as a value
            is_missing[:, j] |= np.isin(values[:, j], is_nonresponse(column.levels).arg_true())
    counts = np.array([is_missing[labels == c].sum(axis=0) for c in range(len(sizes))])
    inside = counts / np.maximum(sizes, 1)[:, None]
    outside = (counts.sum(axis=0) - counts) / np.maximum(len(labels) - sizes, 1)[:, None]
    excess = (inside - outside) * (sizes >= LEAST_ROWS / 2)[:, None]
    if excess.max() < _MISSING_EXCESS:
        return
    cluster = int(excess.max(axis=1).argmax())
    order = np.argsort(-excess[cluster], kind="stable")
    at = order[excess[cluster, order] >= _MISSING_EXCESS].tolist()
    blank = [columns[j].input_name for j in at]
    remedy = f"If that is no segment of interest, give {'them' if len(at) > 1 else 'it'} the role"
    seen = values[(labels == cluster) & ~is_missing[:, at[0]], at[0]]
    others = values[(labels != cluster) & ~is_missing[:, at[0]], at[0]]
    if len(seen) and not others.min() <= np.median(seen) <= others.max():
        remedy = (
            f"Its few values, around {np.median(seen):.4g}, lie far from the others. If they are "
            "errors, give the column a min and max; or else the role"
        )
    yield _check(
        "missing",
        blank,
        f"Cluster {cluster} follows who has no value in {_listed(blank)}: "
        f"{inside[cluster, at[0]]:.0%} of its rows lack {'the first' if len(at) > 1 else 'one'}, "
        f"against {outside[cluster, at[0]]:.0%} of the others. {remedy} describe in "
        "columns.csv.",
    )


def _one_column(
    plan: ColumnPlan, used: Profiles, values: np.ndarray, labels: np.ndarray
) -> Iterator[Check]:
    """One input determines the segment, and no other stands out."""
    j = int(used.strengths.argmax())
    column = used.columns[j]
    others = [
        strength
        for other, strength in zip(used.columns, used.strengths, strict=True)
        if other is not column and not (other.copy_of and other.copy_of == column.copy_of)
    ]
    is_chosen = column.copy_of or column.input_name in plan.decided or not plan.left_out
    is_sole_choice = not others and is_chosen
    is_discrete = len(np.unique(values[:, j])) <= FEW_VALUES
    if is_sole_choice or column.kind in ("latitude", "longitude", "vector"):
        return
    # A number that merely has the widest gaps is a finding, unless the others play no part at all.
    is_alone = max(others, default=0) < _FINDING / (1 if is_discrete else 4)
    if is_alone and _neighbour_kappa(values[:, j], labels.astype(float)) >= _DETERMINED:
        name = column.input_name
        remedy = (
            f"To segment on the others, give it the role describe in columns.csv, or pass "
            f"--ignore {shlex.quote(name)}"
            if others
            else "Give more columns the role input in columns.csv"
            + ", or pass --spread with a column that says what was bought" * bool(plan.sources)
        )
        how = "values" if is_discrete else "ranges"
        yield _check("one-column", [name], f"The segments are just {how} of {name!r}. {remedy}.")


def _level(plan: ColumnPlan, used: Profiles, labels: np.ndarray) -> Iterator[Check]:
    """The segments' profiles on like columns differ in elevation, and not in shape."""
    sizes = np.bincount(labels, minlength=len(used.contrasts))
    weights = np.array([column.weight for column in used.columns])
    for at, is_named in plan.batteries:
        columns = [used.columns[j] for j in at]
        if len(at) < _LEAST_BATTERY or columns[0].row_scale:
            continue
        if not (is_named and plan.table.has_header):  # sizes alone must agree closely
            means = np.abs(used.means[-1, used.starts[at]])
            if means.max() > 3 * means.min():
                continue
        contrasts = used.contrasts[:, used.starts[at]]
        level, total = sizes @ contrasts.mean(axis=1) ** 2, sizes @ (contrasts**2).mean(axis=1)
        # Other inputs that only follow that level, as a total does, tell nothing more.
        means, own = contrasts.mean(axis=1), used.contrasts[:, used.starts]
        follows = (sizes * means @ own) ** 2 >= _FOLLOWS * level * (sizes @ own**2)
        shares = used.strengths * weights
        follows_level = follows & (used.strengths > used.strengths[at].mean())
        follows_level[at] = False
        decides = shares[at].sum() > _DECIDING_SHARE * shares[~follows_level].sum()
        same_sign = sizes @ (contrasts * np.sign(contrasts.mean(axis=1))[:, None]).clip(0).sum(1)
        agree = same_sign >= _SAME_SIGN * sizes @ np.abs(contrasts).sum(axis=1)
        if decides and agree and level >= _LEVEL_SHARE * total:
            is_rated = plan.entries[columns[0].name].type == "rating"
            is_amount = not is_rated and all(c.quantiles[0] >= 0 for c in columns)
            like = [column.name for column in columns]
            yield _check(
                "level",
                like,
                f"On {_listed(like)}, the segments differ only in level: each is low, middling or "
                f"high on all of them{', as lenient and harsh raters are' * is_rated}. To group "
                "the rows by their pattern instead, pass "
                f"--row-scale {'share' if is_amount else 'center'}.",
            )
