"""A small table with three known groups, and ways of saving it, for the tests of tables."""

import csv
import io

import numpy as np
import polars as pl

from metaseed.tables.read.numbers import learn_notations, parse_numbers

HEADER = ["customer_id", "name", "postcode", "region", "joined", "spend", "visits", "returns"]
MEASUREMENTS = HEADER[-3:]
GROUPS = np.arange(60) % 3


def customers(seed=0):
    """Sixty rows of text; row i is in group i % 3."""
    rng = np.random.default_rng(seed)
    centers = np.array([[450, 4, 0.3], [2600, 30, 0.05], [7400, 12, 0.15]])
    values = centers[GROUPS] + rng.normal(size=(60, 3)) * [90, 1, 0.01]
    towns = ["Café", "Müller & Söhne", "Crème, Brûlée", "Straße"]
    return [
        [
            *(str(1001 + i), f"{towns[i % 4]} {i}", f"{rng.integers(100, 30_000):05}"),
            *(["NA", "EU", "None", "APAC"][i % 4], f"2026-{1 + i % 12:02}-{1 + i % 28:02}"),
            *(f"{spend:.2f}", f"{visits:.0f}", f"{returns:.3f}"),
        ]
        for i, (spend, visits, returns) in enumerate(values)
    ]


def measurements(rows):
    return np.array([row[-3:] for row in rows], float)


def respelled(rows, **spellings):
    """The rows with a function applied to each cell of the named columns."""
    return [[spellings.get(n, str)(c) for n, c in zip(HEADER, row, strict=True)] for row in rows]


def as_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def save(path, rows, encoding="utf-8", **dialect):
    path.write_bytes(as_text(rows, **dialect).encode(encoding))
    return path


def load(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def read_cells(cells, mark="."):
    """The numbers of one column of text, None where a cell has none."""
    column = [pl.Series("a", cells, pl.String)]
    notations = learn_notations(column)
    notations["a"].mark = mark
    return [x if x == x else None for x in parse_numbers(column, notations)[:, 0].tolist()]
