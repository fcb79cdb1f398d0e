"""Messages between the launcher process and its host, the process that runs the node managers.

A container has at most one process tree at a time, so its id names that tree. A host may take over a launcher
that an earlier version started, and `RecoveredContainer` is stored.
So read docs/explanation/recovery.md before changing these messages.
"""

import math
from typing import Literal

from msgspec import field

from aioyarn.protocols.functions import Function
from aioyarn.protocols.output import Output
from aioyarn.protocols.sandbox import TenantAccess
from aioyarn.protocols.stdin import StdinPiece, StdinProgress
from aioyarn.protocols.usage import NOT_MEASURED, Measured
from aioyarn.protocols.wire import Message, Record, wire_tag

VALUE_FILE = "value"  # In the folder of a function's container.
FORK_SERVER_PREFIX = (
    "fork-"  # The start of the name of a fork server's folder, which lies among the containers'.
)


class ProcessMessage(Message, frozen=True):
    """A message, in either direction, about the processes of one container."""

    container: str


# From the host.


class Directory(Record, frozen=True):
    """What to put in a container's own directory: `links` into the cache, and private `files`.

    `stale_links` are those of the container's previous version, and are removed.
    """

    links: dict[str, str] = {}
    stale_links: list[str] = []
    files: dict[str, bytes] = {}


class Limits(Record, frozen=True, gc=False):
    """What the launcher holds a container to, besides its own `memory_limit`. Sizes are bytes.

    Attributes:
        node: The containers that name the same node may use `node_memory` together.
        node_kill_grace: The most grace that it gets when its lease lapses or its host is gone. Its work may
            be started elsewhere after that.
        memory_request: What it asked for. The container that is furthest above this ends first.
        in_capped_queue: Whether its memory counts towards a queue's maximum, and so must be exact.
        processes: The most processes and threads that it may have at once.
        disk: The most that it may keep in `folders`.
        user: Whose it is. This is set only `in_capped_queue`, and for a function.
        queue_memory: Its queue's `max_memory`, which its user's fork servers must not make it pass.
    """

    node: str = ""
    node_memory: int = 0
    node_kill_grace: float = math.inf
    memory_request: int = 0
    vcores: int = 1
    in_capped_queue: bool = False
    processes: int | None = None
    disk: int | None = None
    folders: tuple[str, ...] = ()
    user: str = ""
    queue_memory: int | None = None


class FunctionLaunch(Record, frozen=True, gc=False):
    """What a `Spawn` has more if its process is to call a Python function.

    Attributes:
        folder: The container's folder, in which the launcher keeps the value.
        call_path: The file that holds the call, unless `function` does.
        preload: The job's option of that name.
        may_fork: Whether a fork server may start it.
        shipped: The modules that the job's `files` may hold, or None if it has no such files.
    """

    function: Function
    folder: str
    call_path: str = ""
    preload: tuple[str, ...] = ()
    may_fork: bool = True
    shipped: tuple[str, ...] | None = None


class ReuseGroup(Record, frozen=True, array_like=True, gc=False):
    """Names the containers of one sweep on one node that pass their allocations on to each other.

    The group has so many `allocations` at the time of this launch. A container that `must_wait` is *queued*:
    it has none of its own yet, and starts only once fewer than that many of the group are running.
    """

    name: str
    allocations: int
    must_wait: bool


@wire_tag("Spawn")
class Spawn(ProcessMessage, frozen=True):
    """Start a process. Its output is appended to `log_prefix` + "stdout" and + "stderr". Limits are bytes.

    `own_folder` is made first, if it is given, with the `OWN_FOLDERS` in it. If this `is_last_process` of its
    container, the launcher removes that folder if it stays empty. A `tenant` is confined.
    If it `continues_logs`, or has a `directory`, an earlier process of its container may have begun them.

    The launcher ends the process `timeout` seconds after it has started it, or at `expires_at` as in
    `SetExpiry`, whether or not its host is there.
    """

    argv: list[str]
    env: dict[str, str]
    cwd: str
    log_prefix: str
    log_limit: int
    kill_grace: float
    memory_limit: int | None = None
    input: bytes | None = None
    directory: Directory | None = None
    own_folder: str = ""
    is_last_process: bool = False
    tenant: TenantAccess | None = None
    limits: Limits = Limits()
    continues_logs: bool = False
    timeout: float = math.inf
    expires_at: float = math.inf
    streams_stdin: bool = False
    function: FunctionLaunch | None = None
    reuse: ReuseGroup | None = None


@wire_tag("Withdraw")
class Withdraw(ProcessMessage, frozen=True):
    """End every container that still waits in this one's `ReuseGroup`. Those that have started run on."""


@wire_tag("SetExpiry")
class SetExpiry(ProcessMessage, frozen=True):
    """End the container's processes `at` this monotonic time, when its application's lifetime is over."""

    at: float


@wire_tag("Terminate")
class Terminate(ProcessMessage, frozen=True):
    """End the container's processes: with SIGTERM, and after the kill grace with SIGKILL.

    With `cut_grace` they get no more than their node's grace, because their work is about to run elsewhere.
    """

    skip_grace: bool = False
    cut_grace: bool = False


@wire_tag("Suspend")
class Suspend(ProcessMessage, frozen=True):
    """Stop the container's processes with SIGSTOP or, if `suspended` is False, continue them."""

    suspended: bool


@wire_tag("LimitMemory")
class Resize(ProcessMessage, frozen=True):
    """Change the memory limit, in bytes, and the vcores of a master's running container."""

    memory_limit: int
    vcores: int = 1


@wire_tag("SetPeers")
class SetPeers(ProcessMessage, frozen=True):
    """Replace the `Confinement.peers` of a sandboxed container that runs."""

    peers: tuple[str, ...]


@wire_tag("WatchOutput")
class WatchOutput(ProcessMessage, frozen=True):
    """Ask for one `OutputWritten`, as soon as the stream has more than `offset` bytes."""

    stream: str
    offset: int


@wire_tag("WriteInput")
class WriteInput(ProcessMessage, frozen=True):
    """Write to the pipe of a process that `streams_stdin`. The answer is `InputTaken`."""

    piece: StdinPiece


@wire_tag("Remember")
class SaveCheckpoint(ProcessMessage, frozen=True):
    """Let this container outlive the host, and keep `checkpoint`, unread, for the next host."""

    checkpoint: bytes = field(name="memo")


@wire_tag("Forget")
class DropCheckpoints(Message, frozen=True):
    """Forget these containers: the resource manager has saved how they ended."""

    containers: list[str]


@wire_tag("Renew")
class RenewLease(Message, frozen=True):
    """Let containers run `until` this monotonic time, or `seconds_without_host` after the host dies.

    Whichever comes first ends them. If their work may then be run elsewhere, `kill_grace` is how much longer
    the resource manager waits. A launcher that is frozen may be missing a renewal that shortens a long lease,
    so its lease also ends once it has been frozen for `max_stall` seconds.
    """

    until: float
    seconds_without_host: float = field(name="linger")
    kill_grace: float = math.inf
    max_stall: float = math.inf


@wire_tag("ProlongLease")
class ProlongLease(Message, frozen=True):
    """Let the running containers go on `until` at least this monotonic time. Their node has yet to join."""

    until: float


@wire_tag("MarkReconciled")
class MarkReconciled(Message, frozen=True):
    """These nodes have registered, so the resource manager knows of any container that was lost before.

    From now on, whatever they start has a checkpoint here until its end is saved. So the next host may say
    that a container which this launcher does not know has never started. This replaces the earlier list, and
    is stored.
    """

    nodes: list[str]


@wire_tag("Detach")
class Detach(Message, frozen=True):
    """The host is leaving its containers to the next one. The launcher answers by hanging up."""


RECOVERY_COMMANDS = (ProlongLease, SaveCheckpoint, DropCheckpoints, RenewLease, MarkReconciled)


# From the launcher.


class Limitation(Record, frozen=True):
    """Something that this machine lacks: a fixed `name`, the `cause`, and its `effect` on jobs."""

    name: str
    cause: str
    effect: str


@wire_tag("LauncherReady")
class LauncherReady(Message, frozen=True):
    """The launcher has started, and has sent every `RecoveredContainer`.

    `cgroup` is the subtree of cgroup v2 that it uses, or "" if it only samples. It is None from a launcher of
    version 0.1.0, which confines nothing, and knows no limit but a container's own memory.

    One that `is_inherited` has served an earlier host. `reconciled` is the last list of `MarkReconciled`.
    """

    limitations: list[Limitation] = []
    cgroup: str | None = None
    is_inherited: bool = False
    reconciled: list[str] = []


@wire_tag("LauncherFailed")
class LauncherFailed(Message, frozen=True):
    """The launcher cannot work on this machine, and exits."""

    reason: str


@wire_tag("Spawned")
class Spawned(ProcessMessage, frozen=True):
    """The container's first process has started."""


@wire_tag("Suspended")
class Suspended(ProcessMessage, frozen=True):
    """The signal that `Suspend` asked for has been sent."""

    suspended: bool


@wire_tag("MemoryExceeded")
class LimitExceeded(ProcessMessage, frozen=True):
    """The container has passed a limit, and the launcher is killing it.

    The figures are bytes, or a count for "processes". For "node" the limit is the node's memory, and `total`
    is what all its containers use. "timeout" and "lifetime" have no figures, and allow the grace.
    """

    used: int
    limit: int
    kind: Literal["memory", "node", "disk", "room", "processes", "timeout", "lifetime"] = "memory"
    total: int = 0


@wire_tag("MemoryUsed")
class MemoryUsed(ProcessMessage, frozen=True):
    """The MiB that the container uses now. This is sent only when that has changed, starting from 0."""

    mib: int


@wire_tag("UsageSoFar")
class UsageSoFar(ProcessMessage, frozen=True):
    """What the container's processes have used since their start. It is sent while that keeps changing."""

    measured: Measured


@wire_tag("OutputWritten")
class OutputWritten(ProcessMessage, frozen=True):
    """Answers `WatchOutput`: there may be more to read."""


@wire_tag("InputTaken")
class InputTaken(ProcessMessage, frozen=True):
    """Answers the latest `WriteInput`."""

    progress: StdinProgress


@wire_tag("OutputTruncated")
class OutputTruncated(ProcessMessage, frozen=True):
    """Some of the stream has been dropped: at the log's limit or, if it `is_lost`, for the disk's sake."""

    stream: str
    is_lost: bool = False


@wire_tag("Exited")
class Exited(ProcessMessage, frozen=True):
    """The whole process tree is gone, and its output is in the logs. Every `Spawn` ends with this message.

    If nothing ran, `exit_code` is None, `error` says why, and `exec_errno` is set if it was `exec` that
    failed. `terminated` means that the launcher ended the process. `error` then says why, unless the host
    asked for it. `at` is when the tree was gone, by the machine's own clock in epoch seconds.
    A function's `value` stays in its `VALUE_FILE`, unless it is inline. The tree has run for `seconds`.
    A container that `is_withdrawn` was queued, and has ended before its turn.
    """

    exit_code: int | None
    terminated: bool = False
    error: str = ""
    stdout: Output = Output()
    stderr: Output = Output()
    stderr_tail: bytes = b""
    exec_errno: int | None = None
    at: float | None = None
    measured: Measured = NOT_MEASURED
    value: Output = Output()
    seconds: float = 0
    is_withdrawn: bool = False


@wire_tag("Kept")
class RecoveredContainer(ProcessMessage, frozen=True):
    """A container of an earlier host, with what has happened to it since. Without an `exit` it still runs."""

    checkpoint: bytes = field(name="memo")
    limit_exceeded: LimitExceeded | None = field(default=None, name="excess")
    exit: Exited | None = None
