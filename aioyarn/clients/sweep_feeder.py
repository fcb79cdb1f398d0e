"""The client's half of a sweep: sends its commands a little ahead of their running, and collects results."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from aioyarn.actors.rpc.calls import PendingCall
from aioyarn.actors.rpc.connection import Link
from aioyarn.actors.rpc.retry import retry
from aioyarn.clients.fingerprints import TaskNames, digest_of_call
from aioyarn.clients.input_sender import InputSender
from aioyarn.clients.options import Runnable, argv_of
from aioyarn.clients.output_holds import HeldOutput
from aioyarn.clients.task import Task
from aioyarn.protocols.errors import (
    AccessDenied,
    Interrupted,
    InvalidRequest,
    InvalidState,
    NotFound,
    QueueFull,
    StoreUnavailable,
    YarnError,
)
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import JobOutcome, JobSpec, TaskResult
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.client import (
    MAX_COMMANDS_PER_FEED,
    MAX_EARLIER_NAMES_PER_FEED,
    SWEEP_ABANDONED,
    AwaitJob,
    FeedSweep,
    ReadSweep,
    TaskCall,
)
from aioyarn.protocols.states import ExitStatus
from aioyarn.protocols.task_spec import TaskSpec
from aioyarn.protocols.wire import AnswerT

Commands = Iterable[Runnable | Task] | AsyncIterable[Runnable | Task]

_CHARACTERS_PER_FEED = 2**20


class _Taken(NamedTuple):
    """A command that has been taken from the iterable. `size` is about what it takes to send."""

    argv: list[str]
    own: TaskSpec | None
    size: int


class SweepFeeder:
    """Sends each command as soon as there is room, and keeps it until its result has come.

    It must hold no reference to its `Sweep`, because dropping that is what cancels the job.

    Attributes:
        results: Those that have arrived and have not been read.
        held_output: Keeps their long output from being deleted.
        cancelled: The indexes of the tasks that are cancelled, and have no result yet.
        error: What the user's iterable raised, or why a command could not be sent.
    """

    def __init__(self, link: Link, spec: JobSpec, shell: bool, sender: Callable[[], InputSender]) -> None:
        self._sender = sender
        self.job = ApplicationId("")  # Empty until the sweep has been accepted.
        self.results: deque[TaskResult] = deque()
        self.held_output = HeldOutput(link)
        self.error: BaseException | None = None
        # Set when a keyed sweep has finished, or was given up, while this client's link was broken.
        self.must_resubmit = False
        self.cancelled: set[int] = set()
        self._link = link
        self._spec = spec
        self._progress: asyncio.Event | None = None  # For those who wait until a command can be or is sent.
        self._has_key = spec.key is not None
        self._names = TaskNames()  # It stays empty with no key.
        self._names_to_repeat = 0  # So many of the first names have yet to be sent on this connection.
        self._reader = self._restarts = 0
        self._shell = shell
        self._is_attached = asyncio.Event()  # Set while the manager's sweep takes commands from this feeder.
        self._unsent: deque[tuple[int, _Taken]] = deque()
        self._unanswered: dict[int, _Taken] = {}  # Sent, and with no result yet. By index.
        self._taken = self._unsent_characters = 0
        self._reading: PendingCall[list[TaskResult]] | None = None
        self._feeding: PendingCall[None] | None = None
        self._task: asyncio.Task[object] | None = None
        self._is_exhausted = self._is_stopped = self._has_fed_all = False

    async def run(self, commands: Commands) -> None:
        """Read the user's iterable to its end, and send its commands.

        This runs the user's code in one of the cluster's tasks, so nothing may escape, not even a
        cancellation.
        """
        self._task = asyncio.current_task()
        source = commands if isinstance(commands, AsyncIterable) else _as_async(commands)
        try:
            try:
                if not self._is_stopped:
                    await self._take_from(source)
            finally:
                self._task = None
                # Close it in this task, since it may hold cancel scopes that were entered here.
                if isinstance(source, AsyncGenerator):
                    await source.aclose()
        except asyncio.CancelledError:
            if not self._is_stopped:
                self.error = InvalidState("The iterable of the sweep's commands was cancelled")
        except (Exception, BaseExceptionGroup) as error:  # A task group wraps even `GeneratorExit`.
            self.error = self.error or error  # It is raised after the earlier commands' results.
        if not self._is_stopped:
            self._is_exhausted = True
            self._send()

    async def _take_from(self, source: AsyncIterable[Runnable | Task]) -> None:
        async for command in source:
            try:
                argv, own, identity = self._unpack(command)
            except InvalidRequest as error:
                raise InvalidRequest(f"Command {self._taken} of the sweep: {error}") from error.__cause__
            if own is not None and own.inputs and not self._is_stopped:
                own = await self._with_files_sent(own)
            if not self._is_stopped:
                self._add(argv, own, identity)
            while self._feeding and (
                len(self._unsent) >= MAX_COMMANDS_PER_FEED or self._unsent_characters > _CHARACTERS_PER_FEED
            ):
                await self._feeding.settled()
            await self._is_attached.wait()
            if self._is_stopped:
                return

    async def _with_files_sent(self, own: TaskSpec) -> TaskSpec:
        """Send a task's files once the sweep has room for the task, and the manager for the files."""
        for job in {each.output.job for each in own.inputs if each.output and not each.output.containers}:
            # The sweep has begun, so it cannot come after that job. The manager refuses a wrong one by name.
            with suppress(NotFound, AccessDenied):
                await self._wait_unless_cancelled(job)
        while self._feeding:
            await self._feeding.settled()
        may_get_room = False

        async def send() -> TaskSpec:
            nonlocal may_get_room
            may_get_room = bool(self._unanswered)  # The files of those tasks make room when they end.
            return replace(own, inputs=await self._sender().send(own.inputs, self._spec.user))

        def is_worth_waiting(error: YarnError) -> bool:
            return isinstance(error, QueueFull) and may_get_room

        try:
            return await retry(send, is_worth_waiting)
        except InvalidRequest as error:
            raise InvalidRequest(f"Command {self._taken} of the sweep: {error}") from None

    async def _wait_unless_cancelled(self, job: ApplicationId) -> None:
        """Wait until the job has ended, or the next task, which needs its output, is cancelled."""
        ending = self._link.call(AwaitJob(job), lambda _: self._note_progress())
        try:
            while not ending.done and self._taken not in self.cancelled:
                await self._next_progress()
            if ending.done:
                ending.result()
        finally:
            ending.withdraw()

    def attach(self, job: ApplicationId, reader: int) -> None:
        """Start to feed the sweep that has been accepted, first with the commands that have no result."""
        self.job, self._reader, self._reading = job, reader, None
        self._is_attached.set()
        self.start_over()

    def sweep_ended(self, ending: PendingCall[JobOutcome]) -> None:
        """Pause if the sweep must be submitted again, and otherwise stop."""
        is_missing = isinstance(ending.error, NotFound | StoreUnavailable)
        if is_missing or (ending.error is None and _may_go_on(ending.result())):
            self.must_resubmit = self._has_key and not self.has_every_result and not self._is_stopped
        if self.must_resubmit:
            self._feeding = None
            self._is_attached.clear()
        else:
            self.stop()

    def stop(self) -> None:
        """Stop reading commands. The task is cancelled only once, so the iterable's cleanup may await."""
        task, self._task, self._is_stopped, self.must_resubmit = self._task, None, True, False
        if task is not None and task is not asyncio.current_task():
            task.cancel()
        self._note_progress()

    def _unpack(self, command: Runnable | Task) -> tuple[list[str], TaskSpec | None, list[str]]:
        """Check an item. Return its words, its own options, and the words that name it under a key."""
        shell, own = self._shell, None
        if isinstance(command, Task):
            shell, own, command = (
                shell if command._shell is None else command._shell,
                command._spec,
                command.command,
            )
        if callable(command):
            from aioyarn.clients.functions.packing import pack_call

            argv, function, inputs = pack_call(command)
            own = replace(
                own or TaskSpec(), function=function, inputs=(*(own.inputs if own else ()), *inputs)
            )
            identity = [*argv, digest_of_call(command).hex()] if self._has_key else argv
        else:
            argv = identity = argv_of(command, shell)
        if own is None:
            LaunchContext(argv, self._spec.context.env)
        else:
            own.applied_to(self._spec, argv)
        if not argv:
            raise InvalidRequest("The command is empty")
        return argv, own, identity

    def _add(self, argv: list[str], own: TaskSpec | None, identity: list[str]) -> None:
        if self._has_key:
            self._names.add(identity, own)
        size = sum(map(len, argv)) + len(argv) + (own.size if own else 0)
        self._unsent.append((self._taken, _Taken(argv, own, size)))
        self._taken += 1
        self._unsent_characters += size
        self._send()

    def _send(self) -> None:
        """Send the next batch of commands, unless the last batch is still unanswered."""
        self._note_progress()
        if self._feeding is not None or self._has_fed_all or not (self._unsent or self._is_exhausted):
            return
        if not self._is_attached.is_set():
            return
        batch: list[tuple[int, _Taken]] = []
        room = _CHARACTERS_PER_FEED
        while self._unsent and len(batch) < MAX_COMMANDS_PER_FEED and room > 0:
            batch.append(self._unsent.popleft())
            room -= batch[-1][1].size
        self._unsent_characters -= _CHARACTERS_PER_FEED - room
        self._unanswered.update(batch)
        known, end = self._names.by_index, self._names_to_repeat
        start = self._names_to_repeat = max(0, end - MAX_EARLIER_NAMES_PER_FEED)
        names = [known[index] for index, _ in batch] if self._has_key else []
        self._has_fed_all = self._is_exhausted and not self._unsent and not start
        ending = self._has_fed_all, self.error is not None
        commands, options = [(index, each.argv) for index, each in batch], [each.own for _, each in batch]
        cancelled = [index for index, _ in batch if index in self.cancelled]
        extras = options if any(options) else [], cancelled
        request = FeedSweep(self.job, self._reader, commands, *ending, names, known[start:end], *extras)
        call = self._link.call(request, lambda done: self._on_feed_answered(request, done))
        self._feeding = None if call.done else call
        self._confirm_last_results()

    def _on_feed_answered(self, request: FeedSweep, call: PendingCall[None]) -> None:
        if isinstance(call.error, Interrupted) or request.reader != self._reader:
            return
        self._feeding = None
        if isinstance(call.error, NotFound | InvalidState):  # The sweep has ended, and its outcome says why.
            self._is_attached.clear()
            return
        if call.error is not None:
            self.error = self.error or call.error
            self.stop()
            # The sweep must still hear that no more will come.
            for index, _ in request.commands:
                self._unanswered.pop(index, None)
            self._unsent.clear()
            self._is_exhausted, self._has_fed_all = True, not request.commands
        self._send()

    # Requests about one task.

    def _note_progress(self) -> None:
        if self._progress is not None:
            self._progress.set()
            self._progress = None

    async def _next_progress(self) -> None:
        self._progress = self._progress or asyncio.Event()
        await self._progress.wait()

    def note_cancelled(self, index: int) -> None:
        self.cancelled.add(index)
        self._note_progress()

    def may_get_result(self, index: int) -> bool:
        """Return whether the task is still to come, or has no result here yet."""
        return index in self._unanswered or self._is_unsent(index)

    def _is_unsent(self, index: int) -> bool:
        return index >= self._taken or any(index == each for each, _ in self._unsent)

    async def ask_about(
        self, index: int, request: Callable[[ApplicationId, int, bytes | None], TaskCall[AnswerT]], wait: bool
    ) -> AnswerT | None:
        """Send the `request` for a task. If that has not been fed yet, `wait` for it, or else return None.

        Raises `NotFound` once it is known that the sweep has no such task.
        """
        while True:
            if index >= self._taken and (self._is_exhausted or self._is_stopped):
                raise NotFound(f"{self.job} has no task {index}: it has taken {self._taken} command(s)")
            if not self._is_unsent(index):
                name = self._names.by_index[index] if self._has_key else None
                restarts = self._restarts
                # After a break the request is repeated ahead of the task, so its answer may be out of date.
                try:
                    answer = await self._link.ask(request(self.job, index, name))
                except NotFound:
                    if restarts == self._restarts:
                        raise
                else:
                    if restarts == self._restarts:
                        return answer
            elif not wait or self._is_stopped:
                return None
            else:
                await self._next_progress()

    # Reading the results.

    @property
    def has_every_result(self) -> bool:
        return self._has_fed_all and not self._unanswered

    def read(self) -> PendingCall[list[TaskResult]]:
        """Ask for more results, or return the call that already does. They go to `results` as they come."""
        if self._reading is None or self._reading.done:
            self._reading = self._link.call(ReadSweep(self.job, self._reader), self._on_results)
        return self._reading

    def _on_results(self, call: PendingCall[list[TaskResult]]) -> None:
        for result in () if call.error else call.result():
            if self._unanswered.pop(result.index, None) is not None:
                self.results.append(result)
                self.cancelled.discard(result.index)
                self.held_output.add(result.outcome)
                self._confirm_last_results()

    def _confirm_last_results(self) -> None:
        """Once every result is here, ask for more: the job ends only when the manager hears that."""
        if self.has_every_result:
            self.read()

    def start_over(self) -> None:
        """Send every command that has no result again: the manager has forgotten the old connection's."""
        if self.job:
            self._restarts += 1
            self._unsent = deque([*self._unanswered.items(), *self._unsent])
            self._unsent_characters = sum(each.size for _, each in self._unsent)
            self._unanswered, self._feeding, self._has_fed_all = {}, None, False
            self._names_to_repeat = len(self._names.by_index)
            self._send()


def _may_go_on(outcome: JobOutcome) -> bool:
    """Return whether a sweep ran all that it was fed, or was stopped only because it had no client.

    One that was stopped early has no exit status.
    """
    has_finished = outcome.container_exit_status != ExitStatus.INVALID
    return has_finished or outcome.diagnostics.endswith(SWEEP_ABANDONED)


async def _as_async(commands: Iterable[Runnable | Task]) -> AsyncIterator[Runnable | Task]:
    for command in commands:
        yield command
