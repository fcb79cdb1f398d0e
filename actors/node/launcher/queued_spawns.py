"""The commands that wait in the launcher for another of their sweep to exit. It does no I/O.

A queued command starts as soon as its `ReuseGroup` has an allocation free, while the news of the exit is
still on its way to the resource manager. Once one has waited for `MAX_QUEUED_SECONDS`, all that wait in its
group are withdrawn, since another node may have room. Their tasks then go back to the sweep.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from aioyarn.protocols.messages.launcher import Exited, ProcessMessage, SetExpiry, Spawn, Terminate, Withdraw

MAX_QUEUED_SECONDS = 0.2


def withdrawn(container: str) -> Exited:
    return Exited(container, None, is_withdrawn=True)


@dataclass(eq=False, slots=True)
class _SpawnQueue:
    """The commands of one `ReuseGroup`. Those that wait are in order of arrival, each with its deadline."""

    name: str
    allocations: int = 0
    running: int = 0
    waiting: dict[str, tuple[Spawn, float]] = field(default_factory=dict)


class QueuedSpawns:
    """`report` sends an `Exited` to the host. Call `forget` for every `Exited`, whoever has made it.

    Attributes:
        startable: The queues whose first command may start now.
    """

    def __init__(self, report: Callable[[Exited], None]) -> None:
        self.startable: dict[_SpawnQueue, None] = {}
        self._report = report
        self._queues: dict[str, _SpawnQueue] = {}
        self._queue_of: dict[str, _SpawnQueue] = {}  # By container.
        self._deadlines: dict[_SpawnQueue, float] = {}  # That of the first command, in each that has any.

    def __contains__(self, container: str) -> bool:
        """Return whether the container is in a `ReuseGroup`, whether it waits or runs."""
        return container in self._queue_of

    @property
    def due_at(self) -> float:
        """The time at which to call `withdraw_overdue`."""
        return min(self._deadlines.values()) if self._deadlines else math.inf

    @property
    def has_long_queues(self) -> bool:
        """Whether commands wait, and so many that no queue will run empty if the host hears its news late."""
        queues = self._queues.values()
        return bool(queues) and all(len(each.waiting) > 2 * each.allocations for each in queues)

    def holds_back(self, spawn: Spawn, now: float) -> bool:
        """Take note of a new command, and return whether it must wait for `take`."""
        if (group := spawn.reuse) is None:
            return False
        queue = self._queues.get(group.name) or self._queues.setdefault(group.name, _SpawnQueue(group.name))
        self._queue_of[spawn.container], queue.allocations = queue, group.allocations
        # Even one that could start now joins the queue. The launcher thus reads on, and sees a `Withdraw`.
        if group.must_wait:
            queue.waiting[spawn.container] = spawn, now + MAX_QUEUED_SECONDS
        else:
            queue.running += 1
        self._update(queue)
        return group.must_wait

    def take(self) -> Spawn:
        """Return a command that the caller must start. `startable` must not be empty."""
        queue = next(iter(self.startable))
        spawn, _ = queue.waiting.pop(next(iter(queue.waiting)))
        queue.running += 1
        self._update(queue)
        return spawn

    def handle(self, message: ProcessMessage) -> None:
        """Apply a message from the host, if it is about a command that waits here."""
        queue, container = self._queue_of.get(message.container), message.container
        if queue is None or container not in queue.waiting:
            return
        if isinstance(message, SetExpiry):
            spawn, deadline = queue.waiting[container]
            queue.waiting[container] = replace(spawn, expires_at=message.at), deadline
        elif isinstance(message, Terminate):
            self._report(withdrawn(container))
        elif isinstance(message, Withdraw):
            self._withdraw(queue)

    def withdraw_overdue(self, now: float) -> None:
        """Empty each queue whose first command has waited too long. Infinity empties them all."""
        for queue in [queue for queue, deadline in self._deadlines.items() if deadline <= now]:
            self._withdraw(queue)

    def _withdraw(self, queue: _SpawnQueue) -> None:
        # The newest goes first, so that the manager does not pass an allocation down the whole queue.
        for container in list(reversed(queue.waiting)):
            self._report(withdrawn(container))

    def forget(self, container: str) -> None:
        if (queue := self._queue_of.pop(container, None)) is not None:
            if queue.waiting.pop(container, None) is None:
                queue.running -= 1
            self._update(queue)

    def _update(self, queue: _SpawnQueue) -> None:
        self.startable.pop(queue, None)
        if queue.waiting:
            _, self._deadlines[queue] = next(iter(queue.waiting.values()))
            if queue.running < queue.allocations:
                self.startable[queue] = None
        else:
            self._deadlines.pop(queue, None)
            if not queue.running:
                del self._queues[queue.name]
