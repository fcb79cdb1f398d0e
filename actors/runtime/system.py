"""Runs a group of actors: it serves their mailboxes and owns their tasks."""

import asyncio
import contextvars
import os
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from aioyarn.actors.runtime.clock import Clock
from aioyarn.protocols.errors import ClusterClosed

# How many messages are handled before other work on the loop gets a turn. It takes a few milliseconds.
MESSAGES_PER_TURN = 128
MESSAGES_PER_ACTOR = 32
WORKER_THREADS = 8

T = TypeVar("T")


class Runnable(Protocol):
    """What the system gives turns to: an actor, or a channel that batches its writes."""

    def run_batch(self, limit: int) -> int: ...

    def stop(self) -> None: ...


def _context_for_handlers() -> contextvars.Context:
    """Return a copy of the current context, in which anyio finds the event loop even outside a task.

    Handlers run in a loop callback. Where `sniffio` is installed, anyio asks it which library is running, and
    it recognises asyncio only by a current task, unless this variable tells it.
    """
    context = contextvars.copy_context()
    if (sniffio := sys.modules.get("sniffio")) is not None:
        context.run(sniffio.current_async_library_cvar.set, "asyncio")
    return context


class ActorSystem:
    """The actors and tasks of one cluster or client.

    Handlers never wait, so one loop callback can serve every mailbox, and passing a message costs no task
    switch.
    """

    def __init__(self, tasks: TaskGroup, clock: Clock) -> None:
        self.clock = clock
        self.stopping = asyncio.Event()
        self.failure: BaseException | None = None
        # A handler sets this to let the event loop run other work before the next message is handled.
        self.is_turn_over = False
        self.roots: dict[Runnable, None] = {}
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._context = _context_for_handlers()
        self._ready: deque[Runnable] = deque()
        self._turn_scheduled = False
        # anyio's default limiter is shared with the host's web framework, so we use one of our own.
        self._threads = anyio.CapacityLimiter(WORKER_THREADS)

    def wake(self, actor: Runnable) -> None:
        """Give `actor` a turn soon. It calls this when its mailbox stops being empty."""
        self._ready.append(actor)
        if not self._turn_scheduled:
            self._turn_scheduled = True
            self._loop.call_soon(self._take_turn, context=self._context)

    def _take_turn(self) -> None:
        budget, self.is_turn_over = MESSAGES_PER_TURN, False
        try:
            while self._ready and budget > 0 and not self.is_turn_over:
                budget -= self._ready.popleft().run_batch(MESSAGES_PER_ACTOR)
        finally:
            self._turn_scheduled = bool(self._ready)
            if self._ready:
                self._loop.call_soon(self._take_turn, context=self._context)

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run a task until it ends or the system closes. If it raises, the system stops."""
        self._tasks.start_soon(self._guard, work)

    async def _guard(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self.crash(error)

    async def run(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` in one of the system's tasks, and wait. It goes on even if the caller is cancelled."""
        done = asyncio.Event()
        failure: Exception | None = ClusterClosed("The client has stopped")

        async def task() -> None:
            nonlocal failure
            try:
                await work()
                failure = None
            except Exception as error:
                failure = error
            finally:
                done.set()

        self.spawn(task)
        await done.wait()
        if failure is not None:
            raise failure

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Run blocking work in a worker thread."""
        return await anyio.to_thread.run_sync(work, limiter=self._threads)

    def random_bytes(self, count: int) -> bytes:
        """Return secure random bytes. A simulation replaces them with seeded ones."""
        return os.urandom(count)

    def crash(self, cause: BaseException) -> None:
        """Ask the system's owner to stop it, because of `cause`. The first cause is the one reported."""
        self.failure = self.failure or cause
        self.stopping.set()

    def close(self) -> None:
        """Stop every actor and cancel every task."""
        for actor in list(self.roots):
            actor.stop()
        self._tasks.cancel_scope.cancel()
