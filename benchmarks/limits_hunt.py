"""A seeded hunt for broken size limits, overrun time limits and unheard Ctrl-C. It needs Unix.

python benchmarks/limits_hunt.py [FIRST_SEED [LAST_SEED]]

Each seed draws rows, weights, k and limits. The fit runs three times: with no time at all, which
shows what a first partition takes; under a time limit; and under the default effort. Memory and
each case's time are capped. The exit status is 1 if anything was found.
"""

import faulthandler
import resource
import signal
import sys
import time
import warnings
from collections import Counter

import numpy as np

from metaseed import KMeans, RobustKMeans

MOST_BYTES, MOST_SECONDS = 6 << 30, 120
OVERRUN = 1.2  # times the time limit
UNHEARD = 1.0  # seconds
NO_TIME = 1e-6

ROWS = {
    "gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "skewed": lambda rng, n, d: rng.lognormal(0, 2, (n, d)).astype(np.float32),
    "far groups": lambda rng, n, d: rng.normal(size=(n, d)) + 100 * rng.poisson(2, (n, 1)),
    "grid": lambda rng, n, d: rng.integers(4, size=(n, d)),
    "duplicates": lambda rng, n, d: rng.normal(size=(9, d))[rng.integers(9, size=n)],
    "mostly one row": lambda rng, n, d: rng.normal(size=(n, d)) * (rng.random((n, 1)) < 0.2),
    "one row": lambda rng, n, d: np.ones((n, d)),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "whole": lambda rng, n: rng.integers(1, 20, n),
    "log-normal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "Pareto": lambda rng, n: np.ceil(100 * (1 + rng.pareto(1, n))),
    "zeros": lambda rng, n: rng.random(n) * (rng.random(n) < 0.6),
    "four values": lambda rng, n: rng.choice([0, 0.1, 1, 30], n),
    "17 orders": lambda rng, n: 10 ** rng.uniform(-8.5, 8.5, n),
}


def draw(seed):
    """A case's name, estimator, rows and weights."""
    rng = np.random.default_rng(seed)
    n, d = int(10 ** rng.uniform(1.7, 4.3)), rng.choice([1, 2, 2, 5, 40])
    k = int(np.clip(n ** rng.uniform(0.1, 0.8), 2, n // 4))
    rows, weighting = rng.choice(list(ROWS)), rng.choice(list(WEIGHTS))
    X, weights = ROWS[rows](rng, n, d), WEIGHTS[weighting](rng, n)
    sizes = np.ones(n) if weights is None else weights
    slack, mean = rng.choice([0.01, 0.05, 0.3]), sizes.sum() / k
    least, most = mean * (1 - slack), max(mean * (1 + slack), sizes.max())
    if weights is None:
        least, most = np.floor(least), np.ceil(most)
    kinds = [{"size_max": most}, {"size_min": least, "size_max": most}, {"size_min": least}]
    limits = rng.choice([{"equal_sizes": True}] * 2 + kinds[: 1 if sizes.max() > least else 3])
    estimator = RobustKMeans if rng.random() < 0.1 else KMeans
    name = f"seed {seed}: {estimator.__name__}, {n:,} × {d} {rows}, k={k}, {weighting} weights"
    return f"{name}, {'/'.join(limits)}", estimator(k, random_state=seed, **limits), X, weights


def watched_fit(model, X, weights):
    """The seconds of a fit, and the longest in which no signal was handled."""
    ticks = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: ticks.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        model.fit(X, sample_weight=weights)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    ticks.append(time.perf_counter())
    return ticks[-1] - ticks[0], np.diff(ticks).max()


def holds(model, weights):
    loads = np.bincount(model.labels_, weights, model.n_clusters)
    if model.equal_sizes:
        return np.ptp(loads) <= (1 if weights is None else weights.max()) * (1 + 1e-9)
    least, most = model.size_min or 0, model.size_max or np.inf
    return least * (1 - 1e-9) <= loads.min() and loads.max() <= most * (1 + 1e-9)


def findings(model, X, weights, time_limit):
    """Pairs of a kind and a detail."""
    first = np.inf
    for limit in NO_TIME, time_limit, None:
        try:
            seconds, unheard = watched_fit(model.set_params(time_limit=limit), X, weights)
        except ValueError as refusal:
            # Limits that are drawn at random may fit no partition. Equal sizes always fit one.
            yield "refused equal sizes" if model.equal_sizes else "refused", str(refusal)[:60]
            continue
        first = seconds if limit == NO_TIME else first
        if not holds(model, weights):
            yield "broken limit", f"time_limit={limit}"
        if limit == time_limit and first < limit < seconds / OVERRUN:
            yield "overrun", f"{seconds:.3f} s of {limit}, and {first:.3f} for a first partition"
        if unheard > UNHEARD:
            yield "unheard Ctrl-C", f"{unheard:.1f} s"


def hunt(seeds):
    counts = Counter()
    for seed in seeds:
        name, model, X, weights = draw(seed)
        print(f"{name:<110}", end="\r", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        # A kernel's first use compiles it, so a finding must show twice.
        given = model, X, weights, (0.1, 0.3)[seed % 2]
        suspected = {kind for kind, _ in findings(*given)}
        found = dict(findings(*given)) if suspected - {"refused"} else dict.fromkeys(suspected, "")
        for kind in suspected & set(found):
            counts[kind] += 1
            print(f"{name}: {kind} {found[kind]}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(f"\n{len(seeds)} cases:", dict(counts) or "nothing found")
    return bool(set(counts) - {"refused"})


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    warnings.simplefilter("ignore")
    ends = [int(each) for each in sys.argv[1:]] or [0, 199]
    sys.exit(hunt(range(ends[0], ends[-1] + 1)))
