"""An executor's calls, from when they are submitted until their futures are settled.

Callers `add` calls from any thread. The rest runs on the client's event loop, except that values are
unpickled and futures are settled in a thread of their own, since either may run slow code of the caller's.
"""

import contextlib
import copy
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from aioyarn.actors.jobs.retries import Retries
from aioyarn.actors.runtime.daemon_thread import DaemonThread
from aioyarn.actors.runtime.loops import Loop
from aioyarn.clients.executor.futures import CallFuture
from aioyarn.clients.executor.worker import Ended
from aioyarn.clients.functions import values
from aioyarn.functions import frames
from aioyarn.protocols.errors import QueueFull, YarnError
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import JobOutcome, JobSpec
from aioyarn.protocols.states import Reason

MAX_UNFINISHED_CALLS = 10_000_000
SETTLING_THREAD = "aioyarn executor"
_MAX_BATCH_CALLS = 2000
_BATCH_BYTES = 2**20  # A larger call travels alone.
_BATCH_SECONDS = 0.01
_REMEMBERED_BATCH_SIZES = 256
_RAISED = JobOutcome(ApplicationId(""), Reason.EXITED, (), 1, 1)


class CallQueue:
    """`spec` has the options `retries`, `retry_delay` and `rerun`. Any thread may call `wake`, on a change.

    Attributes:
        waiting: The calls that no worker has, in order. Some may have been cancelled.
        is_closed: Whether it takes no more calls.
    """

    def __init__(self, loop: Loop, spec: JobSpec, wake: Callable[[], None]) -> None:
        self.waiting: deque[CallFuture] = deque()
        self.is_closed = False
        self._loop = loop
        self._spec = spec
        self._wake = wake
        self._lock = threading.Lock()  # For `is_closed` and `_unfinished`.
        self._unfinished: dict[CallFuture, None] = {}
        self._cancel_retry: dict[CallFuture, Callable[[], None]] = {}
        self._batch_sizes: dict[str, int] = {}  # By the function's name.
        self._settler: DaemonThread | None = None

    # From any thread.

    def check_open(self) -> None:
        if self.is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(self, call: CallFuture) -> None:
        with self._lock:
            self.check_open()
            if len(self._unfinished) >= MAX_UNFINISHED_CALLS:
                raise QueueFull(f"An executor may have {MAX_UNFINISHED_CALLS} unfinished calls")
            self._unfinished[call] = None
            self.waiting.append(call)
        self._wake()

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
        self._wake()

    def unfinished(self) -> list[CallFuture]:
        with self._lock:
            return [call for call in self._unfinished if not call.done()]

    @property
    def is_empty(self) -> bool:
        return not self._unfinished

    # To the workers.

    def drop_cancelled(self) -> None:
        while self.waiting and self.waiting[0].cancelled():
            self._claim(self.waiting.popleft())

    def _claim(self, call: CallFuture) -> bool:
        if not call.claim():
            self._forget(call)
        return call.was_sent

    def take_batch(self, workers: int) -> list[CallFuture]:
        """Take one call, or more if their functions have been quick. Leave enough for the other workers."""
        batch: list[CallFuture] = []
        share, size, function = -(-len(self.waiting) // workers), 0, None
        most = share
        while self.waiting and len(batch) < most:
            call = self.waiting[0]
            if call.function is not function:
                function = call.function
                size += len(function.pickled.data)
                most = min(most, self._batch_sizes.get(function.name, 1))
            size += len(call.arguments.data)
            if batch and (len(batch) >= most or size > _BATCH_BYTES):
                break
            if self._claim(self.waiting.popleft()):
                batch.append(call)
        return batch

    def note_speed(self, functions: set[str], calls: int, seconds: float | None) -> None:
        """Size the next batches of these functions by how long the last has taken, if it was finished."""
        if len(self._batch_sizes) > _REMEMBERED_BATCH_SIZES:
            self._batch_sizes.clear()
        is_quick = seconds is not None and seconds < 4 * _BATCH_SECONDS
        would_fit = int(calls * _BATCH_SECONDS / max(seconds, 1e-6)) if seconds and is_quick else 1
        self._batch_sizes |= dict.fromkeys(functions, max(1, min(would_fit, 8 * calls, _MAX_BATCH_CALLS)))

    def put_back(self, calls: Sequence[CallFuture]) -> None:
        if calls:
            self.waiting.extendleft(reversed(calls))
            self._wake()

    # Endings.

    def ended(self, ended: list[Ended]) -> None:
        """Take the calls that a worker has finished."""
        if self._spec.retries:
            ended = [each for each in ended if each[1] == frames.RETURNED or not self.retry(each[0], _RAISED)]
        self._in_thread(partial(self._settle_each, ended))

    def _settle_each(self, ended: list[Ended]) -> None:
        for call, kind, payload in ended:
            try:
                value, error = values.unpack(kind, payload)
            except BaseException as problem:  # Unpickling may raise anything.
                value, error = None, YarnError(str(problem))
            self._settle(call, value, error)

    def retry(self, call: CallFuture, outcome: JobOutcome) -> bool:
        """Queue a call again after a run with this outcome, and return whether its options allow that."""
        call.retries = call.retries or Retries(self._spec)
        call.retries.runs += 1
        if (delay := call.retries.delay_after(outcome)) is None:
            return False
        self._cancel_retry[call] = self._loop.call_later(delay, self._retry_now, call).cancel
        return True

    def _retry_now(self, call: CallFuture) -> None:
        del self._cancel_retry[call]
        self.put_back([call])

    def fail(self, calls: Sequence[CallFuture], error: BaseException) -> None:
        def fail_each() -> None:
            for call in calls:
                self._settle(call, None, copy.copy(error))

        if calls:
            self._in_thread(fail_each)

    def fail_waiting(self, error: BaseException) -> None:
        """Fail every call that no worker has."""
        calls = [self.waiting.popleft() for _ in range(len(self.waiting))]
        while self._cancel_retry:
            call, cancel = self._cancel_retry.popitem()
            cancel()
            calls.append(call)
        self.fail([call for call in calls if self._claim(call)], error)

    def _settle(self, call: CallFuture, value: object, error: BaseException | None) -> None:
        with contextlib.suppress(BaseException):  # A callback's `SystemExit` must not strand the other calls.
            call.settle(value, error)
        self._forget(call)

    def _forget(self, call: CallFuture) -> None:
        with self._lock:
            del self._unfinished[call]
        if not self._unfinished:
            self._wake()

    def _in_thread(self, work: Callable[[], None]) -> None:
        self._settler = self._settler or DaemonThread(SETTLING_THREAD)
        self._settler.submit(work)

    def end_thread(self) -> None:
        """Call this whenever no call is left, since an executor may be dropped without a shutdown."""
        settler, self._settler = self._settler, None
        if settler is not None:
            settler.close(wait=False)
