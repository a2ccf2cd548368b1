"""Pickles of every released version open, and new ones name no inner class."""

import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stored_models import answers, fitted, rows

from metaseed import KMeans

FOLDER = Path(__file__).with_name("pickles")
KINDS = sorted(path.stem for path in FOLDER.glob("*.pickle"))


def load(kind):
    return pickle.loads((FOLDER / f"{kind}.pickle").read_bytes())


@pytest.fixture(scope="module")
def models():
    return fitted()


@pytest.mark.parametrize("kind", KINDS)
def test_an_unversioned_pickle_opens_whole_and_answers_as_it_did(kind):
    with np.load(FOLDER / "answers.npz") as stored:
        expected = {name: stored[name] for name in stored if name.startswith(f"{kind}/")}
    assert expected
    for model in load(kind), pickle.loads(pickle.dumps(load(kind))):
        found = answers(kind, model)
        for name, value in expected.items():
            np.testing.assert_allclose(found[name], value, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("kind", ["detector", "robust-auto", "method-gfpa"])
def test_it_opens_in_a_process_that_has_imported_nothing(kind):
    code = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"
    subprocess.run([sys.executable, "-c", code, FOLDER / f"{kind}.pickle"], check=True)


@pytest.mark.parametrize("kind", ["kmeans", "stream"])
def test_an_unversioned_stream_goes_on(kind):
    model, batch = load(kind), rows(2)[:80]
    before, labels = model.cluster_centers_, model.predict(batch)
    model.partial_fit(batch)
    assert np.array_equal(model.labels_, labels)
    assert 0 < np.abs(model.cluster_centers_ - before).max() < 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_pickle_names_only_the_estimator_and_its_parameters(models, kind):
    model = models[kind]
    stored = pickle.dumps(model)
    named = {text for _, text, _ in pickletools.genops(stored) if str(text).startswith("metaseed.")}
    assert named == {type(model).__module__}
    np.testing.assert_equal(answers(kind, pickle.loads(stored)), answers(kind, model))


def test_a_later_format_is_refused(models):
    with pytest.raises(ValueError, match="later version of metaseed"):
        KMeans().__setstate__(models["kmeans"].__getstate__() | {"_format": 99})
