"""The launcher's side of one fork server: starts it, asks it for processes, and makes containers of those.

The server is a process tree like any container's, with limits and with its user's confinement. The host never
hears of it. It belongs to one user, one confinement and one environment, which `server_key` spells out.

Landlock can only take rights away, so a tenant's server must have every right that its children need. It may
therefore write in a folder, `calls/`, and a container's own folders are moved there while its process runs.
Each child then gives up all but its own. The node only ever looks at those folders in their usual place,
where the server cannot reach them.
"""

import contextlib
import json
import os
import selectors
import signal
import socket
import struct
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from aioyarn.actors.node.launcher import processes, tags
from aioyarn.actors.node.launcher.functions.handover import Handover, send_message
from aioyarn.actors.node.launcher.inputs import InputPipes
from aioyarn.actors.node.launcher.limits.monitor import LimitMonitor
from aioyarn.actors.node.launcher.spawning import ProcessTree, Spawner, Starter
from aioyarn.protocols.messages.launcher import FORK_SERVER_PREFIX, ProcessMessage, Spawn, Suspend
from aioyarn.protocols.sandbox import OWN_FOLDERS, TEMP_FOLDER, is_beneath
from aioyarn.protocols.wire import Message

if TYPE_CHECKING:
    from aioyarn.actors.node.launcher.confinement.broker import Broker

# These differ between the calls of one server, as does any variable that names a container's own folder.
_PER_CALL_VARIABLES = ("CONTAINER_ID", "AIOYARN_TASK", "AIOYARN_ATTEMPT")
_CALLS = "calls"
_CREDENTIALS = struct.Struct("iII")  # A pid, a user and a group.


class LauncherParts(NamedTuple):
    """What this package uses of the launcher. The last four are its own methods."""

    selector: selectors.BaseSelector
    spawner: Spawner
    limits: LimitMonitor
    inputs: InputPipes
    spawn: Callable[[Spawn, Starter, int], ProcessTree | None]
    handle: Callable[[ProcessTree, Message], None]
    send: Callable[[ProcessMessage], None]
    kill: Callable[[ProcessTree], None]


def _per_call_names(request: Spawn) -> list[str]:
    own = request.own_folder
    in_own_folder = (name for name, value in request.env.items() if own and is_beneath(value, own))
    return [*_PER_CALL_VARIABLES, *in_own_folder]


def _moved(request: Spawn, places: dict[str, str]) -> Spawn:
    """Return the request with other paths in place of some folders, in its directory and its variables."""

    def moved(path: str) -> str:
        old = next((folder for folder in places if folder and is_beneath(path, folder)), None)
        return path if old is None else places[old] + path.removeprefix(old)

    env = request.env | {
        name: moved(request.env[name]) for name in _per_call_names(request) if name in request.env
    }
    return replace(request, cwd=moved(request.cwd), env=env)


def server_key(request: Spawn) -> Hashable:
    """Return what two calls must have in common to share a server."""
    assert request.function is not None
    launch, tenant, limits = request.function, request.tenant, request.limits
    common = _moved(request, {request.own_folder: ""})
    env = frozenset(item for item in common.env.items() if item[0] not in _PER_CALL_VARIABLES)
    return (
        (limits.user, limits.node, limits.queue_memory, limits.processes, limits.disk),
        tenant and (tenant.confinement, tenant.has_gpus),
        (env, common.cwd, launch.function.path, launch.function.own_packages, launch.preload, launch.shipped),
    )


class ForkServerHandle:
    """`start` must come first. `close` must come once both the server and its `children` have gone.

    Attributes:
        tree: The server's own processes, or None if it has none.
        children: Its containers that run, oldest first, each with the folders that it has in `calls/`.
        memory_mib: What it uses.
        used_at: When it last started or lost a child.
    """

    def __init__(self, parts: LauncherParts, first: Spawn) -> None:
        assert first.function is not None
        self.name = f"{FORK_SERVER_PREFIX}{os.urandom(4).hex()}"
        self.folder = f"{os.path.dirname(first.function.folder)}/{self.name}"
        self.user, self.is_capped = first.limits.user, first.limits.in_capped_queue
        self.loads_own_code = bool(first.function.function.own_packages or first.function.preload)
        self.is_tenants = first.tenant is not None
        self.tree: ProcessTree | None = None
        self.children: dict[ProcessTree, dict[str, str]] = {}
        self.memory_mib = 0
        self.used_at = time.monotonic()
        self._parts = parts
        self._control: socket.socket | None = None
        self._broker: Broker | None = None
        self._reach: set[tuple[str, int]] = set()
        self._child_count = 0
        self._billed_cpu_seconds = 0.0
        self._has_strays = self._is_paused = False

    def start(self, first: Spawn) -> bool:
        """Start a server for calls like this one, and return whether that has worked."""
        assert first.function is not None
        request, calls = _moved(first, {first.own_folder: self.folder}), f"{self.folder}/{_CALLS}"
        limits = first.limits
        request = Spawn(
            self.name,
            first.argv,
            {name: value for name, value in request.env.items() if name not in _PER_CALL_VARIABLES},
            request.cwd,
            log_prefix=f"{self.folder}/",
            log_limit=0,  # What a module prints as it is imported belongs to no job.
            kill_grace=0,
            memory_limit=limits.queue_memory,
            own_folder=self.folder,
            tenant=first.tenant and replace(first.tenant, folder=self.folder, write=(calls,)),
            limits=replace(
                limits,
                memory_request=limits.node_memory,  # Its calls end first. Ending it would free nothing.
                vcores=1,
                folders=tuple(f"{self.folder}/{each}" for each in (*OWN_FOLDERS, "shm")),
            ),
        )
        self.tree = self._parts.spawn(request, partial(self._execute, first), 0)
        if self.tree is not None:
            self.tree.is_fork_server = self.tree.is_spare = True
        return self.tree is not None

    def _execute(self, first: Spawn, request: Spawn, tag: int, stdio: list[int]) -> tuple[int, None]:
        assert first.function is not None
        os.mkdir(f"{self.folder}/{_CALLS}")
        if request.tenant is not None:
            self._reach = self._parts.spawner.confiner.reach(request.tenant)
        settings = {
            "control": True,
            "path": first.function.function.path,
            "preload": first.function.preload,
            "shipped": first.function.shipped or (),
            # A program's own module may look for the job's files as it is imported.
            "own_packages": first.function.function.own_packages if first.function.shipped is None else (),
            "per_call": _per_call_names(first),
        }
        self._control, control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        ours, stdin = socket.socketpair()
        with control, ours, stdin:
            send_message(ours, settings, [control.fileno()])
            pid, self._broker = self._parts.spawner.execute(request, tag, stdio, stdin.fileno())
        # The children share the server's filter, so its calls must be answered until the last of them has
        # gone.
        if self._broker is not None:
            self._parts.selector.register(self._broker.listener, selectors.EVENT_READ, self._answer_call)
        return pid, None

    def _answer_call(self, _: int) -> None:
        if self._broker is not None and not self._broker.answer_next():
            self._close_broker()

    def _close_broker(self) -> None:
        broker, self._broker = self._broker, None
        if broker is not None:
            self._parts.selector.unregister(broker.listener)
            for each in broker.by_tag.values():
                each.connector.close()
            broker.close()

    def can_serve(self, request: Spawn) -> bool:
        """Return False if the server has ended, or lacks a rule for a path that is newer than it is."""
        if self.tree is None or self.tree.terminated or self.tree.exit_code is not None or self._has_strays:
            return False
        return request.tenant is None or self._parts.spawner.confiner.reach(request.tenant) <= self._reach

    # A new child.

    def ask(self, request: Spawn) -> socket.socket:
        """Ask for a process. The socket is readable once it has come, or never will. Raises `OSError`."""
        assert request.function is not None and self._control is not None
        self.pause(False)
        ours, theirs = socket.socketpair()
        try:
            ours.setblocking(False)
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            imports = json.dumps(request.function.function.imports).encode()
            socket.send_fds(self._control, [imports], [theirs.fileno()])
        except OSError:
            ours.close()
            raise
        finally:
            theirs.close()
        self.used_at = time.monotonic()
        return ours

    def child_on(self, link: socket.socket) -> int:
        """Return the pid of the process that has reported, or 0 if that cannot be a container's first."""
        with contextlib.suppress(OSError, ValueError, struct.error):
            data, [(_, kind, credentials)], _, _ = link.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
            pid: int = _CREDENTIALS.unpack(credentials)[0]  # The kernel vouches for this.
            info, tree = processes.read(pid), self.tree
            if data and kind == socket.SCM_CREDENTIALS and info is not None and tree is not None:
                is_apart = info.parent == os.getpid() and info.session == pid != tree.pid
                return pid if is_apart and tags.tag_of(pid) == tree.tag else 0
        return 0

    def adopt(self, request: Spawn, handover: Handover, link: socket.socket, pid: int) -> ProcessTree | None:
        """Make the child a container's first process. If that fails, it has been reported."""
        self._child_count += 1
        places = {
            f"{request.own_folder}/{each}": f"{self.folder}/{_CALLS}/{self._child_count}{each[0]}"
            for each in (OWN_FOLDERS if request.tenant else ())
        }
        names = _per_call_names(request)
        if request.limits.folders:
            folders = (*request.limits.folders, *places.values())
            request = replace(request, limits=replace(request.limits, folders=folders))

        def hand_over(request: Spawn, tag: int, stdio: list[int]) -> tuple[int, None]:
            for usual, place in places.items():
                os.rename(usual, place)
            with contextlib.suppress(OSError):  # The server may be pinned to a core just now.
                os.sched_setaffinity(pid, os.sched_getaffinity(0))
            with contextlib.ExitStack() as cleanup:
                rulesets: list[int] = []
                broker = None
                if request.tenant is not None:
                    # A library may have noted the server's HOME or TMPDIR as it was imported.
                    own = [
                        f"{os.path.realpath(self.folder)}/{each}"
                        for each in (*self._names(places), TEMP_FOLDER)
                    ]
                    stdin = None if request.input is None else stdio[0]
                    confining = self._parts.spawner.confiner.for_forked(
                        request.tenant, request.container, own, stdin
                    )
                    rulesets, broker = cleanup.enter_context(confining)
                tags.set_tag(pid, tag)
                env = {name: request.env[name] for name in names if name in request.env}
                handover.send(link, request, env, [*stdio, *rulesets])
            if broker is not None and self._broker is not None:
                self._broker.by_tag[tag] = broker
            return pid, None

        tree = self._parts.spawn(_moved(request, places), hand_over, pid)
        if tree is None:
            processes.send_signal(pid, signal.SIGKILL)
            _move_back(places)
            return None
        assert self.tree is not None
        self.children[tree], self.tree.is_spare = places, False
        # The imports were made for this call, or for the one before it.
        cpu_seconds = self._parts.limits.measured(self.tree).cpu_seconds
        tree.reaped_cpu_seconds += max(0.0, cpu_seconds - self._billed_cpu_seconds)
        self._billed_cpu_seconds = cpu_seconds
        return tree

    def _names(self, places: dict[str, str]) -> list[str]:
        return [place.removeprefix(f"{self.folder}/") for place in places.values()]

    # Endings.

    def release(self, child: ProcessTree) -> None:
        """Take leave of a container whose processes are gone, and put its folders back."""
        _move_back(self.children.pop(child))
        self.used_at = time.monotonic()
        if self._broker is not None and (broker := self._broker.by_tag.pop(child.tag, None)) is not None:
            broker.connector.close()
        if self.tree is not None:
            self.tree.is_spare = not self.children

    def look_for_strays(self) -> None:
        """If the tenant has put anything else in `calls/`, count all that folder against each tree."""
        calls = f"{self.folder}/{_CALLS}"
        expected = {os.path.basename(place) for each in self.children.values() for place in each.values()}
        with contextlib.suppress(OSError), os.scandir(calls) as entries:
            if not self._has_strays and any(entry.name not in expected for entry in entries):
                self._has_strays = True
                for tree in filter(None, (self.tree, *self.children)):
                    self._parts.limits.add_folder(tree, calls)

    def pause(self, is_paused: bool) -> None:
        if self.tree is not None and is_paused != self._is_paused:
            self._is_paused = is_paused
            self._parts.handle(self.tree, Suspend(self.name, is_paused))

    def stop(self) -> None:
        if self.tree is not None and not self.tree.terminated:
            self._parts.kill(self.tree)

    def close(self) -> None:
        self._close_broker()
        if self._control is not None:
            self._control.close()


def _move_back(places: dict[str, str]) -> None:
    for usual, place in places.items():
        with contextlib.suppress(OSError):  # A folder that its owner may not write to cannot be moved.
            folder = os.open(place, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)
            try:
                os.chmod(f"/proc/self/fd/{folder}", 0o700)
            finally:
                os.close(folder)
        with contextlib.suppress(OSError):  # If the tenant has put a link there, that is moved, not followed.
            os.rename(place, usual)
