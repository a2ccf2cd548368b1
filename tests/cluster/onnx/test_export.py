import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from metaseed import KMeans, MiniBatchKMeans, RobustKMeans

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def served(proto, X):
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: X.astype(np.float32)})


def groups(n=300, d=5, seed=0):
    """Four correlated groups that overlap. The values are exact in float32."""
    rng = np.random.default_rng(0)
    centers, mixing = rng.normal(0, 2, (4, d)), np.eye(d) + rng.normal(0, 1 / d**0.5, (d, d))
    rng = np.random.default_rng(seed)
    X = centers[rng.integers(4, size=n)] + rng.normal(size=(n, d)) @ mixing
    return X.astype(np.float32).astype(float)


@pytest.mark.parametrize(
    ("options", "offset"),
    [
        ({}, 0),
        ({}, 1e6),
        ({"metric": "cosine"}, 0),
        ({"metric": "mahalanobis"}, 1e6),
        ({"metric": "mahalanobis", "covariance": "per_cluster"}, 0),
        ({"size_max": 75}, 1e6),
    ],
    ids=str,
)
def test_labels_and_distances_are_those_of_the_model(options, offset):
    model = KMeans(4, random_state=0, **options).fit(groups() + offset)
    new = (groups(2000, seed=1) + offset).astype(np.float32).astype(float)
    new[0] = 0
    labels, distances = served(pickle.loads(pickle.dumps(model)).to_onnx(), new)
    np.testing.assert_array_equal(labels, model.predict(new))
    np.testing.assert_allclose(distances, model.transform(new), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_close_centres_beside_far_ones_and_ties(estimator):
    model = estimator(2)
    near, far = np.arange(8.0), 1e12 * np.arange(1, 12)
    model.cluster_centers_ = np.concatenate([far, near[::-1]])[:, None]
    X = np.arange(0, 8, 0.25)[:, None]
    plain = abs(X - model.cluster_centers_.T)
    labels, distances = served(model.to_onnx(), X)
    np.testing.assert_array_equal(labels, plain.argmin(axis=1))
    np.testing.assert_allclose(distances, plain, rtol=1e-6)


def test_rows_that_predict_refuses_get_no_label():
    model, X = KMeans(4, random_state=0).fit(groups()), groups(3)
    X[0, 1], X[1, 2] = np.nan, -np.inf
    labels, distances = served(model.to_onnx(), X)
    assert labels.tolist() == [-1, -1, model.predict(X[2:])[0]]
    assert np.isnan(distances[:2]).all()


def test_missing_values():
    model = KMeans(4, missing="ignore", random_state=0).fit(groups() + 1e5)
    X = (groups(1000, seed=1) + 1e5).astype(np.float32)
    X[np.random.default_rng(0).random(X.shape) < 0.4] = np.nan
    squares = np.nansum((X[:, None] - model.cluster_centers_) ** 2, axis=2)
    blank = np.isnan(X).all(axis=1)
    assert blank.any()
    labels, distances = served(model.to_onnx(), X)
    np.testing.assert_array_equal(labels, np.where(blank, -1, squares.argmin(axis=1)))
    np.testing.assert_allclose(distances, squares**0.5, rtol=1e-6)


@pytest.mark.parametrize(
    ("d", "metric"), [(1, "euclidean"), (6, "euclidean"), (6, "cosine"), (110, "euclidean")]
)
def test_outliers_get_the_flags_scores_and_labels_of_detect(d, metric):
    model = RobustKMeans(4, metric=metric, contamination=0.02, random_state=0).fit(groups(400, d))
    X, rng = groups(600, d, seed=1), np.random.default_rng(2)
    X += 64 * (rng.random(X.shape) < 1 / (d + 1))
    X = X.astype(np.float32).astype(float)
    proto, expected = model.to_onnx(), model.detect(X)
    labels, _, outliers, scores = served(proto, X)
    assert 50 < expected.outliers.sum() < len(X)
    np.testing.assert_array_equal(outliers, expected.outliers)
    np.testing.assert_array_equal(labels, expected.labels)
    np.testing.assert_allclose(scores, expected.scores, rtol=1e-4)
    usual = ~expected.outliers
    np.testing.assert_array_equal(served(proto, X[usual])[0], expected.labels[usual])


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_a_pipeline_converts_with_nothing_to_register(estimator):
    skl2onnx = pytest.importorskip("skl2onnx")
    pipeline = make_pipeline(StandardScaler(), estimator(4, random_state=0)).fit(groups() * 100)
    X = groups(500, seed=1) * 100
    X[::50, 0] += 1e4
    proto = skl2onnx.to_onnx(pipeline, X[:1].astype(np.float32))
    np.testing.assert_array_equal(served(proto, X)[0], pipeline.predict(X))


def test_a_frame_converts_with_an_input_for_each_column():
    skl2onnx = pytest.importorskip("skl2onnx")
    frame = pd.DataFrame(groups(), columns=["a", "b b", "c", "d", "e"]).astype(np.float32)
    frame["c"] = frame["c"].astype(np.int64)
    model = KMeans(4, random_state=0).fit(frame)
    for given in frame, frame.iloc[:, ::-1]:
        proto = skl2onnx.to_onnx(model, given[:1])
        session = onnxruntime.InferenceSession(proto.SerializeToString())
        inputs = zip(session.get_inputs(), given, strict=True)
        labels = session.run(None, {each.name: given[[c]].to_numpy() for each, c in inputs})[0]
        np.testing.assert_array_equal(labels, model.predict(frame))
    with pytest.raises(ValueError, match="has 1 features, but the model expects 5"):
        skl2onnx.to_onnx(model, np.zeros((1, 1), np.float32))


def test_what_cannot_be_exported_is_named():
    with pytest.raises(NotFittedError):
        KMeans().to_onnx()
    with pytest.raises(ValueError, match='RobustKMeans with missing="ignore"'):
        RobustKMeans(4, missing="ignore").fit(groups()).to_onnx()
