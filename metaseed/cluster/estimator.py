"""What the estimators share: an atomic fit, versioned pickles, and renumbering of clusters."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from metaseed.cluster.storing.migration import migrated
from metaseed.cluster.storing.pickling import from_plain, to_plain
from metaseed.cluster.validation import is_lazy

Fitting = TypeVar("Fitting", bound=Callable[..., Any])


def all_or_nothing(fit: Fitting) -> Fitting:
    """Run a fitting method on a copy of the estimator, so that an error leaves it as it was."""

    @wraps(fit)
    def on_a_copy(self: Any, *args: Any, **kwargs: Any) -> Any:
        draft = shallow_copy(self)
        fit(draft, *args, **kwargs)
        self.__dict__ = draft.__dict__
        return self

    return cast(Fitting, on_a_copy)


def shallow_copy(estimator: Any) -> Any:
    """As `copy.copy`, without its detour through the pickle format."""
    other = object.__new__(type(estimator))
    other.__dict__.update(estimator.__dict__)
    return other


@cache
def defaults_of(estimator: Any) -> dict[str, Any]:
    parameters = inspect.signature(estimator).parameters
    return {name: parameters[name].default for name in estimator._get_param_names()}


class Estimator(BaseEstimator):
    """An estimator whose pickles open in later versions."""

    def __getstate__(self) -> dict[str, Any]:
        # After a fit on Dask, `labels_` and the like would take the whole input along.
        return to_plain({name: v for name, v in super().__getstate__().items() if not is_lazy(v)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Parameters that are newer than the pickle take their defaults.
        super().__setstate__(defaults_of(cast(Any, type(self))) | from_plain(migrated(state)))


class Clusterer(ClusterMixin, Estimator):
    """An estimator with numbered clusters. A subclass supplies `_renumber`."""

    labels_: Any
    n_clusters_: int

    def renumbered(self, order: ArrayLike) -> Self:
        """A copy whose cluster i is this model's cluster `order[i]`, in every attribute.

        `order` holds each cluster's number once. For example, `cluster_centers_[:, 0].argsort()`
        numbers the clusters by their first feature.
        """
        check_is_fitted(self)
        order, k = np.asarray(order), self.n_clusters_
        if order.dtype.kind not in "iu" or order.ndim != 1 or sorted(order) != list(range(k)):
            raise ValueError(
                f"order must hold each whole number from 0 to {k - 1} once, not "
                f"{np.array2string(order, threshold=20, separator=', ')}."
            )
        other: Self = shallow_copy(self)
        other._renumber(order.astype(np.intp))
        labels = other.__dict__.pop("labels_", None)
        # Labels of centres that the user has since removed have no new number, so all are dropped.
        if labels is not None and (is_lazy(labels) or labels.max() < k):
            # The last entry serves the label -1, of a row with no observed value.
            other.labels_ = _looked_up(labels, np.append(order.argsort(), -1))
        return other

    def _renumber(self, order: ndarray) -> None:
        """Give cluster `order[i]` the number i in all but `labels_`, changing no array in place."""
        raise NotImplementedError


def _looked_up(labels: Any, numbers: ndarray) -> Any:
    """`numbers[labels]`, for an array, a Dask array or a Dask series."""
    numbers = numbers.astype(np.int32)
    if not is_lazy(labels):
        return numbers[labels]
    if hasattr(labels, "map_blocks"):
        return labels.map_blocks(numbers.take, dtype=numbers.dtype)
    return labels.map_partitions(
        lambda part: type(part)(numbers[part.to_numpy()], part.index), meta=labels._meta
    )
