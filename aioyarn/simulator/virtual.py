"""Runs actors with no event loop, on a clock that jumps to whatever is due next."""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from aioyarn.actors.runtime.system import ActorSystem, Runnable

_WHOLE_MAILBOX = 2**62


class _VirtualTimer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None


class VirtualClock:
    """A `Clock` whose time moves only when its owner sets `time` or runs the next timers."""

    def __init__(self) -> None:
        self.time = 0.0
        self._timers: list[tuple[float, int, _VirtualTimer]] = []
        self._numbers = count()

    def now(self) -> float:
        return self.time

    def call_later(self, delay: float, callback: Callable[[], None]) -> _VirtualTimer:
        timer = _VirtualTimer(callback)
        heappush(self._timers, (self.time + delay, next(self._numbers), timer))
        return timer

    def run_next_timers(self, latest: float) -> bool:
        """Move to the next instant that has timers, and run them. Return False if none is due by `latest`."""
        timers = self._timers
        if not timers or timers[0][0] > latest:
            return False
        self.time = timers[0][0]
        while timers and timers[0][0] == self.time:
            if callback := heappop(timers)[2].callback:
                callback()
        return True


class VirtualSystem(ActorSystem):
    """An `ActorSystem` in which messages take no time. Its actors cannot use tasks or threads."""

    clock: VirtualClock

    def __init__(self) -> None:
        self.clock = VirtualClock()
        self.failure = None
        self.is_turn_over = False
        self.roots = {}
        self._ready = deque()

    def wake(self, actor: Runnable) -> None:
        self._ready.append(actor)

    def crash(self, cause: BaseException) -> None:
        self.failure = self.failure or cause

    def settle(self) -> None:
        """Handle messages until every mailbox is empty. Raises the error of any actor that has failed."""
        while self._ready:
            self._ready.popleft().run_batch(_WHOLE_MAILBOX)
        if self.failure is not None:
            raise self.failure
