"""The replacement lowering of ranges, indexing and builtins, against plain Python."""

from itertools import product

import numpy as np

from metaseed.engine.jit.compiling import kernel


@kernel
def write_range(start, stop, step, out):
    count = 0
    for i in range(start, stop, step):
        if i % 5 == 4:
            continue
        out[count] = i
        count += 1
    for i in range(np.uint64(count)):
        out[i] += 100
    return count


@kernel
def index_and_compare(table, flags, i, j):
    if j > 0:
        late = table[i, j] ** 2
    table[-1, j] = min(table[i, j], table[-1, 0], 3)
    table[i, -2] += max(table[:, j][i], np.nan) + max(i, j) ** 2
    flags[i] = not flags[j]
    return late if j > 0 else table.shape[1]


def test_ranges_take_the_steps_that_python_does():
    for given in product(range(-4, 8, 3), range(-5, 9), (-3, -1, 1, 2, 7)):
        ours, python = np.zeros((2, 20), int)
        assert write_range(*given, ours) == write_range.py_func(*given, python)
        assert ours.tolist() == python.tolist()


def test_items_count_from_either_end_in_any_layout():
    whole = np.random.default_rng(0).normal(3, 2, (3, 8))
    for layout, i, j in product((np.array, lambda X: np.array(X)[:, ::2]), (-3, -1, 2), (-1, 0, 2)):
        (ours, python), flags = (layout(whole), layout(whole)), np.array([[True, False, True]] * 2)
        assert index_and_compare(ours, flags[0], i, j) == index_and_compare.py_func(
            python, flags[1], i, j
        )
        assert np.allclose(ours, python, rtol=1e-15, atol=0)
        assert flags[0].tolist() == flags[1].tolist()
