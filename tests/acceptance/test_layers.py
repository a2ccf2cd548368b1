"""Imports point one way."""

import ast
import graphlib
from pathlib import Path

import pytest

import metaseed
import metaseed.optimize

ROOT = Path(__file__).parents[2]
LEVELS = {"optimize": 0, "engine": 0, "cluster": 1, "cli": 3}
LEVELS |= dict.fromkeys(["report", "tables", "study", "methods"], 2)


def imported(place, package="metaseed"):
    """Dotted names from the package that a file or a folder imports, wherever in a file."""
    for path in place.rglob("*.py") if place.is_dir() else [place]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                continue
            yield from (name for name in names if name.startswith(f"{package}."))


def layer_of(name):
    second = name.split(".")[1]
    if second in metaseed.__all__:
        return getattr(metaseed, second).__module__.split(".")[1]
    return second


@pytest.mark.parametrize("layer", LEVELS)
def test_a_layer_imports_only_those_below_it(layer):
    used = {layer_of(name) for name in imported(ROOT / "metaseed" / layer)} - {layer}
    assert {other for other in used if LEVELS.get(other, -1) >= LEVELS[layer]} == set()


@pytest.mark.parametrize("folder", ["plugins", "test_functions"])
def test_plugins_use_only_public_names(folder):
    public = {f"{m.__name__}.{name}" for m in (metaseed, metaseed.optimize) for name in m.__all__}
    used = set(imported(ROOT / folder))
    assert used
    assert used <= public


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


def test_no_files_import_each_other_in_a_circle():
    files = {module_of(p): p for p in (ROOT / "metaseed").rglob("*.py") if p.stem != "__init__"}
    uses = {
        module: {home for name in imported(path) for home in (name, name.rpartition(".")[0])}
        for module, path in files.items()
    }
    graph = {module: used & files.keys() for module, used in uses.items()}
    assert sum(map(len, graph.values())) > len(files)
    graphlib.TopologicalSorter(graph).prepare()


def test_one_file_touches_what_is_private_to_scikit_learn():
    files = (ROOT / "metaseed").rglob("*.py")
    users = {p.name for p in files if any("._" in name for name in imported(p, "sklearn"))}
    assert users == {"_sklearn.py"}
