"""What this host has left to give. psutil sees the whole machine, so the limits of cgroups are read too."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Each version's file with the limit, and its figures for what cannot be reclaimed: shared memory is not.
_MEMORY = {"memory.max": ("anon", "shmem"), "memory.limit_in_bytes": ("total_rss", "total_shmem")}

_M_MMAP_THRESHOLD = -3


def available_memory() -> int:
    """Bytes, under the tightest limit of any cgroup that this process is in."""
    import psutil

    available = psutil.virtual_memory().available
    for folder in _cgroups("memory"):
        for name, kinds in _MEMORY.items():
            if (limit := _text(folder / name)).isdigit():
                used = dict(line.split() for line in _text(folder / "memory.stat").splitlines())
                available = min(available, int(limit) - sum(int(used.get(kind, 0)) for kind in kinds))
    return max(available, 0)


def processes_left() -> int | None:
    """How many more processes and threads the cgroups allow, if any of them limits that."""
    limits = ((_text(folder / "pids.max"), _text(folder / "pids.current")) for folder in _cgroups("pids"))
    return min((int(most) - int(used or 0) for most, used in limits if most.isdigit()), default=None)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's own, and all that it is nested in. In a container only the top one may be there."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUPS / (controllers and controller) / each for each in (own, *own.parents))


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def hand_back_large_arrays() -> None:
    """Otherwise glibc keeps the memory of freed arrays of up to 32 MiB, which larger ones cannot use."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**21)


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "smp-emu")  # noqa: PTH111
