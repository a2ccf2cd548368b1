import numpy as np
import pytest

from metaseed.cluster.fit.budget import Budget
from metaseed.cluster.outliers import flagged_groups
from metaseed.cluster.outliers.prefilter import prefilter
from metaseed.engine.refine.tiles.refiner import TileRefiner
from metaseed.engine.rows.dense import Rows


def test_every_search_keeps_to_the_callers_deadline(make, monkeypatch):
    """A wide scatter to one side is searched for subgroups, which takes the choice of k too."""
    deadlines, counted = [], []
    refine, choose_k = TileRefiner.refine, flagged_groups.choose_k

    def recording_refine(*args, **options):
        deadlines.append(options.get("deadline", np.inf))
        return refine(*args, **options)

    def recording_choose_k(*args, **options):
        counted.append(True)
        return choose_k(*args, **options)

    monkeypatch.setattr(TileRefiner, "refine", recording_refine)
    monkeypatch.setattr(flagged_groups, "choose_k", recording_choose_k)
    X = np.vstack([make.blobs(900, 3, 2)[0], make.rng.uniform(300, 900, (200, 2))])
    budget = Budget.of(time_limit=1e4)
    prefilter(Rows(X), range(1, 20), None, False, budget)
    assert counted
    assert max(deadlines) <= budget.deadline


@pytest.mark.parametrize(("k", "d"), [(3, 2), (12, 5), (30, 40)])
def test_a_search_that_is_cut_short_flags_no_cluster(make, k, d):
    lost, found = [], []
    for _ in range(6):
        X, groups = make.dirty(100 * k, k, d)
        model = prefilter(Rows(X), range(k, k + 1), None, False, Budget.of(time_limit=1e-9)).model
        flagged = ~model.inliers(Rows(X))
        lost.append(flagged[: len(groups)].mean())
        found.append(flagged[len(groups) :].mean())
    assert np.mean(lost) <= 0.01
    assert np.mean(found) >= 0.7
