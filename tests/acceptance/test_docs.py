import re
import runpy
import sys
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[2]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def as_a_script(tmp_path, monkeypatch):
    """An empty folder, and a registry that forgets what the script adds."""
    from metaseed.optimize import registry

    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script"])
    monkeypatch.setattr(registry.optimizers, "_loaded", dict(registry.optimizers._loaded))


def code_of(page):
    return "\n".join(CODE.findall(page.read_text(encoding="utf-8")))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.stem)
def test_the_code_of_a_page_runs(page, as_a_script):
    script = Path("page.py")
    script.write_text(code_of(page), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_runs_and_reports(path, as_a_script, capsys):
    sys.argv += {"paper_study": ["2", "Iris"]}.get(path.stem, [])  # in full, it takes a minute
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as ending:
        assert not ending.code
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
