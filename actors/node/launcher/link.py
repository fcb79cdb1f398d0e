"""The actor that talks to the launcher for every node of this process, and replaces it if it dies."""

import asyncio
import math
import sys
from functools import partial

import anyio
from msgspec import Struct

from aioyarn.actors.node.launcher.handle import LauncherHandle
from aioyarn.actors.node.launcher.queued_spawns import withdrawn
from aioyarn.actors.rpc.connection import Call, Connection, ConnectionGrant
from aioyarn.actors.runtime.actor import Actor, Ref, handles
from aioyarn.actors.runtime.log import Log
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.protocols import codec
from aioyarn.protocols.errors import InvalidRequest, Unreachable
from aioyarn.protocols.messages import launcher as messages
from aioyarn.protocols.wire import Message

START_SECONDS = 60
_DETACH_SECONDS = 2
_CANNOT_CONFINE = (
    "This node's launcher is still that of version 0.1.0, which cannot confine a job, stream its stdin or "
    "call a function. It is replaced once the jobs that it runs have ended"
)
_UNKNOWN_TO_0_1_0 = (
    messages.ProlongLease,
    messages.SetExpiry,
    messages.MarkReconciled,
    messages.Detach,
    messages.Withdraw,
)

# The launcher returns a checkpoint to the next host in one frame, together with the process's end.
MAX_CHECKPOINT_BYTES = codec.MAX_FRAME_BYTES - 2**20

log = Log(__name__)


class Launch(Struct, frozen=True):
    """Start a process. `owner` gets every message about it, and last of all `Exited` or `ProcessLost`.

    The launcher keeps the `checkpoint` for the next host. A launch that `needs_lease` waits until the node
    has one. A health check does not: it would time out while it waited, and count as failed.
    """

    spawn: messages.Spawn
    owner: Ref
    checkpoint: bytes | None = None
    needs_lease: bool = False


class ProcessLost(Struct, frozen=True):
    """The launcher died, and the container's processes have been killed."""


class Adopt(Struct, frozen=True):
    """Give a container of an earlier host an `owner`, which hears all that it has missed. None ends it.

    `last_seconds` are those of the last `Exited` that the earlier host had handled, if any.
    """

    container: str
    owner: Ref | None
    last_seconds: float | None = None


class SpawnMissed(Struct, frozen=True):
    """The earlier host died between a relaunch's checkpoint and its `Spawn`, so there is no process."""


class _Backlog(list[object]):
    """Collects the messages about a container of an earlier host, until that is adopted."""

    def tell(self, message: object, call: object = None) -> None:
        self.append(message)


class LauncherLink(Actor):
    """Passes commands on to the launcher, and each of its reports to the owner of that process.

    This is the one place where a launch waits: while no launcher is ready, and while the lease has lapsed.
    The launcher would refuse a launch without a lease, and each refusal would use up one of a job's attempts.
    """

    def __init__(self, system: ActorSystem, handle: LauncherHandle) -> None:
        super().__init__(system, "launcher link")
        # What this machine lacks, as the launcher reported when it started.
        self.limitations: list[messages.Limitation] = []
        self._launcher = handle
        self._connection: Connection | None = None
        self._first_launcher: Connection | None = None
        self.reconciled: list[str] = []  # What the first launcher had of `MarkReconciled`.
        self._is_ready = self._is_outdated = self._is_inherited = self._is_retiring = False
        self._detached: asyncio.Event | None = None
        self._is_starting = False  # This includes cleaning up after the previous launcher.
        self._start_count = 0
        self._start_error = ""
        self._first_start_done = asyncio.Event()
        self._lease: messages.RenewLease | None = None
        self._lease_until = math.inf  # A node that never expires may never be given a lease.
        self._owners: dict[str, Ref] = {}
        # Launches that have not been sent, each with the commands for that container that have come since.
        self._waiting: dict[str, tuple[Launch, list[Message]]] = {}
        self._checkpoints: dict[str, bytes] = {}
        self._backlogs: dict[str, _Backlog] = {}

    async def start(self) -> list[bytes]:
        """Start or find the launcher. Return the checkpoints of an earlier host's containers.

        The caller must send an `Adopt` for each. Raises `Unreachable` if there is no launcher to be had.
        """
        self.soon(self._start_launcher)
        with anyio.move_on_after(START_SECONDS) as waiting:
            await self._first_start_done.wait()
        if waiting.cancelled_caught:
            folder = self._launcher.folder
            raise Unreachable(f"The launcher in {folder} has not answered within {START_SECONDS} s")
        if not self._is_ready:
            raise Unreachable(self._start_error)
        checkpoints, self._checkpoints = list(self._checkpoints.values()), {}
        if checkpoints:  # Their work may be running elsewhere by now, so none is relaunched without a lease.
            self._lease_until = -math.inf
        return checkpoints

    async def detach(self) -> None:
        """Leave the containers to the next host, once the launcher has carried out all that it was told."""
        detached = asyncio.Event()
        self.soon(partial(self._detach, detached))
        with anyio.move_on_after(_DETACH_SECONDS):
            await detached.wait()
        self.stop()
        await self._launcher.leave(is_idle=not self._owners)

    def _detach(self, detached: asyncio.Event) -> None:
        self._detached = detached
        if not self._is_ready:
            detached.set()
        self._send(messages.Detach())
        self._is_ready, self._is_starting = False, True

    # Starting and replacing the launcher.

    def _start_launcher(self) -> None:
        self._is_starting = True
        self._start_count += 1
        self._start_error = ""
        self.spawn(self._connect)

    async def _connect(self) -> None:
        try:
            channel = await self._launcher.connect(self.system)
        except OSError as error:
            self.tell(messages.LauncherFailed(str(error)))
            self.soon(self._lose_launcher)
            return
        grant = ConnectionGrant(
            self, (messages.ProcessMessage, messages.LauncherReady, messages.LauncherFailed)
        )
        connection = Connection(channel, "the launcher", grant=grant)
        self.soon(partial(self._attach, connection))

    def _attach(self, connection: Connection) -> None:
        self._connection = connection
        connection.on_close(partial(self.soon, self._lose_launcher))

    @handles(messages.LauncherReady)
    def _become_ready(self, ready: messages.LauncherReady, _: Call) -> None:
        self.limitations, self._is_outdated = ready.limitations, ready.cgroup is None
        self._is_ready, self._is_starting, self._is_retiring = True, False, False
        self._is_inherited = ready.is_inherited or self._is_outdated
        if not self._first_start_done.is_set():
            self.reconciled, self._first_launcher = ready.reconciled, self._connection
        self._first_start_done.set()
        if self._lease is not None:
            self._send(self._lease)
        self._send_waiting_launches()

    @handles(messages.LauncherFailed)
    def _note_failure(self, message: messages.LauncherFailed, _: Call | None = None) -> None:
        self._start_error = f"The launcher cannot start: {message.reason}"

    def _lose_launcher(self) -> None:
        if self._detached is not None:
            self._detached.set()
            return
        was_ready, self._is_ready, self._is_starting = self._is_ready, False, True

        async def clean_up() -> None:
            cause = await self._launcher.replace()
            self.soon(partial(self._replace_dead_launcher if was_ready else self._handle_failed_start, cause))

        self.spawn(clean_up)

    def _replace_dead_launcher(self, cause: str) -> None:
        lost, self._owners = self._owners, {}
        if not self._is_retiring:
            log.warning("launcher lost", containers=len(lost), cause=cause or "unknown")
        for owner in lost.values():
            owner.tell(ProcessLost())
        self._start_launcher()

    def _handle_failed_start(self, cause: str) -> None:
        """Fail the launches that waited for this launcher. The next launch tries to start another."""
        if self._launcher.is_durable and self._start_count == 1:
            # The launcher that an earlier host left may have been exiting just as we connected to it.
            self._owners, self._backlogs, self._checkpoints = {}, {}, {}
            self._start_launcher()
            return
        if not self._start_error:
            cause = cause or "it gave no reason"
            self._start_error = f"The launcher exited as it started, run by {sys.executable}: {cause}"
        self._is_starting = False
        self._first_start_done.set()
        failed, self._waiting = self._waiting, {}
        for container, (launch, _) in failed.items():
            launch.owner.tell(messages.Exited(container, None, error=self._start_error))

    # Containers of an earlier host.

    @handles(messages.RecoveredContainer)
    def _recover(self, recovered: messages.RecoveredContainer, _: Call) -> None:
        # After the first start, a recovered container can only be from a launcher that died. It was reported
        # as lost then, so ignore it.
        if self._first_start_done.is_set():
            return
        container, exit = recovered.container, recovered.exit
        spawned = messages.Spawned(container) if exit is None or exit.exit_code is not None else None
        self._backlogs[container] = _Backlog(filter(None, (spawned, recovered.limit_exceeded, exit)))
        self._checkpoints[container] = recovered.checkpoint
        if exit is None:
            self._owners[container] = self._backlogs[container]

    @handles(Adopt)
    def _adopt(self, adopt: Adopt) -> None:
        backlog = self._backlogs.pop(adopt.container)
        if adopt.owner is None:
            self._send(messages.Terminate(adopt.container, cut_grace=True))
            self._send(messages.DropCheckpoints([adopt.container]))
            return
        if any(isinstance(each, messages.Exited) and each.seconds == adopt.last_seconds for each in backlog):
            adopt.owner.tell(SpawnMissed())
            return
        for message in backlog:
            adopt.owner.tell(message)
        if adopt.container in self._owners:
            self._owners[adopt.container] = adopt.owner

    # Commands.

    @handles(Launch)
    def _launch(self, launch: Launch) -> None:
        if self._is_inherited and self._is_ready and not self._owners and self._connection is not None:
            # It has the code and the settings of an earlier host. It runs nothing, so it can be replaced.
            self._is_retiring = True
            self._connection.close()
        may_send, spawn = self._may_send(launch), launch.spawn
        if spawn.reuse is not None and spawn.reuse.must_wait and (self._is_outdated or not may_send):
            launch.owner.tell(withdrawn(spawn.container))
            return
        if may_send:
            self._send_launch(launch)
            return
        self._waiting[spawn.container] = launch, []
        if not self._is_ready and not self._is_starting:
            self._start_launcher()

    def _may_send(self, launch: Launch) -> bool:
        if not self._is_ready or self._is_retiring:
            return False
        is_leased = self._lease_until == math.inf or asyncio.get_running_loop().time() < self._lease_until
        return is_leased or not launch.needs_lease

    def _send_launch(self, launch: Launch) -> None:
        """Send a launch to the ready launcher. One that does not fit in a frame fails alone."""
        spawn, container, frames = launch.spawn, launch.spawn.container, []
        if self._is_outdated and (spawn.own_folder or spawn.streams_stdin or spawn.function):
            launch.owner.tell(messages.Exited(container, None, error=_CANNOT_CONFINE))
            return
        try:
            if launch.checkpoint is not None:
                if len(launch.checkpoint) > MAX_CHECKPOINT_BYTES:
                    raise InvalidRequest(f"its checkpoint is over the limit of {MAX_CHECKPOINT_BYTES} bytes")
                frames.append(codec.encode_message(messages.SaveCheckpoint(container, launch.checkpoint)))
            frames.append(codec.encode_message(launch.spawn))
        except InvalidRequest as error:
            launch.owner.tell(messages.Exited(container, None, error=f"The launch is too large: {error}"))
            return
        assert self._connection is not None
        self._owners[container] = launch.owner
        for frame in frames:
            self._connection.send(frame)

    def _send_waiting_launches(self) -> None:
        for container, (launch, commands) in list(self._waiting.items()):
            if self._may_send(launch):
                del self._waiting[container]
                self._send_launch(launch)
                for command in commands:
                    self._send(command)

    @handles(messages.RenewLease)
    def _renew_lease(self, lease: messages.RenewLease) -> None:
        self._lease, self._lease_until = lease, lease.until
        self._send(lease)
        self._send_waiting_launches()

    @handles(
        messages.Terminate,
        messages.Withdraw,
        messages.Suspend,
        messages.Resize,
        messages.SetPeers,
        messages.SetExpiry,
        messages.WatchOutput,
        messages.WriteInput,
        messages.SaveCheckpoint,
    )
    def _send_or_queue(self, command: messages.ProcessMessage) -> None:
        if isinstance(command, messages.SaveCheckpoint) and len(command.checkpoint) > MAX_CHECKPOINT_BYTES:
            # An upgrade has added a second large context. The launcher keeps the checkpoint from before it.
            log.warning("a container's upgrade is too large to be saved", container=command.container)
        elif command.container not in self._waiting:
            self._send(command)
        elif isinstance(command, messages.Terminate):
            launch, _ = self._waiting.pop(command.container)
            launch.owner.tell(messages.Exited(command.container, None, terminated=True))
        else:
            self._waiting[command.container][1].append(command)

    @handles(messages.MarkReconciled)
    def _mark_reconciled(self, mark: messages.MarkReconciled) -> None:
        # A launcher that has replaced a dead one knows nothing of what that had started.
        if self._connection is self._first_launcher:
            self._send(mark)

    @handles(messages.DropCheckpoints, messages.ProlongLease)
    def _send(self, message: Message) -> None:
        """Send a message, or drop it if the launcher has died: the next one has none of its containers."""
        is_too_new = self._is_outdated and isinstance(message, _UNKNOWN_TO_0_1_0)
        if self._is_ready and self._connection is not None and not is_too_new:
            self._connection.tell(message)

    # Reports.

    @handles(
        messages.Spawned,
        messages.Suspended,
        messages.LimitExceeded,
        messages.MemoryUsed,
        messages.UsageSoFar,
        messages.InputTaken,
        messages.OutputWritten,
        messages.OutputTruncated,
    )
    def _report(self, message: messages.ProcessMessage, _: Call) -> None:
        self._owners[message.container].tell(message)

    @handles(messages.Exited)
    def _report_exit(self, message: messages.Exited, _: Call) -> None:
        self._owners.pop(message.container).tell(message)
