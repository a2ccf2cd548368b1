"""Run the installed scikit-learn's own test_k_means.py against metaseed.KMeans.

python benchmarks/sklearn_suite.py

The tests run once with optimizer=None and once with the default search. Exits with status 1 if
the failures are not those that EXPECTED, and docs/scikit-learn.md, explain.
"""

import inspect
import sys
from collections import Counter
from pathlib import Path

import pytest
import sklearn.cluster

import metaseed

_PRIVATE = {
    "test_kmeans_blas_limited_in_openmp_loop",
    "test_kmeans_tol_scaled_by_mean_feature_variance",
    "test_kmeans_init_auto_with_initial_centroids",
    "test_n_init_auto",
    "test_sample_weight_init",
    "test_sample_weight_zero",
}
_COUNTS_PASSES = {"test_kmeans_results", "test_kmeans_relocated_clusters"}
_EXPECTS_WORSE = {"test_score_max_iter", "test_k_means_1_iteration"}
EXPECTED = {None: _PRIVATE, "memetic": _PRIVATE | _COUNTS_PASSES | _EXPECTS_WORSE}


class KMeans(metaseed.KMeans):
    """Ours, with the optimizer of the present run in place of the default."""

    chosen = None

    def _settings(self):
        self.optimizer = self.chosen
        return super()._settings()


class Adapter:
    """A pytest plugin that keeps the tests of KMeans, and counts their outcomes."""

    def __init__(self):
        self.passed, self.failed = 0, Counter()

    def pytest_collection_modifyitems(self, items):
        items[:] = filter(tests_kmeans, items)

    def pytest_runtest_logreport(self, report):
        self.passed += report.when == "call" and report.passed
        if report.failed:
            self.failed[report.nodeid.split("::")[-1].split("[")[0]] += 1


def tests_kmeans(item):
    arguments = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if classes := [
        value for value in arguments if inspect.isclass(value) and hasattr(value, "fit")
    ]:
        return KMeans in classes
    return "KMeans" in item.function.__code__.co_names


def main():
    package = Path(sklearn.__file__).parent
    path = package / "cluster" / "tests" / "test_k_means.py"
    sklearn.cluster.KMeans = KMeans
    explained = True
    for optimizer, expected in EXPECTED.items():
        KMeans.chosen, adapter = optimizer, Adapter()
        options = ["-qq", "--tb=no", "-rN", "--disable-warnings", "-p", "no:cacheprovider"]
        pytest.main(
            [str(path), f"--confcutdir={package}", *options, *sys.argv[1:]], plugins=[adapter]
        )
        print(f"optimizer={optimizer!r}: {adapter.passed} pass, {adapter.failed.total()} fail")
        for name, count in adapter.failed.items():
            print(f"  {name} ({count}){'' if name in expected else ': not explained'}")
        explained &= adapter.passed > 0 and set(adapter.failed) <= expected
    return 0 if explained else 1


if __name__ == "__main__":
    sys.exit(main())
