"""Collects what a node must tell the resource manager about its containers. It does no I/O."""

import time

from msgspec.structs import replace

from aioyarn.protocols.ids import ContainerId
from aioyarn.protocols.messages.node import ContainerUpdates, Health, NodeUpdate, StateEntered
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.states import ContainerState
from aioyarn.protocols.usage import Measured

_ENDS_PER_MESSAGE = 1000  # This keeps a message within the frame limit.
# Reused containers end a dozen at a time. The manager handles a message in one step, so their ends are sent
# in small batches that do not hold its event loop for long.
_ENDS_PER_SMALL_BATCH = 3
_LATE_SECONDS = 1  # An end that is reported sooner than this is dated from when the manager hears of it.

StateCounts = dict[ContainerId, dict[ContainerState, int]]


class Reporter:
    """Batches updates, and remembers whatever a broken link or a restarted resource manager could lose.

    Updates are batched because encoding and sending them one by one would be most of what a short job costs.
    """

    def __init__(self) -> None:
        self._updates = ContainerUpdates()
        # False if the manager will never ask again, and so sends no `EndsSaved`. Then nothing is remembered.
        self._must_remember = True
        self._counts: StateCounts = {}
        self._unsaved: dict[ContainerId, ContainerEnded] = {}
        self._exit_times: dict[ContainerId, float] = {}  # Of the unsaved ends.
        self._health: dict[ContainerId, Health] = {}
        self._memory: dict[ContainerId, int] = {}
        self._measured: dict[ContainerId, Measured] = {}
        self._health_report = ""

    def opened(self, container: ContainerId) -> None:
        if self._must_remember:
            self._counts[container] = {}

    def entered(self, container: ContainerId, states: list[ContainerState]) -> None:
        self._updates.entered.extend([StateEntered(container, state) for state in states])
        if (counts := self._counts.get(container)) is not None:
            for state in states:
                counts[state] = counts.get(state, 0) + 1

    def health_changed(self, health: Health) -> None:
        self._health[health.container] = health

    def set_health_report(self, report: str) -> None:
        """Say what is wrong with the node itself, or with "" that nothing is."""
        if report != self._health_report:
            self._health_report, self._updates = report, replace(self._updates, health_report=report)

    def memory_changed(self, container: ContainerId, mib: int) -> None:
        self._memory[container] = self._updates.memory[container] = mib

    def usage_changed(self, container: ContainerId, measured: Measured) -> None:
        self._measured[container] = self._updates.measured[container] = measured

    def ended(self, report: ContainerEnded, exited_at: float | None = None, with_age: bool = False) -> None:
        """Add a container's end. `with_age` also sends how long ago that was, however short the time.

        The manager needs that for a reused container, since the next one on its allocation started then.
        """
        if with_age and exited_at is not None:
            self._updates.ages[report.container] = max(0.0, time.time() - exited_at)
        self._memory.pop(report.container, None)
        self._measured.pop(report.container, None)
        self._health.pop(report.container, None)
        if self._must_remember:
            self._counts.setdefault(report.container, {})
            self._unsaved[report.container] = report
            if exited_at is not None:
                self._exit_times[report.container] = exited_at
        self._updates.ended.append(report)

    @property
    def has_small_batch(self) -> bool:
        return len(self._updates.ended) >= _ENDS_PER_SMALL_BATCH

    def has_unsaved_end(self, container: ContainerId) -> bool:
        return container in self._unsaved

    def forget(self, containers: list[ContainerId]) -> None:
        """Drop containers whose ends the resource manager has saved."""
        for container in containers:
            if self._unsaved.pop(container, None) is not None:
                del self._counts[container]
                self._exit_times.pop(container, None)

    def take_updates(self) -> ContainerUpdates | None:
        """Return what has happened since the last call, or None if nothing has."""
        updates = self._updates
        has_news = updates.entered or updates.ended or updates.memory or updates.measured
        if not has_news and updates.health_report is None:
            return None
        self._updates = ContainerUpdates()
        return self._with_ages(updates)

    def _with_ages(self, updates: ContainerUpdates) -> ContainerUpdates:
        """Say how old the late ends are. An age, unlike a time, needs no agreement between two clocks."""
        for report in updates.ended:
            exited_at = self._exit_times.get(report.container)
            if exited_at is not None and (age := time.time() - exited_at) > _LATE_SECONDS:
                updates.ages[report.container] = age
        return updates

    def begin_registration(self) -> tuple[StateCounts, list[ContainerId]]:
        """Return how often each container has entered each state, and which have ended.

        These replace any updates that have not been taken.
        """
        self._updates = ContainerUpdates()
        return self._counts, list(self._unsaved)

    def finish_registration(self, manager_acknowledges: bool) -> list[NodeUpdate]:
        """Return the messages that bring the resource manager up to date once it has accepted the node."""
        self._must_remember = manager_acknowledges
        entered, self._updates = self._updates.entered, ContainerUpdates()
        first = ContainerUpdates(entered, health_report=self._health_report or None)
        updates: list[NodeUpdate] = [first] if entered or self._health_report else []
        ends = list(self._unsaved.values())
        for start in range(0, len(ends), _ENDS_PER_MESSAGE):
            updates.append(self._with_ages(ContainerUpdates(ended=ends[start : start + _ENDS_PER_MESSAGE])))
        if self._memory or self._measured:
            updates.append(ContainerUpdates(memory=dict(self._memory), measured=dict(self._measured)))
        return [*updates, *self._health.values()]
