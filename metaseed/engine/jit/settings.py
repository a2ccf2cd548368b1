"""Whether kernels are compiled by the passes in `jit.compiler`, or by unmodified numba."""

import numba

# The replacement passes use numba's private API. docs/contributing.md says how to add a version.
TESTED_NUMBA_VERSIONS = "0.61", "0.62", "0.63", "0.64", "0.65", "0.66", "0.67", "0.68"

# The settings of `numba.config` that add checks or debug information, or print compiler stages.
# The replacement passes would ignore them.
_DEBUG_SWITCHES = (
    "BOUNDSCHECK DEBUG DEBUG_JIT DEBUG_NRT DEBUGINFO_DEFAULT DEVELOPER_MODE DUMP_ASSEMBLY "
    "DUMP_FUNC_OPT DUMP_IR DUMP_LLVM DUMP_OPTIMIZED EXTEND_VARIABLE_LIFETIMES JIT_COVERAGE"
)

if numba.config.DISABLE_JIT:
    raise ImportError(
        "metaseed's kernels use SIMD instructions and cannot run as plain Python: "
        "unset NUMBA_DISABLE_JIT."
    )

ACTIVE_DEBUG_SWITCHES = [name for name in _DEBUG_SWITCHES.split() if getattr(numba.config, name)]
if numba.config.OPT != 3:
    ACTIVE_DEBUG_SWITCHES.append(f"OPT={int(numba.config.OPT)}")

_IS_TESTED = ".".join(numba.__version__.split(".")[:2]) in TESTED_NUMBA_VERSIONS
PLAIN_NUMBA = bool(ACTIVE_DEBUG_SWITCHES) or not _IS_TESTED
