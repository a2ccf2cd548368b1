"""Refusing a job before it starts, if the process cannot get the memory for it."""

from contextlib import suppress
from pathlib import Path

_UNCHECKED = 1 << 26  # a need this small is not worth the look
_CONTROL_GROUP = Path("/sys/fs/cgroup")


def available() -> int:
    """Bytes left under the machine's memory, the process's limits and its container's."""
    import psutil

    process = psutil.Process()
    room = [psutil.virtual_memory().available + psutil.swap_memory().free]
    if psutil.LINUX:
        used = process.memory_info()
        for limit, taken in (psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms):
            if (cap := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                room.append(cap - taken)
        with suppress(OSError, ValueError):  # no container, or its limit is "max"
            cap = int((_CONTROL_GROUP / "memory.max").read_text())
            words = (_CONTROL_GROUP / "memory.stat").read_text().split()
            room.append(cap - int(words[words.index("anon") + 1]))
    return max(int(min(room)), 0)


def require_memory(size: float, job: str) -> None:
    """Raise MemoryError now, not midway, if `size` more bytes cannot be had."""
    if size > _UNCHECKED and size > (room := available()):
        raise MemoryError(
            f"{job} needs about {size / 1e6:,.0f} MB beyond the input, "
            f"but only {room / 1e6:,.0f} MB are available."
        )
