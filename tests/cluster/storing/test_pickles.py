"""Pickles of every released version open, and new ones name no inner class."""

import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from stored_models import answers, fit, rows, unfitted

from metaseed import KMeans, RobustKMeans

FOLDER = Path(__file__).with_name("pickles")
STORED = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.pickle"))


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_the_last_release_has_a_pickle_of_each_kind():
    assert {name for name in STORED if "fcbb537" in name} == {f"fcbb537/{k}" for k in unfitted()}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_pickle_opens_whole_and_answers_as_it_did(name):
    release, kind = name.split("/")
    with np.load(FOLDER / release / "answers.npz") as stored:
        expected = {key: stored[key] for key in stored if key.startswith(f"{kind}/")}
    assert expected
    for model in load(name), pickle.loads(pickle.dumps(load(name))):
        found = answers(kind, model)
        if isinstance(model, RobustKMeans):
            # Those releases assigned outliers by rules of their own. No other row may change.
            labels, outliers, _ = expected[f"{kind}/detect"]
            costs = expected[f"{kind}/transform"]
            costs = 2 * costs if model.metric == "cosine" else costs**2
            nearest = (costs + expected.get(f"{kind}/prices_", 0)).argmin(axis=1)
            labels[:] = expected[f"{kind}/predict"] = np.where(outliers, nearest, labels)
        for key, value in expected.items():
            np.testing.assert_allclose(found[key], value, rtol=1e-5, err_msg=key)


@pytest.mark.parametrize("kind", ["detector", "robust-auto"])
def test_it_opens_in_a_process_that_has_imported_nothing(kind):
    code = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"
    subprocess.run([sys.executable, "-c", code, FOLDER / f"fada9b5/{kind}.pickle"], check=True)


@pytest.mark.parametrize("release", ["fada9b5", "fcbb537"])
@pytest.mark.parametrize("kind", ["kmeans", "stream"])
def test_a_stored_stream_goes_on(release, kind):
    model, batch = load(f"{release}/{kind}"), rows(2)[:80]
    before, labels = model.cluster_centers_, model.predict(batch)
    model.partial_fit(batch)
    assert np.array_equal(model.labels_, labels)
    assert 0 < np.abs(model.cluster_centers_ - before).max() < 1


@pytest.mark.parametrize("kind", unfitted())
def test_a_new_pickle_names_only_the_estimator_and_its_parameters(kind):
    model = fit(kind)
    stored = pickle.dumps(model)
    named = {text for _, text, _ in pickletools.genops(stored) if str(text).startswith("metaseed.")}
    assert named == {type(model).__module__}
    np.testing.assert_equal(answers(kind, pickle.loads(stored)), answers(kind, model))


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="later version of metaseed"):
        KMeans().__setstate__(load("fcbb537/kmeans").__getstate__() | {"_format": 99})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_pickle_is_little_more_than_centres_and_labels(metric, dtype, tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 200)).astype(dtype)
    model = KMeans(100, metric=metric, optimizer=None, random_state=0).fit(X)
    needed = model.cluster_centers_.nbytes + model.labels_.nbytes
    joblib.dump(model, tmp_path / "model")  # it stores a shared array once for each reference
    assert max(len(pickle.dumps(model)), (tmp_path / "model").stat().st_size) < 1.1 * needed


def test_importing_puts_no_placeholder_in_sight():
    code = """if True:
        import sys
        from metaseed import RobustKMeans
        from metaseed.cluster.outliers import OutlierModel, model
        assert OutlierModel is model.OutlierModel
        ours = [module for name, module in sys.modules.items() if name.startswith("metaseed")]
        assert all(hasattr(module, "__file__") for module in ours)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
