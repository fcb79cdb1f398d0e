"""Works out what a container has used from all that is known: reaped processes, samples and its cgroup.

Each of these can miss something, and none counts anything twice. So the highest figure is the best.
"""

import contextlib
import math
from collections.abc import Callable

from aioyarn.actors.node.launcher import processes
from aioyarn.actors.node.launcher.limits.cgroups import Cgroup
from aioyarn.actors.node.launcher.limits.sampler import TreeUsage
from aioyarn.actors.node.launcher.spawning import ProcessTree
from aioyarn.protocols.messages.launcher import UsageSoFar
from aioyarn.protocols.usage import Measured

REPORT_SECONDS = 1
_FIRST_REPORT_SECONDS = 0.25  # A job that ends sooner says nothing before its end.
_MIB = 2**20


def measure(tree: ProcessTree, sampled: TreeUsage | None, cgroup: Cgroup | None) -> Measured:
    """Return what a tree has used so far. Whatever has run has used at least 1 MiB."""
    cpu_seconds, peak = tree.reaped_cpu_seconds, tree.largest_reaped - tree.inherited_memory
    if sampled is not None:
        # A process that has gone since the sample counts with the one that has waited for it.
        live = [each for pid, each in sampled.members.items() if processes.cpu_nanoseconds(pid) is not None]
        cpu_seconds = max(cpu_seconds + sum(each.cpu_seconds for each in live), sampled.own_cpu_seconds())
        # The kernel's peak of a process includes the files that it has mapped, which no limit counts.
        peak = max(peak - sampled.most_mapped, sampled.peak_memory)
    if cgroup is not None:
        with contextlib.suppress(OSError):
            cpu_seconds = max(cpu_seconds, cgroup.cpu_seconds())
    return Measured(cpu_seconds, max(1, math.ceil(peak / _MIB)))


class UsageReports:
    """Tells the host what each running container has used, at most every `REPORT_SECONDS`."""

    def __init__(
        self, measured: Callable[[ProcessTree], Measured], report: Callable[[UsageSoFar], None]
    ) -> None:
        self._measured = measured
        self._report = report
        self._changed: dict[ProcessTree, None] = {}
        self._due_at: dict[ProcessTree, float] = {}

    def note_change(self, tree: ProcessTree) -> None:
        self._changed[tree] = None

    def send_due(self, now: float) -> None:
        for tree in list(self._changed):
            if now >= self._due_at.get(tree, tree.started_at + _FIRST_REPORT_SECONDS):
                del self._changed[tree]
                self._due_at[tree] = now + REPORT_SECONDS
                self._report(UsageSoFar(tree.container, self._measured(tree)))

    def forget(self, tree: ProcessTree) -> None:
        self._changed.pop(tree, None)
        self._due_at.pop(tree, None)
