"""Generated families of groups that K-means can solve given k, and of unimodal data."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group
from sklearn.metrics import adjusted_rand_score

from metaseed import KMeans

SOLVED = 0.8  # the ARI that K-means must reach, given k


def placed(rng, radii, d):
    """Centres packed at random, no two nearer than the sum of their radii."""
    centers, side = np.zeros((1, d)), radii[0] / d**0.5
    while (count := len(centers)) < len(radii):
        center, side = rng.uniform(-side, side, (1, d)), side * 1.005
        if (cdist(center, centers)[0] > radii[:count] + radii[count]).all():
            centers = np.vstack([centers, center])
    return centers


def rotated(rng, X):
    return X @ ortho_group.rvs(X.shape[1], random_state=rng)


def ball(rng, n, d):
    X = rng.normal(size=(n, d))
    return X / np.linalg.norm(X, axis=1, keepdims=True) * rng.random((n, 1)) ** (1 / d)


def _gaussian(rng, n, d):
    return rng.normal(size=(n, d))


def _stretched(rng, n, d):
    return rotated(rng, rng.normal(size=(n, d)) * np.geomspace(rng.uniform(1, 2), 0.3, d))


def _flat(rng, n, d):
    return (
        rotated(rng, rng.uniform(-1.6, 1.6, (n, d))) if rng.random() < 0.5 else 2 * ball(rng, n, d)
    )


def _skewed(rng, n, d):
    return rotated(rng, rng.gamma(2, 0.5**0.5, (n, d)) - 2**0.5)


def _heavy(rng, n, d):
    return rng.normal(size=(n, d)) / np.sqrt(rng.chisquare(6, (n, 1)) / 4)


def _curved(rng, n, d):
    angles, X = rng.uniform(-1, 1, n) * rng.uniform(0.7, 1.5), rng.normal(0, 0.25, (n, d))
    X[:, :2] += 2 * np.c_[np.sin(angles), np.cos(angles) - 0.7]
    return rotated(rng, X)


def _lumpy(rng, n, d):
    """As in a UMAP embedding: a group is several lumps that run into each other."""
    lumps = 1.7 * ball(rng, 8, d)
    return lumps[rng.integers(8, size=n)] + rng.normal(0, 0.45, (n, d))


# A group's shape; then ranges for the centres' least distance and for the rows of a group; the
# largest ratios of sizes and of spreads; and the choices of k and of columns.
_FEW, _MANY, _NARROW = (2, 3, 4, 5, 6, 8, 10), (12, 15, 20, 30, 50), (2, 2, 3, 5, 10)
GROUPS = {
    "Separated": (_gaussian, (7, 15), (20, 300), 2, 1, _FEW + _MANY, (2, 3, 10, 25, 50)),
    "Touching": (_gaussian, (3.6, 5), (100, 500), 1.5, 1, _FEW, _NARROW),
    "Many, touching": (_gaussian, (3.5, 5), (60, 250), 1.5, 1.3, _MANY, _NARROW),
    "Unequal sizes": (_gaussian, (4.5, 7), (30, 80), 12, 1, _FEW, _NARROW),
    "Unequal spreads": (_gaussian, (4.5, 8), (60, 300), 3, 4, _FEW, _NARROW),
    "Stretched": (_stretched, (4, 8), (60, 400), 3, 1.5, _FEW, _NARROW),
    "Flat": (_flat, (4, 6), (60, 500), 4, 1.5, _FEW, (2, 2, 3)),
    "Skewed": (_skewed, (5, 8), (60, 400), 2, 1.5, _FEW, _NARROW),
    "Heavy tails": (_heavy, (5, 9), (60, 400), 2, 1.5, _FEW, _NARROW),
    "Curved": (_curved, (4.5, 7), (100, 1000), 2, 1.3, _FEW, (2, 2, 3)),
    "Lumpy": (_lumpy, (4.5, 8), (60, 1000), 2, 1.3, _FEW, (2, 2, 3)),
    "Overlapping, unequal": (_stretched, (2.8, 4), (100, 500), 4, 2, _FEW[:5], (2, 2, 2, 3)),
    "Few rows, touching": (_stretched, (3.5, 5), (25, 60), 2, 1.5, _FEW[:5], (2, 3, 5, 13)),
    "Few rows": (_gaussian, (5, 9), (10, 30), 1.5, 1.3, _FEW[:5], _NARROW),
    "Wide": (_gaussian, (6, 20), (40, 150), 2, 2, _FEW, (30, 64, 200)),
}
UNIMODAL = {
    "Gaussian": _gaussian,
    "Stretched Gaussian": lambda rng, n, d: _gaussian(rng, n, d) @ _gaussian(rng, d, d),
    "Box": lambda rng, n, d: rng.random((n, d)),
    "Ball": ball,
    "Exponential": lambda rng, n, d: rng.exponential(size=(n, d)),
    "Log-normal": lambda rng, n, d: rng.lognormal(0, 0.6, (n, d)),
    "Log-normal, correlated": lambda rng, n, d: np.exp(
        0.35 * (rng.normal(size=(n, 1)) + _gaussian(rng, n, d))
    ),
    "Rotated box": lambda rng, n, d: rng.random((n, d)) @ _gaussian(rng, d, d),
    "Student": _heavy,
    "Ratings": lambda rng, n, d: np.clip(
        (rng.normal(3, 0.7, (n, 1)) + _gaussian(rng, n, d)).round(), 1, 5
    ),
}


def large_and_small(rng):
    """Discs of one density and unequal sizes: the lowest SSE cuts the largest in two."""
    k = rng.integers(4, 9)
    radii = np.where(np.arange(k) < k // 2, rng.uniform(2, 3.2, k), rng.uniform(1, 1.3, k))
    labels = np.repeat(np.arange(k), (rng.uniform(25, 60) * radii**2).astype(int))
    X = ball(rng, len(labels), 2) * radii[labels, None]
    return X + placed(rng, radii + rng.uniform(0.3, 0.7), 2)[labels], labels


def _gaussians(rng, sizes, spreads):
    d, labels = rng.choice(_NARROW), np.repeat(np.arange(len(sizes)), sizes.astype(int))
    centers = placed(rng, spreads * rng.uniform(7, 12) / 2, d)
    return centers[labels] + _gaussian(rng, len(labels), d) * spreads[labels, None], labels


def one_wide(rng):
    """One group is 5 to 20 times as wide as the others."""
    k = rng.integers(3, 9)
    return _gaussians(rng, rng.uniform(60, 300, k), np.r_[rng.uniform(5, 20), np.ones(k - 1)])


def many_unequal(rng):
    """Sizes that fall by Zipf's law, from 2,000 rows to as few as 15."""
    ranks = np.arange(1, rng.choice(_MANY[:-1]) + 1)
    return _gaussians(rng, np.maximum(2000 / ranks ** rng.uniform(1, 1.6), 15), np.ones(len(ranks)))


def groups(rng, family):
    """Rows and their groups."""
    shape, gaps, counts, size_ratio, spread_ratio, ks, widths = GROUPS[family]
    while True:
        k, d = rng.choice(ks), rng.choice(widths)
        spreads = spread_ratio ** rng.random(k)
        sizes = (np.exp(rng.uniform(*np.log(counts))) * size_ratio ** rng.random(k)).astype(int)
        centers = placed(rng, spreads * rng.uniform(*gaps) / 2, d)
        labels = np.repeat(np.arange(k), sizes)
        X = np.vstack([shape(rng, size, d) for size in sizes])
        X = X * spreads[labels, None] + centers[labels]
        if adjusted_rand_score(labels, KMeans(k, random_state=0).fit_predict(X)) >= SOLVED:
            return X, labels


def unimodal(rng, family):
    n, d = rng.choice([30, 100, 300, 1000, 5000]), rng.choice([1, 2, 2, 3, 5, 10, 30])
    return UNIMODAL[family](rng, n, d), np.zeros(n, int)
