import os
import platform
import re
import subprocess
import sys

import numba
import numpy as np
import pytest

from metaseed.engine import dense
from metaseed.engine.jit import compiling, vector

TALLY = """
import numpy as np
from metaseed.engine.rows import Rows
print(Rows(np.arange(4.0)[:, None]).measure(np.zeros((1, 1)), np.zeros(4, np.int32)).errors[0])
"""
NOWHERE_TO_WRITE = """
import numba.core.caching as caching
def refuse(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
"""


def start(code, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE)


def test_first_runs_at_once_share_a_cache_and_one_with_no_cache_works_too(tmp_path):
    runs = [start(code, tmp_path) for code in (TALLY, TALLY, NOWHERE_TO_WRITE + TALLY)]
    assert [float(run.communicate()[0]) for run in runs] == [14, 14, 14]
    assert list(tmp_path.rglob("*.nbc"))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
def test_the_nearest_centre_kernel_uses_the_widest_registers():
    X = np.ones((4, 5), np.float32)
    kernel = numba.jit(_nrt=False)(dense.assign.py_func)  # cached code cannot be inspected
    plain, labels = dense.Bounds(np.empty(0, np.float32), -1), np.zeros(4, np.int32)
    centers = dense.Centers.of(X[:2], X.dtype)
    kernel(X, np.empty(0), centers, plain, labels, np.empty((0, 0)), dense.Scratch.of(X))
    register = {128: "zmm", 64: "ymm", 32: "xmm"}[vector.VECTOR_BYTES]
    (assembly,) = kernel.inspect_asm().values()
    assert len(re.findall(rf"(?:fmadd\d+|mul)ps\s.*%{register}", assembly)) >= 8


def test_runs_that_compile_other_types_at_once_do_not_swap_their_code(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    one, other, later = (compiling._KernelCache(start)._cache_file for _ in range(3))
    # Both read the index while it is empty, and the first one's index is the last to be written.
    for racing in one, other:
        racing._load_index = dict
    one.save("float32", "code for float32")
    other._save_index = lambda index: None
    other.save("float64", "code for float64")
    assert later.load("float32") == "code for float32"
