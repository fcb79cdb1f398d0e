"""Samples the containers, and says which of them must end for which limit."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection

from msgspec.structs import replace

from aioyarn.actors import disk_space
from aioyarn.actors.node.launcher import processes
from aioyarn.actors.node.launcher.limits import cgroups, machine, memory
from aioyarn.actors.node.launcher.limits.cpu import CpuBalancer
from aioyarn.actors.node.launcher.limits.disk import DiskScan
from aioyarn.actors.node.launcher.limits.measuring import UsageReports, measure
from aioyarn.actors.node.launcher.limits.sampler import Sampler, TreeUsage
from aioyarn.actors.node.launcher.spawning import ProcessTree
from aioyarn.protocols.limits import choose_victims
from aioyarn.protocols.messages.launcher import LimitExceeded, Limits, MemoryUsed, Spawn, UsageSoFar
from aioyarn.protocols.usage import Measured

SAMPLE_SECONDS = 0.05
# The pause after a sample that found every container asleep.
QUIET_SAMPLE_SECONDS = 0.1
_BALANCE_SECONDS = 0.1
_DISK_SCAN_SECONDS = 0.1
# Costly work is repeated only after a pause that is this many times as long as it took.
_PAUSE_FACTOR = 10
# The time that one sample may spend on exact measurements of memory, and again on scanning folders.
_BUDGET_SECONDS = 0.005
_MIB = 2**20
# Memory is measured and reported again when it may have grown by this part.
_PRECISION = 1 / 64
# A measurement that no limit needs is only for the peak, and gets a longer pause.
_PEAK_PAUSE_FACTOR = 50
# A container that was not born in a cgroup is moved to one once it has run this long.
_ADOPTION_CPU_SECONDS = 0.05


class _Watched(TreeUsage):
    """A container's usage, with its limits and what the monitor has yet to do about it."""

    def __init__(self, tree: ProcessTree, limits: Limits, cgroup: cgroups.Cgroup | None) -> None:
        super().__init__(tree.pid, tree.tag, tree.inherited_memory)
        self.tree = tree
        self.limits = limits
        self.cgroup = cgroup
        self.is_born_in_cgroup = cgroup is not None  # Only then has all of its memory been charged there.
        self.is_doomed = False
        self.reported_mib = self.disk = 0
        self.measure_at = self.measure_peak_at = self.scan_at = self.scan_seconds = 0.0
        self.scan: DiskScan | None = None
        self.locked_folders: Collection[tuple[int, int]] = ()
        # What the last scan has found of files in memory that no process maps, and `memory` at that time.
        self._in_files = self._memory_at_scan = 0

    def note_scan(self, scan: DiskScan) -> None:
        mapped = sum(member.resident.most - member.resident.private for member in self.members.values())
        self._in_files = 0 if self.is_born_in_cgroup else max(0, scan.memory - mapped)
        self._memory_at_scan, self.locked_folders = self.memory, scan.locked
        self.disk = scan.disk
        self.peak_memory = max(self.peak_memory, self.used)

    @property
    def used(self) -> int:
        """Its memory and its files in memory. Those may be gone, so growth since their scan is not added."""
        return max(self.memory, min(self.memory, self._memory_at_scan) + self._in_files)


class LimitMonitor:
    """The launcher calls `sample` whenever `sample_at` has come.

    `report` gets each `MemoryUsed` and `UsageSoFar`. `end` gets each container that must be killed, once,
    with the reason.
    `on_activity` gets each container that has run since the last sample, with the pids of its processes.
    """

    def __init__(
        self,
        launcher_cgroups: cgroups.LauncherCgroups | None,
        report: Callable[[MemoryUsed | UsageSoFar], None],
        end: Callable[[ProcessTree, LimitExceeded], None],
        on_activity: Callable[[ProcessTree, Collection[int]], None],
    ) -> None:
        self.sample_at = math.inf
        self._cgroups = launcher_cgroups
        self._report = report
        self._end = end
        self._on_activity = on_activity
        self._sampler = Sampler()
        self._usage_reports = UsageReports(self.measured, report)
        has_weights = launcher_cgroups is not None and launcher_cgroups.has_cpu
        self._balancer = CpuBalancer(machine.usable_vcores()) if processes.LINUX and not has_weights else None
        self._balance_at = 0.0
        self._host_pid = 0
        # Most containers end before their first sample, and cost no more than an entry here.
        self._unsampled: dict[ProcessTree, tuple[Limits, cgroups.Cgroup | None]] = {}
        self._watched: dict[ProcessTree, _Watched] = {}
        self._to_scan: dict[_Watched, None] = {}  # Those that have run since their last scan began.
        self._scanning: dict[_Watched, None] = {}  # The next to get a step is first.

    def attach_host(self, pid: int) -> None:
        """Tell a new host what each container uses."""
        self._host_pid = pid
        for watched in self._watched.values():
            watched.reported_mib = 0
            self._report_memory(watched)
            self._usage_reports.note_change(watched.tree)

    def spawn(self, request: Spawn, start: Callable[[], ProcessTree], forked: int = 0) -> ProcessTree:
        """Call `start`, inside a new cgroup if the container needs one, and watch what it has started.

        `forked` is the pid of a fork server's child, if `start` only hands the container over to that.
        """
        limits, cgroup = request.limits, None
        inherited = memory.resident(forked).private if forked else 0
        # Entering a cgroup takes milliseconds, which a job that has no limit of its own is spared. A forked
        # one is not, since it would stay in its server's.
        needs_cgroup = request.memory_limit or limits.processes or limits.in_capped_queue or forked
        if self._cgroups is None or not needs_cgroup:
            tree = start()
        elif forked:
            cgroup = self._cgroups.make(request.container, limits.vcores)
            try:
                cgroup.adopt([forked])
                tree = start()
            except BaseException:
                self._cgroups.remove(cgroup)
                raise
            self._set_cgroup_limits(cgroup, tree, limits)
        else:
            cgroup, has_started = self._cgroups.enter_new(request.container, limits.vcores), False
            try:
                tree, has_started = start(), True
            finally:
                self._cgroups.leave(cgroup, is_empty=not has_started)
            self._set_cgroup_limits(cgroup, tree, limits)
        self._unsampled[tree] = limits, cgroup
        if self.sample_at == math.inf:
            self.sample_at = tree.started_at + SAMPLE_SECONDS
            self._sampler.start(tree.pid, tree.started_at)
        if forked:
            tree.inherited_memory = inherited
            self._sampler.take_over(self._watch(tree))
            self.sample_at = min(self.sample_at, tree.started_at + SAMPLE_SECONDS)
        return tree

    def _set_cgroup_limits(self, cgroup: cgroups.Cgroup, tree: ProcessTree, limits: Limits) -> None:
        with contextlib.suppress(OSError):  # Sampling holds the container to the same limits.
            if limit := tree.memory_limit or limits.node_memory:
                cgroup.limit_memory(limit)
            cgroup.set_vcores(limits.vcores)
            if limits.processes:
                cgroup.limit_tasks(limits.processes)

    def resize(self, tree: ProcessTree, memory_limit: int, vcores: int) -> None:
        watched, tree.memory_limit = self._watch(tree), memory_limit
        watched.limits = replace(watched.limits, memory_request=memory_limit, vcores=vcores)
        if watched.cgroup is not None:
            self._set_cgroup_limits(watched.cgroup, tree, watched.limits)

    def add_folder(self, tree: ProcessTree, folder: str) -> None:
        """Count one more folder towards a container's limit on disk."""
        if (watched := self._watch(tree)).limits.disk is not None:
            watched.limits = replace(watched.limits, folders=(*watched.limits.folders, folder))
            self._to_scan[watched] = None

    def limits_of(self, tree: ProcessTree) -> Limits:
        return self._watched[tree].limits if tree in self._watched else self._unsampled[tree][0]

    def measured(self, tree: ProcessTree) -> Measured:
        """Return what a container has used so far. After its end, call this before `finish`."""
        watched = self._watched.get(tree)
        return measure(tree, watched, watched.cgroup if watched else self._unsampled[tree][1])

    def owner_of_orphan(self, pid: int) -> ProcessTree | None:
        """Return the container of a process that the launcher has adopted, or None if that is not known."""
        for tree in list(self._unsampled):
            self._watch(tree)
        if not isinstance(watched := self._sampler.owner_of(pid), _Watched):
            return None
        self._usage_reports.note_change(watched.tree)
        return watched.tree

    def kill(self, tree: ProcessTree) -> None:
        """Kill all that is in the container's cgroup, if it has one."""
        if self._cgroups is not None and (cgroup := self._watch(tree).cgroup) is not None:
            with contextlib.suppress(OSError):
                cgroup.kill()

    def finish(self, tree: ProcessTree, has_left_no_file: bool) -> LimitExceeded | None:
        """Forget a container whose processes are gone. Return a limit that it passed at the very end."""
        limits, cgroup = self._unsampled.get(tree, (None, None))
        if limits is not None and (limits.disk is None or has_left_no_file) and cgroup is None:
            del self._unsampled[tree]
            return None
        watched = self._watch(tree)
        excess = None if watched.is_doomed else self._read_cgroup(watched) or self._scan_at_exit(watched)
        del self._watched[tree]
        self._sampler.remove(watched)
        self._usage_reports.forget(tree)
        self._to_scan.pop(watched, None)
        self._scanning.pop(watched, None)
        if watched.scan is not None:
            watched.scan.close()
        if self._balancer is not None:
            self._balancer.remove(watched)
        if self._cgroups is not None and watched.cgroup is not None:
            self._cgroups.remove(watched.cgroup)
        return excess

    def _watch(self, tree: ProcessTree) -> _Watched:
        if tree not in self._watched:
            self._watched[tree] = _Watched(tree, *self._unsampled.pop(tree))
            self._sampler.add(self._watched[tree])
        return self._watched[tree]

    def sample(self) -> None:
        now = time.monotonic()
        for tree in list(self._unsampled):
            self._watch(tree)
        usages = self._sampler.sample(now)
        changed = [watched for watched in usages if isinstance(watched, _Watched) and not watched.is_doomed]
        for watched in changed:
            self._on_activity(watched.tree, watched.members)
            self._check_processes(watched)
            self._usage_reports.note_change(watched.tree)
        self._scan_folders(now)
        self._check_memory(now)
        self._share_cores(changed, now)
        self._usage_reports.send_due(now)
        pause = SAMPLE_SECONDS if changed or self._scanning else QUIET_SAMPLE_SECONDS
        self.sample_at = time.monotonic() + pause if self._watched else math.inf

    def _doom(self, watched: _Watched, excess: LimitExceeded) -> None:
        if not watched.is_doomed:
            watched.is_doomed = True
            self._end(watched.tree, excess)

    def _check_processes(self, watched: _Watched) -> None:
        limits = watched.limits
        if limits.processes is not None and watched.tasks > limits.processes:
            self._sampler.read_again(watched)  # Some may have ended before others started.
        if excess := self._read_cgroup(watched):
            self._doom(watched, excess)
        elif limits.processes is not None and watched.tasks > limits.processes:
            container = watched.tree.container
            self._doom(watched, LimitExceeded(container, watched.tasks, limits.processes, "processes"))
        elif limits.disk is not None:
            self._to_scan[watched] = None

    def _read_cgroup(self, watched: _Watched) -> LimitExceeded | None:
        """Take the kernel's figures for a container born in a cgroup, and return any limit that it met."""
        cgroup, tree, limits = watched.cgroup, watched.tree, watched.limits
        if cgroup is None or not watched.is_born_in_cgroup:
            return None
        with contextlib.suppress(OSError):
            watched.set_memory(cgroup.memory())
            watched.cpu_seconds = cgroup.cpu_seconds()
            if cgroup.ran_out_of_memory():
                limit = tree.memory_limit or limits.node_memory
                used = cgroup.peak_memory() or limit
                return LimitExceeded(
                    tree.container, used, limit, "memory" if tree.memory_limit else "node", used
                )
            if limits.processes is not None and cgroup.ran_out_of_tasks(limits.processes):
                return LimitExceeded(tree.container, limits.processes + 1, limits.processes, "processes")
        return None

    # Memory.

    def _check_memory(self, now: float) -> None:
        nodes: dict[str, list[_Watched]] = defaultdict(list)
        for watched in self._watched.values():
            if not watched.is_doomed:
                nodes[watched.limits.node].append(watched)
        crowded = {
            name
            for name, on_node in nodes.items()
            if name
            and sum(max(each.possible_memory, each.used) for each in on_node) > on_node[0].limits.node_memory
        }
        self._measure_memory([each for on_node in nodes.values() for each in on_node], crowded, now)
        for name in crowded:
            self._end_spare_servers(nodes[name], nodes[name][0].limits.node_memory)
            self._relieve_node([watched for watched in nodes[name] if not watched.is_doomed])
        spare = (each.limits for each in self._watched.values() if each.tree.is_spare)
        for user, limit in {(each.user, each.queue_memory) for each in spare if each.queue_memory}:
            own = [each for each in self._watched.values() if each.limits.user == user]
            self._end_spare_servers([each for each in own if each.limits.queue_memory == limit], limit)

    def _end_spare_servers(self, group: list[_Watched], limit: int) -> None:
        """End fork servers that no call is using, the largest first, until the group fits in the limit."""
        total = sum(watched.used for watched in group if not watched.is_doomed)
        for watched in sorted(group, key=lambda each: -each.used):
            if total > limit and watched.tree.is_spare and not watched.is_doomed:
                total -= watched.used
                self._doom(watched, LimitExceeded(watched.tree.container, watched.used, limit))

    def _measure_memory(self, live: list[_Watched], crowded_nodes: Collection[str], now: float) -> None:
        """Measure those whose bounds are too far apart to decide on, and end those above their own limit."""
        doubtful = [each for each in live if each.possible_memory > each.memory and now >= each.measure_at]
        deadline = time.monotonic() + _BUDGET_SECONDS
        for watched in sorted(doubtful, key=lambda each: each.memory - each.possible_memory):
            is_counted = watched.limits.in_capped_queue or watched.limits.node in crowded_nodes
            is_vague = watched.possible_memory - watched.memory > max(_MIB, watched.memory * _PRECISION)
            if (is_counted and is_vague) or watched.possible_memory > (watched.tree.memory_limit or math.inf):
                self._measure(watched)
            elif now >= watched.measure_peak_at and _may_be_at_new_peak(watched):
                self._measure_peak(watched)
            else:
                continue
            self._usage_reports.note_change(watched.tree)
            if time.monotonic() > deadline:
                break
        for watched in live:
            if (limit := watched.tree.memory_limit) is not None and watched.used > limit:
                self._measure(watched)  # The kernel's quick counters are only approximate.
                if watched.used > limit:
                    self._doom(watched, LimitExceeded(watched.tree.container, watched.used, limit))
            self._report_memory(watched)

    def _measure(self, watched: _Watched) -> None:
        if not watched.is_born_in_cgroup:
            started = time.monotonic()
            members = [member.info for member in watched.members.values()]
            watched.set_memory(memory.measure(members, watched.memory, watched.inherited))
            watched.measure_at = started + (time.monotonic() - started) * _PAUSE_FACTOR

    def _measure_peak(self, watched: _Watched) -> None:
        """Measure processes that share pages since a fork, without putting off what a limit may need."""
        started, measure_at = time.monotonic(), watched.measure_at
        self._measure(watched)
        watched.measure_at = measure_at
        watched.measure_peak_at = started + (time.monotonic() - started) * _PEAK_PAUSE_FACTOR

    def _relieve_node(self, live: list[_Watched]) -> None:
        if not live:
            return
        limit, total = live[0].limits.node_memory, sum(watched.used for watched in live)
        usage = {watched: (watched.used, watched.limits.memory_request) for watched in live}
        for watched in choose_victims(usage, limit):
            self._doom(watched, LimitExceeded(watched.tree.container, watched.used, limit, "node", total))
            total -= watched.used

    def _report_memory(self, watched: _Watched) -> None:
        """Report every fall, so that nobody is ended over an old figure, but only a growth that matters."""
        mib, before = watched.used // _MIB, watched.reported_mib
        if not watched.is_doomed and not before <= mib <= before * (1 + _PRECISION):
            watched.reported_mib = mib
            self._report(MemoryUsed(watched.tree.container, mib))

    # Disk.

    def _scan_folders(self, now: float) -> None:
        """Give the scans a step each in turn, so that a small folder never waits for a large one."""
        for watched in [each for each in self._to_scan if each.scan is None and now >= each.scan_at]:
            del self._to_scan[watched]
            folders, limit = watched.limits.folders, watched.limits.disk or math.inf
            watched.scan = DiskScan(folders, watched.members, limit, watched.locked_folders)
            watched.scan_seconds, self._scanning[watched] = 0, None
        deadline = time.monotonic() + _BUDGET_SECONDS
        while self._scanning and (started := time.monotonic()) < deadline:
            watched = next(iter(self._scanning))
            del self._scanning[watched]
            assert watched.scan is not None
            is_complete = watched.scan.step()
            watched.scan_seconds += time.monotonic() - started
            if not is_complete:
                self._scanning[watched] = None
            elif excess := _disk_excess(watched, watched.scan) or _room_excess(watched, watched.scan):
                self._doom(watched, excess)
            else:
                watched.note_scan(watched.scan)
                watched.scan = None
                watched.scan_at = now + max(_DISK_SCAN_SECONDS, watched.scan_seconds * _PAUSE_FACTOR)
                if watched.locked_folders:
                    self._to_scan[watched] = None

    def _scan_at_exit(self, watched: _Watched) -> LimitExceeded | None:
        """Look at what a container leaves, so that a quick job gets the same answer as a slow one."""
        if watched.limits.disk is None:
            return None
        scan, deadline = DiskScan(watched.limits.folders, ()), time.thread_time() + _BUDGET_SECONDS
        while not scan.step() and time.thread_time() < deadline:
            pass
        scan.close()
        return _disk_excess(watched, scan)

    # CPU.

    def _share_cores(self, changed: list[_Watched], now: float) -> None:
        if self._balancer is not None:
            for watched in changed:
                self._balancer.note_activity(watched, watched.limits.vcores)
            if now >= self._balance_at:
                started = time.thread_time()
                self._balancer.balance(self._host_pid, now)
                self._balance_at = now + max(_BALANCE_SECONDS, (time.thread_time() - started) * _PAUSE_FACTOR)
            return
        for watched in changed:
            is_due = not watched.is_born_in_cgroup and watched.cpu_seconds >= _ADOPTION_CPU_SECONDS
            if is_due and self._cgroups is not None:
                with contextlib.suppress(OSError):
                    if watched.cgroup is None:
                        watched.cgroup = self._cgroups.make(watched.tree.container, watched.limits.vcores)
                        watched.cgroup.set_vcores(watched.limits.vcores)
                    watched.cgroup.adopt(watched.members)


def _may_be_at_new_peak(watched: _Watched) -> bool:
    return watched.possible_memory > watched.peak_memory + max(4 * _MIB, watched.peak_memory / 16)


def _disk_excess(watched: _Watched, scan: DiskScan) -> LimitExceeded | None:
    limit = watched.limits.disk
    is_over = limit is not None and scan.disk > limit
    return LimitExceeded(watched.tree.container, scan.disk, limit or 0, "disk") if is_over else None


def _room_excess(watched: _Watched, scan: DiskScan) -> LimitExceeded | None:
    """Stop a container that is filling the disk. One that is small or no longer grows is not to blame."""
    if scan.disk > max(_MIB, watched.disk):
        with contextlib.suppress(OSError):
            if scan.disk > (most := disk_space.measure(watched.limits.folders[0]).most_for_one_writer):
                return LimitExceeded(watched.tree.container, scan.disk, most, "room")
    return None
