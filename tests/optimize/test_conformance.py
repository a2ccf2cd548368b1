"""Each check catches the mistake that it is for, made in the example plugin."""

from pathlib import Path

import numpy as np
import pytest

from metaseed import check_optimizer
from metaseed.cli import main
from metaseed.optimize import ConformanceError
from metaseed_plugins import PSO

SOURCE = (Path(__file__).parents[2] / "examples/plugin_package/metaseed_jaya.py").read_text()
STEP = "return x + toward"


@pytest.fixture
def check(tmp_path, capsys):
    def run(old="", new=""):
        assert old in SOURCE
        (tmp_path / "mine.py").write_text(SOURCE.replace(old, new) + "\nimport numpy as np\n")
        status = main(["check", str(tmp_path / "mine.py")])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def test_the_example_passes_every_check(check):
    status, printed = check()
    assert status == 0
    assert printed.count("  ok  ") == 10


@pytest.mark.parametrize(
    ("old", "new", "title", "remedy"),
    [
        ("return x\n", "return x[0]\n", "Runs to the end", "shape (m, problem.dim), here (m, 5)"),
        ("argmax()", "argmux()", "Runs to the end", "(in ask, mine.py line 19)"),
        ("= rng\n", "= rng; problem(problem.lower)\n", "Runs to the end", "those points from ask"),
        ("= rng\n", "= np.random.default_rng()\n", "Repeats with a seed", "the rng that start"),
        ("= rng\n", "= rng; np.random.seed(0)\n", "Leaves global", "not np.random"),
        (STEP, f"{STEP} * (self.fitness[0] - self.fitness[0] + 1)", "Copes with NaN", "infinity"),
        (STEP, f"{STEP} * (self.fitness[0] / self.fitness[0])", "Copes with equal", "use ranks"),
        ("ple(self.pop_size, rng)", "ple(20, rng).squeeze()", "Copes with one dim", "squeeze"),
        (
            "ple(self.pop_size, rng)",
            "ple(20, rng); self.points *= np.ptp(self.points, 0) / np.ptp(self.points, 0)",
            "Copes with lower equal",
            "width of the box",
        ),
        ("fitness < self", "fitness > self", "Goes downhill", "Lower fitness is better"),
        ("x = self.points\n", "return [[1, 5, -4, 4, 6]]\n", "Goes downhill", "same few points"),
        (
            STEP,
            "return 4.5 + 1e-9 * toward - [3, 0, 8, 0, 0][: x.shape[1]]  #",
            "Goes down",
            "same",
        ),
        (STEP, "return best + 0 * x  #", "Goes downhill", "never improves"),
    ],
)
def test_a_mistake_fails_with_its_remedy(check, old, new, title, remedy):
    status, printed = check(old, new)
    assert status == 1
    assert remedy in printed.partition(f"FAILED  {title}")[2].splitlines()[1]


def test_what_only_weakens_clustering_is_advice(check):
    own = "rng.uniform(problem.lower, problem.upper, (20, problem.dim))"
    status, printed = check("problem.sample(self.pop_size, rng)", own)
    assert status == 0
    assert "advice  Begins from problem.sample" in printed

    class Forgetful(PSO):
        def ask(self, progress):
            self.asked = super().ask(progress)
            return self.asked

        def tell(self, candidates, fitness):
            super().tell(self.asked, fitness)

    advice = [outcome.check for outcome in check_optimizer(Forgetful()) if outcome.remedy]
    assert advice == ["Keeps the candidates it is told"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(Optimizer)", "", "defines no subclass"),
        ("progress):", "progress)", "SyntaxError"),
    ],
)
def test_a_file_that_cannot_be_used_gets_one_line(check, old, new, words):
    status, printed = check(old, new)
    assert (status, printed.count("\n")) == (1, 1)
    assert words in printed


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("def tell", "def told", "Jaya must define tell"),
        ("pop_size=20", "pop_size", "missing 1 required"),
    ],
)
def test_a_class_that_cannot_be_built_is_one_failure(check, old, new, words):
    status, printed = check(old, new)
    _, failure, total = printed.splitlines()
    assert (status, failure.split()[0], total) == (1, "FAILED", "1 failed.")
    assert words in failure


@pytest.mark.parametrize("requires", [(), ("n_clusters",)])
def test_one_point_fails_even_where_the_problem_refines_it(requires):
    class Constant(PSO):
        def ask(self, progress):
            return np.array([self.walls.lower[: self.positions.shape[1]] + 0.1])

    Constant.requires = requires
    with pytest.raises(ConformanceError, match="Goes downhill"):
        check_optimizer(Constant())


def test_a_blind_search_that_explores_gets_advice():
    (outcome,) = (o for o in check_optimizer("random") if o.check == "Goes downhill")
    assert outcome.status == "advice"


def test_in_python_a_failure_raises():
    class Empty(PSO):
        def ask(self, progress):
            return None

    with pytest.raises(ConformanceError, match="ask returned None"):
        check_optimizer(Empty())


def test_a_requirement_that_no_problem_meets():
    class Odd(PSO):
        requires = ("colour",)

    with pytest.raises(ValueError, match="No registered problem has colour"):
        check_optimizer(Odd())


LOOP = """
import numpy as np
from metaseed.optimize import from_loop

@from_loop
def climb(f, lower, upper, seed):
    rng = np.random.default_rng(seed)
    x = f.sample(1)[0]
    best = f(x)
    while True:
        moved = np.clip(x + 0.1 * (upper - lower) * rng.normal(size=len(x)), lower, upper)
        if (value := f(moved)) < best:
            x, best = moved, value
"""


@pytest.mark.parametrize(
    ("old", "new", "remedy"),
    [
        ("", "", ""),
        ("f.sample(1)[0]", "lower", "from f.sample(m)"),
        ("default_rng(seed)", "default_rng()", "from np.random.default_rng(seed), and"),
        ("0.1 *", "np.nan *", "f was called with NaN"),
    ],
)
def test_a_loop_is_told_only_what_a_loop_can_do(tmp_path, capsys, old, new, remedy):
    (tmp_path / "mine.py").write_text(LOOP.replace(old, new))
    main(["check", str(tmp_path / "mine.py")])
    printed = capsys.readouterr().out
    assert remedy in printed
    assert not {"ask", "tell", "start"} & set(printed.split())
    assert (printed.count("  ok  ") == 9) == (not remedy)
