"""What all the estimators share: a fit that is all or nothing, and a pickle that lasts."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator

from metaseed.cluster.storing.migration import migrated
from metaseed.cluster.storing.pickling import from_plain, to_plain
from metaseed.cluster.validation import is_lazy

Fitting = TypeVar("Fitting", bound=Callable[..., Any])


def all_or_nothing(fit: Fitting) -> Fitting:
    """Run a fitting method on a draft of the estimator, which takes its place on success."""

    @wraps(fit)
    def on_a_draft(self: Any, *args: Any, **kwargs: Any) -> Any:
        draft = twin(self)
        fit(draft, *args, **kwargs)
        self.__dict__ = draft.__dict__
        return self

    return cast(Fitting, on_a_draft)


def twin(estimator: Any) -> Any:
    """The estimator as it is now, whatever is fitted or set on either one later."""
    other = object.__new__(type(estimator))
    other.__dict__.update(estimator.__dict__)
    return other


@cache
def defaults_of(estimator: Any) -> dict[str, Any]:
    parameters = inspect.signature(estimator).parameters
    return {name: parameters[name].default for name in estimator._get_param_names()}


class Estimator(BaseEstimator):
    def __getstate__(self) -> dict[str, Any]:
        # After a fit on Dask, `labels_` and the like would take the whole input along.
        return to_plain({name: v for name, v in super().__getstate__().items() if not is_lazy(v)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Parameters that are newer than the pickle take their defaults.
        super().__setstate__(defaults_of(cast(Any, type(self))) | from_plain(migrated(state)))
