"""Is GFPA better than FPA, and which plugin should seed K-means? Both asked of `compare`.

    python benchmarks/which_optimizer.py DATA_FOLDER OUT_FOLDER [PART ...]

DATA_FOLDER holds NAME.csv for each instance below, with features x1, x2, … The parts are defaults,
scaled, unscaled, plain and seeding. Each is a study with its own folder, and resumes if stopped.
"""

import argparse
from pathlib import Path

import numpy as np
from _common import load_table, print_table

from metaseed import CentroidProblem, compare
from metaseed.report.study import write_report
from metaseed_plugins import FPA, GFPA

SCALABLE = ("sphere", "rosenbrock", "rastrigin", "ackley", "griewank", "schwefel")
FUNCTIONS = ["booth", "mccormick", "hump", "price1", *(f"{name}:shifted" for name in SCALABLE)]
INSTANCES = [
    ("u1060", 50),
    ("u1060", 100),
    ("pcb3038", 25),
    ("pcb3038", 100),
    ("pr2392", 200),
    ("s2", 100),
    ("ionosphere", 20),
    ("image_segmentation", 50),
    ("page_blocks", 30),
    ("waveform", 20),
]
PLUGINS = ["memetic", "fpa", "gfpa", "pso", "abc"]
PRINTED = {"toward_best": False, "redraw": 0}
TARGET = 0.5  # the default search's mean gap, as a share of the resubmit control's


def clusterings(data, refine):
    return {
        f"{name}, k={k}": CentroidProblem(load_table(data, name)[0], k, refine, n_jobs=1)
        for name, k in INSTANCES
    }


def defaults(data, out):
    return compare(["gfpa", "fpa"], FUNCTIONS, runs=200, max_evals=2000, out=out)


def scaled(data, out, gamma=0.01):
    """The paper's form, with the Lévy scale of Yang's program."""
    settings = PRINTED | {"gamma": gamma}
    optimizers = {"gfpa": GFPA(**settings, relative=False), "fpa": FPA(**settings)}
    return compare(optimizers, FUNCTIONS, runs=200, max_evals=2000, out=out)


def unscaled(data, out):
    """The paper's form as its equation reads, with no scale."""
    return scaled(data, out, gamma=1)


def plain(data, out):
    """The paper's way: the optimizer sees the plain SSE, and an evaluation is one pass."""
    problems = clusterings(data, refine=False)
    return compare(["gfpa", "fpa", "kmeans++"], problems, runs=12, max_evals=2000, out=out)


def seeding(data, out):
    problems = clusterings(data, refine=True)
    return compare(PLUGINS, problems, runs=12, time_limit=0.2, controls=True, out=out)


def show_gaps(study):
    """Print how far each median lies above the lowest SSE of any run in the study."""
    gaps = {}
    for problem in study.problems:
        rows = [row for row in study.summary if row.problem == problem]
        gaps[problem] = [100 * (row.median / min(r.best for r in rows) - 1) for row in rows]
    gaps["mean"] = np.mean(list(gaps.values()), axis=0)
    rows = ([title, *(f"{gap:.3f}" for gap in row)] for title, row in gaps.items())
    print_table(["Gap, %", *study.optimizers], rows)
    means = dict(zip(study.optimizers, gaps["mean"], strict=True))
    if "resubmit" in means:
        print(f"memetic / resubmit: {means['memetic'] / means['resubmit']:.2f}; target {TARGET}")
        print([row for row in study.overall if row.first == "memetic"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, scaled, unscaled, plain, seeding)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        study = parts[part](arguments.data, arguments.out / part)
        write_report(study, arguments.out / part / "report.html")
        print(f"\n{part}\n{study}\n{study.overall[0]}\n{study.ranks}")
        if study.problems != FUNCTIONS:
            show_gaps(study)
