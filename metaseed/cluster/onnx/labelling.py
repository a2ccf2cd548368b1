"""What `predict`, `transform` and `detect` compute, as ONNX nodes. All arithmetic is float64."""

from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.onnx.graph import FLOAT32, FLOAT64, Tensor
from metaseed.cluster.outliers.model import OutlierModel
from metaseed.engine.assign.mahalanobis import MOST_UNSOUND
from metaseed.engine.geometry.ellipsoids import Ellipsoids
from metaseed.engine.geometry.euclidean import Geometry
from metaseed.engine.geometry.mahalanobis import Mahalanobis

_NO_LABEL = -1  # a graph cannot raise, so this marks the rows that `predict` refuses
_TINY = 1e-300  # a divisor in place of 0
_EXACT_BELOW = 2.0**24  # error bounds; above that, a square is right to float32's last bit


def answers(
    rows: Tensor, centers: ndarray, geometry: Geometry, outliers: OutlierModel | None
) -> list[Tensor]:
    """Labels and distances of float64 rows; with an outlier model also flags and scores."""
    centers = np.asarray(centers, float)
    seen = None
    if geometry.blank_label < 0:
        present = rows <= np.inf
        rows, seen = present.where(rows, 0.0), present.cast(FLOAT64)
    # Every result of a row that is not finite is replaced at the end.
    labelled = accepted = rows.squares() < np.inf
    if seen is not None:
        labelled = (seen.sum() > 0.0) & accepted
    if geometry.spherical:
        lengths = rows.squares(keepdims=True).apply("Sqrt")
        # Rounded as `predict` rounds the directions of float32 rows.
        rows = (rows / lengths.apply("Max", _TINY)).cast(FLOAT32).cast(FLOAT64)

    prices = getattr(geometry, "prices", None)
    if isinstance(geometry, Mahalanobis):
        squares = _mahalanobis(rows, geometry.ellipsoids)
    else:
        squares = _euclidean(rows, seen, centers, prices)
    labels = (squares if prices is None else squares + prices).argmin()
    distances = squares * 0.5 if geometry.spherical else squares.apply("Sqrt")

    more = []
    if outliers is not None:
        table = _mahalanobis(rows, outliers.ellipsoids)
        scores = table.least().apply("Sqrt").cast(FLOAT32)
        flags = scores.cast(FLOAT64) > float(np.float32(outliers.threshold))
        if not geometry.constrained:
            labels = flags.where(_joined(rows, flags, table, outliers), labels)
        more = [flags & labelled, labelled.where(scores.cast(FLOAT64), np.nan).cast(FLOAT32)]
    if geometry.spherical:
        directed = lengths > 0.0
        distances = directed.where(distances, 1.0)
        if not geometry.constrained:
            labels = directed.apply("Squeeze", [1]).where(labels, 0)
    distances = distances.cast(FLOAT32) + accepted.where(0.0, np.nan).cast(FLOAT32).expanded()
    return [labelled.where(labels, _NO_LABEL), distances, *more]


def _euclidean(rows: Tensor, seen: Tensor | None, centers: ndarray, prices: Any) -> Tensor:
    """Squared distances over the `seen` cells, by one matrix product.

    Those that rounding could spoil, or that compete for a row's lowest, are measured again.
    """
    origin = np.median(centers, axis=0)
    offsets, moved = rows - origin, centers - origin
    offsets = offsets if seen is None else offsets * seen
    lengths = offsets.squares()
    sizes = (moved**2).sum(axis=1) if seen is None else seen @ (moved**2).T
    rough = offsets @ (-2 * moved.T) + sizes + lengths.expanded()
    # It errs by at most unit (|x|² + |c|²) (Higham 2002, section 3.1), and |c| <= |x| + |x - c|.
    unit = 2 * (centers.shape[1] + 4) * np.finfo(float).eps
    nearest, blurred = rough.least(), lengths * (3 * unit * _EXACT_BELOW)
    costs, lowest, farthest = rough, nearest, nearest.apply("Abs")
    if prices is not None:
        lowest = (costs := rough + prices).least()
        farthest = lowest.apply("Abs") + np.abs(prices).max()
    competing = costs <= (lowest + (lengths * 3.0 + farthest * 2.0) * (3 * unit)).expanded()
    rivals = competing.cast(FLOAT32).sum().cast(FLOAT64)

    # Few rows are in doubt, as a rule, so the slow operators see little.
    doubtful = (rivals > 1.0).apply("Or", nearest < blurred).places().apply("Squeeze", [1])
    spoilt = rough.take(doubtful) < blurred.take(doubtful).expanded()
    pairs = competing.take(doubtful).apply("Or", spoilt).places()
    which, clusters = doubtful.take(pairs.take(0, axis=1)), pairs.take(1, axis=1)
    differences = rows.take(which) - rows.graph.add("Gather", centers, clusters)
    if seen is not None:
        differences = differences * seen.take(which)
    places = which.expanded().apply("Concat", clusters.expanded(), axis=1)
    return rough.apply("ScatterND", places, differences.squares())


def _mahalanobis(rows: Tensor, ellipsoids: Ellipsoids) -> Tensor:
    """Squared distances, a cluster at a time, which keeps memory to that of the rows."""
    columns, shared = [], None
    for c, mean in enumerate(ellipsoids.means):
        if c < len(ellipsoids.whiteners):
            shared = rows.graph.add("Identity", ellipsoids.whiteners[c].T)
        white = (rows - mean).apply("Mul" if ellipsoids.diagonal else "MatMul", shared)
        columns.append(white.squares(keepdims=True))
    return rows.graph.add("Concat", *columns, axis=1)


def _joined(rows: Tensor, flags: Tensor, squares: Tensor, model: OutlierModel) -> Tensor:
    """For the flagged rows, the clusters that they join; see `nearest_by_sound_cells`."""
    nearest, ellipsoids, graph = squares.argmin(), model.ellipsoids, rows.graph
    if model.sound is None:
        return nearest
    k, d = ellipsoids.means.shape
    most = min(MOST_UNSOUND, d // 2)
    offsets = rows.apply("Compress", flags, axis=0).expanded(1) - ellipsoids.means
    standard = offsets / ellipsoids.deviations()
    unsound = standard * standard > model.sound**2
    left_out = unsound.cast(FLOAT64)
    if ellipsoids.diagonal or not most:
        white = unsound.where(0.0, standard)
    else:
        whiteners = np.broadcast_to(ellipsoids.whiteners, (k, d, d))
        columns = graph.add("Identity", whiteners.transpose(0, 2, 1))
        white = unsound.where(0.0, offsets).expanded(2) @ columns
        cells = left_out.apply("TopK", [most], outputs=2)
        basis = columns.apply("Reshape", [k * d, d]).take(cells + d * np.arange(k)[:, None])
        basis = basis * left_out.apply("GatherElements", cells, axis=2).expanded()
        white = _orthogonal_part(white, basis, most)
    count = left_out.apply("ReduceSum", [2], keepdims=0)
    costs = count * model.sound**2 + (white * white).apply("ReduceSum", [2], keepdims=0)
    costs = (count <= float(most)).where(costs, np.inf)
    own = nearest.apply("Compress", flags, axis=0)
    joined = (costs.least() < np.inf).where(costs.argmin(), own)
    return nearest.apply("ScatterND", flags.places(), joined)


def _orthogonal_part(vectors: Tensor, basis: Tensor, size: int) -> Tensor:
    """(n, k, 1, d) less its projection on (n, k, size, d), by modified Gram-Schmidt."""
    rest = basis.apply("Concat", vectors, axis=2)
    for _ in range(size):
        head, rest = rest.apply("Slice", [0], [1], [2]), rest.apply("Slice", [1], [size + 1], [2])
        overlaps, length = ((each * head).apply("ReduceSum", [3]) for each in (rest, head))
        rest = rest - overlaps / length.apply("Max", _TINY) * head
    return rest.apply("Squeeze", [2])
