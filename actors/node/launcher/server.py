"""The launcher's main loop. It has one thread and one `select`, because it must stay small and start fast.

The launcher talks to its host over the socket that is its stdin. When that socket closes, or the host dies,
the launcher ends every container, deletes the cluster's folder and exits. With a state directory it keeps the
folder, and lets the containers run on for the next host until their lease lapses. If the launcher
itself dies or is frozen, the kernel ends them: see `kill_switches.py` and `watchdog.py`.

A host finds launchers by this module's path in their command line, so the path must not change.
"""

import contextlib
import math
import os
import selectors
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from aioyarn.actors.node.launcher import process_setup, processes
from aioyarn.actors.node.launcher.accounting import Reaper
from aioyarn.actors.node.launcher.endings import Endings
from aioyarn.actors.node.launcher.host_link import HostLink
from aioyarn.actors.node.launcher.inputs import InputPipes
from aioyarn.actors.node.launcher.kill_switches import KillSwitches
from aioyarn.actors.node.launcher.limits.cgroups import open_cgroups
from aioyarn.actors.node.launcher.limits.monitor import LimitMonitor
from aioyarn.actors.node.launcher.outputs import OutputPipes
from aioyarn.actors.node.launcher.own_folders import remove_if_empty
from aioyarn.actors.node.launcher.queued_spawns import QueuedSpawns
from aioyarn.actors.node.launcher.recovery_state import LAPSED, RecoveryState
from aioyarn.actors.node.launcher.spawning import ProcessTree, Spawner, SpawnError, Starter
from aioyarn.actors.node.launcher.state_folder import FINISH_SIGNAL, StateFolder
from aioyarn.actors.node.launcher.trees import TreeTracker, signal_tree
from aioyarn.actors.node.launcher.watchdog import Watchdog
from aioyarn.protocols import codec
from aioyarn.protocols.messages import launcher as messages
from aioyarn.protocols.output import Output
from aioyarn.protocols.wire import Message

if TYPE_CHECKING:
    from aioyarn.actors.node.launcher.functions.starter import FunctionStarter

# A new process runs this long before its pipes are watched and its start is announced. Most short commands
# are over by then, so their start and end wake the host once, not twice.
_ANNOUNCE_DELAY_SECONDS = 0.003
# A launcher that may outlive its host imports the rest of its code this long after its start, so that the
# first jobs need not wait for that.
_IMPORT_DELAY_SECONDS = 0.5
_FULL_DISK_RETRY_SECONDS = 1
_MAX_SIGNALS_PER_READ = 256
_MAX_ERROR_CHARACTERS = 4096
_NEVER = math.inf
_NO_VALUE = Output()


class Launcher:
    """The state of the launcher process: its link to the host, and a process tree for each container."""

    def __init__(
        self, host: socket.socket, host_pid: int, family: int, folder: str, is_durable: bool, cgroup: str
    ) -> None:
        self._selector = selectors.DefaultSelector()
        self._on_readable(process_setup.catch_signals(), self._handle_signals)
        self._spawner = Spawner(family, folder, is_durable)
        self._spawner.check()
        self._tracker = TreeTracker()
        process_setup.make_folders(folder)
        self._recovery = RecoveryState()
        self._state_folder = StateFolder(folder, family, self._recovery) if is_durable else None
        self._cgroups = open_cgroups(cgroup, family)
        self._switches, self._watchdog = KillSwitches(), Watchdog()
        self._limits = LimitMonitor(self._cgroups, self._send, self._kill_for_limit, self._switches.cover)
        self._trees: dict[str, ProcessTree] = {}  # By container.
        self._trees_by_pid: dict[int, ProcessTree] = {}  # Only while their first process has not been reaped.
        self._reaper = Reaper(lambda pid: self._trees_by_pid.get(pid) or self._limits.owner_of_orphan(pid))
        self._unannounced: dict[ProcessTree, None] = {}  # Oldest first.
        self._endings = Endings(
            self._tracker, self._trees.values(), self._trees_by_pid, self._limits.kill, self._report_exit
        )
        self._outputs = OutputPipes(self._selector, self._send)
        self._inputs = InputPipes(self._selector, self._send)
        self._queued = QueuedSpawns(self._send)
        self._functions: FunctionStarter | None = None  # It is made for the first function.
        # Containers that a dead host left without a checkpoint. The next host is told nothing of them.
        self._abandoned: set[str] = set()
        self._poll_at = 0.0
        self._import_at = time.monotonic() + _IMPORT_DELAY_SECONDS if is_durable else _NEVER
        self._deadline_at = _NEVER  # No tree's timeout or lifetime runs out before this.
        self._lapsed_at: float | None = None  # Set from when the lease is found lapsed until it is renewed.
        if self._state_folder is not None:
            self._on_readable(self._state_folder.listener.fileno(), self._accept_host)
        self._attach_host(host, host_pid, is_inherited=False)

    def _on_readable(self, descriptor: int, action: Callable[[int], None]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, action)

    def serve(self) -> None:
        """Run until the host is gone and no container is left."""
        while self._trees or not self._host.is_gone or not self._prepare_to_exit():
            self._host.flush(only_if_due=self._queued.has_long_queues)
            if self._host.has_unread:
                self._handle_messages()
            if self._queued.startable:
                self._spawn(self._queued.take())
            for key, _ in self._selector.select(self._seconds_to_wait()):
                key.data(key.fd)
            now = time.monotonic()
            if now >= self._poll_at:
                self._poll_at = now + processes.POLL_SECONDS
                self._host.check_alive()
                self._tracker.note_new_processes()
                self._spawner.tidy(now)
                self._outputs.retry_stalled()
                if self._functions is not None:
                    self._functions.tidy(now)
                if now >= self._import_at:
                    self._import_at = _NEVER
                    process_setup.import_everything()
            if now >= self._deadline_at:
                self._enforce_deadlines(now)
            self._enforce_lease(now)
            if now >= self._limits.sample_at:
                self._limits.sample()
            if now >= self._inputs.due_at:
                self._inputs.check_reads(now)
            if now >= self._endings.due_at:
                self._endings.advance()
            if now >= self._queued.due_at:
                self._queued.withdraw_overdue(now)
            while self._unannounced and now >= self._announce_at():
                tree = next(iter(self._unannounced))
                self._announce(tree)
                self._outputs.watch(tree)
        self._spawner.own_folders.close()
        if self._functions is not None:
            self._functions.close()
        if self._cgroups is not None:
            self._cgroups.close()

    def _prepare_to_exit(self) -> bool:
        """Save containers' exits for the next launcher, and return whether this one may exit.

        If the disk is full, the exits are known only here, so it stays unless it was told to finish.
        """
        self._watchdog.set(_NEVER)
        folder = self._state_folder
        return folder is None or folder.save_exits(self._recovery) or self._must_finish

    def _announce_at(self) -> float:
        return next(iter(self._unannounced)).started_at + _ANNOUNCE_DELAY_SECONDS

    def _seconds_to_wait(self) -> float:
        if self._host.has_unread or self._queued.startable:
            return 0
        if self._host.is_gone and not self._trees:
            return _FULL_DISK_RETRY_SECONDS
        due = min(
            self._poll_at,
            self._host.flush_at if self._queued.has_long_queues or not self._host.has_unsent else 0,
            self._endings.due_at,
            self._inputs.due_at,
            self._queued.due_at,
            self._deadline_at,
            self._limits.sample_at,
            self._announce_at() if self._unannounced else _NEVER,
            self._recovery.lease_until if self._lapsed_at is None else _NEVER,
        )
        return due - time.monotonic()

    # The host.

    def _attach_host(self, link: socket.socket, pid: int, is_inherited: bool) -> None:
        self._host = HostLink(self._selector, link, pid, self._lose_host)
        self._must_finish = False
        for container in self._recovery.recoverable(self._trees):
            self._host.send(container)
        subtree = "" if self._cgroups is None else self._cgroups.subtree
        self._host.send(
            messages.LauncherReady(
                self._tracker.limitations, subtree, is_inherited, self._recovery.reconciled
            )
        )
        self._limits.attach_host(pid)
        for tree in self._trees.values():
            self._outputs.report_losses(tree)

    def _accept_host(self, _: int) -> None:
        """Switch to a new host. It holds the state directory's lock, so any earlier host is dead."""
        assert self._state_folder is not None
        with contextlib.suppress(OSError):
            link, pid = self._state_folder.accept()
            self._lose_host()
            self._attach_host(link, pid, is_inherited=True)

    def _lose_host(self) -> None:
        if self._host.is_gone:
            return
        self._host.close()
        self._recovery.lose_host(time.monotonic())
        self._queued.withdraw_overdue(_NEVER)
        if self._functions is not None:
            self._functions.lose_host()
        for tree in self._trees.values():
            if tree.container not in self._recovery and not tree.is_fork_server:
                self._abandoned.add(tree.container)
                self._cut_grace(tree)
                self._terminate(tree)

    def _send(self, message: messages.ProcessMessage) -> None:
        may_wait = message.container in self._queued
        if type(message) is messages.Exited:
            self._queued.forget(message.container)
        for each in (message,) if self._functions is None else self._functions.for_host(message):
            self._recovery.record_event(each)
            if each.container not in self._abandoned:
                self._host.send(each, may_wait)

    def _handle_signals(self, descriptor: int) -> None:
        numbers = os.read(descriptor, _MAX_SIGNALS_PER_READ)
        if signal.SIGTERM in numbers:
            # systemd and Slurm send it to all processes at once. A job that exits on it has not finished, so
            # this comes before any exit is reaped.
            self._terminate_each("its machine or service is shutting down")
        if FINISH_SIGNAL in numbers:
            self._must_finish = True
            self._terminate_all("its node manager has stopped")
            self._lose_host()
        self._reap()

    def _handle_messages(self) -> None:
        """Handle the host's messages, up to and including the next `Spawn`.

        A spawn blocks until its `exec`. Returning after each lets exits go out between two spawns, so that
        the host and the launcher work at the same time.
        """
        while (message := self._host.take()) is not None:
            if isinstance(message, messages.Spawn):
                if self._queued.holds_back(message, time.monotonic()):
                    continue
                if message.function is None:
                    self._spawn(message)
                else:
                    self._function_starter().start(message)
                return
            if isinstance(message, messages.RECOVERY_COMMANDS):
                self._recovery.apply(message)
                continue
            if isinstance(message, messages.Detach):
                self._lose_host()
                return
            assert isinstance(message, messages.ProcessMessage)
            # If the tree has ended, its `Exited` is on the way and answers this message too.
            if tree := self._trees.get(message.container):
                self._handle_for_tree(tree, message)
                continue
            self._queued.handle(message)
            if self._functions is not None:
                self._functions.hold(message)

    def _handle_for_tree(self, tree: ProcessTree, message: Message) -> None:
        match message:
            case messages.Terminate(skip_grace=skip_grace):
                self._reap()  # So that a process that has ended by itself is not reported as killed.
                if skip_grace:
                    tree.kill_at = 0
                elif message.cut_grace:
                    self._cut_grace(tree)
                self._terminate(tree)
            case messages.Suspend(suspended=suspended) if tree not in self._endings:
                members = self._tracker.find_members(set(self._trees.values()))[tree]
                signal_tree(tree, members, signal.SIGSTOP if suspended else signal.SIGCONT)
                self._send(messages.Suspended(tree.container, suspended))
            case messages.SetExpiry():
                tree.expires_at, self._deadline_at = message.at, min(self._deadline_at, message.at)
            case messages.Resize():
                self._limits.resize(tree, message.memory_limit, message.vcores)
            case messages.SetPeers() if tree.broker is not None:
                tree.broker.connector.peers = message.peers
            case messages.WriteInput():
                self._inputs.write(tree, message.piece)
            case messages.WatchOutput():
                self._outputs.follow(tree, message)

    # Starting a container.

    def _function_starter(self) -> "FunctionStarter":
        if self._functions is None:
            from aioyarn.actors.node.launcher.functions.fork_server import LauncherParts
            from aioyarn.actors.node.launcher.functions.starter import FunctionStarter

            parts = LauncherParts(
                self._selector,
                self._spawner,
                self._limits,
                self._inputs,
                self._spawn,
                self._handle_for_tree,
                self._send,
                self._kill,
            )
            self._functions = FunctionStarter(parts, self._tracker.finds_every_process)
        return self._functions

    def _spawn(
        self, request: messages.Spawn, starter: Starter | None = None, forked: int = 0
    ) -> ProcessTree | None:
        """Start a container, or report why not. The arguments are those of the spawner and the monitor."""
        now = time.monotonic()
        if self._recovery.has_lapsed(now):
            self._send(messages.Exited(request.container, None, terminated=True, error=LAPSED))
            return None
        self._lapsed_at = None
        try:
            start = partial(self._switches.spawn, partial(self._spawner.spawn, request, now, starter))
            tree = self._limits.spawn(request, start, forked)
        except Exception as error:  # No error in one spawn may take the other containers down.
            errno = error.exec_errno if isinstance(error, SpawnError) else None
            self._send(messages.Exited(request.container, None, error=_describe(error), exec_errno=errno))
            return None
        self._recovery.record_event(request)
        self._trees[tree.container] = self._trees_by_pid[tree.pid] = tree
        self._unannounced[tree] = None
        if tree.stdin is not None:
            self._inputs.add(tree, tree.stdin)
        tree.times_out_at, tree.expires_at = time.monotonic() + request.timeout, request.expires_at
        self._deadline_at = min(self._deadline_at, tree.times_out_at, tree.expires_at)
        self._watchdog.set(self._recovery.watchdog_deadline(now))
        if tree.broker is not None:
            self._on_readable(tree.broker.listener, partial(self._answer_call, tree))
        return tree

    def _answer_call(self, tree: ProcessTree, _: int) -> None:
        if tree.broker is not None and not tree.broker.answer_next():
            self._close_broker(tree)

    def _close_broker(self, tree: ProcessTree) -> None:
        broker, tree.broker = tree.broker, None
        if broker is not None:
            self._selector.unregister(broker.listener)
            broker.close()

    def _announce(self, tree: ProcessTree) -> None:
        del self._unannounced[tree]
        self._send(messages.Spawned(tree.container))

    # Ending a container.

    def _enforce_lease(self, now: float) -> None:
        """End every tree once the lease has lapsed, and have the watchdog ready to do it in our place."""
        if not self._recovery.has_lapsed(now):
            self._lapsed_at = None
        elif self._lapsed_at is None:
            self._lapsed_at = now
            self._terminate_all(LAPSED)
        if self._endings.all_are_killed:
            self._watchdog.set(_NEVER)
        else:
            self._watchdog.set(self._recovery.watchdog_deadline(self._lapsed_at or now))

    def _enforce_deadlines(self, now: float) -> None:
        self._reap()  # A process that has exited in time keeps its own result.
        self._deadline_at = _NEVER
        for tree in [tree for tree in self._trees.values() if tree not in self._endings]:
            if tree.times_out_at <= now:
                self._inputs.prolong_if_replying(tree)
            if (deadline := min(tree.times_out_at, tree.expires_at)) > now:
                self._deadline_at = min(self._deadline_at, deadline)
                continue
            is_timeout = deadline == tree.times_out_at
            self._send(messages.LimitExceeded(tree.container, 0, 0, "timeout" if is_timeout else "lifetime"))
            self._terminate(tree)

    def _terminate(self, tree: ProcessTree) -> None:
        tree.terminated = tree.terminated or tree.exit_code is None
        self._endings.end(tree)

    def _terminate_each(self, reason: str) -> None:
        self._queued.withdraw_overdue(_NEVER)
        if self._functions is not None:
            self._functions.abort_waiting(reason)
        for tree in self._trees.values():
            if tree not in self._endings:
                tree.termination_reason = reason
                self._terminate(tree)

    def _terminate_all(self, reason: str) -> None:
        """End every tree within its node's grace, because its work may be started elsewhere after that."""
        self._reap()
        self._terminate_each(reason)
        for tree in self._trees.values():
            self._cut_grace(tree)

    def _cut_grace(self, tree: ProcessTree) -> None:
        """Give a tree no more than its node's grace from now, whatever its job has asked for."""
        grace = min(tree.kill_grace, self._limits.limits_of(tree).node_kill_grace, self._recovery.kill_grace)
        tree.kill_grace = grace
        if tree.kill_at is not None:
            tree.kill_at = min(tree.kill_at, time.monotonic() + grace)
            self._endings.end(tree)

    def _reap(self) -> None:
        """Collect every child that has exited. When a tree's first process exits, the rest must end too."""
        has_reaped_orphan = False
        for pid, status in self._reaper.reap():
            if os.WIFSTOPPED(status):
                processes.stop_tracing(pid, os.WSTOPSIG(status))
            elif tree := self._trees_by_pid.pop(pid, None):
                tree.exit_code = os.waitstatus_to_exitcode(status)
                self._endings.end(tree)
            else:
                has_reaped_orphan = True
        if has_reaped_orphan:
            self._endings.orphan_exited()

    def _report_exit(self, tree: ProcessTree) -> None:
        self._close_broker(tree)
        replies = self._inputs.finish(tree)
        self._outputs.finish(tree)
        value = _NO_VALUE if self._functions is None else self._functions.finish(tree, replies)
        if tree in self._unannounced:
            self._announce(tree)
        is_cleared = bool(tree.folder_to_clear) and remove_if_empty(tree.folder_to_clear)
        measured = self._limits.measured(tree)
        if (excess := self._limits.finish(tree, is_cleared)) and not tree.terminated:
            tree.terminated = True
            self._send(excess)
        self._switches.remove(tree)
        container = tree.container
        del self._trees[container]
        tail = tree.stderr.tail if tree.exit_code else b""
        outputs = tree.stdout.summary(), tree.stderr.summary()
        ending = tree.exit_code, tree.terminated, tree.termination_reason
        seconds = time.monotonic() - tree.started_at
        self._send(
            messages.Exited(container, *ending, *outputs, tail, None, time.time(), measured, value, seconds)
        )
        self._abandoned.discard(container)
        if self._functions is not None:
            self._functions.forget(tree)

    def _kill_for_limit(self, tree: ProcessTree, excess: messages.LimitExceeded) -> None:
        if not tree.terminated:  # A tree that the launcher is already ending keeps its first reason.
            self._send(excess)
        self._kill(tree)  # It gets no grace, because it could fill the machine meanwhile.

    def _kill(self, tree: ProcessTree) -> None:
        tree.terminated, tree.kill_at = True, 0
        self._terminate(tree)


def _describe(error: Exception) -> str:
    kind = "" if isinstance(error, OSError | ValueError) else f"{type(error).__name__}: "
    return f"{kind}{error}"[:_MAX_ERROR_CHARACTERS]


def main(host_pid: str, family: str, folder: str, kind: str, cgroup: str) -> None:
    """Run the launcher. `family` is explained in `tags.py`, and `cgroup` in `limits/cgroups.py`.

    `kind` is "durable" or "temporary".
    """
    # Fill any closed standard stream with /dev/null, so that none of our pipes gets its number.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    host = socket.socket(fileno=os.dup(0))
    os.dup2(null, 0)
    try:
        launcher = Launcher(host, int(host_pid), int(family), folder, kind == "durable", cgroup)
    except Exception as error:
        with contextlib.suppress(OSError):
            host.sendall(codec.encode_message(messages.LauncherFailed(_describe(error))))
        return
    launcher.serve()
    if kind != "durable":
        from aioyarn.actors.node.folders import remove_tree

        remove_tree(folder)
    os._exit(0)
