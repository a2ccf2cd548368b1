"""What a new process costs: first runs, later runs, and all compilation.

python benchmarks/startup.py [first] [total] [--beside OLDER_CHECKOUT]

Targets, against a process that imports scikit-learn's KMeans and fits iris: the first fit ever 6
times, later runs 1.3 times, the first predictions of a loaded model 3 times, `--help` 0.4 times.
All compilation for `KINDS`, on one core: half that of version 0.1.0.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from _common import print_table

IRIS = "import KMeans; from sklearn.datasets import load_iris; KMeans(3).fit(load_iris().data)"
SAVE = """
import pickle, numpy, metaseed
X = numpy.random.default_rng(0).random((5000, 32))
pickle.dump(metaseed.KMeans(50).fit(X), open("model", "wb"))
"""
SERVE = """
import pickle, numpy
model, X = pickle.load(open("model", "rb")), numpy.random.default_rng(0).random((100_000, 32))
for size in 1, 64, 100_000:
    for dtype in "f8", "f4", "f2", "u1":
        model.predict(X[:size].astype(dtype))
"""
PREPARE = """
import time, warnings, numpy as np, scipy.sparse
from metaseed import KMeans, RobustKMeans
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
def rows(n, d, dtype="f8"):
    return (rng.normal(0, 4, (6, d))[np.arange(n) % 6] + rng.normal(size=(n, d))).astype(dtype)
def use(X, k=6, make=KMeans, **options):
    model = make(k, random_state=0, **options).fit(X)
    model.predict(X), model.predict(X[:1]), model.transform(X), model.score(X)
"""
KINDS = {
    "small": "use(rows(150, 4))",
    "many rows": "use(rows(100_000, 4))",
    "float32": "use(rows(150, 4, 'f4')); use(rows(100_000, 4, 'f4'))",
    "integers": "use(abs(rows(5000, 8)).astype('u1'))",
    "wide": "use(rows(12_000, 256, 'f4'), 128); use(rows(12_000, 256), 128)",
    "few long rows": "use(rows(100, 3000))",
    "sparse": "use(scipy.sparse.random(3000, 2000, 0.005, 'csr', random_state=0))",
    "cosine": "use(rows(2000, 20), metric='cosine')",
    "Mahalanobis": "use(rows(2000, 5), metric='mahalanobis')",
    "robust": "use(rows(2000, 5), make=RobustKMeans)",
    "automatic k": "use(rows(2000, 5), 'auto')",
    "stream": "m = KMeans(6); [m.partial_fit(rows(1000, 5)) for _ in range(5)]",
}


def run(folder, *arguments, cache="cache", **variables):
    """Seconds of a new process, and what it printed. Bytecode is kept, as after an install."""
    places = {"NUMBA_CACHE_DIR": folder / cache, "PYTHONPYCACHEPREFIX": folder / "bytecode"}
    environment = os.environ | places | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    began = time.perf_counter()
    text = subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)
    return time.perf_counter() - began, text


def first_rows(folder):
    run(folder, "-c", f"from metaseed {IRIS}\n{SAVE}")
    for name, arguments, is_cold, repeats in (
        ("The first fit ever", ("-c", f"from metaseed {IRIS}"), True, 3),
        ("Later runs", ("-c", f"from metaseed {IRIS}"), False, 15),
        ("The first predictions of a loaded model", ("-c", SERVE), True, 3),
        ("`metaseed --help`", ("-m", "metaseed", "--help"), False, 3),
    ):
        ours, peer = [], []
        for _ in range(repeats):  # in turns, so that both meet the same machine
            peer.append(run(folder, "-c", f"from sklearn.cluster {IRIS}")[0])
            cache = tempfile.mkdtemp(dir=folder) if is_cold else "cache"
            ours.append(run(folder, *arguments, cache=cache)[0])
        ours, peer = np.median(ours), np.median(peer)
        yield name, f"{ours:.2f}", f"{peer:.2f}", f"{ours / peer:.2f}"


def compile_seconds(folder, checkout):
    """For each kind in turn: its first use in a process with an empty cache, less its second."""
    timing = "t = time.process_time(); {}; print(time.process_time() - t)\n"
    code = PREPARE + "".join(2 * timing.format(each) for each in KINDS.values())
    paths = os.pathsep.join(str(checkout / each) for each in ("", "plugins", "test_functions"))
    text = run(folder, "-c", code, cache=tempfile.mkdtemp(dir=folder), PYTHONPATH=paths)[1]
    first, second = np.array(text.split(), float).reshape(-1, 2).T
    return np.append(first - second, (first - second).sum())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["first", "total"])
    parser.add_argument("--beside", type=Path, nargs="*", default=[])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "first" in given.parts:
            header = ["Process", "Seconds", "scikit-learn's", "Ratio"]
            print_table(header, first_rows(Path(scratch)))
        if "total" in given.parts:
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
            trees = [Path(__file__).resolve().parents[1], *map(Path.resolve, given.beside)]
            columns = np.round([compile_seconds(Path(scratch), tree) for tree in trees], 1)
            header = ["Input", *(f"{tree.name}, s" for tree in trees)]
            print_table(header, zip([*KINDS, "All"], *columns, strict=True))
