"""`Executor`: the standard library's interface to a pool, on workers that are jobs of a cluster."""

import concurrent.futures
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, Self, TypeVar

from aioyarn.actors.runtime.cancellation import through_cancellation
from aioyarn.actors.runtime.loops import CANCEL_SECONDS, running_loop
from aioyarn.clients.executor.futures import CallFuture, PackedFunction, would_block_loop
from aioyarn.clients.executor.pool import WorkerPool
from aioyarn.clients.functions.packing import pickled_arguments
from aioyarn.protocols.errors import InvalidRequest

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose workers are jobs, from `ClusterClient.executor`.

    Any thread may use it. A worker runs one call after another, as in a `ProcessPoolExecutor`. It ends when
    it has been idle for 5 s, or between two calls if other jobs need its room. A worker that dies fails only
    the call that it was running, with `JobFailed`, and another takes its place.

    On the event loop that runs the cluster or its client, nothing may block. There, await
    `loop.run_in_executor` or `asyncio.wrap_future`, and leave the executor with `async with`.
    """

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._max_workers = pool.max_workers  # Dask reads this of the standard pools.

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """Have a worker call the function, and return the future of its value.

        Args:
            fn: Any callable that `cloudpickle` can pickle, an `async def` too. If it or an argument cannot be
                pickled, the future has an `InvalidRequest`.
            *args: Its arguments, which are pickled at once.
            **kwargs: Its keywords.

        Raises:
            RuntimeError: The executor has been shut down.
            QueueFull: Too many calls are unfinished.
            ClusterClosed: The cluster or the client has stopped.
        """
        self._pool.check_open()
        future = CallFuture(self._pool)
        try:
            function = fn if isinstance(fn, PackedFunction) else PackedFunction(fn)
            future.set_call(function, pickled_arguments(args, kwargs))
        except InvalidRequest as error:
            future.set_exception(error)
        else:
            self._pool.calls.add(future)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **more: Any,
    ) -> Iterator[T]:
        """Submit a call for each item at once, and yield the values in the order of the items.

        Args:
            fn: As for `submit`. It is pickled once.
            *iterables: Each gives one argument of every call.
            timeout: The seconds from now after which the iterator raises `TimeoutError` rather than wait.
            chunksize: It has no effect. Quick calls are sent in batches by themselves.
            **more: `buffersize`, from Python 3.14 on.

        Raises:
            InvalidRequest: The function cannot be pickled.
            RuntimeError: The executor has been shut down.
        """
        if chunksize < 1:
            raise InvalidRequest("chunksize must be at least 1")
        return super().map(PackedFunction(fn), *iterables, timeout=timeout, **more)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls, and end the workers once the unfinished calls are done.

        Args:
            wait: Return only then. Ctrl-C meanwhile ends all the calls.
            cancel_futures: First cancel the calls that no worker has yet.

        Raises:
            InvalidState: It would have to wait on the cluster's own event loop. The calls go on.
        """
        self._pool.calls.close()
        for call in self._pool.calls.unfinished() if cancel_futures else ():
            call.cancel()
        if wait and running_loop() is not self._pool.loop:
            try:
                self._pool.wait_until_drained()
            except (
                KeyboardInterrupt
            ):  # The terminal sends its SIGINT to the standard pool's workers, not to ours.
                self._end_all_calls()
                raise
        elif wait and self._pool.calls.unfinished():
            raise would_block_loop("Leave the executor with `async with`, or await its calls first")

    def _end_all_calls(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        self._pool.kill()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is not None and issubclass(error, KeyboardInterrupt):
            self._end_all_calls()
        # An exception on the cluster's own loop, such as a cancellation, must not be hidden by ours.
        must_not_wait = error is not None and running_loop() is self._pool.loop
        self.shutdown(wait=not must_not_wait, cancel_futures=must_not_wait)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        """Shut down without blocking the loop. On an exception, end the unfinished calls at once."""
        self.shutdown(wait=False)
        try:
            if error is None:
                await self._pool.drained()
        finally:
            self._end_all_calls()
            await through_cancellation(self._pool.drained, CANCEL_SECONDS)
