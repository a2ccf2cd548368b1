import numpy as np
import pytest

from metaseed.cluster.choose_k.criterion import supports
from metaseed.cluster.choose_k.dips import DensityDips
from metaseed.cluster.choose_k.path import SolutionPath
from metaseed.cluster.fit.budget import Budget


@pytest.mark.parametrize(("first", "answer"), [(2, 2), (4, 0)])
def test_a_stable_count_needs_a_dip_in_the_solution_of_that_size(monkeypatch, first, answer):
    """From k=`first` on, one dip is clear. Two clusters that do not show it are not two groups."""

    def between(sample, centers):
        k = len(centers)
        is_dip = (np.arange(k - 1) == k - 2) & (k >= first)
        return DensityDips(None, np.where(is_dip, 0.4, 1.2), np.where(is_dip, 8.0, -1.0))

    monkeypatch.setattr(DensityDips, "between", between)
    without_elbow = 1 / np.arange(31).clip(1)
    without_elbow[1] = 0.75
    path = SolutionPath(None, [np.zeros((k, 1)) for k in range(31)], without_elbow)
    assert supports(path, Budget.of()).argmax() == answer
