"""Environment settings and source edits reach the machine code, whatever is in the cache."""

import os
import platform
import subprocess
import sys

import pytest

# Kernels in three files. They are added to the package, whose modules the cache's key follows.
SOURCES = {
    "constants": "STEP = 1",
    "callee": """
from metaseed.engine.jit.compiling import part

@part
def item(values, i):
    return values[i] + 10
""",
    "passed": """
from metaseed.engine.jit.compiling import part

@part
def offset():
    return 100
""",
    "caller": """
from metaseed import passed
from metaseed.callee import item
from metaseed.constants import STEP
from metaseed.engine.jit.compiling import kernel, part
from metaseed.engine.jit.simd.intrinsics import lanes

@part
def offset_of(module):
    return module.offset()

@kernel
def read(values, i):
    return item(values, i) + STEP + offset_of(passed), 8 * lanes(values)
""",
}
CALL = """
import sys, numba, numpy, metaseed
metaseed.__path__.append(sys.argv[1])
numba.__version__ = sys.argv[2] or numba.__version__
from metaseed.caller import read
print(*read(numpy.zeros(9, int)[:2], 5), sum(read.stats.cache_hits.values()), type(read).__module__)
"""
UNTESTED_VERSION = "0.99.0"


@pytest.fixture
def call(tmp_path):
    """Calls the kernel in a new process; returns its last line of output, or of errors."""
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)

    def run(numba_version="", **variables):
        inherited = {k: v for k, v in os.environ.items() if k != "NUMBA_BOUNDSCHECK"}
        environment = inherited | {"NUMBA_CACHE_DIR": str(tmp_path)} | variables
        command = [sys.executable, "-B", "-c", CALL, tmp_path, numba_version]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return (done.stdout or done.stderr).splitlines()[-1]

    return run


@pytest.mark.parametrize("version", ["", UNTESTED_VERSION])
def test_an_edit_to_a_callee_a_constant_or_a_passed_module_recompiles(call, tmp_path, version):
    assert call(version).startswith("111 ")
    for name, number, expected in ("constants", 1, 112), ("callee", 10, 122), ("passed", 100, 222):
        (tmp_path / f"{name}.py").write_text(SOURCES[name].replace(str(number), str(2 * number)))
        assert call(version).startswith(f"{expected} ")
    _, _, cache_hits, dispatcher = call(version).split()
    assert cache_hits == "1"
    assert dispatcher.startswith("numba.") == (version == UNTESTED_VERSION)


@pytest.mark.parametrize("version", ["", UNTESTED_VERSION])
def test_bounds_are_checked_on_request_although_unchecked_code_is_cached(call, version):
    assert call(version).startswith("111 ")
    assert call(version, NUMBA_BOUNDSCHECK="1").startswith("IndexError")


def test_disabling_the_jit_is_refused_in_one_sentence(call):
    assert call(NUMBA_DISABLE_JIT="1").endswith("as plain Python: unset NUMBA_DISABLE_JIT.")


@pytest.mark.parametrize("version", ["", UNTESTED_VERSION])
def test_each_vector_width_runs_on_this_host_and_has_its_own_cache_entry(call, version):
    for width in "32", "64", "128":
        assert call(version, METASEED_VECTOR_BYTES=width).split()[:3] == ["111", width, "0"]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 features")
def test_an_unknown_width_is_refused_and_a_narrow_one_disables_the_wider_instructions(call):
    assert "must be 32, 64 or 128" in call(METASEED_VECTOR_BYTES="48")
    avx512 = "+sse4.2,+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni"
    environment = os.environ | {"NUMBA_CPU_FEATURES": avx512, "METASEED_VECTOR_BYTES": "64"}
    code = "from metaseed.engine.jit import processor; print(processor.CPU_FLAGS)"
    flags = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert flags.strip() == "+avx,+avx2,+fma"
