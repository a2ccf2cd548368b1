"""The GFPA-Kmeans paper: four functions, three Gaussians, iris and wine."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import minmax_scale

from metaseed.cluster.kmeans import KMeans
from metaseed.cluster.metrics import class_accuracies
from metaseed.cluster.robust import RobustKMeans
from metaseed.methods.detector import detect_outliers
from metaseed.methods.experiments.datasets import NOISE, three_gaussians
from metaseed.methods.experiments.findings import Cell, Claim, Findings, Panel, Plot, Table, joined
from metaseed.methods.experiments.trials import (
    OURS,
    PLAIN,
    ROBUST,
    Bench,
    Maker,
    Trial,
    mean,
    median_seconds,
    plain_kmeans,
    scatter,
    standard_error,
)
from metaseed.methods.fpa import PRINTED, FPAKMeans
from metaseed.methods.gfpa import PRINTED_NOISE, GFPAKMeans
from metaseed.methods.iabc import IABCKMeans
from metaseed.methods.pso import PSOKMeans
from metaseed.optimize import Optimizer, Problem, minimize
from metaseed_plugins import FPA, GFPA
from metaseed_test_functions import booth, hump, mccormick, price1

_METHOD, _UNSCALED = "GFPA-Kmeans", "GFPA-Kmeans, γ = 1"
# The paper's eq. 1 has no scale, which is γ = 1. Yang's program, which it builds on, has 0.01.
_GAMMAS: dict[str, Any] = {"γ = 0.01": 0.01, "γ = 1": 1.0}
_READINGS = dict(zip(_GAMMAS, (_METHOD, _UNSCALED), strict=True))
_PLANTED = 15  # outliers, of which the paper plants none
_MAKERS: dict[str, Maker] = {
    PLAIN: plain_kmeans,
    "FPA-Kmeans": FPAKMeans,
    "PSO-Kmeans": PSOKMeans,
    "IABC-Kmeans": IABCKMeans,
    _METHOD: GFPAKMeans,
    _UNSCALED: partial(
        GFPAKMeans, optimizer=GFPA(**PRINTED | {"gamma": _GAMMAS["γ = 1"]}, **PRINTED_NOISE)
    ),
    OURS: KMeans,
    ROBUST: RobustKMeans,
}
_RIVALS = list(_MAKERS)[:4]
_EVALUATIONS = 20 * 101
# Table 3, for FPA and GFPA. Where a function has several minimisers, the mean over them.
_PUBLISHED_DISTANCES = {
    booth: (1.2806, 0.9220),
    mccormick: (0.0619, 0.0244),
    hump: (0.13215, 0.03215),
    price1: (0.002891, 0.001127),
}
# Tables 4 and 5: accuracy of each class, by the number of features.
_PUBLISHED_CLASSES = {
    2: {PLAIN: "84.2 / 79.4 / 84.6", _METHOD: "91.4 / 90.2 / 91.3"},
    3: {PLAIN: "84.6 / 81.2 / 85.2", _METHOD: "90.5 / 90.7 / 90.4"},
}
# Tables 6 and 7: accuracy, seconds and iterations, in the order of the makers.
_PUBLISHED_RESULTS = {
    "iris": [
        (80.3, 0.3281, 100),
        (85.6, 0.3617, 150),
        (90.2, 0.2928, 160),
        (89.7, 0.3421, 200),
        (91.4, 0.2612, 100),
    ],
    "wine": [
        (68.5, 0.3437, 120),
        (70.3, 0.3345, 140),
        (71.6, 0.4719, 200),
        (79.5, 0.3942, 210),
        (80.2, 0.2701, 110),
    ],
}


def reproduce(bench: Bench) -> Findings:
    findings = Findings("GFPA-Kmeans, reproduced")
    findings.notices.append(
        "The paper gives no parameters for its three Gaussians. Ours are a stand-in, so their "
        "published and measured figures concern different data."
    )
    findings.notices.append(
        "The paper gives no scale γ for the Lévy step. Its eq. 1 reads as γ = 1, and Yang's "
        "program has 0.01, so verdicts are given under both. Rows that name no γ have 0.01."
    )
    _functions(findings, bench)
    for n_outliers in 0, _PLANTED:
        _gaussians(findings, bench, n_outliers)
    _detector(findings, bench)
    _iris_and_wine(findings, bench)
    return findings


def _functions(findings: Findings, bench: Bench) -> None:
    optimizers: dict[str, Optimizer] = {"metaseed GFPA": GFPA()}
    for reading, gamma in _GAMMAS.items():
        settings = PRINTED | {"gamma": gamma}
        optimizers[f"FPA, {reading}"] = FPA(**settings)
        optimizers[f"GFPA, {reading}"] = GFPA(**settings, **PRINTED_NOISE)
    rows: list[list[Cell]] = []
    wins: dict[str, list[int]] = {reading: [] for reading in _GAMMAS}
    panels, seeds = [], bench.seeds(50)
    for done, (problem, published) in enumerate(_PUBLISHED_DISTANCES.items()):
        bench.progress("Test functions", done / 4)
        errors, curves = {}, {}
        for name, optimizer in optimizers.items():
            errors[name], curves[name] = _search(problem, optimizer, seeds)
        rows.append([problem.name, *published])
        for reading in _GAMMAS:
            fpa, gfpa = errors[f"FPA, {reading}"], errors[f"GFPA, {reading}"]
            wins[reading].append(int((gfpa < fpa).sum()))
            rows[-1] += [float(np.median(fpa)), float(np.median(gfpa)), wins[reading][-1]]
        rows[-1].append(float(np.median(errors["metaseed GFPA"])))
        panels.append(Panel(problem.name, "lines", curves, "evaluations", "log₁₀ of the excess"))
    measured = [f"{name}, {at}" for at in _GAMMAS for name in ("FPA", "GFPA", "GFPA wins")]
    header = ["function", "FPA published", "GFPA published", *measured, "metaseed GFPA"]
    note = (
        f"Medians of {len(seeds)} runs of {_EVALUATIONS:,} evaluations. The paper shows one run "
        "for each minimiser; their mean is given. metaseed GFPA has the plugin's default settings."
    )
    findings.tables.append(Table("functions", "Distance to a minimiser", note, header, rows))
    findings.plots.append(Plot("functions", "Median value above the minimum", panels))
    verdicts = {
        reading: Claim(
            "GFPA beats FPA on each of the four functions",
            # A win by chance is as likely as not: ask for two standard errors more.
            min(counts) > len(seeds) / 2 + len(seeds) ** 0.5,
            f"GFPA ends nearer in {', '.join(map(str, counts))} of {len(seeds)} runs.",
        )
        for reading, counts in wins.items()
    }
    findings.claims.append(Claim.under(verdicts))


def _search(
    problem: Problem, optimizer: Optimizer, seeds: list[int]
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Each run's distance to a minimiser, and the curve of the median excess over the minimum."""
    at = np.arange(20, _EVALUATIONS + 1, 20)
    ends = [minimize(problem, optimizer, max_evals=_EVALUATIONS, random_state=s) for s in seeds]
    errors = [np.linalg.norm(problem.minimizers - end.x, axis=1).min() for end in ends]
    best = [end.history.best[end.history.n_evals.searchsorted(at, "right") - 1] for end in ends]
    excess = np.median(best, axis=0) - problem.minimum
    return np.array(errors), (at, np.log10(np.maximum(excess, 1e-15)))


def _gaussians(findings: Findings, bench: Bench, n_outliers: int) -> None:
    names = PLAIN, "FPA-Kmeans", *_READINGS.values(), OURS, ROBUST
    makers = {name: _MAKERS[name] for name in names}
    file = "gaussians-outliers" if n_outliers else "gaussians"
    case = f"with {n_outliers} outliers that we plant" if n_outliers else "as in the paper"
    rows: list[list[Cell]] = []
    for n_features, published in _PUBLISHED_CLASSES.items():
        samples = bench.draw(partial(three_gaussians, n_features, n_outliers), 100)
        trials = bench.fit(f"Gaussians, {n_features}-D", makers, 3, samples)
        scores = {name: np.array(list(map(_by_class, trials[name]))) for name in makers}
        for name, by_run in scores.items():
            theirs = None if n_outliers else published.get(name)
            rows.append([n_features, name, theirs, *by_run.mean(axis=0).tolist(), mean(by_run)])
        panels = []
        for name in PLAIN, _METHOD:
            model = trials[name][0].model
            flagged = getattr(model, "outliers_", None)
            panels.append(scatter(name, samples[0][0], model.labels_, flagged))
        title = f"Three Gaussians in {n_features}-D, {case}: the first run, on two features"
        findings.plots.append(Plot(f"{file}-{n_features}d", title, panels))
        text = f"{_METHOD} beats K-means on three Gaussians in {n_features}-D, {case}"
        leads = {at: _lead(text, scores[name], scores[PLAIN]) for at, name in _READINGS.items()}
        findings.claims.append(Claim.under(leads))
    header = ["features", "method", "published, other data", "class 1", "class 2", "class 3", "all"]
    outliers = "The outliers are uniform over ±30." if n_outliers else "There are no outliers."
    note = (
        f"Accuracy (%) on the 300 Gaussian rows of our stand-in, mean of {len(samples)} samples. "
        f"The means are 4 apart, and deviations 0.7 to 1. {outliers}"
    )
    findings.tables.append(Table(file, f"Three Gaussians, {case}", note, header, rows))


def _lead(text: str, own: np.ndarray, rival: np.ndarray) -> Claim:
    """A lead counts from two standard errors of the samples' differences."""
    leads = (own - rival).mean(axis=1).tolist()
    holds = mean(leads) > 2 * (standard_error(leads) or 0)
    return Claim(text, holds, f"{mean(own):.2f}% against {mean(rival):.2f}%.")


def _by_class(trial: Trial) -> np.ndarray:
    inliers = trial.classes != NOISE
    return 100 * class_accuracies(trial.classes[inliers], trial.model.labels_[inliers])


def _detector(findings: Findings, bench: Bench) -> None:
    rows: list[list[Cell]] = []
    for n_features, n_outliers in product((2, 10), (0, _PLANTED)):
        samples = bench.draw(partial(three_gaussians, n_features, n_outliers), 100)
        rows.append([n_features, n_outliers])
        for guard in False, True:
            flags = np.array([detect_outliers(X, guard=guard).outliers for X, _ in samples])
            planted = samples[0][1] == NOISE
            found = 100 * mean(flags[:, planted]) if n_outliers else None
            rows[-1] += [100 * mean(flags[:, ~planted]), found]
    header = ["features", "outliers", "inliers flagged %", "outliers found %"]
    header += ["guarded: inliers flagged %", "guarded: outliers found %"]
    note = "Not in the paper: its detector as printed and with our guard, on the same stand-in."
    findings.tables.append(Table("detector", "The outlier detector", note, header, rows))


def _iris_and_wine(findings: Findings, bench: Bench) -> None:
    iris, wine = load_iris(return_X_y=True), load_wine(return_X_y=True)
    header = ["method", "published %", "measured %", "standard error", "best run %", "mean SSE"]
    header += ["published s", "measured s", "published iterations", "generations", "K-means passes"]
    panels = []
    for data, sample in ("iris", iris), ("wine", wine):
        trials = bench.fit(data, _MAKERS, 3, bench.repeat(sample, 50))
        published = dict(zip(_MAKERS, _PUBLISHED_RESULTS[data], strict=False))
        rows = [[name, *_result(trials[name], published.get(name))] for name in _MAKERS]
        note = (
            f"Unscaled, k = 3, {len(trials[PLAIN])} runs. Published seconds are of MATLAB on other "
            "hardware. RobustKMeans leaves its outliers out of the SSE."
        )
        findings.tables.append(Table(data, data.capitalize(), note, header, rows))
        accuracy = {name: mean([t.accuracy for t in trials[name]]) for name in published}
        names = [name.removesuffix("-Kmeans") for name in published]
        bars = {
            "published": (names, [figures[0] for figures in published.values()]),
            "measured": (names, list(accuracy.values())),
        }
        panels.append(Panel(data, "bars", bars, y_label="accuracy (%)"))
        claimed = published[_METHOD][0]
        findings.claims += joined(
            {at: _claims(data, trials, name, claimed) for at, name in _READINGS.items()}
        )
    findings.plots.append(Plot("accuracy", "Accuracy, published beside measured", panels))

    makers = {name: _MAKERS[name] for name in (PLAIN, _METHOD, OURS, ROBUST)}
    trials = bench.fit("scaled wine", makers, 3, bench.repeat((minmax_scale(wine[0]), wine[1]), 50))
    rows = [[name, mean([t.accuracy for t in trials[name]])] for name in makers]
    note = "Not in the paper: each feature mapped to [0, 1], so that proline no longer decides."
    findings.tables.append(Table("wine-scaled", "Wine, scaled", note, ["method", header[2]], rows))


def _result(trials: list[Trial], published: tuple[float, float, int] | None) -> list[Cell]:
    accuracy, seconds, iterations = published or (None, None, None)
    scores, models = [trial.accuracy for trial in trials], [trial.model for trial in trials]
    generations = [model.n_generations_ for model in models if hasattr(model, "n_generations_")]
    return [
        *(accuracy, mean(scores), standard_error(scores), max(scores)),
        mean([model.inertia_ for model in models]),
        *(seconds, median_seconds(trials), iterations),
        mean(generations) if generations else None,
        mean([model.n_iter_ for model in models]),
    ]


def _claims(
    data: str, trials: dict[str, list[Trial]], method: str, published: float
) -> list[Claim]:
    accuracy = {name: mean([t.accuracy for t in trials[name]]) for name in (*_RIVALS, method)}
    own, rival = accuracy[method], max(_RIVALS, key=accuracy.__getitem__)
    ms = {name: 1000 * median_seconds(trials[name]) for name in accuracy}
    quickest = min(_RIVALS, key=ms.__getitem__)
    best_run = max(trial.accuracy for name in accuracy for trial in trials[name])
    return [
        Claim(
            f"{_METHOD} reaches {published}% on {data}",
            own >= published - 0.5,
            f"{own:.1f}%; the best single run of any method has {best_run:.1f}%.",
        ),
        Claim(
            f"It beats K-means on {data}",
            own > accuracy[PLAIN],
            f"{own:.1f}% against {accuracy[PLAIN]:.1f}%.",
        ),
        Claim(
            f"It is the most accurate on {data}",
            own > accuracy[rival] + 0.05,
            f"{own:.1f}% against {accuracy[rival]:.1f}% for {rival}.",
        ),
        Claim(
            f"It is the fastest on {data}",
            ms[method] < ms[quickest],
            f"{ms[method]:.1f} ms against {ms[quickest]:.1f} ms for {quickest}.",
        ),
    ]
