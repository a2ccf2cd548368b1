"""Refusing a job before it starts, if the process cannot get the memory for it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_UNCHECKED = 1 << 26  # a need this small is not worth the look
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
# By the controller's name in cgroup v2 and v1: the limit's file, and what counts as taken.
_ACCOUNTS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def available() -> int:
    """Bytes left under the machine's memory, the process's limits and its control groups'."""
    import psutil

    room = [psutil.virtual_memory().available]
    with suppress(OSError, RuntimeError, psutil.Error):  # Windows without performance counters
        room[0] += psutil.swap_memory().free
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in (psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms):
            if (cap := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                room.append(cap - taken)
        room += _room_in_control_groups()
    return max(int(min(room)), 0)


def _room_in_control_groups() -> Iterator[int]:
    """A limit may be on the process's own group, as under Slurm, or on any above it."""
    paths = dict.fromkeys(_ACCOUNTS, "/")
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            paths.update(dict.fromkeys(controllers.split(","), path))
    for controller, (limit, taken) in _ACCOUNTS.items():
        own = PurePosixPath(paths[controller].lstrip("/"))
        for group in own, *own.parents:
            folder = _CONTROL_GROUPS / controller / group
            with suppress(OSError, ValueError):  # no such group, or its limit is "max"
                cap = int((folder / limit).read_text())
                words = (folder / "memory.stat").read_text().split()
                yield cap - int(words[words.index(taken) + 1])


def require_memory(size: float, job: str) -> None:
    """Raise MemoryError now, not midway, if `size` more bytes cannot be had."""
    if size > _UNCHECKED and size > (room := available()):
        raise MemoryError(
            f"{job} needs about {size / 1e6:,.0f} MB beyond the input, "
            f"but only {room / 1e6:,.0f} MB are available."
        )
