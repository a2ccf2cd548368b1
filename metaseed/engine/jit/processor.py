"""The processor that kernels are compiled for: a level of instructions, not a model.

So a cache serves every x86 processor with the same vector instructions. Others go by their model.
"""

import platform

from llvmlite import binding
from numba import config

# The levels of the x86-64 psABI, and the vector instructions that tell them.
_LEVELS = {
    "x86-64-v4": "avx512f avx512bw avx512dq avx512vl",
    "x86-64-v3": "avx2 fma",
    "x86-64-v2": "sse4.2",
}
_TELLING = "avx avx2 fma avx512f avx512bw avx512dq avx512vl avx512vnni avxvnni"
_MAY_BE_HIDDEN = "avx bmi bmi2 f16c lzcnt movbe popcnt"  # of a level, by a virtual machine
# LLVM's generic schedule for AVX2 spills registers in the innermost loops, which then take 40%
# longer. So that level is scheduled as for Zen 3, less the instructions that Zen 3 adds to it.
_BEYOND_V3 = (
    "adx aes clflushopt clwb clzero fsgsbase fsrm invpcid mwaitx pclmul pku prfchw rdpid rdpru "
    "rdrnd rdseed sha sse4a vaes vpclmulqdq wbnoinvd xsavec xsaveopt xsaves"
)


def level_of(flags: str) -> tuple[str, str]:
    """LLVM's name and flags for the level of an x86 processor, from its own, as "+avx,-fma"."""
    given = {flag[1:]: flag[0] == "+" for flag in flags.split(",") if flag}
    present = {name for name in _TELLING.split() if given.get(name)}
    if "avx512vnni" in present:
        present.discard("avxvnni")  # the same instruction, for narrower vectors
    reached = (name for name, own in _LEVELS.items() if all(map(given.get, own.split())))
    hidden = [f"-{name}" for name in _MAY_BE_HIDDEN.split() if given.get(name) is False]
    return next(reached, "x86-64"), ",".join([f"+{name}" for name in sorted(present)] + hidden)


def _host_flags() -> str:
    if config.CPU_FEATURES is not None:
        return str(config.CPU_FEATURES)
    try:
        flags = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot tell on every system
        return ""
    if not config.ENABLE_AVX:
        flags.update({name: False for name in flags if name.startswith("avx")})
    return str(flags.flatten())


if platform.machine().lower() in ("x86_64", "amd64"):
    CPU_NAME, CPU_FLAGS = level_of(_host_flags())
else:
    CPU_NAME, CPU_FLAGS = config.CPU_NAME or binding.get_host_cpu_name(), _host_flags()
CPU_FEATURES = frozenset(flag[1:] for flag in CPU_FLAGS.split(",") if flag.startswith("+"))


def target() -> tuple[str, str]:
    """The name and the flags to generate code with."""
    if CPU_NAME != "x86-64-v3":
        return CPU_NAME, CPU_FLAGS
    return "znver3", ",".join([CPU_FLAGS, *(f"-{name}" for name in _BEYOND_V3.split())])
