"""The limits that a Linux container sets on memory and on processor time."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroups 2 and 1: the controller, the limit, the usage, and the prefix of the keys in
# memory.stat that include descendant groups.
_MEMORY = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
# The page cache that the kernel reclaims before it kills a process. The keys `file` and `cache`
# also count tmpfs, shared memory and locked pages, which it cannot reclaim.
_RECLAIMABLE_KEYS = "active_file", "inactive_file"
# The folder, and the files that hold the quota and its period.
_PROCESSOR = (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]))
_NO_LIMIT = OSError, ValueError  # there is no such group, or its limit is "max"


def _groups(controller: str) -> set[Path]:
    """This process's groups and those above them, since each may set a limit."""
    lines = _MEMBERSHIP.read_text("utf-8").splitlines() if _MEMBERSHIP.exists() else []
    own = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    return {_ROOT / controller / above for group in own for above in (group, *group.parents)}


def memory_headroom() -> Iterator[int]:
    """The bytes that are left under each limit."""
    for controller, limit, usage, prefix in _MEMORY:
        for group in _groups(controller):
            with suppress(*_NO_LIMIT):
                stat = dict(map(str.split, (group / "memory.stat").read_text("utf-8").splitlines()))
                reclaimable = sum(int(stat.get(prefix + key, 0)) for key in _RECLAIMABLE_KEYS)
                used = max(0, int((group / usage).read_bytes()) - reclaimable)
                yield int((group / limit).read_bytes()) - used


@cache
def _quota() -> float:
    """In cores."""
    shares = [math.inf]
    for controller, files in _PROCESSOR:
        for group in _groups(controller):
            with suppress(*_NO_LIMIT):
                words = b" ".join((group / name).read_bytes() for name in files).split()
                quota, period = map(int, words)
                shares += [quota / period] if quota > 0 else []
    return min(shares)


def processors() -> list[int]:
    """Those that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def within_quota(threads: int) -> int:
    """Any threads beyond a quota would only be throttled."""
    return max(1, int(min(threads, _quota())))


def cores() -> int:
    return within_quota(len(processors()))
