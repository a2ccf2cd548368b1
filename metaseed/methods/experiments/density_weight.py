"""The density-weight paper: iris, glass and waveform, each mapped to [0, 1]."""

from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.datasets import load_iris
from sklearn.preprocessing import minmax_scale

from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.metrics import partition_coefficient, partition_entropy, xie_beni
from metaseed.methods.dck import DCKMeans
from metaseed.methods.density_weight import DensityWeightKMeans
from metaseed.methods.experiments.datasets import NOISE, Labelled, three_gaussians, waveform
from metaseed.methods.experiments.findings import Cell, Claim, Findings, Panel, Plot, Table, joined
from metaseed.methods.experiments.trials import (
    OURS,
    PLAIN,
    Bench,
    Maker,
    Trial,
    mean,
    median_seconds,
    plain_kmeans,
)
from metaseed.methods.wk import WKMeans
from metaseed.methods.zk import ZKMeans

_METHOD, _GIVEN_K = "density weight", "density weight, given k"
_RANDOM: dict[str, Maker] = {PLAIN: plain_kmeans, "WK-means": WKMeans, OURS: KMeans}
# Nothing in these is random at the paper's sizes, so a few runs do, for the clock's sake.
_DETERMINED: dict[str, Maker] = {
    "ZK-means": ZKMeans,
    "DCK-means": lambda n_clusters, random_state: DCKMeans(random_state=random_state),
    "DCK-means, given k": DCKMeans,
    _METHOD: lambda n_clusters, random_state: DensityWeightKMeans(random_state=random_state),
    _GIVEN_K: DensityWeightKMeans,
}
_ORDER = [PLAIN, "WK-means", *_DETERMINED, OURS]
# Section 3.4.1: the method's lead in mean accuracy. The tables themselves are lost from our copy.
_PUBLISHED_LEADS = {PLAIN: 24.87, "WK-means": 12.90, "ZK-means": 7.0, "DCK-means": 1.43}
# The indices favour some k over others, so each claim is also judged with every method given k.
_READINGS = {"With the k it finds": "", "At equal k": ", given k"}
_COLUMNS = ["k", "accuracy %", "PC", "PE", "Xie–Beni", "passes", "seconds"]

# Figures by data set, method and column.
_Results = dict[str, dict[str, dict[str, Any]]]


def reproduce(bench: Bench, glass: Labelled | None = None) -> Findings:
    findings = Findings("Density-weight K-means, reproduced")
    data = {"iris": load_iris(return_X_y=True)}
    if glass is None:
        findings.notices.append(
            "Glass is left out, so means cover two of the paper's three data sets; "
            "name the file with --glass."
        )
    else:
        data["glass"] = glass
    findings.notices.append(
        "Every verdict rests on our reading of the lost eq. 3, the symmetric weight, which was "
        "preferred because it finds three clusters on iris."
    )
    data["waveform"] = waveform(5000, np.random.default_rng(bench.seed))

    results: _Results = {}
    classes = {name: len(np.unique(y)) for name, (_, y) in data.items()}
    for name, (X, y) in data.items():
        X = minmax_scale(X)
        samples = bench.repeat((X, y), 50)
        trials = bench.fit(name, _RANDOM, classes[name], samples)
        trials |= bench.fit(name, _DETERMINED, classes[name], samples[:3])
        results[name] = {method: _figures(X, trials[method]) for method in _ORDER}
        rows = [[method, *figures.values()] for method, figures in results[name].items()]
        note = (
            f"{len(X):,} rows{' drawn from the definition' if name == 'waveform' else ''}, "
            f"{classes[name]} classes; means of {len(samples)} runs. DCK-means and density weight "
            "find k, and the others are given it. Higher PC is better, and lower PE and Xie–Beni."
        )
        findings.tables.append(Table(name, name.capitalize(), note, ["method", *_COLUMNS], rows))

    _leads(findings, results)
    findings.claims += joined({text: _claims(results, given) for text, given in _READINGS.items()})
    findings.claims += [_count_claim(results, classes), _noise_claim(bench)]
    panels = [
        Panel(column, "bars", {m: (list(data), _column(results, m, column)) for m in _ORDER})
        for column in ("accuracy %", "k", "passes", "seconds")
    ]
    findings.plots.append(Plot("results", "Accuracy, clusters, passes and time", panels))
    return findings


def _figures(X: ndarray, trials: list[Trial]) -> dict[str, float]:
    def measure(trial: Trial) -> list[float]:
        model, centers = trial.model, trial.model.cluster_centers_
        separation = xie_beni(X, centers) if len(centers) > 1 else np.nan
        indices = partition_coefficient(X, centers), partition_entropy(X, centers), separation
        return [len(centers), trial.accuracy, *indices, model.n_iter_]

    means = np.mean(list(map(measure, trials)), axis=0).tolist()
    return dict(zip(_COLUMNS, [*means, median_seconds(trials)], strict=True))


def _column(results: _Results, method: str, column: str) -> list[float]:
    return [by_method[method][column] for by_method in results.values()]


def _leads(findings: Findings, results: _Results) -> None:
    accuracy = {method: mean(_column(results, method, "accuracy %")) for method in _ORDER}
    rows: list[list[Cell]] = []
    for method in _ORDER:
        published = _PUBLISHED_LEADS.get(method)
        lead, lead_given_k = (accuracy[own] - accuracy[method] for own in (_METHOD, _GIVEN_K))
        rows.append([method, accuracy[method], published, lead, lead_given_k])
    header = ["method", "mean accuracy %", "published lead", "measured lead", "lead, given k"]
    note = f"The lead of density weight over each method, in points, on {', '.join(results)}."
    findings.tables.insert(0, Table("leads", "Published beside measured", note, header, rows))


def _noise_claim(bench: Bench) -> Claim:
    """The paper argues this and does not test it."""
    samples = bench.draw(partial(three_gaussians, 2, 3), 50)
    trials = bench.fit("Stray rows", {_METHOD: _DETERMINED[_METHOD]}, 3, samples)[_METHOD]
    seeded = mean([np.sum(trial.classes[trial.model.seed_rows_] == NOISE) for trial in trials])
    evidence = f"{seeded:.1f} of 3 stray rows beside three Gaussians become seeds, on average."
    return Claim("A stray row is never chosen as a seed", seeded == 0, evidence)


def _count_claim(results: _Results, classes: dict[str, int]) -> Claim:
    found = {name: round(results[name][_METHOD]["k"]) for name in results}
    counts = ", ".join(f"{found[name]} for {classes[name]} on {name}" for name in results)
    return Claim("It finds the number of clusters", found == classes, f"It finds {counts}.")


def _claims(results: _Results, given: str) -> list[Claim]:
    """`given` ends the names of the methods that could find k but are given it."""
    own, claims = _METHOD + given, []
    others = {name: name + given if name + given in _ORDER else name for name in _PUBLISHED_LEADS}
    for name, published in _PUBLISHED_LEADS.items():
        ours, theirs = (mean(_column(results, m, "accuracy %")) for m in (own, others[name]))
        text = f"Its mean accuracy is {published:g} points above that of {name}"
        claims.append(Claim(text, ours - theirs >= published - 0.5, f"{ours - theirs:+.1f}."))
    for text, column, sign in (
        ("It has the highest partition coefficient", "PC", -1),
        ("It has the lowest partition entropy", "PE", 1),
        ("It has the lowest Xie–Beni index", "Xie–Beni", 1),
        ("It needs the fewest passes", "passes", 1),
        ("It is the fastest", "seconds", 1),
    ):
        won = [
            name
            for name, figures in results.items()
            if all(
                sign * figures[own][column] <= sign * figures[rival][column]
                for rival in others.values()
            )
        ]
        evidence = f"true on {', '.join(won) or 'no data set'}."
        claims.append(Claim(text, len(won) == len(results), evidence))
    return claims
