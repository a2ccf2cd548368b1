"""What `predict`, `transform` and `detect` compute, as ONNX nodes. All arithmetic is float64."""

from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.model import FittedModel
from metaseed.cluster.onnx.graph import FLOAT32, FLOAT64, Tensor
from metaseed.engine.geometry.ellipsoids import Ellipsoids
from metaseed.engine.geometry.mahalanobis import Mahalanobis

_NO_LABEL = -1  # a graph cannot raise, so this marks the rows that `predict` refuses
_TINY = 1e-300  # a divisor in place of 0
_EXACT_BELOW = 2.0**24  # error bounds; above that, a square is right to float32's last bit


def answers(rows: Tensor, model: FittedModel) -> list[Tensor]:
    """Labels and distances of float64 rows; with an outlier model also flags and scores."""
    centers, geometry, outliers = model.centers.astype(float), model.geometry, model.outliers
    observed = None
    if geometry.blank_label < 0:
        present = rows <= np.inf
        rows, observed = present.where(rows, 0.0), present.cast(FLOAT64)
    # Every result of a row that is not finite is replaced at the end.
    labelled = accepted = rows.squares() < np.inf
    if observed is not None:
        labelled = (observed.sum() > 0.0) & accepted
    if geometry.spherical:
        lengths = rows.squares(keepdims=True).apply("Sqrt")
        # Rounded as `predict` rounds the directions of float32 rows.
        rows = (rows / lengths.apply("Max", _TINY)).cast(FLOAT32).cast(FLOAT64)

    duals = getattr(geometry, "prices", None)
    if isinstance(geometry, Mahalanobis):
        squares = _mahalanobis(rows, geometry.ellipsoids)
    else:
        squares = _euclidean(rows, observed, centers, duals)
    labels = (squares if duals is None else squares + duals).argmin()
    distances = squares * 0.5 if geometry.spherical else squares.apply("Sqrt")

    more = []
    if outliers is not None:
        scores = _mahalanobis(rows, outliers.ellipsoids).min().apply("Sqrt").cast(FLOAT32)
        flags = scores.cast(FLOAT64) > float(np.float32(outliers.threshold))
        more = [flags & labelled, labelled.where(scores.cast(FLOAT64), np.nan).cast(FLOAT32)]
    if geometry.spherical:
        has_direction = lengths > 0.0
        distances = has_direction.where(distances, 1.0)
        if not geometry.constrained:
            labels = has_direction.apply("Squeeze", [1]).where(labels, 0)
    distances = distances.cast(FLOAT32) + accepted.where(0.0, np.nan).cast(FLOAT32).expanded()
    return [labelled.where(labels, _NO_LABEL), distances, *more]


def _euclidean(rows: Tensor, observed: Tensor | None, centers: ndarray, duals: Any) -> Tensor:
    """Squared distances over the `observed` values, by one matrix product.

    Where cancellation could spoil one, or it competes for a row's lowest, it is recomputed from
    differences. Any dual variables of size limits count in that competition.
    """
    origin = np.median(centers, axis=0)
    offsets, centred = rows - origin, centers - origin
    offsets = offsets if observed is None else offsets * observed
    lengths = offsets.squares()
    center_norms = (centred**2).sum(axis=1) if observed is None else observed @ (centred**2).T
    estimates = offsets @ (-2 * centred.T) + center_norms + lengths.expanded()
    # It errs by at most unit (|x|² + |c|²) (Higham 2002, section 3.1), and |c| <= |x| + |x - c|.
    unit = 2 * (centers.shape[1] + 4) * np.finfo(float).eps
    nearest, inexact_below = estimates.min(), lengths * (3 * unit * _EXACT_BELOW)
    costs, lowest, farthest = estimates, nearest, nearest.apply("Abs")
    if duals is not None:
        lowest = (costs := estimates + duals).min()
        farthest = lowest.apply("Abs") + np.abs(duals).max()
    competing = costs <= (lowest + (lengths * 3.0 + farthest * 2.0) * (3 * unit)).expanded()
    n_competing = competing.cast(FLOAT32).sum().cast(FLOAT64)

    # Few rows are uncertain, as a rule, so the slow operators see little.
    is_uncertain = (n_competing > 1.0).apply("Or", nearest < inexact_below)
    uncertain = is_uncertain.nonzero().apply("Squeeze", [1])
    inexact = estimates.take(uncertain) < inexact_below.take(uncertain).expanded()
    pairs = competing.take(uncertain).apply("Or", inexact).nonzero()
    which, clusters = uncertain.take(pairs.take(0, axis=1)), pairs.take(1, axis=1)
    differences = rows.take(which) - rows.graph.add("Gather", centers, clusters)
    if observed is not None:
        differences = differences * observed.take(which)
    indices = which.expanded().apply("Concat", clusters.expanded(), axis=1)
    return estimates.apply("ScatterND", indices, differences.squares())


def _mahalanobis(rows: Tensor, ellipsoids: Ellipsoids) -> Tensor:
    """Squared distances, a cluster at a time, which keeps memory to that of the rows."""
    columns, shared = [], None
    for c, mean in enumerate(ellipsoids.means):
        if c < len(ellipsoids.whiteners):
            shared = rows.graph.add("Identity", ellipsoids.whiteners[c].T)
        white = (rows - mean).apply("Mul" if ellipsoids.diagonal else "MatMul", shared)
        columns.append(white.squares(keepdims=True))
    return rows.graph.add("Concat", *columns, axis=1)
