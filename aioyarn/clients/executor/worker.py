"""The client's end of one worker of an executor. `protocols/stdin.py` says how calls and replies travel."""

import contextlib
import pickle
from collections import deque
from collections.abc import Callable, Sequence

import anyio

from aioyarn.actors.rpc.calls import PendingCall
from aioyarn.actors.rpc.connection import Link
from aioyarn.clients.executor.futures import CallFuture
from aioyarn.clients.job_tracker import JobTracker
from aioyarn.clients.output_files import RunFiles
from aioyarn.functions import frames
from aioyarn.protocols.errors import LogsGone, NotFound, YarnError
from aioyarn.protocols.ids import ApplicationId, ContainerId
from aioyarn.protocols.jobs import JobOutcome, JobSpec
from aioyarn.protocols.messages.client import SubmitJob, WriteStdin
from aioyarn.protocols.stdin import MAX_STDIN_PIECE, REPLY_COUNT_BYTES, StdinPiece, StdinProgress

_AWAY_PAUSE_SECONDS = 0.1

Ended = tuple[CallFuture, bytes, bytes]  # A call, and the kind and the payload of the frame that ends it.


class WorkerJob:
    """`on_ended` gets the calls that have ended, and `on_given_back` those that this worker will never start.

    Attributes:
        id: Its job's id, or "" until that has been accepted.
        is_ready: Whether its initializer has run.
        batch_seconds: How long the last batch took in the worker, or None if that is not over.
        interrupted: After `outcome`, the calls that it may have been running when it ended.
    """

    def __init__(
        self,
        link: Link,
        on_ended: Callable[[list[Ended]], None],
        on_given_back: Callable[[Sequence[CallFuture]], None],
    ) -> None:
        self.id = ApplicationId("")
        self.is_ready = self.is_withdrawn = False
        self.batch_seconds: float | None = None
        self.interrupted: list[CallFuture] = []
        self._link = link
        self._on_ended, self._on_given_back = on_ended, on_given_back
        self._ending: PendingCall[JobOutcome] | None = None
        self._container = ContainerId("")
        self._running: CallFuture | None = None
        self._unstarted: deque[CallFuture] = deque()
        self._sent = self._replies_seen = 0
        self._unparsed = bytearray()

    @property
    def has_container(self) -> bool:
        return bool(self._container)

    @property
    def has_ended(self) -> bool:
        return self._tracker.ending.done

    async def until_ended(self) -> None:
        await self._tracker.ending.settled()

    async def submit(self, spec: JobSpec) -> None:
        """Return once the job has its container, has ended, or has been withdrawn. Raises `Rejected`."""
        if self.is_withdrawn:
            return
        self._ending = self._link.call(SubmitJob(spec, attached=True, receipt=True))
        try:
            self.id = ApplicationId(await self._ending.receipt() or "")
        except YarnError:
            if not self.is_withdrawn:
                raise
        if self.id:
            self._tracker = JobTracker(self._link, self.id, self._ending)
            if (attempt := await self._tracker.attempt(0, wait=True)) is not None:
                self._container = attempt.container_id

    def withdraw(self) -> None:
        """Have the job killed, if there is one."""
        if self._ending is not None and not self.is_withdrawn:
            self._ending.withdraw()
        self.is_withdrawn = True

    async def wait_until_ready(self) -> bool:
        return await self._exchange(b"", lambda: self.is_ready)

    async def run_batch(self, calls: list[CallFuture]) -> bool:
        """Return True once the worker is ready for more, or False if its process has ended."""
        self._unstarted.extend(calls)
        self.batch_seconds = None
        batch = pickle.dumps([(each.function.pickled.data, each.arguments.data) for each in calls])
        return await self._exchange(frames.frame(frames.BATCH, batch), lambda: self.batch_seconds is not None)

    async def _exchange(self, data: bytes, is_answered: Callable[[], bool]) -> bool:
        start, end = self._sent, self._sent + len(data)
        while not is_answered():
            piece = data[self._sent - start : self._sent - start + MAX_STDIN_PIECE]
            seen = self._replies_seen if self._sent + len(piece) == end else None
            progress = await self._write(StdinPiece(self._sent, piece, replies_seen=seen))
            if progress.state != "open":
                return False
            self._sent = min(progress.written, end)
            self._take_replies(progress.replies)
        return True

    async def _write(self, piece: StdinPiece) -> StdinProgress:
        while True:
            try:
                progress = await self._link.ask(WriteStdin(self.id, self._container, piece, is_spent=True))
            except NotFound:  # The job has ended, and has been forgotten already.
                return StdinProgress("ended")
            if progress.state != "away":
                return progress
            await anyio.sleep(_AWAY_PAUSE_SECONDS)

    def _take_replies(self, replies: bytes) -> None:
        self._replies_seen += len(replies)
        data, at, ended = self._unparsed, 0, []
        data += replies
        while (start := at + frames.HEADER.size) <= len(data):
            kind, length = frames.HEADER.unpack_from(data, at)
            if start + length > len(data):
                break
            at = start + length
            if kind == frames.STARTED and self._unstarted:
                self._running = self._unstarted.popleft()
            elif kind == frames.READY:
                self.is_ready = True
            elif kind == frames.GAVE_BACK:
                self._give_back()
            elif kind == frames.DONE and length == frames.SECONDS.size:
                [self.batch_seconds] = frames.SECONDS.unpack_from(data, start)
            elif self._running is not None:
                ended.append((self._running, kind, bytes(data[start:at])))
                self._running = None
        del data[:at]
        if ended:
            self._on_ended(ended)

    def _give_back(self) -> None:
        calls, self._unstarted = self._unstarted, deque()
        self._on_given_back(calls)

    async def close_stdin(self) -> None:
        await self._write(StdinPiece(self._sent, b"", is_last=True))

    async def outcome(self) -> JobOutcome:
        """Wait for the job's end, take its last replies, and give back the calls that it has not started."""
        # A run that a node has turned away is followed by another, which would get no calls.
        if await self._tracker.attempt(1, wait=True) is not None:
            self._tracker.kill()
        outcome, rest = await self._tracker.outcome(), b""
        if outcome.values:
            with contextlib.suppress(LogsGone):
                rest = await RunFiles(self._link, self.id, outcome.last_run).value(0, outcome.values[0])
        self._tracker.held_output.confirm(outcome)
        seen_of_rest = self._replies_seen - int.from_bytes(rest[:REPLY_COUNT_BYTES])
        if (
            rest and seen_of_rest >= 0
        ):  # Otherwise they were lost with the node, and any call may have started.
            self._take_replies(rest[REPLY_COUNT_BYTES + seen_of_rest :])
            self._give_back()
        self.interrupted = self.take_calls()
        return outcome

    def take_calls(self) -> list[CallFuture]:
        """Return every call that it still has."""
        calls = [*self.interrupted, *filter(None, [self._running]), *self._unstarted]
        self.interrupted, self._running, self._unstarted = [], None, deque()
        return calls
