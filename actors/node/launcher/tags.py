"""Marks every process of a container with a number, its tag, which it cannot lose by accident.

The tag is a soft resource limit that Linux does not enforce. It is inherited, it survives `setsid`,
`exec` and `env -i`, and `prlimit` reads it from outside. Its low bits count the launcher's spawns. Its high
bits are the *family*: a random number that all containers of one launcher's folder share, so that they can be
found even after that launcher has died.
"""

import contextlib
import os
import resource
import signal
import time
from functools import cache

from aioyarn.actors.node.launcher import processes

_RLIMIT_LOCKS = 10
_COUNTER_BITS = 32
FAMILY_BITS = 30


@cache
def tag_limit() -> int | None:
    """Return the resource limit that holds tags here, if any. gVisor has RLIMIT_RSS but no RLIMIT_LOCKS."""
    for limit in (_RLIMIT_LOCKS, resource.RLIMIT_RSS) if processes.LINUX else ():
        with contextlib.suppress(OSError, ValueError):
            current = resource.getrlimit(limit)
            if current[1] == resource.RLIM_INFINITY:
                resource.prlimit(0, limit, current)  # This changes nothing, but fails if it is forbidden.
                return limit
    return None


def make_tag(family: int, number: int) -> int:
    return family << _COUNTER_BITS | number % (1 << _COUNTER_BITS)


def set_own_tag(tag: int | None) -> int | None:
    """Give this process, and so the children that it starts, a tag. Return the one that it had."""
    if (limit := tag_limit()) is None or tag is None:
        return None
    return resource.prlimit(0, limit, (tag, resource.RLIM_INFINITY))[0]


def set_tag(pid: int, tag: int) -> None:
    """Give another process a tag. Raises `OSError`."""
    if (limit := tag_limit()) is not None:
        resource.prlimit(pid, limit, (tag, resource.RLIM_INFINITY))


def tag_of(pid: int) -> int:
    """Return a process's tag, or 0 if it cannot be read."""
    try:
        return 0 if (limit := tag_limit()) is None else resource.prlimit(pid, limit)[0]
    except OSError:
        return 0


def family_of(pid: int) -> int:
    return tag_of(pid) >> _COUNTER_BITS


def kill_family(family: int) -> None:
    """Kill the processes that a dead launcher left, and their descendants. Block until all are gone."""
    targets: set[int] = set()
    while tag_limit() is not None:
        live = {pid: each for pid, each in processes.read_all().items() if each.is_alive}
        live.pop(os.getpid(), None)
        # Earlier rounds' finds are kept, since a killed process's children no longer name it as their parent.
        targets = {pid for pid in live if pid in targets or family_of(pid) == family}
        # Each container has a session of its own, so all that share a session with a target belong to it.
        while relatives := _relatives(targets, live):
            targets |= relatives
        if not sum(processes.send_signal(pid, signal.SIGKILL) for pid in targets):
            return
        time.sleep(0.005)


def _relatives(pids: set[int], live: dict[int, processes.ProcessInfo]) -> set[int]:
    # 0 stands for any session outside our pid namespace.
    sessions = {live[pid].session for pid in pids} - {0}
    return {pid for pid, each in live.items() if each.parent in pids or each.session in sessions} - pids
