import gc
import os
import pickle
import pkgutil
import platform
import subprocess
import sys
from functools import partial
from importlib import import_module

import numba
import numpy as np
import pytest

import metaseed
from metaseed import KMeans, RobustKMeans
from metaseed.cli import main, warmup
from metaseed.engine.assign import distances
from metaseed.engine.jit import cache, waiting
from metaseed.engine.jit.processor import CPU_FLAGS, CPU_NAME, level_of

ROWS = np.random.default_rng(0).integers(0, 200, (3000, 16)).astype(np.uint8)
NEAREST = """
import numpy as np
from metaseed.engine.assign.distances import nearest
labels = np.zeros(2, np.int32)
nearest(np.array([[4.0], [1.0]]), np.array([[0.0], [5.0]]), labels)
print(*labels, sum(nearest.stats.cache_hits.values()))
"""


def run(code, folder, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)} | variables
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()


def test_after_one_row_no_batch_or_type_compiles(tmp_path):
    models = KMeans(40, random_state=0), RobustKMeans(4, metric="cosine", random_state=0)
    X = ROWS.copy()
    X[1:9, 1:] = 0  # outliers
    expected = [model.fit(ROWS / 1.0).predict(X) for model in models]
    assert models[1].detect(X).outliers[:9].tolist() == [False] + 8 * [True]
    (tmp_path / "given").write_bytes(pickle.dumps((models, X, expected)))
    code = f"""
import pathlib, pickle
folder = pathlib.Path({str(tmp_path)!r})
models, X, expected = pickle.loads((folder / "given").read_bytes())
for model, labels in zip(models, expected):
    model.predict(X[:1] / 1.0)
    print(len(list(folder.rglob("*.nbc"))))
    for rows in X[:64], X, X.astype("f4"), X.astype("f2"), X.astype(int), X.T.copy().T / 1.0:
        assert (model.predict(rows) == labels[: len(rows)]).all()
    print(len(list(folder.rglob("*.nbc"))))
"""
    warm, later, robust_warm, robust_later = map(int, run(code, tmp_path))
    assert warm == later == 1
    assert robust_warm == robust_later


def test_a_level_does_not_depend_on_the_model():
    avx2 = "+sse4.2,+avx,+avx2,+fma,+bmi2"
    assert level_of(f"{avx2},+sha,+sse4a,-avx512f") == level_of(f"-sha,+rtm,{avx2}")
    assert level_of(avx2)[0] == "x86-64-v3"
    wide = f"{avx2},+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni"
    assert level_of(wide) == level_of(f"{wide},+avxvnni,+amx-tile")
    assert level_of(wide)[0] == "x86-64-v4"
    assert "-movbe" in level_of(f"{avx2},-movbe")[1]
    assert level_of("") == ("x86-64", "")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
def test_another_processor_of_the_level_reads_a_read_only_cache(tmp_path):
    assert run(NEAREST, tmp_path) == ["1", "0", "0"]
    (tmp_path / "metaseed").chmod(0o555)
    other = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": CPU_FLAGS}
    if CPU_NAME != "x86-64":
        other["NUMBA_CPU_FEATURES"] += ",+sse4.2"
    assert run(NEAREST, tmp_path, **other) == ["1", "0", "1"]


def test_read_only_rows_share_the_code_and_others_keep_numbas_own():
    rows, labels = np.array([[4.0], [1.0]]), np.zeros(2, np.int32)
    distances.nearest(rows, rows, labels)
    rows.flags.writeable = False
    with waiting.without_compiling():
        assert distances.nearest(rows, rows[::-1].copy(), labels)
    assert labels.tolist() == [1, 0]
    assert gc.isenabled()
    theirs = numba.njit(lambda n: np.arange(n).sum())
    assert theirs(4) == 6
    assert type(theirs.targetctx.codegen()).__module__.startswith("numba.")


def test_the_warm_up_fits_call_every_kernel():
    names = [found.name for found in pkgutil.walk_packages(metaseed.__path__, "metaseed.")]
    modules = [import_module(n) for n in names if n.split(".")[1] in ("engine", "methods")]
    values = [value for module in modules for value in vars(module).values()]
    kernels = {v for v in values if isinstance(getattr(v, "_cache", None), cache.KernelCache)}
    assert len(kernels) > 50
    code = """
import warnings
from metaseed.cli import warmup
from metaseed.engine.jit import cache, waiting
load = cache.KernelCache.load_overload
def logged(self, *given):
    print(f"{self._function.__module__}.{self._function.__name__}")
    return load(self, *given)
cache.KernelCache.load_overload = logged
warnings.simplefilter("ignore")
waiting.compile_ahead_of_time()
for stage in warmup.STAGES:
    for job in stage:
        job()
"""
    called = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {f"{each.__module__}.{each.__name__}" for each in kernels} - set(called) == set()


def test_the_command_fills_the_cache_or_says_why_not(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(warmup, "STAGES", [[partial(exec, NEAREST, {})]])
    (tmp_path / "a file").touch()
    for folder, status in (tmp_path / "a file", 1), (tmp_path, 0):
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder))
        monkeypatch.setattr(cache, "folders", lambda folder=folder: [folder / "metaseed"])
        assert main(["compile"]) == status
    assert "set NUMBA_CACHE_DIR" in capsys.readouterr().err
    assert len(list(tmp_path.rglob("*.nbc"))) == 1
