"""The compilation target: an x86-64 microarchitecture level, and the width of SIMD vectors.

Targeting a level, not a model, lets one cache serve every x86 processor with the same vector
instructions. Other architectures are targeted by their model.

METASEED_VECTOR_BYTES overrides the width, so that any host can test each one. A width below the
host's also disables the wider instructions; one above it takes more registers for each vector.
"""

import os
import platform

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

# The levels of the x86-64 psABI, and the vector instructions that identify them.
_LEVELS = {
    "x86-64-v4": "avx512f avx512bw avx512dq avx512vl",
    "x86-64-v3": "avx2 fma",
    "x86-64-v2": "sse4.2",
}
_VECTOR_FEATURES = "avx avx2 fma avx512f avx512bw avx512dq avx512vl avx512vnni avxvnni"
_MAY_BE_HIDDEN = "avx bmi bmi2 f16c lzcnt movbe popcnt"  # by a virtual machine
# LLVM's generic schedule for AVX2 spills registers in the innermost loops, which then take 40%
# longer. So that level is scheduled as for Zen 3, less the instructions that Zen 3 adds to it.
_BEYOND_V3 = (
    "adx aes clflushopt clwb clzero fsgsbase fsrm invpcid mwaitx pclmul pku prfchw rdpid rdpru "
    "rdrnd rdseed sha sse4a vaes vpclmulqdq wbnoinvd xsavec xsaveopt xsaves"
)
# For each vector width in bytes, the prefixes of the features that a processor of that width lacks.
_ABSENT_AT_WIDTH = {"32": ("avx", "fma", "f16c"), "64": ("avx512", "avxvnni"), "128": ()}
_REQUESTED_WIDTH = os.environ.get("METASEED_VECTOR_BYTES", "")
if _REQUESTED_WIDTH and _REQUESTED_WIDTH not in _ABSENT_AT_WIDTH:
    raise ValueError(f"METASEED_VECTOR_BYTES must be 32, 64 or 128, not {_REQUESTED_WIDTH!r}.")


def level_of(flags: str) -> tuple[str, str]:
    """LLVM's name and flags for the level of an x86 processor, given its flags as "+avx,-fma"."""
    given = {flag[1:]: flag[0] == "+" for flag in flags.split(",") if flag}
    present = {name for name in _VECTOR_FEATURES.split() if given.get(name)}
    if "avx512vnni" in present:
        present.discard("avxvnni")  # the same instruction, for narrower vectors
    reached = (name for name, own in _LEVELS.items() if all(map(given.get, own.split())))
    hidden = [f"-{name}" for name in _MAY_BE_HIDDEN.split() if given.get(name) is False]
    return next(reached, "x86-64"), ",".join([f"+{name}" for name in sorted(present)] + hidden)


_HOST_FLAGS = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
if platform.machine().lower() in ("x86_64", "amd64"):
    _absent = _ABSENT_AT_WIDTH.get(_REQUESTED_WIDTH, ())
    _flags = (f"-{f[1:]}" if f[1:].startswith(_absent) else f for f in _HOST_FLAGS.split(","))
    CPU_NAME, CPU_FLAGS = level_of(",".join(_flags))
else:
    CPU_NAME, CPU_FLAGS = config.CPU_NAME or binding.get_host_cpu_name(), _HOST_FLAGS
CPU_FEATURES = frozenset(flag[1:] for flag in CPU_FLAGS.split(",") if flag.startswith("+"))
_REGISTER_BYTES = 64 if "avx512f" in CPU_FEATURES else 32 if "avx" in CPU_FEATURES else 16
VECTOR_BYTES = int(_REQUESTED_WIDTH or 2 * _REGISTER_BYTES)


def target() -> tuple[str, str]:
    """LLVM's CPU name and feature flags to generate code with."""
    if CPU_NAME != "x86-64-v3":
        return CPU_NAME, CPU_FLAGS
    return "znver3", ",".join([CPU_FLAGS, *(f"-{name}" for name in _BEYOND_V3.split())])
