"""Cut a map of customers into territories of equal demand, into territories.png."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs

from metaseed import KMeans

rng = np.random.default_rng(0)
towns = [[30, 30], [70, 45], [45, 75], [85, 85]]
in_towns, _ = make_blobs([900, 400, 200, 100], centers=towns, cluster_std=6, random_state=0)
customers = np.vstack([in_towns, rng.uniform(0, 100, (400, 2))])
demand = rng.integers(1, 20, len(customers))
depots, k = np.array([[25.0, 25.0], [70.0, 45.0]]), 8
share = demand.sum() / k

models = {
    "No limits": KMeans(k, fixed_centers=depots, random_state=0),
    "Demand within 2% of even": KMeans(
        k, size_min=0.98 * share, size_max=1.02 * share, fixed_centers=depots, random_state=0
    ),
}
east, north = np.meshgrid(*[np.linspace(0, 100, 300)] * 2)
colours = {"cmap": "tab10", "vmin": 0, "vmax": 9}
figure = Figure(figsize=(11, 5.6), layout="constrained")
for axes, (title, model) in zip(figure.subplots(1, 2), models.items(), strict=True):
    labels = model.fit_predict(customers, sample_weight=demand)
    loads = np.bincount(labels, demand)
    regions = model.predict(np.column_stack([east.ravel(), north.ravel()]))
    axes.pcolormesh(east, north, regions.reshape(east.shape), alpha=0.2, **colours)
    axes.scatter(*customers.T, s=demand, c=labels, linewidths=0, **colours)
    axes.scatter(*depots.T, marker="s", s=50, c="black", label="existing depot")
    axes.scatter(*model.cluster_centers_[len(depots) :].T, marker="^", c="black", label="new depot")
    for center, load in zip(model.cluster_centers_, loads, strict=True):
        axes.annotate(f"{load:,.0f}", center, (6, 6), textcoords="offset points", weight="bold")
    axes.set(title=title, aspect="equal", xlim=(0, 100), ylim=(0, 100), xlabel="km", ylabel="km")
    print(
        f"{title}: loads from {loads.min():,.0f} to {loads.max():,.0f}, SSE {model.inertia_:,.0f}"
    )
axes.legend(loc="lower right")
figure.savefig("territories.png")
print("Wrote territories.png")
