import os
import platform
import re
import subprocess
import sys

import numba
import numpy as np
import pytest

from metaseed.engine.assign import bounds, dense
from metaseed.engine.jit import compiling, processor, settings

PRINT_SSE = """
import numpy as np
from metaseed.engine.rows.dense import Rows
print(Rows(np.arange(4.0)[:, None]).measure(np.zeros((1, 1)), np.zeros(4, np.int32)).errors[0])
"""


def start(code, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE)


def test_first_runs_at_once_share_a_cache_and_one_with_no_cache_works_too(tmp_path):
    (tmp_path / "a file").touch()
    runs = [start(PRINT_SSE, cache) for cache in (tmp_path, tmp_path, tmp_path / "a file")]
    assert [float(run.communicate()[0]) for run in runs] == [14, 14, 14]
    assert list(tmp_path.rglob("*.nbc"))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
def test_the_nearest_centre_kernel_uses_the_widest_registers():
    X = np.ones((4, 5), np.float32)
    kernel = compiling._compiled(dense.assign.py_func)  # cached code cannot be inspected
    plain = bounds.HamerlyBounds(np.zeros(4, np.int32), np.empty(0, np.float32), -1)
    centers, chunk = bounds.CenterLayout.of(X[:2], X[0]), bounds.ChunkBuffers.empty(5)
    kernel(X, np.empty(0), centers, plain, np.empty((0, 0)), chunk)
    features = processor.CPU_FEATURES
    register = "zmm" if "avx512f" in features else "ymm" if "avx" in features else "xmm"
    (assembly,) = kernel.inspect_asm().values()
    assert len(re.findall(rf"(?:fmadd\d+|mul)ps\s.*%{register}", assembly)) >= 8


@pytest.mark.skipif(settings.PLAIN_NUMBA, reason="numba's own cache has no checksums")
def test_a_damaged_cache_file_is_compiled_again(tmp_path):
    assert float(start(PRINT_SSE, tmp_path).communicate()[0]) == 14
    (file,) = tmp_path.rglob("*.nbc")
    whole = file.read_bytes()
    for length in 0, len(whole) // 2:
        file.write_bytes(whole[:length])
        assert float(start(PRINT_SSE, tmp_path).communicate()[0]) == 14
        assert file.stat().st_size > len(whole) // 2


def test_each_type_has_a_file_of_its_own(tmp_path):
    codes = PRINT_SSE, PRINT_SSE.replace("arange(4.0)", "arange(4, dtype='f4')")
    for _ in range(2):
        runs = [start(code, tmp_path) for code in codes]
        assert [float(run.communicate()[0]) for run in runs] == [14, 14]
        assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_other_peoples_functions_compile_as_before():
    made = {}
    exec("def double(x): return 2 * x", made)
    assert numba.njit(made["double"])(4) == 8


ASSEMBLY = """
import numba, numpy as np
from metaseed.engine.jit.simd.int8 import tile_products
from metaseed.engine.jit.simd.intrinsics import store

@numba.njit("void(i1[:, ::1], i4[:, ::1], i4[::1], i4[:, ::1], f4[:, ::1])", _nrt=False)
def run(codes, offsets, chosen, tile, out):
    dots = tile_products(codes, offsets, chosen, 0, tile)
    store(out, (0, 0), dots[0] + dots[1] + dots[2] + dots[3] + dots[4] + dots[5])

print(*run.inspect_asm().values())
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("features", "instruction"),
    [
        ("+avx,+avx2", r"vpmaddubsw\s.*%ymm"),
        ("+avx,+avx2,+avxvnni", r"vpdpbusd\s.*%ymm"),
        ("+avx,+avx2,+avx512f,+avx512bw", r"vpmaddubsw\s.*%zmm"),
        ("+avx,+avx2,+avx512f,+avx512bw,+avx512vnni", r"vpdpbusd\s.*%zmm"),
    ],
)
def test_each_processor_gets_its_instruction_for_8_bits(features, instruction):
    """The code is compiled but not run, so any x86 host checks them all."""
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    environment.pop("METASEED_VECTOR_BYTES", None)
    assembly = subprocess.check_output([sys.executable, "-c", ASSEMBLY], env=environment, text=True)
    assert len(re.findall(instruction, assembly)) >= 12
