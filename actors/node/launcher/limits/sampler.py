"""Keeps track of each container's processes and what they use, at a cost that follows how much they run.

A process that does not run cannot allocate, fork or write. So a sample reads only each process's CPU clock,
which takes a microsecond, and reads /proc for those whose clock has moved. New processes are found among the
pids that the kernel has handed out since the last sample.
"""

import contextlib
import os
from collections.abc import Iterable

from msgspec import Struct

from aioyarn.actors.node.launcher import processes, tags
from aioyarn.actors.node.launcher.limits import memory
from aioyarn.actors.node.launcher.pids import PidCounter
from aioyarn.actors.node.launcher.processes import ProcessInfo

# A process is read again once it has run this long. It cannot fill more than a few MiB in less.
_REREAD_NANOSECONDS = 1_000_000
# All of a container's processes are read this often while any of them runs at all.
_REREAD_ALL_SECONDS = 1
# After a longer gap, the pid counter may have gone all the way round.
_MAX_SWEEP_SECONDS = 1
_MAX_SWEEP_PIDS = 10_000


class SampledProcess(Struct):
    """One process of a container. `clock` is its CPU time now, and `clock_at_read` when last read."""

    info: ProcessInfo
    resident: memory.Resident = memory.NOTHING
    clock: int = 0
    clock_at_read: int = 0

    @property
    def cpu_seconds(self) -> float:
        """Its own time, and that of the children that it has waited for."""
        return self.clock / 1e9 + self.info.children_cpu_seconds


class TreeUsage:
    """What one container's processes use, as of the last sample. Memory is in bytes.

    Pages that processes share make the true memory costly to measure, so two bounds are kept up instead.

    Attributes:
        memory: The container uses at least this much.
        possible_memory: It uses at most this much. `set_memory` makes the two bounds meet.
        peak_memory: The highest that `memory` has been.
        most_mapped: The most that one process has had resident of files.
        cpu_seconds: The time that all its processes have run, those that have ended included.
        tasks: How many processes and threads it has.
        inherited: What its first process shares with the fork server that it comes from.
    """

    def __init__(self, pid: int, tag: int, inherited: int = 0) -> None:
        self.pid, self.tag, self.inherited = pid, tag, inherited
        self.members: dict[int, SampledProcess] = {}
        self.memory = self.possible_memory = self.peak_memory = self.most_mapped = self.tasks = 0
        self.cpu_seconds = 0.0
        self.reread_all_at = 0.0
        self._reaped_cpu_seconds = 0.0  # Of the processes that the launcher, and no member, has waited for.
        self._ended_nanoseconds = 0

    def own_cpu_seconds(self) -> float:
        """Return the time that samples have seen processes run, whether or not anything waits for them."""
        return (self._ended_nanoseconds + sum(member.clock for member in self.members.values())) / 1e9

    def set_memory(self, used: int) -> None:
        self.memory = self.possible_memory = used
        self.peak_memory = max(self.peak_memory, used)

    def update(self, member: SampledProcess, info: ProcessInfo) -> None:
        """Take a new reading of one process. `add_up` must follow."""
        resident = memory.resident(info.pid)
        growth = resident.most - member.resident.most
        self.memory += min(0, growth)
        self.most_mapped = max(self.most_mapped, resident.mapped)
        # Writing to a page that is shared since a fork copies it. That shows only as a page fault.
        self.possible_memory += max(0, growth) + (info.faults - member.info.faults) * memory.PAGE_BYTES
        member.info, member.resident, member.clock_at_read = info, resident, member.clock

    def remove(self, member: SampledProcess) -> None:
        """Forget a process that is gone. `add_up` must follow."""
        del self.members[member.info.pid]
        self.memory -= member.resident.most
        self._ended_nanoseconds += member.clock
        if member.info.parent == os.getpid():
            self._reaped_cpu_seconds += member.cpu_seconds

    def add_up(self) -> None:
        members = self.members.values()
        # A process shares private pages only with those that it has forked, until they call `exec`.
        least = max(
            sum(member.resident.private for member in members if not member.info.is_fork),
            max((each.resident.private - self.inherited * each.info.is_fork for each in members), default=0),
        )
        most = sum(member.resident.most for member in members)
        self.memory = min(max(self.memory, least), most)
        self.possible_memory = min(max(self.possible_memory, self.memory), most)
        self.tasks = sum(member.info.threads for member in members)
        cpu_seconds = self._reaped_cpu_seconds + sum(member.cpu_seconds for member in members)
        self.cpu_seconds = max(self.cpu_seconds, cpu_seconds)
        self.peak_memory = max(self.peak_memory, self.memory)


class Sampler:
    def __init__(self) -> None:
        self._counter = PidCounter()
        self._has_clocks = processes.cpu_nanoseconds(os.getpid()) is not None
        self._members: dict[int, tuple[SampledProcess, TreeUsage]] = {}
        self._by_session: dict[int, TreeUsage] = {}
        self._by_tag: dict[int, TreeUsage] = {}
        self._swept_to = self._resume_at = 0
        self._swept_at = 0.0

    def start(self, first_pid: int, now: float) -> None:
        """Get ready to sample after a time with no containers. No process before `first_pid` matters."""
        self._swept_to = self._resume_at = first_pid
        self._swept_at = now

    def add(self, usage: TreeUsage) -> None:
        """Follow a container that was spawned since the last sample."""
        self._by_session[usage.pid] = self._by_tag[usage.tag] = usage

    def take_over(self, usage: TreeUsage) -> None:
        """Follow the first process of a fork server's child. Until now it has counted as the server's."""
        if entry := self._members.pop(usage.pid, None):
            entry[1].remove(entry[0])
            entry[1].add_up()
        if (info := processes.read(usage.pid)) is not None:
            inherited = memory.Resident(usage.inherited, usage.inherited)
            member = usage.members[usage.pid] = SampledProcess(info, inherited)
            self._members[usage.pid] = member, usage

    def remove(self, usage: TreeUsage) -> None:
        del self._by_tag[usage.tag]
        if self._by_session.get(usage.pid) is usage:
            del self._by_session[usage.pid]
        for pid in usage.members:
            del self._members[pid]

    def sample(self, now: float) -> set[TreeUsage]:
        """Bring every container's usage up to date, and return those for which anything was read."""
        has_run: set[TreeUsage] = set()
        to_read: dict[int, tuple[SampledProcess, TreeUsage]] = {}
        for pid, entry in self._members.items():
            member = entry[0]
            if (clock := processes.cpu_nanoseconds(pid)) is None or clock < member.clock:
                to_read[pid] = entry
            elif clock != member.clock_at_read:
                member.clock = clock
                has_run.add(entry[1])
                if clock - member.clock_at_read >= _REREAD_NANOSECONDS or member.info.is_runnable:
                    to_read[pid] = entry
        for usage in has_run:
            if now >= usage.reread_all_at:
                usage.reread_all_at = now + _REREAD_ALL_SECONDS
                to_read.update((pid, self._members[pid]) for pid in usage.members)
        for member, usage in to_read.values():
            self._read(member, usage)
        changed = {usage for _, usage in to_read.values()} | self._add_new_processes(now)
        for usage in changed:
            usage.add_up()
        return changed

    def owner_of(self, pid: int) -> TreeUsage | None:
        """Return the container of an orphan, which may have exited before any sample has seen it."""
        if pid in self._members:
            return self._members[pid][1]
        with contextlib.suppress(OSError):
            return self._by_session.get(os.getsid(pid)) or self._by_tag.get(tags.tag_of(pid))
        return None

    def read_again(self, usage: TreeUsage) -> None:
        """Read all of a container's known processes, however little they have run."""
        for member in list(usage.members.values()):
            self._read(member, usage)
        usage.add_up()

    def _read(self, member: SampledProcess, usage: TreeUsage) -> None:
        if (info := processes.read(member.info.pid)) is not None and info.started == member.info.started:
            usage.update(member, info)
        else:
            usage.remove(member)
            del self._members[member.info.pid]

    def _add_new_processes(self, now: float) -> set[TreeUsage]:
        # The clock is read first. A process that runs on and falls asleep meanwhile is then read again.
        clocks = {
            pid: processes.cpu_nanoseconds(pid) for pid in self._new_pids(now) if pid not in self._members
        }
        found = {pid: info for pid in clocks if (info := processes.read(pid)) is not None}
        owners = set()
        for info in processes.parents_first(found):
            # A process can change its tag, but it cannot choose its parent or join another session.
            parent = self._members.get(info.parent)
            usage = parent[1] if parent else self._by_session.get(info.session)
            if usage := usage or self._by_tag.get(tags.tag_of(info.pid)):
                member = usage.members[info.pid] = SampledProcess(info, clock=clocks[info.pid] or 0)
                self._members[info.pid] = member, usage
                usage.update(member, info)
                owners.add(usage)
        return owners

    def _new_pids(self, now: float) -> Iterable[int]:
        """Return the pids of the processes that have started since the last sample, and perhaps others."""
        newest = (self._counter.newest() if self._has_clocks else None) or 0
        # Each pid is tried in two samples, since it is handed out a moment before its process exists.
        first, middle, gap = self._resume_at, self._swept_to, now - self._swept_at
        self._resume_at, self._swept_to, self._swept_at = middle, newest, now
        if 0 < first <= middle <= newest < first + _MAX_SWEEP_PIDS and gap < _MAX_SWEEP_SECONDS:
            # Threads take pids too, but only a process has a clock.
            return [pid for pid in range(first, newest + 1) if processes.cpu_nanoseconds(pid) is not None]
        return processes.all_pids()
