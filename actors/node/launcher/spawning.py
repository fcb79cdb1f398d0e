"""Starts a container's first process."""

import contextlib
import errno
import math
import os
import resource
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from aioyarn.actors.node.launcher import programs, tags
from aioyarn.actors.node.launcher.capture import Capture, size_of
from aioyarn.actors.node.launcher.own_folders import OwnFolders
from aioyarn.protocols.messages.launcher import Directory, Spawn
from aioyarn.protocols.output import STREAMS

if TYPE_CHECKING:
    from aioyarn.actors.node.launcher.confinement.broker import Broker
    from aioyarn.actors.node.launcher.confinement.confiner import Confiner


class SpawnError(OSError):
    """The kernel refused to start a process. `exec_errno` is set if `exec` was the call that failed."""

    def __init__(self, message: str, exec_errno: int | None) -> None:
        super().__init__(message)
        self.exec_errno = exec_errno


class ProcessTree(Struct, eq=False):
    """One container's processes, from the spawn until the last of them is gone.

    `pid` and `exit_code` are those of the first process. `terminated` says that the launcher ended it, and
    `termination_reason` says why if the host had not asked for that. `kill_at` is when SIGKILL is due.
    `times_out_at` and `expires_at` are when its timeout and its application's lifetime run out.
    A tenant's tree has a `broker`, which answers the system calls that its filter hands over.
    `folder_to_clear` is an own folder that no later process needs. `stdin` is where to write a streamed one.
    `reaped_cpu_seconds` and the bytes of the `largest_reaped` process are kept up by `accounting.py`.
    A fork server's child shares `inherited_memory` bytes with it. A server `is_spare` while no call shares
    its.
    """

    container: str
    tag: int
    pid: int
    started_at: float
    kill_grace: float
    memory_limit: int | None
    stdout: Capture
    stderr: Capture
    open_pipes: list[Capture]
    broker: "Broker | None" = None
    folder_to_clear: str = ""
    exit_code: int | None = None
    terminated: bool = False
    termination_reason: str = ""
    kill_at: float | None = None
    times_out_at: float = math.inf
    expires_at: float = math.inf
    reaped_cpu_seconds: float = 0.0
    largest_reaped: int = 0
    stdin: int | None = None
    inherited_memory: int = 0
    is_fork_server: bool = False
    is_spare: bool = False


# Starts a request's first process, with a tag and with its stdin, stdout and stderr. Returns the pid.
Starter = Callable[[Spawn, int, list[int]], tuple[int, "Broker | None"]]


class Spawner:
    """Starts processes with their tag, their pipes and their directory. `family` is as in `tags.py`."""

    def __init__(self, family: int, folder: str, is_durable: bool) -> None:
        self.own_folders = OwnFolders()
        self._family = family
        self._folder = folder
        self._is_durable = is_durable
        self._spawn_count = 0
        self._null = os.open(os.devnull, os.O_RDONLY)
        # The launcher holds four descriptors for each container, so it raises its own limit on open files as
        # far as it may. Containers get the original limit.
        self._container_file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (self._container_file_limits[1], self._container_file_limits[1])
            )
        self._own_file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    def check(self) -> None:
        """Raise `OSError` if no process can be started here. The trial goes as far as a failing `exec`."""
        try:
            with contextlib.suppress(NotADirectoryError):
                programs.start([f"{os.devnull}/probe"], {}, "/", [self._null] * 3)
        except OSError as error:
            hint = ": see `ulimit -u` and the cgroup's pids.max" if error.errno == errno.EAGAIN else ""
            raise OSError(f"it may not start a process in a new session ({error.strerror}){hint}") from None

    def spawn(self, request: Spawn, now: float, start: Starter | None = None) -> ProcessTree:
        """Start a container's first process, by default with `execute`.

        Raises `OSError` or `ValueError`, leaving nothing open.
        """
        if request.own_folder:
            is_of_master = request.directory is not None
            env = self.own_folders.make(request.own_folder, request.env, is_nested=is_of_master)
            request = replace(request, env=env)
        if request.directory is not None:
            _prepare_directory(request.cwd, request.log_prefix, request.directory)
        self._spawn_count += 1
        tag = tags.make_tag(self._family, self._spawn_count)
        captures: list[Capture] = []
        stdin = None
        if request.streams_stdin:
            read_end, stdin = os.pipe()
            os.set_blocking(stdin, False)
        else:
            read_end = self._null if request.input is None else self.input_file(request.input)
        stdio = [read_end]
        try:
            for stream in STREAMS:
                path = request.log_prefix + stream
                earlier_bytes = size_of(path) if request.directory or request.continues_logs else 0
                captures.append(Capture(path, request.log_limit, earlier_bytes, self._folder))
                stdio.append(captures[-1].write_end)
            pid, broker = (start or self.execute)(request, tag, stdio)
        except BaseException:
            for capture in captures:
                os.close(capture.read_end)
            if stdin is not None:
                os.close(stdin)
            raise
        finally:
            for descriptor in stdio:
                if descriptor != self._null:
                    os.close(descriptor)
        stdout, stderr = captures
        return ProcessTree(
            request.container,
            tag,
            pid,
            now,
            request.kill_grace,
            request.memory_limit,
            stdout,
            stderr,
            captures,
            broker,
            request.own_folder if request.is_last_process else "",
            stdin=stdin,
        )

    def input_file(self, data: bytes) -> int:
        """Return a descriptor from which these bytes can be read."""
        import tempfile  # It is slow to import, and most jobs have no input.

        with tempfile.TemporaryFile(dir=self._folder) as file:
            file.write(data)
            file.seek(0)
            return os.dup(file.fileno())

    @cached_property
    def confiner(self) -> "Confiner":
        # Many clusters have no tenant, and each waits for the launcher's imports.
        from aioyarn.actors.node.launcher.confinement import support
        from aioyarn.actors.node.launcher.confinement.confiner import Confiner

        return Confiner(support.probe(), self._is_durable)

    def tidy(self, now: float) -> None:
        """Close what has been kept open for tenants' spawns. Call this several times a second."""
        if "confiner" in vars(self):
            self.confiner.tidy(now)

    def execute(
        self, request: Spawn, tag: int, stdio: list[int], link: int | None = None
    ) -> tuple[int, "Broker | None"]:
        """Start the process and return its pid. A function's process begins with its `link` as stdin."""
        stdin = None if request.input is None else stdio[0]
        stdio = stdio if link is None else [link, *stdio[1:]]
        own_tag = tags.set_own_tag(tag)  # A child inherits its tag.
        try:
            if request.tenant is None:
                return self._start_program(request, stdio), None
            start = partial(self._start_program, request, stdio)
            return self.confiner.start(request.tenant, request.container, stdin, start)
        finally:
            tags.set_own_tag(own_tag)

    def _start_program(self, request: Spawn, stdio: list[int]) -> int:
        """For a tenant this runs confined, so its error tells nothing of a file that the job cannot read."""
        self._limit_files(self._container_file_limits)
        try:
            try:
                return programs.start(request.argv, request.env, request.cwd, stdio)
            except OSError as error:
                if error.errno != errno.EMFILE:
                    raise
            # Work for other jobs has taken every descriptor below that limit. A higher one beats a failure.
            self._limit_files(self._own_file_limits)
            return programs.start(request.argv, request.env, request.cwd, stdio)
        except OSError as error:
            self._limit_files(self._own_file_limits)
            cwd = request.cwd
            raise SpawnError(programs.explain(error, cwd), programs.exec_errno(error, cwd)) from None
        finally:
            self._limit_files(self._own_file_limits)

    def _limit_files(self, limits: tuple[int, int]) -> None:
        if self._own_file_limits != self._container_file_limits:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def _prepare_directory(work_dir: str, log_folder: str, directory: Directory) -> None:
    """Make a container's working directory and log folder, or bring them up to date for a relaunch."""
    os.makedirs(work_dir, exist_ok=True)
    os.makedirs(log_folder, exist_ok=True)
    for name in directory.stale_links:
        # A failed upgrade may never have made this link, and that must not fail its rollback too.
        with contextlib.suppress(OSError, ValueError):
            os.unlink(_inside(work_dir, name))
    for name, target in directory.links.items():
        path = _inside(work_dir, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        os.symlink(target, path)
    for name, content in directory.files.items():
        path = _inside(work_dir, name)
        with contextlib.suppress(FileNotFoundError):  # An earlier process may have left a link there.
            os.unlink(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)


def _inside(work_dir: str, name: str) -> str:
    """Return the path of `name` in `work_dir`. Refuse one that follows a link into the shared cache."""
    path = os.path.normpath(os.path.join(os.path.realpath(work_dir), name))
    if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
        raise ValueError(f"local resource {name!r} lies inside another one")
    return path
