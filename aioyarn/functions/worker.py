"""A worker of an executor: reads batches of calls from its stdin, and writes a reply for each call."""

import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any

from aioyarn.functions import calls, frames
from aioyarn.functions.shared_globals import Namespace, SharedGlobals, load

# The calls of a batch that have not started after this long go back, so that other workers can take them.
GIVE_BACK_SECONDS = 0.05
_KEPT_FUNCTIONS = 64
_STARTED = frames.frame(frames.STARTED)


class Worker:
    def __init__(self, replies: int, limit: int, report_imports: Callable[[], None]) -> None:
        self._pid = os.getpid()
        self._replies = replies
        self._limit = limit
        self._report_imports = report_imports
        self._functions: dict[bytes, tuple[FunctionType, list[Namespace]]] = {}
        self._globals = SharedGlobals()
        # The lock guards `_unstarted` and the replies against the thread that gives calls back.
        self._lock = threading.Condition(threading.Lock())
        self._unstarted: deque[tuple[bytes, bytes]] = deque()
        self._give_back_at = 0.0
        self._timer: threading.Thread | None = None

    def serve(self, initializer: int, preload: Iterable[str]) -> int:
        """Run batches until stdin ends, and return the exit code."""
        with open(os.dup(0), "rb") as batches, open(os.devnull, "rb") as null:
            os.dup2(null.fileno(), 0)  # A call that reads its stdin must not take the next batch.
            kind, payload = calls.outcome_of(
                lambda: self._load_initializer(initializer, preload), self._limit
            )
            if kind != frames.RETURNED:
                self._write(frames.frame(kind, payload))
                return 1
            self._write(frames.frame(frames.READY))
            while header := batches.read(frames.HEADER.size):
                # The first call counts as started now, so that it takes the blame if it is too large to read.
                self._write(_STARTED)
                self._run_batch(pickle.loads(batches.read(frames.HEADER.unpack(header)[1])))
                self._report_imports()
        return 0

    def _load_initializer(self, descriptor: int, preload: Iterable[str]) -> Callable[[], None]:
        with calls.open_call(descriptor, preload) as file:
            initializer, namespaces = load(file.read())
        self._globals.apply_to(namespaces, keeps_all=True)

        def run() -> Any:
            value = initializer()
            return value if hasattr(value, "__await__") else None  # Its value is not wanted.

        return run

    def _run_batch(self, batch: list[tuple[bytes, bytes]]) -> None:
        began, call = time.monotonic(), batch[0]
        if len(batch) > 1:
            self._hold(batch[1:], began + GIVE_BACK_SECONDS)
        while True:
            ending = frames.frame(*calls.outcome_of(partial(self._load, *call), self._limit))
            if os.getpid() != self._pid:  # The call has forked, and returned twice.
                raise SystemExit
            with self._lock:
                if not self._unstarted:
                    took = frames.SECONDS.pack(time.monotonic() - began)
                    self._write(ending + frames.frame(frames.DONE, took))
                    return
                call = self._unstarted.popleft()
                self._write(ending + _STARTED)

    def _load(self, pickled_function: bytes, pickled_arguments: bytes) -> Callable[[], Any]:
        self._globals.note_changes()
        function, namespaces = self._functions.get(pickled_function) or load(pickled_function)
        # A plain function is kept, as a module's is in the standard pool. Any other callable has state of its
        # own.
        if type(function) is FunctionType and function.__closure__ is None:
            self._functions[pickled_function] = function, namespaces
            if len(self._functions) > _KEPT_FUNCTIONS:
                del self._functions[next(iter(self._functions))]
        (arguments, keywords), of_arguments = load(pickled_arguments)
        self._globals.apply_to((*namespaces, *of_arguments))
        return partial(function, *arguments, **keywords)

    def _hold(self, rest: list[tuple[bytes, bytes]], until: float) -> None:
        if self._timer is None:
            self._timer = threading.Thread(target=self._give_back_late_calls, daemon=True)
            self._timer.start()
        with self._lock:
            self._unstarted.extend(rest)
            self._give_back_at = until
            self._lock.notify()

    def _give_back_late_calls(self) -> None:
        with self._lock:
            while True:
                left = self._give_back_at - time.monotonic()
                if self._unstarted and left <= 0:
                    self._unstarted.clear()
                    self._write(frames.frame(frames.GAVE_BACK))
                self._lock.wait(left if self._unstarted else None)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._replies, rest) :]
