"""Size limits and fixed centres as users give them: the checks, and the arithmetic."""

from dataclasses import replace
from numbers import Integral, Number, Real
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from sklearn.utils import check_array

from metaseed._sklearn import Interval
from metaseed.engine.geometry.limited import Limited
from metaseed.engine.limits.packing import heaviest_first
from metaseed.engine.limits.sizes import ROUNDING, Limits, water_level
from metaseed.engine.rows.dense import Rows

_MORE_CLUSTERS = 1.02  # the factor by which "auto" raises k until the weights fit
_LIMIT = [Interval(Real, 0, None, closed="left"), "array-like", None]
PARAMETER_CONSTRAINTS = {
    "size_min": _LIMIT,
    "size_max": _LIMIT,
    "equal_sizes": ["boolean"],
    "fixed_centers": ["array-like", None],
}


class Constraints(NamedTuple):
    """As in `KMeans`."""

    size_min: Any = None
    size_max: Any = None
    equal_sizes: bool = False
    fixed_centers: Any = None

    @classmethod
    def of(cls, estimator: Any) -> "Constraints":
        return cls(*(getattr(estimator, name) for name in cls._fields))

    @property
    def given(self) -> bool:
        limited = self.size_min is not None or self.size_max is not None or self.equal_sizes
        return bool(limited or self.fixed_centers is not None)

    def counts(self, geometry: Limited, rows: Rows, wanted: range, n_clusters: Any) -> range:
        """The `wanted` numbers of clusters that could meet the limits, or a ValueError.

        Where there is none, "auto" takes the nearest number that could.
        """
        geometry.check(rows)
        if not isinstance(n_clusters, Integral):
            wanted = self.possible(wanted, rows, widen=n_clusters == "auto")
        if len(wanted) == 1:
            self._limits(rows, wanted[0])
        return wanted

    def possible(self, wanted: range, rows: Rows, widen: bool) -> range:
        """Those of `wanted` that the arithmetic allows; if none, one, with `widen` the nearest."""
        if np.ndim(self.size_min) or np.ndim(self.size_max):
            raise ValueError("Limits for each cluster fix k, so n_clusters must be a number.")
        loads = _Loads.of(rows)
        (least,), (most,) = loads.reachable(self._asked(1))
        fewest = max(np.ceil(loads.total / most * (1 - ROUNDING)) if most else np.inf, 1)
        fewest = max(fewest, len(self._fixed(rows)))
        largest = np.floor(loads.total / least * (1 + ROUNDING)) if least else rows.n_rows
        if widen and loads.sizes is not None and fewest > wanted[0]:
            # Whole rows may need more clusters than their total does. The LPT rule is a witness.
            while fewest < min(largest, rows.n_rows) and loads.greedy(int(fewest)).max() > most:
                fewest = min(np.ceil(fewest * _MORE_CLUSTERS), largest, rows.n_rows)
        if fewest > min(largest, rows.n_rows):
            return wanted[-1:]
        if possible := [k for k in wanted if fewest <= k <= largest]:
            return range(possible[0], possible[-1] + 1, wanted.step)
        nearest = int(np.clip(wanted[0], fewest, largest))
        return range(nearest, nearest + 1) if widen else wanted[-1:]

    def applied(self, geometry: Limited, rows: Rows, k: int) -> Limited:
        """The geometry with these limits on k clusters. Raises ValueError if they cannot be met."""
        fixed, loads = self._fixed(rows), _Loads.of(rows)
        if len(fixed) > k:
            raise ValueError(f"{len(fixed):,} fixed_centers are more than n_clusters={k}.")
        if geometry.spherical and not fixed.any(axis=1).all():
            raise ValueError("A row of zeros in fixed_centers has no direction for 'cosine'.")
        limits = self._limits(rows, k)
        if self.equal_sizes:
            limits = loads.equal(limits)
        limits = Limits(limits.lower, np.minimum(limits.upper, loads.total))
        fixed = geometry.as_centers(fixed)
        return replace(geometry, limits=limits, fixed=fixed, total=float(loads.total))

    def _limits(self, rows: Rows, k: int) -> Limits:
        loads = _Loads.of(rows)
        asked = self._asked(k)
        if rows.sizes is None and any(((limit > 0) & (limit < 1)).any() for limit in asked):
            raise ValueError(
                "size_min and size_max count rows, and are no shares; "
                f"multiply a share by the {rows.n_rows:,} rows."
            )
        limits = loads.reachable(asked)
        try:
            loads.check(limits)
        except ValueError as error:
            if rows.sizes is None or np.allclose(asked, limits):
                raise
            multiples = f"Loads are multiples of {_number(loads.unit)}, so the limits were rounded."
            raise ValueError(f"{error} {multiples}") from None
        return limits

    def _asked(self, k: int) -> Limits:
        return Limits(
            _each(self.size_min, "size_min", 0, k), _each(self.size_max, "size_max", np.inf, k)
        )

    def _fixed(self, rows: Rows) -> ndarray:
        if self.fixed_centers is None or not len(self.fixed_centers):
            return np.empty((0, rows.n_features), rows.dtype)
        if np.shape(self.fixed_centers)[1:] != (rows.n_features,):
            raise ValueError(
                f"fixed_centers must have shape (m, {rows.n_features}), a row for each centre, "
                f"not {np.shape(self.fixed_centers)}."
            )
        fixed = check_array(
            self.fixed_centers, dtype=rows.dtype, order="C", input_name="fixed_centers"
        )
        if not float(np.abs(fixed).max()) < 1e150:
            raise ValueError("fixed_centers holds values so large that their squares overflow.")
        return np.array(fixed)


def _each(given: Any, name: str, default: float, k: int) -> ndarray:
    """A limit for each cluster. In a list, None means no limit."""
    if np.ndim(given) and np.shape(given) != (k,):
        raise ValueError(
            f"{name} must be a number, or one for each of the {k:,} clusters, "
            f"not of shape {np.shape(given)}."
        )
    values = np.broadcast_to(np.array(list(given) if np.ndim(given) else given, object), k)
    for value in values:
        if not (value is None or isinstance(value, Number)):
            raise ValueError(
                f"{name} must be a number, or a list with a number or None for each cluster, "
                f"not {value!r}."
            )
    limits = np.array([default if value is None else value for value in values], float)
    if not (limits >= 0).all():
        raise ValueError(f"{name} must hold numbers from 0 up, not {limits[~(limits >= 0)][0]}.")
    return limits


def _number(value: float) -> str:
    return f"{value:,.12g}"


class _Loads(NamedTuple):
    """What there is to share out: rows, or their weights."""

    sizes: ndarray | None
    total: float
    unit: float  # of which every size is a multiple, or 0

    @classmethod
    def of(cls, rows: Rows) -> "_Loads":
        sizes = rows.sizes
        if sizes is None:
            return cls(None, rows.n_rows, 1)
        heaviest, unit = sizes.max(), 0.0
        if ((sizes == heaviest) | (sizes == 0)).all():
            unit = heaviest
        elif heaviest < 2**53 and (sizes == sizes.round()).all():
            unit = float(np.gcd.reduce(sizes.astype(np.int64)))
        return cls(sizes, float(sizes.sum()), unit)

    def reachable(self, limits: Limits) -> Limits:
        """The limits, drawn in to loads that can occur."""
        if (crossed := limits.lower > limits.upper).any():
            least, most = (_number(limit[crossed][0]) for limit in limits)
            raise ValueError(f"size_min={least} is above size_max={most}.")
        if not self.unit:
            return limits
        lower, upper = limits.eased()
        drawn = Limits(
            np.ceil(lower / self.unit) * self.unit, np.floor(upper / self.unit) * self.unit
        )
        if (crossed := drawn.lower > drawn.upper).any():
            least, most = (_number(limit[crossed][0]) for limit in limits)
            raise ValueError(
                f"Sizes are multiples of {_number(self.unit)}, and none lies between "
                f"size_min={least} and size_max={most}."
            )
        return drawn

    def check(self, limits: Limits) -> None:
        lower, upper = limits.eased()
        if upper.sum() < self.total:
            raise ValueError(self._sum(limits.upper, "at most", "hold"))
        if lower.sum() > self.total:
            raise ValueError(self._sum(limits.lower, "at least", "need"))
        if self.sizes is None:
            return
        if self.sizes.max() > upper.max():
            raise ValueError(
                f"Row {self.sizes.argmax():,} alone weighs {_number(self.sizes.max())}, "
                f"and a cluster holds at most {_number(limits.upper.max())}."
            )
        if (needy := np.count_nonzero(lower)) > (count := np.count_nonzero(self.sizes)):
            raise ValueError(f"{needy:,} clusters need some weight, and {count:,} rows have any.")

    def _sum(self, limits: ndarray, bound: str, verb: str) -> str:
        k, alike = len(limits), (limits == limits[0]).all()
        each = _number(limits[0]) if alike else " + ".join(map(_number, limits[:8]))
        each += "" if alike or k <= 8 else " + ..."
        clusters = (
            f"1 cluster of {bound} {each} {verb}s"
            if k == 1
            else f"{k:,} clusters of {bound} {each} {verb}"
        )
        amount = "{} rows" if self.sizes is None else "a weight of {}"
        return f"{clusters} {amount.format(_number(limits.sum()))}, not {_number(self.total)}."

    def greedy(self, k: int) -> ndarray:
        """Loads that these weights can reach, as even as the LPT rule makes them."""
        assert self.sizes is not None
        return np.bincount(heaviest_first(self.sizes, np.zeros(k)), self.sizes, k)

    def equal(self, limits: Limits) -> Limits:
        """The narrowest limits within these that are sure to be met, but room for a mean row."""
        k = len(limits.lower)
        if self.sizes is None or self.unit == self.sizes.max():
            count = round(self.total / self.unit)
            least, most = count // k * self.unit, -(-count // k) * self.unit
        else:
            loads = self.greedy(k)
            level = water_level(self.sizes, k)
            light = self.sizes[self.sizes <= level]
            typical = light.sum() / max(np.count_nonzero(light), 1)
            low, high = min(loads.min(), level - typical / 2), max(loads.max(), level + typical / 2)
            # Whatever the weights, loads differ by the heaviest row at most.
            spare = max(self.sizes.max() - np.ptp(loads), 0) / 2
            least, most = max(low, loads.min() - spare, 0), min(high, loads.max() + spare)
        both = Limits(np.maximum(limits.lower, least), np.minimum(limits.upper, most))
        lower, upper = both.eased()
        if (lower > upper).any() or not lower.sum() <= self.total <= upper.sum():
            raise ValueError(
                f"equal_sizes gives each of {k:,} clusters about {self.total / k:,.6g}, "
                "which size_min or size_max rules out."
            )
        return self.reachable(both)
