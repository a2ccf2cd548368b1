"""Plain K-means, and the base of every other geometry."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from numpy import ndarray

from metaseed.engine.lloyd.loop import DEFAULT_STOPPING, Solution, Step, Stopping, lloyd
from metaseed.engine.lloyd.steps import NearestCenter, StatelessStep
from metaseed.engine.refine.matching import match_centers
from metaseed.engine.rows.dense import Rows


@dataclass(frozen=True, eq=False)
class Geometry:
    """A row costs its squared Euclidean distance, and the best centre is the mean.

    Every method but `view` takes rows that `view` has returned.
    """

    spherical: ClassVar[bool] = False  # whether rows and centres have length 1
    adaptive: ClassVar[bool] = False  # whether the distance is learnt along with the centres
    blank_label: ClassVar[int] = 0  # of a row with no direction, or no observed value
    # The error message for data that has only such rows.
    all_blank = "X holds only rows of zeros, which have no direction for metric='cosine'."
    constrained: ClassVar[bool] = False  # whether a row may go to another centre than its nearest

    def view(self, rows: Rows) -> Rows:
        """The rows in the coordinates that are clustered."""
        return rows

    def suited_to(self, rows: Rows) -> "Geometry":
        """The simplest geometry that is the same as this one on these rows."""
        return self

    def complete(self, rows: Rows) -> Rows:
        """Rows without missing values, from which initial centres can be drawn."""
        return rows

    def as_centers(self, points: ndarray) -> ndarray:
        """The nearest points that may serve as centres."""
        return points

    def nearest(self, rows: Rows, centers: ndarray) -> Any:
        """Each row's cluster. A tie goes to the lower number."""
        return rows.nearest(centers)

    def distances(self, rows: Rows, centers: ndarray) -> Any:
        return rows.distances(centers)

    def sse(self, rows: Rows, centers: ndarray) -> float:
        return rows.sse(centers)

    def objective(self, solution: Solution) -> float:
        """What a fit lowers, and by which its solutions are compared."""
        return solution.sse

    def converge(
        self, rows: Rows, centers: ndarray, stopping: Stopping = DEFAULT_STOPPING
    ) -> tuple[Solution, Self]:
        """Lloyd's algorithm on all rows. `stopping.tol` is a share of the columns' variance."""
        centers = self.as_centers(centers).astype(rows.dtype)
        if stopping.tol:
            stopping = stopping._replace(tol=stopping.tol * rows.mean_variance())
        step = self.step(rows, centers)
        return lloyd(step, centers, stopping), self.after(step)

    def after(self, step: Any) -> Self:
        """This geometry, with what it keeps of the step that has converged."""
        return self

    def step(self, rows: Rows, centers: ndarray) -> Step:
        """The assignment step for Lloyd's loop from `centers`."""
        return NearestCenter(rows, centers) if rows.local else StatelessStep(rows)

    def matched(self, reference: ndarray, centers: ndarray) -> ndarray:
        """The order of `centers` that best matches them one to one with `reference`."""
        return match_centers(self.as_centers(reference), centers)

    def numbering(self, order: ndarray) -> ndarray:
        """This order, but with the clusters that must keep their numbers left in place."""
        return order

    def reordered(self, order: ndarray) -> Self:
        """This geometry, with the number i for cluster `order[i]`."""
        return self
