"""A table in a random mix of forms gives the clean table's clusters, or names the cause."""

import numpy as np
import pytest
import xlsxwriter
from customers import as_text

from metaseed.tables import cluster_table, read_table

N_ROWS = 90
MONEY = [
    *("{}", "£{}", "{} €", "{} pts", "KES {}", '="{}"', "'{}", "\u200e{}"),
    *(lambda x, i: x + ["", " b", " p", "*", ""][i % 5], lambda x, i: x + "¹" * (i % 7 == 0)),
]
EXTRAS = {
    "segment": lambda rng: rng.choice(["Consumer", "Total", "Average"], N_ROWS),
    "Sample Number": lambda rng: np.arange(N_ROWS) % 30 + 1,
    "Rk": lambda rng: rng.permutation(N_ROWS) + 1,
    "day": lambda rng: rng.integers(1, 32, N_ROWS),
    "county": lambda rng: rng.choice([3, 17, 41, 151], N_ROWS),
    "last 4 months": lambda rng: [str(x) for x in rng.integers(0, 50, (N_ROWS, 4)).tolist()],
    "note": lambda rng: rng.choice(['24", black', "Köln; Süd", "two\nlines", ""], N_ROWS),
}
NAMES = ["Sales Madrid", "Revenue since launch", "Students per class", "spend"]


def clean_values(rng):
    centers = np.array([[-400, 900e6, 2], [300, 40e6, 6], [1200, 3e9, 4]])[np.arange(N_ROWS) % 3]
    values = centers * rng.normal(1, [0.05, 0.05, 0], (N_ROWS, 3))
    values[:, 2] += rng.integers(-1, 2, N_ROWS)
    return np.c_[values[:, 0].round(2), values[:, 1].round(-6), values[:, 2]]


def spelled(values, rng, mark, is_unicode):
    """The three columns as text; a row of totals comes first."""
    form = MONEY[rng.integers(len(MONEY) if is_unicode else 7)]
    dress = form if callable(form) else lambda x, _: form.format(x)
    ends = {1: "1 - Not at all", 7: "7 - Very much"} if rng.random() < 0.5 else {}
    is_short = rng.random() < 0.5

    def cap(x):
        return (f"{x / 1e9:g}B" if x >= 1e9 else f"{x / 1e6:g}M") if is_short else f"{x:.0f}"

    return [
        [dress(f"{a:.2f}".replace(".", mark), i), cap(b).replace(".", mark), ends.get(c, f"{c:g}")]
        for i, (a, b, c) in enumerate([values.sum(axis=0), *values])
    ]


def written(folder, values, rng):
    separator = rng.choice([",", ";", "\t", "|", "xlsx"])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    total, *cells = spelled(values, rng, "," if separator == ";" else ".", encoding != "cp1252")
    extras = {name: make(rng) for name, make in EXTRAS.items() if rng.random() < 0.3}
    header = ["name", rng.choice(NAMES), "market cap", "rating", *extras]
    rows = [[f"C{i}", *row, *(str(x[i]) for x in extras.values())] for i, row in enumerate(cells)]
    for _ in range(rng.integers(3)):
        rows.insert(rng.integers(1, len(rows)), [[], header][rng.integers(2)])
    total = [rng.choice(["Total", "", "Summe", "All"]), *total, *[""] * len(extras)]
    rows = [rows, [total, *rows], [*rows, total]][rng.integers(3)]
    top = [[], [["Report 2026"], []], [["# Exported: today"]]][rng.integers(3)]
    headers = [[header], [["name", "Last year"], ["", *header[1:]]]][rng.integers(2)]
    if len(headers) == 2:
        headers[0] += [""] * (len(header) - 2)
        headers[0][4:], headers[1][4:] = header[4:], [""] * len(extras)
        rows = [row for row in rows if row != header]
    rows, path = [*top, *headers, *rows], folder / "table"
    if separator == "xlsx":
        with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
            sheet = book.add_worksheet()
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    else:
        ending = rng.choice(["\n", "\r\n"])
        path.write_bytes(as_text(rows, delimiter=separator, lineterminator=ending).encode(encoding))
    return path


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_forms_gives_the_clean_tables_clusters(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = clean_values(rng)
    clean = cluster_table(dict(zip("abc", values.T, strict=True)), 3, optimizer=None)
    result = cluster_table(read_table(written(tmp_path, values, rng)), 3, optimizer=None)
    np.testing.assert_allclose(result.prepared.matrix, clean.prepared.matrix, atol=1e-9)
    np.testing.assert_array_equal(result.labels, clean.labels)
