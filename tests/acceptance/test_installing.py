import os
import pickle
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil
import pytest

import metaseed
from metaseed import KMeans, RobustKMeans, _memory
from metaseed.engine.jit.cache import folders
from metaseed.optimize import registry

ROOT = Path(__file__).parents[2]
ROWS = np.random.default_rng(0).normal(size=(600, 3))


def test_a_streams_pickle_holds_no_row_and_goes_on():
    model = KMeans(3, random_state=0).partial_fit(ROWS[:300]).partial_fit(ROWS[300:])
    stored = pickle.dumps(model)
    for form in ROWS, ROWS.astype(np.float32):
        assert not any(value.tobytes() in stored for value in form[:, 0] if value.itemsize == 8)
        assert not any(row.tobytes() in stored for row in form)
    assert pickle.loads(stored).partial_fit(ROWS + 1).cluster_centers_.mean() > 0.3


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_skops_stores_a_model(estimator):
    skops = pytest.importorskip("skops.io")
    model = estimator(3, random_state=0).fit(ROWS)
    stored = skops.dumps(model)
    trusted = skops.get_untrusted_types(data=stored)
    assert trusted == [f"{estimator.__module__}.{estimator.__name__}"]
    loaded = skops.loads(stored, trusted=trusted)
    np.testing.assert_array_equal(loaded.predict(ROWS), model.labels_)


@pytest.mark.fixed_seed
def test_a_zip_without_entry_points_fits(tmp_path):
    expected = KMeans(3, random_state=0).fit(ROWS).inertia_  # which also fills the cache
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        for home, package in (ROOT, "metaseed"), (ROOT / "plugins", "metaseed_plugins"):
            for path in (home / package).rglob("*.py"):
                archive.write(path, path.relative_to(home))
    code = f"""
import importlib.metadata, numpy as np
importlib.metadata.entry_points = lambda **_: importlib.metadata.EntryPoints()
import metaseed.engine.jit.cache as cache
assert "app.zip" in cache.__file__
own = cache.folders()
cache.folders = lambda: [*own, *map(cache.Path, {list(map(str, folders()))})]
from metaseed import KMeans
print(KMeans(3, random_state=0).fit(np.random.default_rng(0).normal(size=(600, 3))).inertia_)
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "app.zip")}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-c", code]
    assert float(subprocess.check_output(command, env=environment, cwd=tmp_path)) == expected


def test_the_shipped_entry_points_are_known_without_them():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    for known in registry.optimizers, registry.problems:
        assert declared[f"metaseed.{known.kind}s"].items() <= known._built_in.items()


def test_the_version_is_the_distributions():
    assert metaseed.__version__ == version("metaseed-kmeans")


def test_unknown_swap_counts_as_none(monkeypatch):
    def fail():
        raise RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")

    monkeypatch.setattr(psutil, "swap_memory", fail)
    _memory.require_memory(1e8, "A fit")
    with pytest.raises(MemoryError):
        _memory.require_memory(1e16, "A fit")


@pytest.mark.skipif(not psutil.LINUX, reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("line", "folder", "limit", "taken"),
    [
        ("0::/slurm/job/step", "slurm/job/step", "memory.max", "anon"),
        ("0::/slurm/job/step", "slurm/job", "memory.max", "anon"),
        ("0::/not/mounted/here", "", "memory.max", "anon"),
        ("4:cpu,memory:/slurm/job", "memory/slurm/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_control_groups_limit_counts(tmp_path, monkeypatch, line, folder, limit, taken):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    (tmp_path / "slurm/job/step/memory.max").write_text("max\n")
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / folder / limit).write_text("9000000\n")
    (tmp_path / folder / "memory.stat").write_text(f"file 5\n{taken} 2000000\n")
    (tmp_path / "own").write_text(f"{line}\n")
    monkeypatch.setattr(_memory, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(_memory, "_OWN_GROUPS", tmp_path / "own")
    assert _memory.available() == 7_000_000
