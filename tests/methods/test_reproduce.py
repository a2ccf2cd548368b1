import csv

import numpy as np
import pytest

from metaseed.cli import main
from metaseed.methods.experiments import datasets, density_weight
from metaseed.methods.experiments.findings import Claim


def read(path):
    with path.open(encoding="utf-8-sig") as file:
        return {row[0]: row[1:] for row in csv.reader(file)}


def reproduce(paper, out, *options):
    return main(["reproduce", paper, "--runs", "1", "--out", str(out), *map(str, options)])


@pytest.fixture
def small_waveform(monkeypatch):
    monkeypatch.setattr(density_weight, "waveform", lambda _, rng: datasets.waveform(300, rng))


@pytest.fixture
def glass(tmp_path):
    """In the layout of UCI's file: no header, an id first and the class last."""
    X = np.random.default_rng(0).random((60, 9)).round(3)
    path = tmp_path / "glass.data"
    np.savetxt(path, np.c_[1:61, X, np.repeat([1, 2, 3, 5, 6, 7], 10)], "%g", ",")
    return path


@pytest.fixture(scope="module")
def gfpa_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gfpa")
    assert reproduce("gfpa", folder) == 0
    return folder


def test_gfpa_puts_published_beside_measured(gfpa_folder):
    published, measured = map(float, read(gfpa_folder / "wine.csv")["GFPA-Kmeans"][:2])
    assert (published, round(measured, 1)) == (80.2, 70.2)
    assert list(read(gfpa_folder / "functions.csv"))[1:] == ["booth", "mccormick", "hump", "price1"]
    assert (gfpa_folder / "gaussians-3d.png").read_bytes().startswith(b"\x89PNG")


def test_the_papers_gaussians_have_no_outliers_and_come_first(gfpa_folder):
    page = (gfpa_folder / "report.html").read_text("utf-8")
    assert page.index("in 3-D, as in the paper") < page.index("in 2-D, with 15 outliers")
    assert float(read(gfpa_folder / "gaussians.csv")["2"][-1]) > 90
    assert {"GFPA wins, γ = 0.01", "GFPA wins, γ = 1"} < set(
        read(gfpa_folder / "functions.csv")["function"]
    )


def test_a_verdict_depends_on_the_reading_only_where_they_disagree():
    yes, no = Claim("It wins", True, "by 3."), Claim("It wins", False, "by 0.")
    assert Claim.under({"A": yes, "B": yes}) == ("It wins", True, "A: by 3. B: by 3.")
    split = Claim.under({"A": yes, "B": no})
    assert split.verdict == "depends on the reading"
    assert split.evidence == "A (holds): by 3. B (does not hold): by 0."


def test_the_indices_are_also_judged_at_equal_k():
    def figures(method):
        crisp = {"density weight": 0.2, "density weight, given k": 0.9, "DCK-means": 0.95}
        return dict.fromkeys(density_weight._COLUMNS, crisp.get(method, 0.5))

    results = {"glass": {method: figures(method) for method in density_weight._ORDER}}
    verdicts = [
        {claim.text: claim.holds for claim in density_weight._claims(results, given)}
        for given in density_weight._READINGS.values()
    ]
    assert [v["It has the highest partition coefficient"] for v in verdicts] == [False, True]


def test_the_page_gives_verdicts(gfpa_folder, open_page):
    text = open_page(gfpa_folder / "report.html").find_element("tag name", "main").text
    assert "reaches 80.2% on wine does not hold" in " ".join(text.split())
    assert "stand-in" in text


def test_glass_is_said_to_be_left_out(tmp_path, capsys, small_waveform):
    assert reproduce("density-weight", tmp_path) == 0
    assert "Glass is left out" in capsys.readouterr().err
    assert "Glass is left out" in (tmp_path / "report.html").read_text("utf-8")
    assert read(tmp_path / "iris.csv")["density weight"][:2] == ["3.0", "90.0"]


def test_glass_is_read_from_a_file(tmp_path, glass, small_waveform):
    assert reproduce("density-weight", tmp_path, "--glass", glass) == 0
    assert read(tmp_path / "glass.csv")["K-means"][0] == "6.0"
    assert "60 rows, 6 classes" in (tmp_path / "report.html").read_text("utf-8")


def test_the_glass_file_is_not_replaced_by_its_table(tmp_path, glass, capsys, small_waveform):
    text, glass = glass.read_text(), glass.rename(tmp_path / "glass.csv")
    assert reproduce("density-weight", tmp_path, "--glass", glass) == 1
    assert "would replace an input" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


@pytest.mark.parametrize(
    ("paper", "damage", "cause"),
    [
        ("density-weight", lambda text: "a,b\n1,2\n3,4\n", "has 2 columns"),
        ("density-weight", lambda text: text + "61,1,1,?,1,1,1,1,1,1,7\n", "data row 61"),
        ("gfpa", lambda text: text, "is for density-weight"),
    ],
)
def test_a_wrong_glass_file_is_named(tmp_path, glass, capsys, paper, damage, cause):
    glass.write_text(damage(glass.read_text()))
    assert reproduce(paper, tmp_path / "out", "--glass", glass) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_local_space_beats_kmeans_in_wide_noise(tmp_path):
    assert reproduce("local-space", tmp_path) == 0
    table = read(tmp_path / "iris-extent.csv")
    scores = dict(zip(table["extent"], map(float, table["10"]), strict=True))
    assert scores["local space"] > 0.8 > scores["K-means"]
    assert scores["spectral, same similarity"] > 0.75 > scores["spectral, Gaussian"]


def test_a_rerun_replaces_only_its_own_files(tmp_path, glass, capsys, small_waveform):
    out = tmp_path / "out"
    assert reproduce("density-weight", out, "--glass", glass) == 0
    assert reproduce("density-weight", out) == 0 and not (out / "glass.csv").exists()
    (out / "iris.csv").write_text("mine")
    assert reproduce("density-weight", out) == 1
    assert "iris.csv would be replaced" in capsys.readouterr().err
    assert (out / "iris.csv").read_text() == "mine"
