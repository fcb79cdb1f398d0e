"""Lets a sweep of short tasks keep its allocations from one task to the next, as Tez reuses containers.

While the scheduler allows it (`scheduler/reuse.py`), the sweep launches a few *queued* containers on a node
for each allocation that it holds there. The launcher starts the oldest as soon as a process of the sweep
exits (`launcher/queued_spawns.py`). When we hear of that exit, we pass the ended container's allocation to
the oldest queued one. So a task need not wait for the scheduler, the store or a link.

An allocation is released only when no container on its node is without one. That is why a node never runs
more than has been granted on it, in whatever order the reports arrive.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from aioyarn.actors.jobs.master import NOT_NEEDED
from aioyarn.actors.jobs.sweep_reuse import ReusingSweepMaster
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_container import (
    NO_ALLOCATION,
    ContainerHost,
    RMContainer,
    RMContainerState,
)
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes
from aioyarn.actors.resource_manager.core.outbox import Outbox
from aioyarn.protocols.messages.launcher import ReuseGroup
from aioyarn.protocols.messages.node import WithdrawQueued
from aioyarn.protocols.messages.scheduler import Granted, RequestReuse
from aioyarn.protocols.states import ExitStatus

# A sweep that has more allocations than this on a node may still queue one task for each.
MAX_QUEUED_ON_A_NODE = 32


@dataclass(eq=False, slots=True)
class _NodeGroup:
    """The sweep's containers that take turns on one node.

    Attributes:
        first: The container that began the group. The others have its size, and its id is the group's name.
        holders: Those that have an allocation, and that the launcher counts under that name.
        waiting: The queued ones that have no allocation yet, oldest first.
    """

    first: RMContainer
    holders: set[RMContainer] = field(default_factory=set)
    waiting: dict[RMContainer, None] = field(default_factory=dict)


class ContainerReuse:
    """One sweep's groups of containers. The caller must carry out the sweep's effects after `queue_more`."""

    def __init__(self, outbox: Outbox, nodes: Nodes, application: RMApp, sweep: ReusingSweepMaster) -> None:
        self._outbox = outbox
        self._nodes = nodes
        self._app = application
        self._sweep = sweep
        self._groups: dict[ContainerHost, _NodeGroup] = {}
        self._has_asked = self._is_allowed = False

    def restore(self) -> None:
        """Find the containers that an earlier resource manager has queued."""
        for container in self._app.containers.values():
            if not container.has_allocation:
                self._group_for(container).waiting[container] = None

    def _group_for(self, container: RMContainer) -> _NodeGroup:
        return self._groups.get(container.node) or self._groups.setdefault(
            container.node, _NodeGroup(container)
        )

    def allow(self, is_allowed: bool) -> None:
        """Take the scheduler's `AllowReuse`."""
        self._is_allowed, self._has_asked = is_allowed, is_allowed
        if not is_allowed:
            self._withdraw()

    def _withdraw(self) -> None:
        """End the containers whose turn has not come.

        One whose launch has not been sent is killed. For the rest, each node gets one `WithdrawQueued`. That
        names the newest container there, so that it cannot overtake any launch on its way to the launcher.
        """
        latest = {}
        for container in self._app.containers.values():
            if container.is_queued and container.state is RMContainerState.ALLOCATED:
                container.kill(ExitStatus.KILLED_BY_APPMASTER, NOT_NEEDED)
            elif container.is_queued and container.kill_order is None:
                latest[container.node] = container.id
        for node, name in latest.items():
            node.send(WithdrawQueued(name))

    def granted(self, container: RMContainer) -> None:
        """Add a newly granted container to its node's group, if its task is one that could be queued."""
        if self._is_allowed and container.key.task == self._sweep.next_to_queue():
            group = self._group_for(container)
            if _are_alike(container, group.first):
                group.holders.add(container)
                container.reuse = ReuseGroup(group.first.id, len(group.holders), must_wait=False)

    def queue_more(self, host: ContainerHost) -> None:
        """Queue tasks on a node until enough wait for the group's allocations."""
        if not self._has_asked and self._sweep.next_to_queue():
            self._has_asked = True
            self._outbox.add(RequestReuse(self._app.id))
        group = self._groups.get(host)
        if group is None or not self._is_allowed or host.connection is None:
            return
        app, first, node = self._app, group.first, self._nodes.known[host.key]
        if not (node.takes_queued and node.in_scheduler and node.settings.label == first.label):
            return
        held = len(group.holders)
        wanted = max(held, min(held * self._sweep.tasks_ahead, MAX_QUEUED_ON_A_NODE))
        while len(group.waiting) < wanted and (request := self._sweep.next_to_queue()):
            key = replace(first.key, task=request)
            grant = Granted(
                app.id, key, NO_ALLOCATION, node.id, first.resource, first.label, policy=app.policy
            )
            container = app.new_container(grant, node)
            container.reuse = ReuseGroup(first.id, held, must_wait=True)
            group.waiting[container] = None
            self._sweep.queue(request, container.id)

    def pass_on(self, ended: RMContainer) -> RMContainer | None:
        """Forget an ended container, and return the one that has taken its allocation, if any has."""
        if (group := self._groups.get(ended.node)) is None:
            return None
        group.holders.discard(ended)
        group.waiting.pop(ended, None)
        is_usable = ended.has_allocation and _are_alike(ended, group.first)
        successor = next(iter(group.waiting), None) if is_usable else None
        if successor is not None:
            del group.waiting[successor]
            successor.take_allocation(ended.allocation, ended.finished_at or self._outbox.now)
            # The launcher counts a container that an earlier manager has queued under that manager's group.
            if successor.reuse is not None:
                group.holders.add(successor)
        if not group.holders and not group.waiting:
            del self._groups[ended.node]
        return successor


def _are_alike(one: RMContainer, other: RMContainer) -> bool:
    return one.resource == other.resource and one.label == other.label
