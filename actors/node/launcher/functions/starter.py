"""Starts each function's container: from a fork server if one is to be had, or else in a new interpreter.

A new interpreter always works, and reports its own errors as the job's. So whatever goes wrong with a server,
the calls that wait for it simply get one.
"""

import selectors
import socket
import threading
import time
from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from aioyarn.actors.node.folders import remove_tree
from aioyarn.actors.node.launcher.functions.fork_server import ForkServerHandle, LauncherParts, server_key
from aioyarn.actors.node.launcher.functions.handover import Handover
from aioyarn.actors.node.launcher.spawning import ProcessTree
from aioyarn.protocols.messages.launcher import Exited, MemoryUsed, ProcessMessage, Spawn, Terminate
from aioyarn.protocols.output import Output

if TYPE_CHECKING:
    from aioyarn.actors.node.launcher.confinement.broker import Broker

MAX_FORK_SERVERS = 32
MAX_FORK_SERVERS_OF_USER = 8
FORK_SERVER_IDLE_SECONDS = 60
# An idle server holds no container. So a tenant's, which could run anything, is stopped until its next call.
FORK_SERVER_PAUSE_SECONDS = 5
# The longest that a call waits for a server's imports. It waits no longer than its timeout either.
MAX_FORK_WAIT_SECONDS = 300
_LEAST_WAIT_SECONDS = 1
_FORK_SECONDS = 0.1  # A call that has waited longer was waiting for imports.


class _Waiting(Struct, eq=False):
    """A call whose process has been asked for. `held` has the host's messages for it meanwhile."""

    request: Spawn
    server: ForkServerHandle
    link: socket.socket
    since: float
    until: float
    held: list[ProcessMessage] = []


class FunctionStarter:
    """`can_fork` says that the launcher can adopt a server's children, and tell them from one another."""

    def __init__(self, parts: LauncherParts, can_fork: bool) -> None:
        self._parts = parts
        self._can_fork = can_fork
        self._servers: dict[str, ForkServerHandle] = {}  # By name, until a server and its children have gone.
        self._current: dict[Hashable, ForkServerHandle] = {}  # By key, those that take calls.
        self._failed_at: dict[Hashable, float] = {}  # These keys get no server for a while.
        self._waiting: dict[str, _Waiting] = {}
        self._handovers: dict[ProcessTree, Handover] = {}
        self._parents: dict[str, ForkServerHandle] = {}  # By container.
        self._memory_mib: dict[str, int] = {}  # What each forked container uses by itself.
        self._removals: list[threading.Thread] = []

    # Starting.

    def start(self, request: Spawn) -> None:
        assert request.function is not None
        try:
            server = self._server_for(request) if self._can_fork and request.function.may_fork else None
            link = None if server is None else server.ask(request)
        except (OSError, ValueError):  # Such as a sandbox's path that cannot be made.
            server = link = None
        if server is None or link is None:
            self._start_interpreter(request)
            return
        patience = min(MAX_FORK_WAIT_SECONDS, max(_LEAST_WAIT_SECONDS, request.timeout))
        now = time.monotonic()
        waiting = _Waiting(request, server, link, now, min(now + patience, request.expires_at))
        self._waiting[request.container] = waiting
        self._parts.selector.register(link, selectors.EVENT_READ, partial(self._child_reported, waiting))

    def _server_for(self, request: Spawn) -> ForkServerHandle | None:
        key = server_key(request)
        if (server := self._current.get(key)) is not None:
            if server.can_serve(request):
                return server
            self._retire(server)
        if key in self._failed_at or not self._make_room(request.limits.user):
            return None
        server = ForkServerHandle(self._parts, request)
        self._servers[server.name] = self._current[key] = server
        if not server.start(request):
            self._server_gone(server)
            return None
        return server

    def _make_room(self, user: str) -> bool:
        """If there are too many servers, retire the one that is idle longest. Return whether one fits."""
        everyone = list(self._current.values())
        own = [each for each in everyone if each.user == user]
        if len(own) < MAX_FORK_SERVERS_OF_USER and len(everyone) < MAX_FORK_SERVERS:
            return True
        idle = filter(self._is_idle, own if len(own) >= MAX_FORK_SERVERS_OF_USER else everyone)
        if (oldest := min(idle, key=lambda each: each.used_at, default=None)) is not None:
            self._retire(oldest)
        return oldest is not None

    def _child_reported(self, waiting: _Waiting, _: int) -> None:
        if self._waiting.get(waiting.request.container) is not waiting:
            return  # It was given up earlier in the same turn of the loop.
        request, server = waiting.request, waiting.server
        assert request.function is not None
        if not (pid := server.child_on(waiting.link)):
            self._give_up(waiting)
            return
        self._stop_waiting(waiting)
        handover = Handover(self._parts.spawner, request.function)
        with waiting.link:
            tree = server.adopt(request, handover, waiting.link, pid)
        if tree is not None:
            self._parents[tree.container] = server
        self._started(request, handover, tree, waiting.held)

    def _stop_waiting(self, waiting: _Waiting) -> None:
        del self._waiting[waiting.request.container]
        self._parts.selector.unregister(waiting.link)

    def _give_up(self, waiting: _Waiting) -> None:
        self._stop_waiting(waiting)
        waiting.link.close()
        self._start_interpreter(waiting.request, waiting.held)

    def _start_interpreter(self, request: Spawn, held: Sequence[ProcessMessage] = ()) -> None:
        assert request.function is not None
        handover = Handover(self._parts.spawner, request.function)

        def execute(request: Spawn, tag: int, stdio: list[int]) -> tuple[int, "Broker | None"]:
            ours, stdin = socket.socketpair()
            with ours, stdin:
                handover.send(ours, request, {}, stdio)
                return self._parts.spawner.execute(request, tag, stdio, stdin.fileno())

        self._started(request, handover, self._parts.spawn(request, execute, 0), held)

    def _started(
        self, request: Spawn, handover: Handover, tree: ProcessTree | None, held: Sequence[ProcessMessage]
    ) -> None:
        if tree is None:
            handover.abandon()
            return
        self._handovers[tree] = handover
        if handover.replies is not None:
            self._parts.inputs.add_replies(tree, handover.replies, request.timeout)
        for message in held:
            self._parts.handle(tree, message)

    # Calls that wait.

    def hold(self, message: ProcessMessage) -> None:
        """Take the host's message about a container that has no process. It may be waiting for one."""
        if (waiting := self._waiting.get(message.container)) is None:
            return
        if isinstance(message, Terminate):
            self._abort(waiting, "")
        else:
            waiting.held.append(message)

    def abort_waiting(self, reason: str) -> None:
        for waiting in list(self._waiting.values()):
            self._abort(waiting, reason)

    def _abort(self, waiting: _Waiting, reason: str) -> None:
        self._stop_waiting(waiting)
        waiting.link.close()
        self._parts.send(Exited(waiting.request.container, None, terminated=True, error=reason))
        if time.monotonic() > waiting.since + _FORK_SECONDS:
            self._stop_imports(waiting.server)

    def _stop_imports(self, server: ForkServerHandle) -> None:
        """End a server that runs a job's own code for a call that no longer waits. That code may hang."""
        if server.loads_own_code and all(each.server is not server for each in self._waiting.values()):
            self._retire(server)

    def lose_host(self) -> None:
        """Start every call, so that the next host finds it. It may have other code, so no server stays."""
        for waiting in list(self._waiting.values()):
            self._give_up(waiting)
        for server in list(self._current.values()):
            self._retire(server)

    # Memory.

    def for_host(self, message: ProcessMessage) -> Sequence[ProcessMessage]:
        """Return what the host is to hear of a report on a process tree.

        The scheduler knows only containers. So under a queue's `max_memory`, a server's memory is reported
        with that of its oldest child. The monitor ends a server with no child when its memory is needed.
        """
        if (server := self._servers.get(message.container)) is not None:
            if not isinstance(message, MemoryUsed):
                return ()
            server.memory_mib = message.mib
            return self._memory_of_oldest(server)
        if isinstance(message, MemoryUsed) and (server := self._parents.get(message.container)) is not None:
            self._memory_mib[message.container] = message.mib
            if server.is_capped and next(iter(server.children)).container == message.container:
                return [replace(message, mib=message.mib + server.memory_mib)]
        return [message]

    def _memory_of_oldest(self, server: ForkServerHandle) -> list[MemoryUsed]:
        if not server.is_capped or (oldest := next(iter(server.children), None)) is None:
            return []
        return [MemoryUsed(oldest.container, self._memory_mib.get(oldest.container, 0) + server.memory_mib)]

    # Endings.

    def finish(self, tree: ProcessTree, replies: bytes) -> Output:
        """Return the value of a tree whose processes are gone, once its folders are in their usual place."""
        if (server := self._parents.pop(tree.container, None)) is not None:
            self._memory_mib.pop(tree.container, None)
            server.release(tree)
            if (oldest := next(iter(server.children), None)) is not None and server.is_capped:
                self._parts.send(MemoryUsed(oldest.container, self._memory_mib.get(oldest.container, 0)))
            self._close_if_gone(server)
        handover = self._handovers.pop(tree, None)
        return Output() if handover is None else handover.take_value(replies)

    def forget(self, tree: ProcessTree) -> None:
        """Note that the launcher has done with a tree, which may have been a server's."""
        if (server := self._servers.get(tree.container)) is not None:
            self._server_gone(server)

    def _server_gone(self, server: ForkServerHandle) -> None:
        server.tree = None
        for waiting in [each for each in self._waiting.values() if each.server is server]:
            self._failed_at[server_key(waiting.request)] = time.monotonic()
            self._give_up(waiting)
        self._retire(server)
        self._close_if_gone(server)

    def _retire(self, server: ForkServerHandle) -> None:
        """Give a server no more calls. It stays while it has some, since they share its memory."""
        self._current = {key: each for key, each in self._current.items() if each is not server}
        if self._is_idle(server):
            server.stop()

    def _is_idle(self, server: ForkServerHandle) -> bool:
        return not server.children and all(each.server is not server for each in self._waiting.values())

    def _close_if_gone(self, server: ForkServerHandle) -> None:
        if server.children:
            return
        if server.tree is None:
            del self._servers[server.name]
            server.close()
            # The tenant may have left any number of files there, so the launcher's loop does not wait for
            # this.
            self._removals = [each for each in self._removals if each.is_alive()]
            removal = threading.Thread(target=remove_tree, args=[server.folder], daemon=True)
            try:
                removal.start()
            except RuntimeError:
                remove_tree(server.folder)
            else:
                self._removals.append(removal)
        elif server not in self._current.values():
            self._retire(server)

    def tidy(self, now: float) -> None:
        """End what has waited or been idle for too long. Call this several times a second."""
        for waiting in [each for each in self._waiting.values() if now >= each.until]:
            self._give_up(waiting)
            self._stop_imports(waiting.server)
        self._failed_at = {
            key: at for key, at in self._failed_at.items() if now < at + FORK_SERVER_IDLE_SECONDS
        }
        for server in list(self._servers.values()):
            server.look_for_strays()
            if not self._is_idle(server):
                continue
            if now >= server.used_at + FORK_SERVER_IDLE_SECONDS or server not in self._current.values():
                self._retire(server)
            elif server.is_tenants and now >= server.used_at + FORK_SERVER_PAUSE_SECONDS:
                server.pause(True)

    def close(self) -> None:
        for removal in self._removals:
            removal.join()
