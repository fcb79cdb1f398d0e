"""A simulated launcher, which starts no process. It mirrors the real one, and uses its pure parts."""

import asyncio
import math
from dataclasses import dataclass, field

from aioyarn.actors.node.launcher.queued_spawns import QueuedSpawns
from aioyarn.actors.node.launcher.recovery_state import LAPSED, RecoveryState
from aioyarn.protocols import codec
from aioyarn.protocols.messages import launcher as messages
from aioyarn.protocols.output import INLINE_BYTES, STREAMS, Output
from aioyarn.protocols.usage import Measured
from tests.simulation.files import LINE_BYTES, Files
from tests.simulation.loop import CURRENT, Process

START_SECONDS = 0.05


@dataclass(eq=False)
class Run:
    """A container's simulated process. `stalled_seconds` is how long its launcher has been frozen."""

    spawn: messages.Spawn
    folder: "Folder"
    launcher: "Launcher"
    vcores: int = 0
    process: Process | None = None  # Set if the container runs our own code, as a master does.
    serial: int = 0
    exit_code: int | None = None
    is_ending: bool = False
    terminated: bool = False
    why: str = ""
    started_at: float = 0
    cpu_seconds: float = 0  # Half of the time for which it has run, once it has ended.
    stalled_seconds: float = 0
    expires_at: float = math.inf
    kill_at: float = math.inf
    ignores_term: bool = False
    lines: dict[str, int] = field(default_factory=dict)
    has_lost_output: bool = False  # Its node's disk was full, or lost power before the log was safe.

    @property
    def container(self):
        return self.spawn.container

    def output(self, stream):
        """What it prints as it ends: nothing, a line, or too much to travel with its result."""
        return b"".join(
            f"run {self.serial} {stream} {number}".encode().ljust(LINE_BYTES - 1, b".") + b"\n"
            for number in range(self.lines[stream])
        )

    def end(self, exit_code):
        if self.exit_code is None:
            self.exit_code, self.cpu_seconds = exit_code, (self.folder.world.now - self.started_at) / 2
            del self.folder.live[self]
            if self.process is not None:
                self.process.kill()
            self.folder.world.note(f"{self.container} exits with {exit_code}", self.launcher.process)
            self.folder.world.oracle.ended(self)
            self.launcher.process.later(0, self.launcher.reap, self)


@dataclass(eq=False)
class Folder:
    """What outlasts a launcher: its tagged processes, its `files` and, in a state directory, exits."""

    world: object
    machine: object
    is_durable: bool
    launcher: "Launcher | None" = None
    live: dict[Run, None] = field(default_factory=dict)
    exits: list[messages.RecoveredContainer | messages.MarkReconciled] = field(default_factory=list)

    def __post_init__(self):
        self.files = Files(self.machine)

    def kill_family(self):
        for run in list(self.live):
            run.end(-9)


class _HostLink:
    """The launcher's end of the link to its host."""

    def __init__(self, launcher, channel):
        self.channel, self.is_gone = channel, False
        self._launcher = launcher
        self._reader = codec.FrameReader()
        channel.receiver = self

    def send(self, message):
        if not self.is_gone:
            self.channel.send(codec.encode_message(message))

    def received(self, data):
        self._reader.feed(data)
        while not self.is_gone and (frame := self._reader.take()) is not None:
            self._launcher.handle(codec.decode_message(frame))

    def ended(self):
        if not self.is_gone:
            self._launcher.lose_host()


class Launcher:
    def __init__(self, folder):
        self.process = folder.world.new_process(folder.machine, "launcher")
        self._world, self._folder = folder.world, folder
        self.renewed_at = 0.0
        self._recovery = RecoveryState()
        self._queued = QueuedSpawns(self._send)
        self._host = self._lease_timer = self._lapsed_at = self._queue_timer = None
        self._runs, self._abandoned = {}, set()
        self.process.on_end[self] = self._trip_kill_switches
        folder.kill_family()
        while folder.exits:
            self._recovery.apply(folder.exits.pop(0))

    def _trip_kill_switches(self):
        for run in self._runs.values():
            run.end(-9)

    async def freeze(self, seconds):
        """Stand still for `seconds`, unless the watchdog's time comes first."""
        if not self.process.is_running:
            return
        world, live = self._world, [run for run in self._runs.values() if run.exit_code is None]
        left = (
            self._recovery.watchdog_deadline(self._lapsed_at or world.now) - world.now if live else math.inf
        )
        for run in live:
            run.stalled_seconds += seconds
        self.process.freeze()
        await asyncio.sleep(min(left, seconds))
        if left < seconds:
            self.process.machine.has_lost_a_launcher = True
            self.process.kill()
        self.process.thaw()

    def attach(self, channel):
        if is_inherited := self._host is not None:
            self._disconnect_host()
        self._host = _HostLink(self, channel)
        for container in self._recovery.recoverable(self._runs):
            self._host.send(container)
        self._host.send(messages.LauncherReady([], "", is_inherited, self._recovery.reconciled))

    def lose_host(self):
        self._disconnect_host()
        self._exit_if_idle()

    def _disconnect_host(self):
        if self._host is None or self._host.is_gone:
            return
        self._host.is_gone = True
        self._host.channel.close()
        self._recovery.lose_host(self._world.now)
        self._watch_lease()
        self._queued.withdraw_overdue(math.inf)
        for run in self._runs.values():
            if run.container not in self._recovery:
                self._abandoned.add(run.container)
                self._terminate(run, is_cut=True)

    def finish(self):
        self._terminate_all("its node manager has stopped")
        self.lose_host()

    def _exit_if_idle(self):
        if not self._runs and (self._host is None or self._host.is_gone):
            if self._folder.is_durable:
                mark = messages.MarkReconciled(self._recovery.reconciled)
                self._folder.exits = [*self._recovery.recoverable(()), mark]
            self.process.exit()

    def handle(self, message):
        run = self._runs.get(getattr(message, "container", None))
        match message:
            case messages.SaveCheckpoint() | messages.DropCheckpoints() | messages.MarkReconciled():
                self._recovery.apply(message)
            case messages.Detach():
                self.lose_host()
            case messages.SetExpiry() if run is not None:
                self._set_expiry(run, message.at)
            case messages.RenewLease():
                self._recovery.apply(message)
                self.renewed_at = self._world.now
                self._lapsed_at = self._lapsed_at if self._recovery.has_lapsed(self._world.now) else None
                self._watch_lease()
            case messages.ProlongLease():
                self._recovery.apply(message)
                self._lapsed_at = self._lapsed_at if self._recovery.has_lapsed(self._world.now) else None
                self._watch_lease()
            case messages.Spawn():
                if not self._queued.holds_back(message, self._world.now):
                    self._spawn(message)
            case messages.Terminate() if run is not None:
                self._terminate(run, message.cut_grace)
            case messages.Suspend() if run is not None and not run.is_ending:
                self._send(messages.Suspended(run.container, message.suspended))
            case messages.ProcessMessage() if run is None:
                self._queued.handle(message)
        self._serve_queued()

    def _serve_queued(self):
        while self._queued.startable:
            self._spawn(self._queued.take())
        if self._queue_timer is None and (due_at := self._queued.due_at) != math.inf:
            self._queue_timer = self.process.later(due_at - self._world.now, self._withdraw_overdue, due_at)

    def _withdraw_overdue(self, due_at):
        self._queue_timer = None
        self._queued.withdraw_overdue(due_at)
        self._serve_queued()

    def _send(self, message):
        if isinstance(message, messages.Exited):
            self._queued.forget(message.container)
        self._recovery.record_event(message)
        if message.container not in self._abandoned:
            self._host.send(message)

    def _watch_lease(self):
        if self._lease_timer is not None:
            self._lease_timer.cancel()
        if abs(left := self._recovery.lease_until - self._world.now) != float("inf"):
            self._lease_timer = self.process.later(left, self._check_lease)

    def _check_lease(self):
        if self._recovery.has_lapsed(self._world.now):
            self._lapsed_at = self._lapsed_at or self._world.now
            self._terminate_all(LAPSED)

    def _terminate_all(self, why):
        self._queued.withdraw_overdue(math.inf)
        for run in self._runs.values():
            if not run.is_ending and run.exit_code is None:
                run.why = why
            self._terminate(run, is_cut=True)

    def _spawn(self, request):
        if self._recovery.has_lapsed(self._world.now):
            self._send(messages.Exited(request.container, None, terminated=True, error=LAPSED))
            return
        self._recovery.record_event(request)
        run = self._runs[request.container] = Run(request, self._folder, self, started_at=self._world.now)
        self._world.oracle.started(run)
        self._folder.live[run] = None
        self._send(messages.Spawned(request.container))
        self._set_expiry(run, request.expires_at)
        if request.timeout != math.inf:
            self.process.later(request.timeout, self._pass_deadline, run, "timeout")

    def _set_expiry(self, run, at):
        run.expires_at = at
        if at != math.inf:
            self.process.later(at - self._world.now, self._check_expiry, run)

    def _check_expiry(self, run):
        if run.expires_at <= self._world.now:
            self._pass_deadline(run, "lifetime")

    def _pass_deadline(self, run, kind):
        if not run.is_ending and run.exit_code is None:
            self._send(messages.LimitExceeded(run.container, 0, 0, kind))
            self._terminate(run)

    def _terminate(self, run, is_cut=False):
        """With `is_cut`, the process gets no more than its node's grace."""
        if run.exit_code is not None:
            return
        grace = run.spawn.kill_grace
        if is_cut:
            grace = min(grace, run.spawn.limits.node_kill_grace, self._recovery.kill_grace)
        if not run.ignores_term:
            self._world.kernel.later(0.001, run.end, -15)
        elif self._world.now + grace < run.kill_at:
            run.kill_at = self._world.now + grace
            self.process.later(grace, run.end, -9)
        run.is_ending = run.terminated = True

    def _write_log(self, run, stream):
        """Append a run's output to its log, and describe that as the real `Capture` does."""
        path, files, printed = run.spawn.log_prefix + stream, self._folder.files, run.output(stream)
        content = files.contents.get(path, b"") + printed
        inline = content if content == printed and len(content) <= INLINE_BYTES else b""
        try:
            if printed:
                files.write(path, 0, content)
        except OSError:
            if inline:
                return Output(len(inline), inline, is_only_inline=True)
            run.has_lost_output = True
            return Output(len(content) - len(printed), b"", True, True)
        return Output(len(content), inline)

    def reap(self, run):
        del self._runs[run.container]
        outputs = [self._write_log(run, stream) for stream in STREAMS]
        ending = run.exit_code, run.terminated, run.why
        used = {"measured": Measured(run.cpu_seconds, 1), "seconds": run.cpu_seconds * 2}
        self._send(messages.Exited(run.container, *ending, *outputs, **used))
        self._abandoned.discard(run.container)
        self._serve_queued()
        self._exit_if_idle()


class Handle:
    """The simulation's `LauncherHandle`. Its `folder` is only a name: the files are in memory."""

    def __init__(self, place):
        self.folder, self.is_durable = f"/nonexistent/{place.machine.name}", place.is_durable
        self._place = place
        self._launcher = self._channel = None
        self._is_inherited = False

    async def connect(self, system):
        place = self._place
        self._is_inherited = place.launcher is not None and place.launcher.process.is_alive
        if not self._is_inherited:
            await asyncio.sleep(START_SECONDS)
            place.launcher = Launcher(place)
        launcher = self._launcher = place.launcher
        self._channel = place.world.network.link(CURRENT.get(), launcher.process, launcher.attach)
        return self._channel

    async def replace(self):
        if self._launcher is not None and not self._is_inherited:
            self._launcher.process.kill()
        await self.close()
        return ""

    async def leave(self, is_idle):
        if self._launcher is not None:
            self._channel.close()
            await asyncio.wait([self._launcher.process.ended], timeout=2 * is_idle)
            self._launcher = None

    async def close(self):
        if self._launcher is None or not CURRENT.get().is_alive:
            return
        if self.is_durable:
            self._launcher.process.later(0, self._launcher.finish)
        self._channel.close()
        await asyncio.shield(self._launcher.process.ended)
        self._place.kill_family()
        self._launcher = None
