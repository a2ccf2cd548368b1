"""Boundary handling: random reinitialisation, mixed with clipping to the bounds (the walls)."""

import numpy as np

from metaseed import Problem


class Walls:
    """Draws some stray (out-of-bounds) coordinates anew, and leaves the rest to be clipped.

    Clipping alone piles a population up on the walls, where it stays. Drawing anew alone never
    reaches a minimum that lies on one. So the chance of it fades as the budget is spent.
    """

    def __init__(self, problem: Problem, m: int, chance: float, rng: np.random.Generator) -> None:
        self.lower = problem.lower[None].repeat(m, axis=0).ravel()
        self.upper = problem.upper[None].repeat(m, axis=0).ravel()
        self.width = self.upper - self.lower
        self.chance, self.rng = chance, rng

    def redraw(self, points: np.ndarray, progress: float) -> np.ndarray:
        """Change m contiguous points in place, and return the flat positions of the strays."""
        flat = points.ravel()
        outside = ((flat < self.lower) | (flat > self.upper)).nonzero()[0]
        if len(outside) and (chance := self.chance * (1 - progress) ** 2):
            # One number decides both whether a coordinate is drawn anew, and where.
            shares = self.rng.random(len(outside)) / chance
            chosen = shares < 1
            drawn = outside[chosen]
            flat[drawn] = self.lower[drawn] + self.width[drawn] * shares[chosen]
        return outside
