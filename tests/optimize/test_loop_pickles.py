import importlib
import pickle

SOURCE = """
from metaseed.optimize import from_loop

@from_loop
def corner(f, lower, upper, seed, share=0.0):
    f(lower + share * (upper - lower))
"""


def test_a_decorated_loop_pickles_with_its_parameters(tmp_path, monkeypatch):
    (tmp_path / "decorated_loop.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    corner = importlib.import_module("decorated_loop").corner
    loaded = pickle.loads(pickle.dumps(corner(share=0.5)))
    assert (loaded.run, loaded.parameters) == (corner.run, {"share": 0.5})
