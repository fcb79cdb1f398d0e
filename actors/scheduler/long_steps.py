"""Runs a step whose cost grows with the cluster, such as a change of the queues, without holding the loop.

The engine is lent to a thread for that step, and the actor's messages wait until it is back. So only one
thread touches the engine at a time, and no message sees a change half made.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import anyio
import anyio.to_thread

from aioyarn.actors.runtime.actor import Actor
from aioyarn.protocols.errors import YarnError

T = TypeVar("T")


class LongStepDone(NamedTuple):
    """Tells the actor that the engine is back. It is the only message that does not wait."""

    finish: Callable[[], object]


class LongSteps:
    """Lends the engine to one thread at a time.

    Attributes:
        waiting: While the engine is lent, the messages that the actor has put off, in order. Otherwise None.
    """

    def __init__(self, actor: Actor) -> None:
        self.waiting: deque[object] | None = None
        self._actor = actor

    def start(
        self, work: Callable[[], T], then: Callable[[T], object], failed: Callable[[YarnError], object]
    ) -> None:
        """Run `work` in a thread. It may use the engine, but must send nothing and set no timer.

        Back in the actor, and ahead of any other message, `then` gets its result, or `failed` its error.
        """
        assert self.waiting is None
        self.waiting = deque()

        async def run() -> None:
            try:
                # With a limiter of its own, the scheduler never waits for a thread behind slow I/O.
                result = await anyio.to_thread.run_sync(work, limiter=anyio.CapacityLimiter(1))
            except YarnError as error:
                self._actor.tell(LongStepDone(partial(failed, error)))
            else:
                self._actor.tell(LongStepDone(partial(then, result)))

        self._actor.spawn(run)

    def end(self) -> deque[object]:
        """Take the engine back, and return the messages that have waited."""
        waited, self.waiting = self.waiting, None
        assert waited is not None
        return waited
