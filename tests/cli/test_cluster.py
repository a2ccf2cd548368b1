import codecs
import errno
import json
import os
import shlex
import signal
import subprocess
import sys
from html import unescape
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from customers import GROUPS, HEADER, customers, load, respelled, save
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score, confusion_matrix

from metaseed.cli import main
from metaseed.report import segments

ROWS = customers()
OUT = Path("in-clusters")


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(Path("in.csv"), [HEADER, *ROWS])


@pytest.fixture
def run(capsys):
    def command(line, status=0):
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    return command


def labels(path=OUT / "clusters.csv", delimiter=","):
    return [int(row[-3]) for row in load(path, delimiter)[1:]]


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_one_argument_gives_the_groups_beside_the_cells_as_typed(run):
    printed = run("cluster in.csv")
    assert printed.err == ""
    assert "encoding utf-8" in printed.out
    assert "customer_id (identifier), name (text), postcode (postcode)" in printed.out
    written = load(OUT / "clusters.csv")
    assert [row[:-3] for row in written] == [HEADER, *ROWS]
    assert written[0][-3:] == ["cluster", "outlier", "outlier_score"]
    assert (OUT / "clusters.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert labels() == GROUPS.tolist()


def test_every_reference_table_gives_the_expected_groups(run, tables_folder):
    expected = [row[1] for row in load(tables_folder / "_expected.csv")[1:]]
    for path in tables_folder.glob("[!_]*"):
        summary = json.loads(run(f"cluster '{path}' --out o --json").out)
        assert {"customer_id", "postcode"} < {c["name"] for c in summary["columns_left_out"]}
        found = labels(Path("o/clusters.csv"), ";" if "semicolon" in path.name else ",")
        assert adjusted_rand_score(expected, found) == 1, path.name


def test_wine_is_over_94_percent_right(run, table):
    wine = load_wine()
    save(table, [wine.feature_names, *wine.data.tolist()])
    run("cluster in.csv -k 3")
    counts = confusion_matrix(wine.target, labels())
    assert counts[linear_sum_assignment(-counts)].sum() / 178 > 0.94


def test_semicolons_and_decimal_commas_come_back(run, table):
    def comma(cell):
        return cell.replace(".", ",")

    rows = respelled(ROWS, spend=comma, returns=comma)
    save(table, [HEADER, *rows], "cp1252", delimiter=";")
    run("cluster in.csv -k 3")
    written = load(OUT / "clusters.csv", ";")[1:]
    assert [row[:-3] for row in written] == rows
    assert all("," in row[-1] and "." not in row[-1] for row in written)


def test_text_stays_text_in_spreadsheets_and_terminals(run, table):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "-5\n=1"]
    harmless = ["-5", "-1.5e-3", "-$1,000.50", "-5%", "+7", "-", "a=b", "", "two\nlines"]
    rows = customers()
    for row, name in zip(rows, formulas + harmless, strict=False):
        row[1] = name
    save(table, [[*HEADER[:-2], "=visits", "\x1b[2J[red]"], *rows])
    printed = run("cluster in.csv -k 3")
    assert "\x1b" not in printed.out and r"\x1b[2J[red]" in printed.out
    written = load(OUT / "clusters.csv")
    assert written[0][6] == "'=visits"
    assert [row[1] for row in written[1:17]] == [f"'{cell}" for cell in formulas] + harmless


def test_the_reports_command_repeats_the_run(run):
    run("cluster in.csv -k 5 --seed 7 --ignore 'returns, name' --scale minmax --optimizer gfpa")
    before = snapshot()
    page = (OUT / "report.html").read_text(encoding="utf-8")
    (OUT / "clusters.csv").unlink()
    run(unescape(page.split("<pre>metaseed ")[1].split("</pre>")[0]))
    assert snapshot() == before


def test_predict_repeats_the_fit_and_warns_on_stderr(run):
    run("cluster in.csv")
    assert run(f"predict {OUT}/model.json in.csv --out again.csv").err == ""
    assert Path("again.csv").read_bytes() == (OUT / "clusters.csv").read_bytes()
    save(Path("cents.csv"), [HEADER, *respelled(ROWS, spend=lambda cell: cell.replace(".", ""))])
    printed = run(f"predict {OUT}/model.json cents.csv --json")
    assert printed.err.startswith("Warning: Column 'spend' may have changed its unit")
    assert json.loads(printed.out)["n_rows"] == 60


def test_csv_is_not_passed_off_as_a_workbook(run):
    run("cluster in.csv")
    assert "cannot end in .xls" in run(f"predict {OUT}/model.json in.csv --out new.xls", 1).err
    assert not Path("new.xls").exists()


def test_its_own_output_can_be_clustered_again_but_not_replaced(run):
    run("cluster in.csv")
    before = snapshot()
    for line in (
        f"cluster {OUT}/clusters.csv --out {OUT}",
        f"predict {OUT}/model.json in.csv --out {OUT}/../in.csv",
        f"predict {OUT}/model.json in.csv --out {OUT}/model.json",
    ):
        assert "would replace an input" in run(line, status=1).err
    assert snapshot() == before
    assert "Used: spend, visits, returns." in run(f"cluster {OUT}/clusters.csv --out two").out
    header = load(Path("two/clusters.csv"))[0]
    assert len(set(header)) == len(header) == 14


def test_published_methods_write_a_model_only_if_they_can_predict(run):
    run("cluster in.csv --method density-weight -k 3")
    run(f"predict {OUT}/model.json in.csv --out again.csv")
    assert labels(Path("again.csv")) == labels()
    assert "cannot assign new rows" in run("cluster in.csv --method spectral -k 3").err
    assert sorted(os.listdir(OUT)) == ["clusters.csv", "columns.csv", "report.html"]  # noqa: PTH208
    assert adjusted_rand_score(GROUPS, labels()) == 1


def test_noise_is_said_to_hold_no_groups(run):
    np.save("in.npy", np.random.default_rng(0).normal(size=(300, 30)))
    assert "no clearly separated groups" in run("cluster in.npy").out
    assert set(labels()) == {0}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cluster absent.csv", "No such file or directory: absent.csv"),
        ("cluster .", "is a folder"),
        ("cluster in.csv -k 61", "k=61 is more than the 60 rows"),
        ("cluster in.csv --header-row 9999", "among this file's first 61 rows"),
        ("cluster in.csv --columns spent", "no column 'spent'"),
        ("cluster in.csv --out in.csv", "Not a directory"),
        ("predict in.csv in.csv", "not a model file"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(run, line, cause):
    before = snapshot()
    printed = run(line, status=1)
    assert cause in printed.err and printed.err.count("\n") == 1 and printed.out == ""
    assert snapshot() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cluster in.csv -k 0", "-k takes"),
        ("cluster in.csv -k three", "-k takes"),
        ("cluster in.csv --effort quick", "--effort takes"),
        ("cluster in.csv --optimizer best", "Unknown optimizer 'best'"),
        ("cluster in.csv --method best", "Unknown method 'best'"),
        ("cluster in.csv --method gfpa", "pass -k"),
        ("cluster in.csv --encoding rot13", "Unknown encoding"),
        ("cluster in.csv --scale log", "not 'log'"),
        ("cluster in.csv --header-row -1", "counts from 1"),
        ("cluster in.csv --date-format DD/MM/YYYY", "%d/%m/%Y"),
        ("cluster in.csv --colour", "see metaseed cluster --help"),
        ("predict in.csv model.json", "metaseed predict model.json in.csv"),
    ],
)
def test_a_mistyped_option_has_its_own_status(run, line, cause):
    printed = run(line, status=2)
    assert cause in printed.err and printed.err.count("\n") == 1 and not OUT.exists()


def test_predict_takes_the_folder_and_suggests_a_renamed_column(run, table):
    run("cluster in.csv -k 3")
    run(f"predict {OUT} in.csv --out again.csv")
    assert labels(Path("again.csv")) == labels()
    save(table, [[name.replace("spend", "Total spend (EUR)") for name in HEADER], *ROWS])
    assert "did you mean 'Total spend (EUR)'?" in run(f"predict {OUT} in.csv", 1).err


def test_version(run):
    assert run("--version").out == f"metaseed {version('metaseed-kmeans')}\n"


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_a_reader_that_leaves_early_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    line = [sys.executable, "-m", "metaseed", "--version"]
    ended = subprocess.run(line, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (0, b"")


def fill_the_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (fill_the_disk, 1, "No space left on device: in-clusters"),
        (lambda *_: signal.raise_signal(signal.SIGINT), 130, "Interrupted"),
        (lambda *_: signal.raise_signal(signal.SIGTERM), 130, "Interrupted"),
    ],
)
def test_a_late_failure_leaves_the_earlier_results(run, monkeypatch, fault, status, message):
    run("cluster in.csv -k 2")
    before = snapshot()
    monkeypatch.setattr(segments, "write_report", fault)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        assert message in run("cluster in.csv -k 3", status).err
    finally:
        signal.signal(signal.SIGINT, previous)
    assert snapshot() == before


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from metaseed.cli import main; main(['--help']);"
        "print({'numpy', 'polars', 'sklearn', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "predict" in printed and printed.endswith("set()\n")


def test_the_command_loads_no_library_that_it_does_not_use():
    script = (
        "import sys; from metaseed.cli import main; main(['cluster', 'in.csv']);"
        "assert not {'pandas', 'matplotlib', 'pymoo'} & set(sys.modules); import pandas"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert adjusted_rand_score(GROUPS, labels()) == 1


def test_placeholders_are_told_and_can_be_kept(run):
    save(Path("in.csv"), [HEADER, *([*row[:-1], "-999"] for row in ROWS[:12]), *ROWS[12:]])
    assert "--keep-placeholders" in run("cluster in.csv").err
    assert adjusted_rand_score(GROUPS, labels()) == 1
    assert "Missing" not in run("cluster in.csv --keep-placeholders").out


def test_gfpa_searches_with_the_optimizer_that_is_named(run, table, monkeypatch):
    from metaseed.methods import gfpa

    asked, resolve = [], gfpa.resolve_optimizer
    monkeypatch.setattr(gfpa, "resolve_optimizer", lambda name: asked.append(name) or resolve(name))
    run("cluster in.csv -k 3 --method gfpa --optimizer de")
    assert set(asked) == {"de"}
    assert "does not apply" in run("cluster in.csv -k 3 --method wk --optimizer de", 2).err
