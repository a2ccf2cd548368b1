"""No command replaces or removes a user's file, or loses a name."""

import json
import random
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from customers import HEADER, customers, save

from metaseed._files import whole_files
from metaseed.cli import main

ROWS = customers()
OUTPUTS = ["clusters.csv", "clusters.xlsx", "model.json", "report.html", "columns.csv", "moves.csv"]
COMPARE = "compare --optimizers fpa --problems booth --runs 2 --max-evals 44 --jobs 1 --out"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Path("may.csv"), [HEADER, *ROWS])
    save(Path("june.csv"), [HEADER, [*ROWS[0][:-3], *ROWS[2][-3:]], *ROWS[1:]])  # one moves
    frame = pd.read_csv("may.csv")[["customer_id", "spend", "visits", "returns"]]
    frame.to_excel("may.xlsx", index=False, engine="xlsxwriter")

    def command(line):
        """Return the refusal, which must be one line and change nothing, or "" on success."""
        before = snapshot()
        status, error = main(shlex.split(line)), capsys.readouterr().err
        if status:
            assert (status, error.count("Error: "), snapshot()) == (1, 1, before), line
        return error if status else ""

    return command


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def plant(name):
    """Put a user's file there, and return its bytes."""
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"customer_id,cluster\n7,{name}\n", "utf-8-sig")
    return path.read_bytes()


def names_in(folder):
    path = Path(folder, "model.json")
    names = json.loads(path.read_bytes()).get("names", []) if path.exists() else []
    return {number: name for number, name in enumerate(names) if name}


def without_record(report):
    """As earlier releases wrote it."""
    report.write_bytes(report.read_bytes().partition(b"<!-- files written")[0])


@pytest.mark.parametrize("seed", range(2))
def test_random_commands_keep_the_users_files_and_names(run, seed):
    rng, folders, n_done = random.Random(seed), ["a", "b", "c"], 0
    assert not run("cluster may.csv -k 3 --name 0=First --out a")
    theirs = {Path(x): plant(x) for x in ("a/moves.csv", "b/clusters.xlsx", "next-moves.csv")}
    for step in range(20):
        out, source, number = rng.choice(folders), rng.choice(folders), rng.randrange(2)
        table = rng.choice(["may.csv", "june.csv", "may.xlsx"])
        target = rng.choice(["next.csv", "other.csv", f"{out}/{rng.choice(OUTPUTS)}"])
        naming = rng.choice(["", f"--name {number}=N{step}"])
        line = rng.choice(
            [
                f"cluster {table} -k {rng.choice([2, 3])} --effort fast {naming} --out {out}",
                f"cluster {table} --from {rng.choice([source, 'a'])} {naming} --out {out}",
                f"predict a {table} --out {target}",
            ]
        )
        if step % 7 == 6:  # the user saves a file of their own, perhaps over an output
            path = Path(rng.choice(["other.csv", "c/clusters.csv", "c/report.html", "b/moves.csv"]))
            theirs[path] = plant(path)
        modelled = [x for x in folders if Path(x, "model.json") in snapshot()]
        names = {x: names_in(x) for x in modelled if Path(x, "model.json").read_bytes()[:1] == b"{"}
        members = {x: Path(x, "clusters.csv").read_bytes() for x in names}
        n_done += not run(line)
        assert {path: path.read_bytes() for path in theirs} == theirs, line
        for folder, earlier in names.items():
            is_refitted = line.startswith("cluster") and folder == out
            if is_refitted and naming:
                earlier.pop(number, None)
            assert set(earlier.values()) <= set(names_in(folder).values()), line
            assert is_refitted or Path(folder, "clusters.csv").read_bytes() == members[folder]
    assert n_done >= 4


@pytest.mark.parametrize("name", ["clusters.csv", "model.json", "report.html", "columns.csv"])
def test_a_users_file_with_the_name_of_an_output_is_refused(run, name):
    plant(f"out/{name}")
    assert name in run("cluster may.csv -k 3 --out out")


def test_a_users_list_of_moves_stays(run):
    theirs = {Path(x): plant(x) for x in ("next-moves.csv", "out/moves.csv", "mine.csv")}
    assert not run("cluster may.csv -k 3 --out a") + run("cluster may.csv -k 3 --out out")
    assert not run("predict a may.csv --out next.csv")
    assert "next-moves.csv would be replaced" in run("predict a june.csv --out next.csv")
    assert "moves.csv would be replaced" in run("cluster june.csv --from a --out out")
    assert "mine.csv would be replaced" in run("predict a may.csv --out mine.csv")
    assert "would be replaced" in run("predict a may.csv --out may.xlsx")
    assert {path: path.read_bytes() for path in theirs} == theirs


@pytest.mark.parametrize("out", ["next.csv", "next.xlsx"])
def test_predict_can_be_repeated_and_clears_its_own_moves(run, out):
    assert not run("cluster may.csv -k 3 --name 0=Small --out a")
    for table in ("june", "june", "may"):
        assert not run(f"predict a {table}.csv --out {out}")
        assert Path("next-moves.csv").exists() == (table == "june")


@pytest.mark.parametrize("is_of_earlier_release", [False, True])
def test_a_moved_folder_holds_one_run(run, is_of_earlier_release):
    assert not run("cluster june.csv -k 3 --out a") + run("cluster may.xlsx --from a --out b")
    assert sorted(path.name for path in Path("b").iterdir()) == sorted(OUTPUTS)
    shutil.copytree("b", "copy", copy_function=shutil.copyfile)
    if is_of_earlier_release:
        without_record(Path("copy/report.html"))
    assert not run("cluster may.csv -k 2 --out copy")
    assert not Path("copy/clusters.xlsx").exists() and not Path("copy/moves.csv").exists()


@pytest.mark.parametrize("name", ["clusters.csv", "report.html"])
def test_an_edited_output_is_the_users(run, name):
    assert not run("cluster may.csv -k 3 --out a")
    path = Path("a", name)
    path.write_bytes(path.read_bytes().replace(b"1", b"2", 1))
    assert "edited since" in run("cluster may.csv -k 3 --out a")


def test_names_and_members_are_not_lost(run):
    assert not run("cluster may.csv -k 3 --out a")
    assert not run("cluster june.csv -k 3 --name 1=Mine --out n")
    assert "named 'Mine'" in run("cluster june.csv --from a --out n")
    assert "members" in run("predict a june.csv --out a/clusters.csv")
    assert "members" in run("predict a june.csv --out n/clusters.csv")
    for naming in ("0=Small", "0=Small", "2=Large"):
        assert not run(f"cluster june.csv --from a --name {naming} --out m")
    assert names_in("m") == {0: "Small", 2: "Large"}


def test_the_names_of_published_methods_are_not_lost(run):
    line = "cluster may.csv -k 3 --method spectral --out s"  # writes no model
    assert not run(f"{line} --name 0==A") + run(f"{line} --name 0==A,1=B")
    assert "named 'B'" in run(f"{line} --name 2==A") and "would lose" in run(line)
    for naming in ("0=A", "1=B"):
        assert not run(f"cluster may.csv -k 3 --method wk --name {naming} --out w")
    assert names_in("w") == {0: "A", 1: "B"}


def test_a_name_without_the_earlier_per_is_refused(run):
    sales = pd.read_csv("may.csv")[["spend", "visits"]].assign(user=[*"abcdefghijkl"] * 5)
    sales.to_csv("sales.csv", index=False)
    assert not run("cluster sales.csv -k 2 --per user")
    assert "had --per" in run("cluster sales.csv -k 2 --name 0=Big")
    assert not run("cluster sales.csv -k 2 --per user --name 0=Big")


def test_a_study_keeps_the_users_files(run):
    assert not run(f"{COMPARE} s")
    theirs = plant("s/tables/bias.csv")
    assert not run(f"{COMPARE} s")
    assert Path("s/tables/bias.csv").read_bytes() == theirs
    assert "report.html would be replaced" in run("cluster may.csv -k 3 --out s")
    assert "report.html would be replaced" in run("reproduce gfpa --runs 1 --out s")
    paper = Path("s/paper/paper.tex")
    paper.write_text(paper.read_text("utf-8").replace("2cm", "3cm"), "utf-8")
    assert "paper.tex would be replaced" in run(f"{COMPARE} s")
    plant("s/report.html")
    assert "report.html would be replaced" in run(f"{COMPARE} s")


def test_a_file_saved_during_the_work_is_kept(tmp_path):
    target = tmp_path / "a"
    outputs = whole_files([target], is_own=lambda _: False)
    with pytest.raises(ValueError, match="would be replaced"), outputs as (draft,):
        draft.write_text("output")
        target.write_text("mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
