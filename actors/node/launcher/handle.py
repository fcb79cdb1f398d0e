"""Starts or finds the launcher process, and makes sure that it leaves nothing behind. It runs in the host."""

import contextlib
import hashlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from functools import cache, partial
from importlib.util import find_spec
from typing import Protocol

import anyio
import anyio.to_thread

from aioyarn.actors.node.folders import remove_tree
from aioyarn.actors.node.launcher import processes, state_folder, tags
from aioyarn.actors.node.launcher.channel import LauncherChannel
from aioyarn.actors.node.launcher.limits import cgroups
from aioyarn.actors.node.launcher.temporary_folders import new_folder_path
from aioyarn.actors.rpc.channels import Channel
from aioyarn.actors.rpc.sockets import short_socket_path
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.protocols.errors import Unreachable

# How long a launcher may take to exit, on top of the kill grace, before it is killed.
EXIT_SECONDS = 30
_EXIT_POLL_SECONDS = 0.002
_IDLE_EXIT_SECONDS = 2
_STDERR_BYTES = 2**16
_MAX_CAUSE_CHARACTERS = 500
# The code that the new interpreter runs. It starts a quarter faster by blocking typing_extensions, which
# msgspec would import (with `inspect`) but does not need, and by turning garbage collection off during
# imports.
_BOOTSTRAP = """\
import gc, sys
sys.path += sys.argv[{end}:]
sys.modules["typing_extensions"] = None
gc.disable()
from {module} import main
gc.freeze()
gc.enable()
main(*sys.argv[1:{end}])"""


# The launchers that this process has started and left running, by pid. A thread reaps each when it exits.
_left_running: dict[int, subprocess.Popen[bytes]] = {}
os.register_at_fork(after_in_child=_left_running.clear)  # A child has none of those threads.


def python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that calls the `main` of one of our modules in a new, isolated interpreter."""
    script = _BOOTSTRAP.format(module=module, end=1 + len(arguments))
    flags = ["-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
    return [
        sys.executable,
        *flags,
        "-c",
        script,
        *arguments,
        *import_roots("aioyarn", "msgpack", "msgspec", "psutil"),
    ]


@cache
def import_roots(*packages: str) -> list[str]:
    """Return the folders of the packages that a new interpreter needs. It gets no more of `sys.path`."""
    origins = (spec.origin for name in packages if (spec := find_spec(name)))
    return list(dict.fromkeys(os.path.dirname(os.path.dirname(origin)) for origin in origins if origin))


class LauncherHandle(Protocol):
    """What `LauncherLink` needs of a launcher process. The tests' simulation implements it too.

    A launcher that `is_durable` has its folder in a state directory, and may have outlived an earlier host.
    """

    folder: str
    is_durable: bool

    async def connect(self, system: ActorSystem) -> Channel:
        """Connect to the launcher that an earlier host has left, or else start one. Raises `OSError`."""

    async def replace(self) -> str:
        """End a launcher whose link broke, and its containers. Return why it died, or "" if unknown."""

    async def leave(self, is_idle: bool) -> None:
        """Hang up, and let the launcher run on. Wait for the exit of one that `is_idle`."""

    async def close(self) -> None:
        """End the launcher and its containers, unless it has been left."""


def new_family(seed: str | None = None) -> int:
    """Return a random tag family (see `tags.py`). A `seed` gives the same one in every version of Python."""
    bits = secrets.token_bytes() if seed is None else hashlib.sha256(seed.encode()).digest()
    return 1 + int.from_bytes(bits) % ((1 << tags.FAMILY_BITS) - 1)


class LauncherProcess:
    """The real `LauncherHandle`.

    Without a `folder`, the launcher itself makes and deletes a temporary one, so that the folder goes even if
    the host is killed.
    """

    def __init__(
        self,
        kill_grace: float,
        folder: str | None = None,
        family: int | None = None,
        cgroup: str = cgroups.OFF,
    ) -> None:
        self.is_durable = folder is not None
        try:
            # The path must be absolute, since the launcher runs in another directory.
            self.folder = os.path.abspath(folder or new_folder_path())
        except OSError as error:
            raise Unreachable(f"The launcher cannot start: {error}") from None
        self._kill_grace = kill_grace
        self._cgroup = cgroup
        self._family = family or new_family()
        self._early_link: socket.socket | None = None
        self._running: tuple[subprocess.Popen[bytes] | _InheritedProcess, socket.socket] | None = None

    async def connect(self, system: ActorSystem) -> Channel:
        link, self._early_link = self._early_link, None
        return LauncherChannel(system, link or (self.is_durable and self._find()) or self._start())

    def start_early(self) -> None:
        """Start the launcher now, so that it loads while the host does. If that fails, `connect` says why."""
        with contextlib.suppress(OSError):
            self._early_link = self._start()

    def _find(self) -> socket.socket | None:
        """Connect to a launcher that an earlier host has left, or return None.

        Its pid comes from the socket. No pid is ever stored, so a reused one cannot be mistaken for it.
        """
        with contextlib.ExitStack() as on_failure, contextlib.suppress(OSError):
            ours = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            ours.setblocking(False)
            with short_socket_path(os.path.join(self.folder, state_folder.SOCKET_NAME)) as path:
                ours.connect(path)
            if not (pid := state_folder.peer_pid(ours)):  # It is in a pid namespace that we cannot see.
                return None
            process, link = _InheritedProcess(pid), ours.dup()
            self._running = process, ours
            on_failure.pop_all()
            return link
        return None

    def _start(self) -> socket.socket:
        """Start a launcher and return its socket. `Popen` uses `vfork`, so a large host costs no more."""
        if not sys.executable:
            raise FileNotFoundError("sys.executable names no Python interpreter")
        if getattr(sys, "frozen", False):  # Running it would start a second copy of the host.
            raise OSError(f"sys.executable is the frozen program {sys.executable}, not a Python interpreter")
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            link = on_failure.enter_context(ours.dup())
            kind = "durable" if self.is_durable else "temporary"
            arguments = str(os.getpid()), str(self._family), self.folder, kind, self._cgroup
            process = subprocess.Popen(
                python_command("aioyarn.actors.node.launcher.server", *arguments),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                start_new_session=True,
            )
            self._running = process, ours
            on_failure.pop_all()
        return link

    async def replace(self) -> str:
        # An inherited launcher is not killed: it may be exiting, and still saving its containers' exits.
        if self._running is not None and not isinstance(self._running[0], _InheritedProcess):
            self._running[0].kill()
        return await self._reap()

    async def _reap(self) -> str:
        """Hang up, wait for the launcher to exit, and kill any container that it left. Return why it died."""
        if self._running is None:
            return ""
        process, ours = self._running
        if self.is_durable:  # After a mere hang-up it would wait for the next host.
            process.send_signal(state_folder.FINISH_SIGNAL)
        with contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)  # Unlike closing, this works while a forked child has a copy.
        deadline = anyio.current_time() + self._kill_grace + EXIT_SECONDS
        # Polling one pid needs no signal handler or child watcher, and works if the host ignores SIGCHLD.
        while process.poll() is None:
            if anyio.current_time() > deadline:
                process.send_signal(signal.SIGKILL)
            await anyio.sleep(_EXIT_POLL_SECONDS)
        ours.close()
        if os.path.lexists(self.folder) or process.poll():
            await anyio.to_thread.run_sync(partial(tags.kill_family, self._family))
        self._running = None
        return "" if isinstance(process, _InheritedProcess) else _cause_of_death(process)

    async def leave(self, is_idle: bool) -> None:
        if self._running is None:
            return
        process, ours = self._running
        with contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)
        # Even an idle one stays while a full disk has no room for its containers' exits.
        deadline = anyio.current_time() + (_IDLE_EXIT_SECONDS if is_idle else 0)
        while process.poll() is None:
            if anyio.current_time() >= deadline:
                break
            await anyio.sleep(_EXIT_POLL_SECONDS)
        else:
            await self._reap()
            return
        self._running = None
        ours.close()
        if not isinstance(process, _InheritedProcess):
            assert process.stderr is not None
            process.stderr.close()
            _left_running[process.pid] = process
            threading.Thread(target=_await_exit, args=[process], name="aioyarn launcher", daemon=True).start()

    async def close(self) -> None:
        if self._early_link is not None:
            self._early_link.close()
        await self._reap()
        if os.path.lexists(self.folder) and not self.is_durable:
            await anyio.to_thread.run_sync(remove_tree, self.folder)


def _await_exit(process: subprocess.Popen[bytes]) -> None:
    process.wait()
    del _left_running[process.pid]


def _cause_of_death(process: subprocess.Popen[bytes]) -> str:
    """Return the last line of a launcher's stderr, or else the signal that ended it. Close that pipe."""
    assert process.stderr is not None
    with process.stderr as pipe, contextlib.suppress(OSError, ValueError):
        os.set_blocking(pipe.fileno(), False)
        if lines := os.read(pipe.fileno(), _STDERR_BYTES).decode(errors="replace").strip().splitlines():
            # An interpreter that cannot set itself up says so first, and ends with an empty traceback.
            fatal = [line for line in lines if line.startswith("Fatal Python error")]
            return (fatal or lines)[-1][:_MAX_CAUSE_CHARACTERS]
    if process.returncode < 0 and process.returncode != -signal.SIGKILL:  # SIGKILL may be our own.
        return signal.strsignal(-process.returncode) or ""
    return ""


class _InheritedProcess:
    """Stands in for the `Popen` of a launcher that an earlier host started."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._is_running = processes.watch(pid)

    def send_signal(self, number: int) -> None:
        if self._is_running():  # Otherwise the pid may be someone else's by now.
            processes.send_signal(self._pid, number)

    def poll(self) -> int | None:
        return None if self._is_running() or self._pid in _left_running else 0
