"""A study's folder grows, and never gives back the results of something else."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from metaseed import Problem, compare
from metaseed.cli import main
from metaseed.study.fingerprint import fingerprint
from metaseed_plugins import PSO

JAYA = Path(__file__).parents[2] / "examples/plugin_package/metaseed_jaya.py"
SMALL = {"runs": 2, "max_evals": 60, "n_jobs": 1}


def listed(folder):
    with (folder / "runs.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_study_grows_and_keeps_every_finished_run(tmp_path):
    compare("pso", "booth", out=tmp_path, **SMALL)
    first, counts = listed(tmp_path), []
    given = {"optimizers": "abc,pso", "problems": "hump,booth"} | SMALL | {"runs": 3}
    grown = compare(**given, out=tmp_path, progress=lambda *n: counts.append(n))
    assert counts[0] == (2, 12)
    assert [run.best for run in grown.runs] == [run.best for run in compare(**given).runs]
    before = listed(tmp_path)
    assert all(row in before for row in first)

    smaller = compare("fpa,abc", "hump", out=tmp_path, **SMALL | {"runs": 1})
    assert [run.optimizer for run in smaller.runs] == ["fpa", "abc"]
    assert len(listed(tmp_path)) == 13
    assert all(row in listed(tmp_path) for row in before)
    with pytest.raises(ValueError, match="pso has changed"):
        compare({"pso": PSO(pop_size=9)}, "hump", out=tmp_path, **SMALL)


def test_a_file_may_gain_an_optimizer_and_one_that_only_failed_may_be_mended(tmp_path):
    file, out = tmp_path / "mine.py", tmp_path / "out"
    for addition in "", "class Next(Jaya):\n    ask = None", "class Next(Jaya): ...":
        file.write_text(f"{JAYA.read_text()}\n{addition}")
        compare(file, "booth", out=out, **SMALL)
    assert [row["status"] for row in listed(out)] == ["ok"] * 4


def test_the_record_has_versions_and_parameter_values(tmp_path):
    compare("pso:social=1.5", "sphere:dim=3", out=tmp_path, **SMALL)
    record = json.loads((tmp_path / "study.json").read_text())
    assert record["versions"]["numpy"] == np.__version__
    assert record["versions"].keys() > {"metaseed", "python"}
    assert record["optimizers"]["pso:social=1.5"]["parameters"] == vars(PSO(social=1.5))
    assert record["problems"]["sphere:dim=3"]["parameters"]["dim"] == 3


@pytest.mark.parametrize("optimizers", ["pso,abc", "pso,abc,fpa"])
def test_a_folder_of_version_1_is_left_as_it_is(tmp_path, capsys, optimizers):
    folder = shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "study")
    before = contents(folder)
    line = f"compare --optimizers {optimizers} --problems booth --runs 2 --max-evals 60 --out"
    assert main([*line.split(), str(folder)]) == 1
    assert "format version 1" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("setting", "use"),
    [
        ("s = {'at': 0.25}", "s['at']"),
        ("s = [0.25]", "s[0]"),
        ("s = [{'at': [np.array([0.25])]}]", "s[0]['at'][0][0]"),
        ("import types; s = types.SimpleNamespace(at=0.25)", "s.at"),
        ("import collections; s = collections.deque([0.25])", "s[0]"),
        ("import collections; s = collections.OrderedDict(at=0.25)", "s['at']"),
        ("class S:\n __slots__ = 'at',\ns = S(); s.at = 0.25", "s.at"),
        ("class S:\n at = {0: 0.25}", "S.at[0]"),
        ("class S:\n @classmethod\n def at(cls): return 0.25", "S.at()"),
        ("import functools\n@functools.cache\ndef at(): return 0.25", "at()"),
        ("def at(): ...\nat.value = 0.25", "at.value"),
        ("import types; s = types.ModuleType('settings'); s.at = 0.25", "s.at"),
        ("import types; s = [types.ModuleType('settings')]; s[0].at = 0.25", "s[0].at"),
        ("import polars; s = polars.DataFrame({'at': [0.25]})", "s['at'][0]"),
        ("import scipy.sparse; s = scipy.sparse.csr_array([[0.25]])", "s[0, 0]"),
        ("s = np.ma.masked_less([0.3], 0.25)", "s.filled(0)[0]"),
    ],
)
def test_a_fingerprint_follows_any_object_that_a_function_refers_to(setting, use):
    def digest(text):
        exec(f"{text}\ndef f(x): return x[:, 0] - {use}", names := {"__name__": "mine", "np": np})
        return fingerprint(Problem(names["f"], [0], [1]))

    assert digest(setting) == digest(setting) != digest(setting.replace("0.25", "0.5"))


def test_a_global_that_only_shares_its_name_with_an_attribute_or_a_local_does_not_count():
    def digest(value):
        source = f"problem = x = {value}\nclass A:\n def f(self, x): return self.problem, x"
        exec(source, names := {"__name__": "mine"})
        return fingerprint(names["A"])

    assert digest([1]) == digest([2])


def test_a_counter_resumes_but_a_changed_setting_is_refused(tmp_path):
    state = {"calls": 0, "at": 1.0}

    def bowl(x):
        state["calls"] += 1
        return (x[:, 0] - state["at"]) ** 2

    for _ in range(2):
        compare("pso", Problem(bowl, [0], [9]), out=tmp_path, **SMALL)
        assert state["calls"] == 6
    state["at"], before = 2.0, contents(tmp_path)
    with pytest.raises(ValueError, match="bowl has changed"):
        compare("pso", Problem(bowl, [0], [9]), out=tmp_path, **SMALL)
    assert contents(tmp_path) == before


def test_sweeps_and_ranges_stand_for_their_items():
    pytest.importorskip("ioh")
    swept = "pso:inertia=(0.9,0.4):pop_size=[5, 9-10]:as=P"
    study = compare(swept, "bbob:function=2-3:dim=2", **SMALL)
    assert study.optimizers == ["P 5", "P 9", "P 10"]
    assert study.problems == ["bbob:function=2:dim=2", "bbob:function=3:dim=2"]
    alone = compare("pso:inertia=(0.9,0.4):pop_size=9", "bbob:function=3:dim=2", **SMALL)
    assert [run.best for run in alone.runs] == list(study.finals(study.problems[1], "P 9"))


def test_a_file_gives_its_problems(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    file = tmp_path / "mine.py"
    file.write_text(
        "from metaseed import Problem\n"
        "from metaseed_test_functions import booth\n"
        "def flat(at=1): return Problem(lambda x: 0 * x[:, 0] + at, [0], [1])\n"
        "seven = flat(7)\n"
        "class Eight(Problem):\n"
        "    def __init__(self): super().__init__(flat(8).function, [0], [1])\n"
    )
    study = compare("pso", [file, f"{file}:flat:at=[2,3]"], **SMALL)
    medians = {row.problem: row.median for row in study.summary}
    assert medians == {"seven": 7, "Eight": 8, "flat:at=2": 2, "flat:at=3": 3}
    with pytest.raises(ValueError, match=r"defines no metaseed\.Problem"):
        compare("pso", JAYA, **SMALL)


def test_labels_cannot_steer_a_terminal_or_a_spreadsheet(tmp_path):
    optimizers = {" =1+1": "pso", "\t@x": "abc", "a\x1b[2J\nb\u202e": "random"}
    study = compare(optimizers, {"\u00a0-1\r": "booth"}, out=tmp_path, **SMALL | {"runs": 6})
    assert [row["optimizer"] for row in listed(tmp_path)[::6]] == [
        "' =1+1",
        r"\t@x",
        r"a\x1b[2J\nb\u202e",
    ]
    assert listed(tmp_path)[0]["problem"] == "'\u00a0-1\\r"
    for text in str(study), *(data.decode() for data in contents(tmp_path).values()):
        assert not set(text) & set("\x1b\t\r\u202e")
