"""The commands that wait in the launcher for another of their sweep to exit. It does no I/O.

A queued command starts as soon as a place is free, while the news of the exit is still on its way to the
resource manager. It is withdrawn if no place comes free for `MAX_WAIT_SECONDS`, since another node may have
room. It is then reported as ended without a process, and its task goes back to the sweep.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from aioyarn.protocols.messages.launcher import Exited, ProcessMessage, SetExpiry, Spawn, Terminate, Withdraw

MAX_WAIT_SECONDS = 0.1


def withdrawn(container: str) -> Exited:
    return Exited(container, None, terminated=True, error="it was withdrawn before its turn")


@dataclass(eq=False, slots=True)
class _Group:
    """The containers that have one `Places.name`. Those that wait are in the order in which they came."""

    name: str
    places: int = 0
    running: int = 0
    waiting: dict[str, Spawn] = field(default_factory=dict)


class QueuedSpawns:
    """`report` sends an `Exited` to the host. Call `forget` for every `Exited`, whoever has made it.

    Attributes:
        startable: The groups in which a queued command may start now.
    """

    def __init__(self, report: Callable[[Exited], None]) -> None:
        self.startable: dict[_Group, None] = {}
        self._report = report
        self._groups: dict[str, _Group] = {}
        self._group_of: dict[str, _Group] = {}  # By container.
        self._deadlines: dict[_Group, float] = {}  # Of the groups in which any wait, the earliest first.

    def __contains__(self, container: str) -> bool:
        """Return whether the container has `Places`, whether it waits or runs."""
        return container in self._group_of

    @property
    def due_at(self) -> float:
        """The time at which to call `withdraw_overdue`."""
        return next(iter(self._deadlines.values()), math.inf)

    @property
    def is_well_stocked(self) -> bool:
        """Whether commands wait, and so many that no group will run dry if the host hears its news late."""
        return bool(self._deadlines) and all(
            len(each.waiting) > 2 * each.places for each in self._groups.values()
        )

    def holds_back(self, spawn: Spawn, now: float) -> bool:
        """Take note of a new command, and return whether it must wait for `take`."""
        if (places := spawn.places) is None:
            return False
        group = self._groups.get(places.name) or self._groups.setdefault(places.name, _Group(places.name))
        self._group_of[spawn.container], group.places = group, places.count
        if must_wait := places.is_queued and bool(group.waiting or group.running >= group.places):
            group.waiting[spawn.container] = spawn
            self._deadlines.setdefault(group, now + MAX_WAIT_SECONDS)
        else:
            group.running += 1
        self._update(group)
        return must_wait

    def take(self, now: float) -> Spawn:
        """Return a command that the caller must start. `startable` must not be empty."""
        group = next(iter(self.startable))
        spawn = group.waiting.pop(next(iter(group.waiting)))
        group.running += 1
        del self.startable[group], self._deadlines[group]
        self._deadlines[group] = now + MAX_WAIT_SECONDS
        self._update(group)
        return spawn

    def handle(self, message: ProcessMessage) -> None:
        """Apply a message from the host, if it is about a command that waits here."""
        group, container = self._group_of.get(message.container), message.container
        if group is None or container not in group.waiting:
            return
        if isinstance(message, SetExpiry):
            group.waiting[container] = replace(group.waiting[container], expires_at=message.at)
        elif isinstance(message, Terminate | Withdraw):
            self._report(withdrawn(container))

    def withdraw_overdue(self, now: float) -> None:
        """Withdraw the commands of each group that has not moved in time. Infinity withdraws all."""
        for group in [group for group, deadline in self._deadlines.items() if deadline <= now]:
            for container in list(group.waiting):
                self._report(withdrawn(container))

    def forget(self, container: str) -> None:
        if (group := self._group_of.pop(container, None)) is not None:
            if group.waiting.pop(container, None) is None:
                group.running -= 1
            self._update(group)

    def _update(self, group: _Group) -> None:
        if group.waiting and group.running < group.places:
            self.startable[group] = None
            return
        self.startable.pop(group, None)
        if not group.waiting:
            self._deadlines.pop(group, None)
            if not group.running:
                del self._groups[group.name]
