"""The local-space paper: iris and two discs under growing noise."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy import ndarray

from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.metrics import rand_score
from metaseed.cluster.robust import RobustKMeans
from metaseed.methods.dlckdt import DLCKDT
from metaseed.methods.experiments.datasets import NOISE, Labelled, noisy_discs, noisy_iris
from metaseed.methods.experiments.findings import Claim, Findings, Panel, Plot, Table, joined
from metaseed.methods.experiments.trials import OURS, PLAIN, ROBUST, Bench, Maker, mean, scatter
from metaseed.methods.local_space import LocalSpaceKMeans, spread_seeds
from metaseed.methods.spectral import SpectralKMeans

_METHOD = "local space"
_SAME, _GAUSSIAN = "spectral, same similarity", "spectral, Gaussian"
# The paper gives every method one similarity, whose formula is lost; the textbook's is Gaussian.
_READINGS = {"Spectral on the method's similarity": _SAME, "On a Gaussian": _GAUSSIAN}
_TIE = 0.01  # a smaller lead in the Rand index changes sign with the samples
_EXTENTS = (1, 2, 5, 10)
_SHARES = (20, 40, 70, 100)  # noise rows for each hundred of iris
_DISC_NOISE = (50, 100, 200)

# The mean Rand index of each method, at each level of noise.
_Sweep = dict[int, dict[str, float]]


def _spread_init(X: ndarray, k: int, random_state: np.random.RandomState) -> ndarray:
    return spread_seeds(X, k, np.random.default_rng(random_state.randint(2**31)))


_MAKERS: dict[str, Maker] = {
    PLAIN: partial(KMeans, optimizer=None, init=_spread_init, n_init=1),
    _SAME: partial(SpectralKMeans, similarity="exponential"),
    _GAUSSIAN: SpectralKMeans,
    "DLCKDT": DLCKDT,
    _METHOD: LocalSpaceKMeans,
    OURS: KMeans,
    # Its flagged rows are the noise class, which so needs no cluster.
    ROBUST: lambda n_clusters, random_state: RobustKMeans(
        n_clusters - 1, random_state=random_state
    ),
}


def reproduce(bench: Bench) -> Findings:
    findings = Findings("Local-space K-means, reproduced")
    findings.notices.append(
        "No figure survives in our copy of the paper, so only its claims stand beside the "
        "measurements. The noise's deviation and the discs' geometry are our stand-ins, and the "
        "method's similarity 2^(−d/d̄) is our reading."
    )

    @cache
    def on_iris(share: int, extent: int) -> dict[str, float]:
        name = f"Iris + {share}%, extent {extent}"
        return _rand(bench, name, partial(noisy_iris, share / 100, extent), 4)

    by_extent = {extent: on_iris(20, extent) for extent in _EXTENTS}
    by_share = {share: on_iris(share, 1) for share in _SHARES}
    discs = {n: _rand(bench, f"Discs + {n}", partial(noisy_discs, n), 3) for n in _DISC_NOISE}

    note = (
        f"Mean Rand index of {len(bench.seeds(100))} samples. Noise is one class, and has a "
        "cluster of its own; for RobustKMeans it is the flagged rows."
    )
    panels = []
    for name, title, level, sweep in (
        ("iris-extent", "Iris with 20% noise, by its extent", "extent", by_extent),
        ("iris-share", "Iris, by the share of noise", "noise %", by_share),
        ("discs", "Two discs, by the rows of noise", "noise rows", discs),
    ):
        rows = [[at, *scores.values()] for at, scores in sweep.items()]
        findings.tables.append(Table(name, title, note, [level, *_MAKERS], rows))
        lines = {m: (list(sweep), [scores[m] for scores in sweep.values()]) for m in _MAKERS}
        panels.append(Panel(title, "lines", lines, level, "Rand index"))
        findings.claims += joined(
            {text: [_best_throughout(title, sweep, rival)] for text, rival in _READINGS.items()}
        )
    findings.plots += [Plot("rand", "Rand index under growing noise", panels), _discs(bench)]
    findings.claims += _trends(by_extent)
    return findings


def _rand(bench: Bench, name: str, make: Callable[..., Labelled], k: int) -> dict[str, float]:
    trials = bench.fit(name, _MAKERS, k, bench.draw(make, 100))
    return {
        method: mean([rand_score(trial.classes, _labels(trial.model)) for trial in trials[method]])
        for method in _MAKERS
    }


def _labels(model: Any) -> ndarray:
    return np.where(getattr(model, "outliers_", False), NOISE, model.labels_)


def _discs(bench: Bench) -> Plot:
    X, classes = bench.draw(partial(noisy_discs, 100), 1)[0]
    panels = []
    makers = {method: make for method, make in _MAKERS.items() if method != _GAUSSIAN}
    for method, (trial,) in bench.fit("Discs", makers, 3, [(X, classes)]).items():
        labels = _labels(trial.model)
        panels.append(scatter(method, X, labels, labels == NOISE))
    return Plot("discs", "Two discs in 100 rows of noise: the first sample", panels)


def _best_throughout(title: str, sweep: _Sweep, spectral: str) -> Claim:
    others = PLAIN, spectral, "DLCKDT"
    leads = [scores[_METHOD] - max(scores[rival] for rival in others) for scores in sweep.values()]
    evidence = f"its lead over the best baseline runs from {min(leads):+.3f} to {max(leads):+.3f}."
    return Claim(f"It has the best Rand index: {title.lower()}", min(leads) > _TIE, evidence)


def _trends(by_extent: _Sweep) -> list[Claim]:
    narrow, wide = by_extent[_EXTENTS[0]], by_extent[_EXTENTS[-1]]
    change = {method: wide[method] - narrow[method] for method in _MAKERS}

    def claim(text: str, method: str, holds: bool) -> Claim:
        evidence = f"{narrow[method]:.3f}, then {wide[method]:.3f}."
        return Claim(f"{text} as the noise widens", holds, evidence)

    spectral = {
        reading: claim("Spectral clustering gains a little", method, change[method] > 0)
        for reading, method in _READINGS.items()
    }
    holds_up = change[_METHOD] > change[PLAIN] / 2
    return [
        claim("K-means gets worse", PLAIN, change[PLAIN] < 0),
        claim("The method loses less than half as much", _METHOD, holds_up),
        Claim.under(spectral),
        claim("DLCKDT gains a little", "DLCKDT", change["DLCKDT"] > 0),
    ]
