"""An executor's record of one call, which is also the future that its caller holds."""

import concurrent.futures
from collections.abc import Callable
from typing import Any, Protocol

from aioyarn.actors.jobs.retries import Retries
from aioyarn.actors.runtime.loops import Loop, running_loop
from aioyarn.clients.functions.packing import Pickled, name_of, pickled
from aioyarn.protocols.errors import InvalidRequest, InvalidState
from aioyarn.protocols.values import brief_repr


class _Owner(Protocol):
    loop: Loop

    def wake(self) -> None: ...


def would_block_loop(advice: str) -> InvalidState:
    return InvalidState(
        f"This would wait for ever, since it blocks the event loop that the calls need. {advice}"
    )


class PackedFunction:
    """A function that has been pickled, for any number of calls. Raises `InvalidRequest`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InvalidRequest(f"An executor needs a callable, not {brief_repr(function)}")
        self.name = name_of(function)
        self.pickled = pickled(function, f"The function {self.name}, or something that it uses,")
        self._function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*arguments, **keywords)


class CallFuture(concurrent.futures.Future[Any]):
    """It counts as running from when it is first sent to a worker. `retries` is made at its first failure."""

    function: PackedFunction
    arguments: Pickled
    retries: Retries | None = None
    was_sent = False

    def __init__(self, pool: _Owner) -> None:
        super().__init__()
        self._pool = pool

    def set_call(self, function: PackedFunction, arguments: Pickled) -> None:
        self.function, self.arguments = function, arguments

    def claim(self) -> bool:
        """Mark the call as running, and return False if it has been cancelled instead."""
        self.was_sent = self.was_sent or self.set_running_or_notify_cancel()
        return self.was_sent

    def settle(self, value: object, error: BaseException | None) -> None:
        del self.function, self.arguments
        if error is None:
            self.set_result(value)
        else:
            self.set_exception(error)

    def cancel(self) -> bool:
        if was_cancelled := super().cancel():
            self._pool.wake()  # A worker may be waiting in its queue for this call alone.
        return was_cancelled

    def result(self, timeout: float | None = None) -> Any:
        self._check_may_wait(timeout)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._check_may_wait(timeout)
        return super().exception(timeout)

    def _check_may_wait(self, timeout: float | None) -> None:
        if running_loop() is self._pool.loop and timeout != 0 and not self.done():
            raise would_block_loop(
                "Await asyncio.wrap_future(future), or use asyncio.to_thread or aioyarn.sync"
            )
