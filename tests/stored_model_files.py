"""One model file of each kind. Run with a folder, it writes them there, with tables and answers.

`cli/model_files/` has a folder for each release, with what this wrote at that commit. Those files
are never regenerated: they stand for the model files that users have.
"""

import contextlib
import io
import json
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from metaseed.cli import main
from metaseed.methods import METHODS
from metaseed.tables import cluster_table

# For each kind: the table, and options of `metaseed cluster` or arguments of `cluster_table`.
KINDS = {
    "plain": ("members", "--keep-outliers"),
    "robust": ("members", ""),
    "named": ("members", "--name 0=Regulars --name '2=Café & co'"),
    "minmax": ("members", "--scale minmax"),
    "categories": ("members", "--add plan,joined"),
    "limits": ("members", "--size-max 31 --keep-outliers"),
    "robust-equal-sizes": ("members", "--equal-sizes"),
    "limits-weighted": ("members", "--size-min 60 --weight seats"),
    "missing": ("incomplete", "--keep-outliers"),
    "robust-missing": ("incomplete", ""),
    "method-missing": ("incomplete", "--method pso"),
    "mahalanobis": ("members", {"metric": "mahalanobis", "keep_outliers": True}),
    "robust-per-cluster": ("members", {"metric": "mahalanobis", "covariance": "per_cluster"}),
    "robust-cosine": ("members", {"metric": "cosine"}),
    "ratings": ("survey", ""),
    "places": ("shops", "--columns latitude,longitude"),
    "per": ("orders", "--per CustomerID"),
} | {
    f"method-{name}": ("members", f"--method {name}")
    for name, method in METHODS.items()
    if hasattr(method, "predict")
}


def tables(seed):
    rng, groups = np.random.RandomState(seed), np.arange(90) % 3
    centers = np.array([[450, 4, 0.3], [2600, 30, 0.05], [7400, 12, 0.15]])
    values = centers[groups] + rng.normal(size=(90, 3)) * [90, 1, 0.01]
    values[7, 1], values[20, 0] = 95, 30_000
    members = pd.DataFrame(values.round(3), columns=["spend", "visits", "returns"])
    members.insert(0, "customer_id", 1001 + 3 * np.arange(90))
    members["plan"] = np.array(["Free", "Team", "Pro"])[(groups + (rng.rand(90) < 0.1)) % 3]
    members["joined"] = [f"2026-{1 + i % 12:02}-{1 + i % 28:02}" for i in range(90)]
    members["seats"] = rng.randint(1, 5, 90)
    incomplete = members.copy()
    for first, name in enumerate(["spend", "visits", "returns"]):
        incomplete.loc[first::11, name] = np.nan

    words = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
    opinions = np.array([[0, 0, 4, 4], [4, 0, 0, 4], [4, 4, 2, 0]])[groups]
    grades = (opinions + rng.normal(0, 0.6, (90, 4))).round().clip(0, 4).astype(int)
    survey = pd.DataFrame(words[grades], columns=["price", "speed", "support", "design"])

    towns = np.array([[48.9, 2.3], [52.5, 13.4], [41.9, 12.5]])[groups]
    shops = pd.DataFrame(rng.normal(towns, 0.3).round(4), columns=["latitude", "longitude"])

    buyers = np.repeat(np.arange(30), np.tile([2, 5, 10], 10))
    days = pd.Timestamp("2026-03-01") + pd.to_timedelta(rng.randint(90, size=len(buyers)), "D")
    orders = pd.DataFrame({"CustomerID": 5000 + buyers, "Date": days.strftime("%Y-%m-%d")})
    orders["Qty"] = rng.randint(1, 9, len(buyers))
    orders["UnitPrice"] = rng.uniform(1, 20, len(buyers)).round(2)
    return {
        "members": members,
        "incomplete": incomplete,
        "survey": survey,
        "shops": shops,
        "orders": orders,
    }


def run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main([str(each) for each in arguments]) == 0


def predictions(model, table, out):
    """The columns that `metaseed predict` adds to the table."""
    run("predict", model, table, "--out", out)
    labelled = pd.read_csv(out, keep_default_na=False)
    return labelled.loc[:, "cluster":].to_dict("list")


if __name__ == "__main__":
    folder, lines = Path(sys.argv[1]), []
    for name, table in tables(1).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    for kind, (name, options) in KINDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            earlier, out = Path(scratch, "earlier.csv"), Path(scratch, "out")
            tables(0)[name].to_csv(earlier, index=False)
            model = folder / f"{kind}.json"
            if isinstance(options, dict):
                cluster_table(earlier, 3, **options).model.save(model)
            else:
                run("cluster", earlier, "-k", 3, "--out", out, *shlex.split(options))
                shutil.copy(out / "model.json", model)
            found = predictions(model, folder / f"{name}.csv", Path(scratch, "new.csv"))
        lines.append(json.dumps({"kind": kind, "table": f"{name}.csv", "columns": found}))
    (folder / "answers.jsonl").write_text("\n".join(lines) + "\n")
