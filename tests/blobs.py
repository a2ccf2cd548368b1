import numpy as np
from scipy.spatial.distance import cdist


class Maker:
    """Unit Gaussian blobs, and outliers around them."""

    def __init__(self):
        self.rng = np.random.default_rng(7)

    def blobs(self, n, k, d, gap=10):
        """Rows, their groups, and centres that lie at least `gap` apart."""
        centers, side = np.zeros((1, d)), gap / d**0.5
        while len(centers) < k:
            center, side = self.rng.uniform(-side, side, (1, d)), side * 1.005
            if cdist(center, centers).min() > gap:
                centers = np.vstack([centers, center])
        groups = np.arange(n) % k
        return centers[groups] + self.rng.normal(size=(n, d)), groups, centers

    def scattered(self, count, centers):
        """Uniform in a box around the blobs, and clear of them."""
        d, side = centers.shape[1], 2 * np.abs(centers).max() + 15
        rows = self.rng.uniform(-side, side, (4 * count + 10, d))
        return rows[cdist(rows, centers).min(axis=1) > 8 + d**0.5][:count]

    def dirty(self, n, k, d, share=0.05):
        """Blobs followed by outliers, and the blobs' groups."""
        X, groups, centers = self.blobs(n, k, d)
        return np.vstack([X, self.scattered(round(n * share / (1 - share)), centers)]), groups

    def table(self, folder, name):
        table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
        return table[:, :-1], table[:, -1]
