"""Keeps an executor's workers: starts one while calls wait, gives each its batches, and lets them go.

Each worker has a task on the client's event loop. Only one at a time waits for a container, so the executor
grows as fast as its queue grants, and takes no more than one place in that queue.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from functools import partial

import anyio
from msgspec.structs import replace

from aioyarn.actors.jobs.retries import was_ended_by_cluster
from aioyarn.actors.runtime.loops import call_soon_on
from aioyarn.clients.executor.call_queue import SETTLING_THREAD, CallQueue
from aioyarn.clients.executor.futures import CallFuture
from aioyarn.clients.executor.worker import WorkerJob
from aioyarn.clients.functions.packing import Pickled, packed
from aioyarn.clients.result import JobFailed, Result, fetch_result
from aioyarn.clients.session import Session
from aioyarn.protocols.errors import ClusterClosed, InvalidState, QueueFull, StoreUnavailable
from aioyarn.protocols.jobs import JobSpec
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.monitor import MAX_WORKERS, IsRoomWanted
from aioyarn.protocols.states import Reason

WORKER_IDLE_SECONDS = 5
_ROOM_CHECK_SECONDS = 0.1
_PAUSE_SECONDS = 0.25  # Before a worker is asked for again, after one was refused or could not start.
_STOPPED = "The cluster or the client that made this executor has stopped"


class WorkerPool:
    """`spec` has the executor's options. Its `retries`, `rerun` and `timeout` are for each call."""

    def __init__(
        self, session: Session, spec: JobSpec, initializer: Pickled, max_workers: int | None
    ) -> None:
        self._link = session._link()
        self.loop = self._link.loop
        self.calls = CallQueue(self.loop, spec, self.wake)
        self._pid = os.getpid()
        self._session = session
        self._spec = spec
        self._initializer = initializer
        self.max_workers = max_workers or MAX_WORKERS
        self._workers: set[WorkerJob] = set()
        self._asking: set[WorkerJob] = set()  # While one waits for its container, no other is started.
        self._busy_count = 0
        self._is_woken = self._kills_calls = False
        self._changed = asyncio.Event()
        self._giving_way = asyncio.Lock()
        self._check_room_at = 0.0
        self._drained: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._drained.set_running_or_notify_cancel()

    # From any thread.

    def check_open(self) -> None:
        if os.getpid() != self._pid:
            raise InvalidState("This executor belongs to the process from which this one was forked")
        self.calls.check_open()
        self._check_link()

    def _check_link(self) -> None:
        if self._session._link() is not self._link or self._link.closed is not None:
            raise ClusterClosed(_STOPPED)

    def wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            call_soon_on(self.loop, self._adjust)

    def wait_until_drained(self) -> None:
        """Block until the pool is closed, and has no call and no worker left."""
        is_callback = threading.current_thread().name == SETTLING_THREAD  # That would wait for itself.
        is_inherited = os.getpid() != self._pid
        while not (is_callback or is_inherited or self._drained.done() or self.loop.is_closed()):
            concurrent.futures.wait([self._drained], _PAUSE_SECONDS)

    async def drained(self) -> None:
        if not self.loop.is_closed():
            await asyncio.wrap_future(self._drained)

    def kill(self) -> None:
        """End every call, running or not."""
        self._kills_calls = True
        self.wake()

    # How many workers there are.

    def _adjust(self) -> None:
        """Start, wake or withdraw workers, to suit the calls that wait."""
        calls, self._is_woken = self.calls, False
        calls.drop_cancelled()
        if self._kills_calls:
            calls.fail_waiting(concurrent.futures.CancelledError())
        self._changed.set()
        self._changed = asyncio.Event()
        if not calls.waiting:
            for worker in self._workers:
                if self._kills_calls or not worker.has_container or (calls.is_closed and not worker.is_ready):
                    worker.withdraw()
        elif len(calls.waiting) > len(self._workers) - self._busy_count:
            self._start_worker()
        if not self._workers and calls.is_empty:
            calls.end_thread()
            if calls.is_closed and not self._drained.done():
                self._drained.set_result(None)

    def _start_worker(self) -> None:
        try:
            self._check_link()
        except ClusterClosed as error:
            self.calls.fail_waiting(error)
            return
        if not self._asking and len(self._workers) < self.max_workers:
            assert self._session._system is not None
            worker = WorkerJob(self._link, self.calls.ended, self.calls.put_back)
            self._workers.add(worker)
            self._asking.add(worker)
            self._session._system.spawn(partial(self._run_worker, worker))

    async def _run_worker(self, worker: WorkerJob) -> None:
        try:
            await self._submit(worker)
            if worker.has_container:
                self._asking.remove(worker)
                self._adjust()
                await self._serve(worker)
            if worker.id:
                await self._worker_ended(worker)
        except Exception as error:  # It must not reach the system, which would stop the whole client.
            self._abandon(worker, error)
        except asyncio.CancelledError:
            self._abandon(worker, ClusterClosed(_STOPPED))
            raise
        finally:
            self._workers.remove(worker)
            self._asking.discard(worker)
            self._adjust()

    async def _submit(self, worker: WorkerJob) -> None:
        """Return once the worker has its container, has ended, or is not needed."""
        while self.calls.waiting and not worker.is_withdrawn:
            try:
                spec = self._spec_for(self.calls.waiting[0])
                if spec.launch.inputs:
                    spec = await self._session._input_sender().send_for_job(spec)
                await worker.submit(spec)
                return
            except (QueueFull, StoreUnavailable):
                await anyio.sleep(_PAUSE_SECONDS)

    def _spec_for(self, first: CallFuture) -> JobSpec:
        parts = self._initializer, first.function.pickled, first.arguments
        imports = tuple(name for each in parts for name in each.imports)
        later = tuple(name for each in parts for name in each.later_imports)
        call = packed("executor", Pickled(self._initializer.data, imports, later), is_worker=True)
        launch = self._spec.launch
        launch = replace(
            launch, function=call.function, inputs=launch.inputs + call.inputs, streams_stdin=True
        )
        context = LaunchContext(call.argv, self._spec.context.env)
        return replace(self._spec, context=context, launch=launch, retries=0, rerun=False)

    # One worker's work.

    async def _serve(self, worker: WorkerJob) -> None:
        """Give the worker calls until its process has ended, or has been told to."""
        began, calls = self.loop.time(), self.calls
        if not await worker.wait_until_ready():
            return
        idle_since = now = self.loop.time()
        # A busy worker stays for longer than it took to start, or two executors might do little but start.
        stays_until = now + 2 * (now - began)
        # The launcher takes the time between two calls for a call too.
        idle_seconds = min(WORKER_IDLE_SECONDS, (self._spec.timeout or 2 * WORKER_IDLE_SECONDS) / 2)
        while not worker.has_ended:
            now = self.loop.time()
            may_leave = now >= self._check_room_at and (now >= stays_until or not calls.waiting)
            if may_leave and await self._gives_way(worker):
                return
            if batch := calls.take_batch(len(self._workers)):
                if not await self._run_batch(worker, batch):
                    return
                idle_since = self.loop.time()
            elif (calls.is_closed and calls.is_empty) or now >= idle_since + idle_seconds:
                await worker.close_stdin()
                return
            else:
                with anyio.move_on_after(_ROOM_CHECK_SECONDS):
                    await self._changed.wait()

    async def _gives_way(self, worker: WorkerJob) -> bool:
        """End the worker if its room is due to another job. One asks at a time, so that no more leave."""
        async with self._giving_way:
            if self.loop.time() < self._check_room_at:
                return False
            own = [each.id for each in self._workers if each.id]
            with contextlib.suppress(StoreUnavailable):
                if await self._link.ask(IsRoomWanted(worker.id, own, is_idle=not self.calls.waiting)):
                    await worker.close_stdin()
                    with anyio.move_on_after(WORKER_IDLE_SECONDS):
                        await worker.until_ended()
                    return True
            self._check_room_at = self.loop.time() + _ROOM_CHECK_SECONDS
            return False

    async def _run_batch(self, worker: WorkerJob, batch: list[CallFuture]) -> bool:
        functions = {call.function.name for call in batch}
        self._busy_count += 1
        try:
            self.wake()
            is_alive = await worker.run_batch(batch)
        finally:
            self._busy_count -= 1
        self.calls.note_speed(functions, len(batch), worker.batch_seconds)
        return is_alive

    # A worker's end.

    async def _worker_ended(self, worker: WorkerJob) -> None:
        outcome = await worker.outcome()
        could_not_start = not (worker.is_ready or worker.is_withdrawn or was_ended_by_cluster(outcome))
        if not worker.interrupted and not could_not_start:
            return
        result = await fetch_result(self._link, replace(outcome, values=()))
        calls, worker.interrupted = worker.interrupted, []
        if outcome.ok:  # A call that ends its worker has failed, even if that exits with 0.
            outcome = replace(outcome, container_exit_status=1)
        if outcome.reason is not Reason.CANCELLED:  # Otherwise someone has killed the job on purpose.
            calls = [call for call in calls if not self.calls.retry(call, outcome)]
        self.calls.fail(calls, _failure("The worker that was running this call has ended", result))
        if could_not_start and any(each.is_ready for each in self._workers):
            self._asking.add(worker)  # The others go on with the calls, and no new one is tried for a moment.
            await anyio.sleep(_PAUSE_SECONDS)
        elif could_not_start:
            self.calls.fail_waiting(_failure("The executor's worker could not start", result))

    def _abandon(self, worker: WorkerJob, error: Exception) -> None:
        """Fail the calls for an error of the link, or for a refusal that any other worker would get too."""
        worker.withdraw()
        self.calls.fail(worker.take_calls(), error)
        self.calls.fail_waiting(error)


def _failure(what: str, result: Result) -> JobFailed:
    summary = f"{what}: {result.id} (reason: {result.reason}, exit code: {result.exit_code})"
    return JobFailed(f"{summary}\n{result.diagnostics}".rstrip(), result)
