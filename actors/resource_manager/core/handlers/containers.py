"""Takes what nodes report of their containers, and reconciles our records with a node that has been away."""

from msgspec.structs import replace

from aioyarn.actors.resource_manager.core.events import (
    AcknowledgementDue,
    Caller,
    LaunchNotSent,
    LifetimeOver,
)
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.rm_container import (
    KILLED_BY_RM,
    RMContainer,
    RMContainerEvent,
    RMContainerState,
)
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes, RMNode
from aioyarn.actors.resource_manager.core.outbox import (
    ContainerClosed,
    Outbox,
    SetTimer,
    StatesRecounted,
    StatesReported,
)
from aioyarn.protocols.ids import ContainerId
from aioyarn.protocols.messages.node import ContainerUpdates, EndsSaved, Health, KillContainer, RegisterNode
from aioyarn.protocols.messages.scheduler import AllocationsUse
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.saved import EVERY_OWNER
from aioyarn.protocols.states import CANNOT_START, NODE_FAILURE, ContainerState, ExitStatus

_ACKNOWLEDGE_SECONDS = 0.1


class ContainerTracker:
    def __init__(self, outbox: Outbox, applications: Applications, nodes: Nodes) -> None:
        self._outbox = outbox
        self._applications = applications
        self._nodes = nodes

    def fire(self, container: RMContainer, event: RMContainerEvent, detail: object = None) -> None:
        """Apply an event that may complete the container, and release it if so."""
        for report in container.fire(event, detail):
            if container.is_queued:
                report = self._settle_queued(container, report)
            self._release(container, container.charge_last(report, event is not RMContainerEvent.FINISHED))

    def _settle_queued(self, container: RMContainer, report: ContainerEnded) -> ContainerEnded:
        """Have a queued container's end count for its task, unless its turn never came."""
        has_failed = report.exit_status in (CANNOT_START, NODE_FAILURE)
        if report.exit_code is None and not report.stdout.is_lost and not has_failed:
            return container.unused_report()
        container.note_run(report.finished_at or self._outbox.now)
        if not self._applications.is_stopping:
            self._applications.look_up(container.owner.id).master.queued_container_ran(container)
        return report

    def _release(self, container: RMContainer, report: ContainerEnded) -> None:
        application = self._applications.look_up(container.owner.id)
        is_stopping = self._applications.is_stopping
        seconds = (report.finished_at or self._outbox.now) - container.granted_at
        del container.node.containers[container.id]
        self._outbox.add(ContainerClosed(report, application.summary(), container.key, seconds, is_stopping))
        if is_stopping:
            # The cluster is stopping, so only save the container's end. The application is told of it at the
            # next start, and its clients get `ClusterClosed` now.
            application.rows.put(container.to_row(report), container.id)
        else:
            application.container_ended(container, report)

    def launch_not_sent(self, event: LaunchNotSent) -> None:
        """Fail the container. If its node has gone meanwhile, the launch is tried again on its return."""
        node = self._nodes.by_connection.get(event.connection)
        if node is not None and (container := node.containers.get(event.container)):
            container.kill(CANNOT_START, f"Cannot send the launch to its node: {event.error}")

    # Reports.

    def take_updates(self, updates: ContainerUpdates, caller: Caller) -> None:
        node = self._nodes.by_connection.get(caller.connection)
        if node is None or node.connection is None:
            return
        self._outbox.add(StatesReported(updates.entered))
        for entered in updates.entered:
            if container := node.containers.get(entered.container):
                self._entered(container, entered.state)
            else:
                _kill_stray(node, entered.container)
        if updates.memory:
            known = node.containers
            memory = {known[name]: mib for name, mib in updates.memory.items() if name in known}
            self._outbox.add(AllocationsUse({each.allocation: mib for each, mib in memory.items()}))
            for each, mib in memory.items():
                each.meter.memory = mib
        for name, measured in updates.measured.items():
            if container := node.containers.get(name):
                container.meter.take(measured)
        for report in updates.ended:
            if container := node.containers.get(report.container):
                if age := updates.ages.get(report.container):
                    report = replace(report, finished_at=max(container.granted_at, self._outbox.now - age))
                elif report.finished_at is not None:
                    # Usage is charged up to this time, so a node's own date for the end is not believed.
                    report = replace(report, finished_at=None)
                if report.exit_status == ExitStatus.ABORTED:
                    self._check_lifetime(container)
                self.fire(container, RMContainerEvent.FINISHED, report)
        if updates.ended and self.acknowledges(node):
            if not node.unacknowledged:
                self._outbox.add(SetTimer(AcknowledgementDue(node.key), _ACKNOWLEDGE_SECONDS))
            node.unacknowledged += [report.container for report in updates.ended]

    def _check_lifetime(self, container: RMContainer) -> None:
        """End an application whose lifetime is over. Its node's report may have overtaken our own timer."""
        application = self._applications.look_up(container.owner.id)
        is_over = application.expires_at is not None and application.expires_at <= self._outbox.now
        if is_over and not application.is_ending and not self._applications.is_stopping:
            application.handle(LifetimeOver(application.id))

    def _entered(self, container: RMContainer, state: ContainerState) -> None:
        container.note_node_state(state)
        if not self._applications.is_stopping:
            self._applications.look_up(container.owner.id).master.container_entered(container, state)

    def take_health(self, health: Health, caller: Caller) -> None:
        node = self._nodes.active.get(health.node.host)
        if node is None or node.connection != caller.connection or self._applications.is_stopping:
            return
        if container := node.containers.get(health.container):
            self._applications.look_up(container.owner.id).master.health_changed(health)

    def acknowledges(self, node: RMNode) -> bool:
        """Return whether the node must keep each end until told that it is saved.

        A node in our process need not if there is no store, since it cannot outlive us or lose a message.
        """
        return not node.in_process or self._applications.cluster.is_durable

    def acknowledge(self, node: RMNode) -> None:
        ends, node.unacknowledged = node.unacknowledged, []
        if ends:
            node.send(EndsSaved(ends, has_logs=True), after_save=EVERY_OWNER)

    # A node that registers lists every container that it has.

    def note_missing(self, node: RMNode, request: RegisterNode) -> None:
        """Deal with the containers that we have on the node, and that it does not list."""
        events = RMContainerEvent
        for container in [each for each in node.containers.values() if each.id not in request.containers]:
            # A master's token does not outlast a restart, even if the node is sure that it was never used.
            never_started = request.lists_all_started and container.state is not RMContainerState.ACQUIRED
            is_sure = request.rejoining or never_started
            container.restart_meter()
            self.fire(container, events.MISSING_AFTER_RECONNECT if is_sure else events.MISSING_AFTER_RESTART)

    def catch_up(self, node: RMNode, request: RegisterNode) -> None:
        """Make up for the messages that were lost in either direction. The node repeats the ends itself."""
        for each in list(node.containers.values()):
            if each.id in request.containers and each.state is not RMContainerState.RUNNING:
                each.fire(RMContainerEvent.SEEN_ON_NODE)
            if each.id in request.containers:
                each.send_lifetime()
            each.fire(RMContainerEvent.NODE_CONNECTED)
        ended = set(request.ended)
        for name, counts in request.containers.items():
            if (container := node.containers.get(name)) is not None:
                self._outbox.add(StatesRecounted(name, counts))
                known = {state for state, _ in container.entered}
                for state in counts:
                    if state not in known:
                        self._entered(container, state)
            elif name not in ended:
                _kill_stray(node, name)


def _kill_stray(node: RMNode, container: ContainerId) -> None:
    """Kill a container that we have no record of, since the scheduler gives its capacity to others."""
    node.send(KillContainer(container, ExitStatus.KILLED_BY_RESOURCEMANAGER, KILLED_BY_RM))
