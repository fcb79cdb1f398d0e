"""Finds and signals the processes that belong to each container."""

import contextlib
import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable

from aioyarn.actors.node.launcher import processes, tags
from aioyarn.actors.node.launcher.pids import PidCounter, UnlistedChildren, is_our_child
from aioyarn.actors.node.launcher.processes import ProcessInfo, send_signal
from aioyarn.actors.node.launcher.spawning import ProcessTree
from aioyarn.protocols.messages.launcher import Limitation

# Within this time and this many pids, the pid counter cannot have gone all the way round.
_YOUNG_SECONDS = 0.5
_FEW_PIDS = 200

# The name of each thing that a machine may lack, and what is lost without it.
_LIMITATION_EFFECTS = {
    "subreaper": "The end of each job costs a scan of all processes, and the scan may miss a daemon",
    "tags": "A daemon may outlive its job",
    "proc": "Limits are not enforced, and a daemon runs on if the launcher is killed",
    "hidepid": "A daemon that refuses inspection, such as ssh-agent, does not count towards its job's "
    "memory, and runs on if the launcher is killed",
}

Members = dict[ProcessTree, list[ProcessInfo]]
_ProcessKey = tuple[int, float]  # A process's pid and start time.


class TreeTracker:
    """Works out which processes belong to which container. `limitations` lists what hinders that here."""

    def __init__(self) -> None:
        # Orphans without a known tag, each with the containers that it might belong to.
        self._orphans: dict[_ProcessKey, set[ProcessTree]] = {}
        # Each process's owner at the last scan. It is kept only if the launcher cannot adopt orphans.
        self._last_owners: dict[_ProcessKey, ProcessTree] = {}
        self._counter = PidCounter()
        causes = {}
        try:
            processes.become_subreaper()
        except OSError as error:
            causes["subreaper"] = f"The launcher cannot adopt orphans: {error}"
        if tags.tag_limit() is None:
            causes["tags"] = "Neither RLIMIT_LOCKS nor RLIMIT_RSS can be set freely, to tag a job's processes"
        if processes.LINUX and not processes.HAS_PROC:
            causes["proc"] = "/proc is not mounted, or is that of another pid namespace"
        elif processes.are_hidden():
            causes["hidepid"] = "/proc is mounted with hidepid"
        self.limitations = [
            Limitation(name, cause, _LIMITATION_EFFECTS[name]) for name, cause in causes.items()
        ]
        self.is_subreaper = "subreaper" not in causes
        self.finds_every_process = not causes.keys() - {"hidepid"}
        self._unlisted = UnlistedChildren(self._counter) if causes.keys() & {"proc", "hidepid"} else None

    def note_new_processes(self) -> None:
        """Look for processes that /proc hides, if it hides any. Call this several times a second."""
        if self._unlisted is not None:
            self._unlisted.sweep()

    def may_have_survivors(self, tree: ProcessTree, first_pids: Collection[int], now: float) -> bool:
        """Return False if a tree whose first process has exited has certainly left no other process.

        This quick test spares most containers a scan of /proc. A survivor has become the launcher's child by
        now, or descends from such a child, and that child's pid was handed out after the tree's first.
        """
        if not self.is_subreaper or self._orphans:
            return True
        newest = self._counter.newest() if now - tree.started_at < _YOUNG_SECONDS else None
        candidates: Iterable[int]
        if newest is not None and 0 <= newest - tree.pid < _FEW_PIDS:
            candidates = range(tree.pid + 1, newest + 1)
        else:
            candidates = processes.all_pids() if self._unlisted is None else self._unlisted.find()
        return any(pid not in first_pids and is_our_child(pid) for pid in candidates)

    def kill_newest(self, tree: ProcessTree) -> None:
        """Kill the tree's newest processes by pid: one that keeps forking and exiting outruns a scan."""
        newest = self._counter.newest() or 0
        for pid in range(newest, max(0, newest - _FEW_PIDS), -1):
            if tags.tag_of(pid) == tree.tag:
                send_signal(pid, signal.SIGKILL)

    def find_members(self, trees: Collection[ProcessTree]) -> Members:
        """Scan all processes, and return those of each tree.

        A process belongs to the tree whose tag or session it has, or else to the tree of its parent.
        """
        launcher, table = os.getpid(), self._all_processes()
        by_tag = {tree.tag: tree for tree in trees}
        # Once a container's first process has exited, a process with the same pid is an unrelated one.
        by_session = {tree.pid: tree for tree in trees if tree.exit_code is None or tree.pid not in table}
        owners: dict[int, ProcessTree] = {}
        members: Members = defaultdict(list)
        known, self._orphans = self._orphans, {}
        last_owners, self._last_owners = self._last_owners, {}
        for process in processes.parents_first(table):
            key = process.pid, process.started
            owner = (
                by_tag.get(tags.tag_of(process.pid))
                or by_session.get(process.session)
                or owners.get(process.parent)
                or last_owners.get(key)
            )
            if owner is None and process.parent == launcher:
                owner = self._owner_of_orphan(key, known.get(key) or set(trees), trees)
            elif owner is not None and not self.is_subreaper:
                # Remember the process's container. SIGTERM may end its parent, which may be its only link to
                # the container.
                self._last_owners[key] = owner
            # A zombie counts only if the launcher will reap it. Otherwise that is up to init, and the init
            # of a Docker container may never do so.
            if owner is not None and (process.is_alive or self.is_subreaper):
                owners[process.pid] = owner
                members[owner].append(process)
        return members

    def _all_processes(self) -> dict[int, ProcessInfo]:
        table = processes.read_all()
        for pid in () if self._unlisted is None else self._unlisted.find():
            if pid not in table:
                table[pid] = ProcessInfo(pid, os.getpid(), os.getsid(pid), started=0, is_alive=True)
        return table

    def _owner_of_orphan(
        self, orphan: _ProcessKey, candidates: set[ProcessTree], trees: Collection[ProcessTree]
    ) -> ProcessTree | None:
        """Return the tree that an orphan with no tag should end with, or None while that is undecided.

        It could belong to any tree that was alive when it was first seen, so it ends with the last of those.
        """
        candidates = self._orphans[orphan] = candidates.intersection(trees) or set(trees)
        if any(tree.exit_code is None and not tree.terminated for tree in candidates):
            return None
        return max(candidates, key=lambda tree: tree.started_at, default=None)


def signal_tree(tree: ProcessTree, members: list[ProcessInfo], number: int) -> None:
    """Send a signal once to each member.

    The first process's group is signalled in one call, which also reaches a process forked meanwhile.
    """
    groups = {}
    for process in members:
        with contextlib.suppress(OSError):
            groups[process.pid] = os.getpgid(process.pid)
    if tree.exit_code is None or tree.pid in groups.values():  # Otherwise the pid may have been reused.
        send_signal(-tree.pid, number)
    for pid, group in groups.items():
        if group != tree.pid:
            send_signal(pid, number)
