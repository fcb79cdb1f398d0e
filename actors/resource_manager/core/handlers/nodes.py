"""Tracks which nodes are in the cluster: their acceptance, heartbeats and leases, health, and loss.

The table in `model/rm_node.py` decides what each event does to a node. This module fires the events, carries
out the effects, and removes a node once nothing more can come from it. `node_registration.py` decides whether
a node may join, and `node_drains.py` when a draining one may go.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from aioyarn.actors.resource_manager.core import events
from aioyarn.actors.resource_manager.core.events import Caller, ConnectionId
from aioyarn.actors.resource_manager.core.handlers.containers import ContainerTracker
from aioyarn.actors.resource_manager.core.handlers.node_drains import NodeDrains
from aioyarn.actors.resource_manager.core.liveness import CHECKS_PER_TIMEOUT, LivenessMonitor
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.departed_nodes import DepartedNodes
from aioyarn.actors.resource_manager.core.model.private_paths import PrivatePaths
from aioyarn.actors.resource_manager.core.model.rm_container import RMContainerEvent
from aioyarn.actors.resource_manager.core.model.rm_node import (
    Nodes,
    RMNode,
    RMNodeEffect,
    RMNodeEvent,
)
from aioyarn.actors.resource_manager.core.outbox import (
    CancelTimer,
    CloseConnection,
    LogLine,
    NodeChanged,
    Outbox,
    Redeliver,
    Refusal,
    Reply,
    SetTimer,
    Soon,
)
from aioyarn.protocols import errors
from aioyarn.protocols.errors import Interrupted, InvalidState
from aioyarn.protocols.ids import NodeId
from aioyarn.protocols.messages import scheduler
from aioyarn.protocols.messages.client import DrainNode
from aioyarn.protocols.messages.node import NodeLeaving, NodeRegistered
from aioyarn.protocols.saved import CLUSTER, SavedNode
from aioyarn.protocols.states import NodeState
from aioyarn.protocols.tokens import Signer

MAX_HEARTBEAT_SECONDS = 2
# A lost node's containers count as dead this long after its lease and their kill grace have run out.
LOSS_MARGIN_SECONDS = 0.5
_WITHOUT_CONFINEMENT = "Sandboxed jobs fail there, and guarded ones get no guard and no folder of their own"


class NodeTracker:
    """Handles the nodes' own messages.

    Attributes:
        departed: The nodes that have lately left.
        drains: The drains that are under way.
        seconds_unconfirmed: How long ago the store last confirmed that no standby has taken over.
    """

    def __init__(
        self, outbox: Outbox, nodes: Nodes, applications: Applications, containers: ContainerTracker
    ) -> None:
        self.departed = DepartedNodes(outbox.row_writer(CLUSTER))
        self.drains = NodeDrains(outbox)
        self.seconds_unconfirmed = 0.0
        self._outbox = outbox
        self._nodes = nodes
        self._applications = applications
        self._containers = containers
        self._cluster = applications.cluster
        self._timeout = applications.cluster.settings.node_timeout
        self._heartbeat_interval = min(self._timeout / CHECKS_PER_TIMEOUT, MAX_HEARTBEAT_SECONDS)
        self._rows = outbox.row_writer(CLUSTER)
        # What the store says of each node that has yet to come back to this manager.
        self._inherited_leases: dict[events.NodeKey, float] = {}
        self._private_paths = PrivatePaths(applications.cluster.private_paths)

    def fire(self, node: RMNode, event: RMNodeEvent, detail: object = None) -> None:
        for effect in node.fire(event, detail):
            match effect:
                case RMNodeEffect.SAVE:
                    self.save(node)
                case RMNodeEffect.ADD_TO_SCHEDULER:
                    self._add_to_scheduler(node)
                case RMNodeEffect.REMOVE_FROM_SCHEDULER:
                    self._remove_from_scheduler(node)
                case RMNodeEffect.ACCEPT_REGISTRATION:
                    self._accept(node)
                case RMNodeEffect.DISMISS_WHEN_IDLE if node.connection is not None:
                    self.drains.check(node, node.connection, was_idle=False)
                case RMNodeEffect.DISCONNECT if node.connection is not None:
                    why = f"{node.id.host} was silent for {node.lease:g} s, and is declared lost"
                    self.close(node, node.connection, Interrupted(why))
                case RMNodeEffect.DISCONNECT:
                    self._resume_deferred(node)

    def handle(self, event: events.NodeEvent) -> None:
        if (node := self._nodes.known.get(event.node)) is None:
            return
        match event:
            case events.AcknowledgementDue():
                self._containers.acknowledge(node)
            case events.HeartbeatCheck():
                self._check_heartbeats(node)
            case events.RegistrationSaved():
                self.fire(node, RMNodeEvent.REGISTRATION_SAVED)
            case events.DrainCheck():
                self.drains.check(node, event.connection, event.was_idle)
            case events.RemovalDue():
                self.remove(node)

    def restore_in_steps(self, saved: Iterable[SavedNode]) -> Iterator[None]:
        """Track the previous manager's nodes. Each has a whole lease, from now, in which to come back."""
        for each in sorted(saved, key=lambda node: node.joined_at):
            self.watch(node := self.track(each))
            self._inherited_leases[node.key] = each.lease
            yield
        for node in self._nodes.active.values():
            own = node.settings
            self._outbox.add(
                scheduler.RememberNodeSize(node.id, own.rack, own.capability, own.label, own.slots)
            )
            yield

    def track(self, saved: SavedNode) -> RMNode:
        node = RMNode(self._outbox, saved, self.signer_for(saved))
        self._nodes.active[node.id.host] = self._nodes.known[node.key] = node
        return node

    def signer_for(self, node: SavedNode) -> Signer:
        return Signer(self._cluster.signer.key_for(node.id, node.key_generation))

    def save(self, node: RMNode) -> bool:
        """Save the node's row if it has changed, and return whether it had."""
        before, node.last_row = node.last_row, node.to_row()
        if has_changed := node.last_row != before:
            self._rows.put(node.last_row, " ".join(node.key))
        return has_changed

    # Joining. Once the node is saved, the scheduler takes it, and then it gets its answer.

    def close(self, node: RMNode, connection: ConnectionId, reason: Interrupted) -> None:
        node.is_closing = True
        self._outbox.add(CloseConnection(connection, reason))

    def _add_to_scheduler(self, node: RMNode) -> None:
        own, allocations = node.settings, [each.allocation for each in node.allocated_containers()]
        node.scheduler_calls += 1
        node.in_scheduler = True
        self._outbox.add(
            scheduler.AddNode(node.id, own.rack, own.capability, own.label, own.slots, allocations)
        )

    def node_added(self, message: scheduler.NodeAdded) -> None:
        node = self._nodes.active[message.node.host]
        node.scheduler_calls -= 1
        if node.registering is None:  # It has become healthy again.
            self._resume_deferred(node)
            return
        if message.refusal is None:
            self._nodes.largest = message.largest
            self._accept(node)
            return
        caller, node.registering, node.in_scheduler = node.registering.caller, None, False
        del self._nodes.by_connection[caller.connection]
        self._outbox.add(Refusal(caller, message.refusal.to_error()))
        self._resume_deferred(node)
        if not node.containers:
            self.remove(node)

    def _accept(self, node: RMNode) -> None:
        assert node.registering is not None
        request, caller = node.registering.request, node.registering.caller
        node.registering, node.connection = None, caller.connection
        self._inherited_leases.pop(node.key, None)
        answer = NodeRegistered(
            key=self._cluster.signer.key_for(node.id, node.key_generation),
            cluster_timestamp=self._cluster.timestamp,
            time=self._outbox.now,
            heartbeat_interval=0 if node.in_process else self._heartbeat_interval,
            lease=self._lease(),
            epoch=self._cluster.epoch,
            acknowledges=self._containers.acknowledges(node),
            session=node.session,
            private_paths=self._private_paths.add(node, request.private_paths or ()),
        )
        self._outbox.add(Reply(caller, answer))
        if not node.can_confine and node.state is NodeState.NEW:
            facts = {"node": node.id, "cause": "It runs aioyarn 0.1.0", "effect": _WITHOUT_CONFINEMENT}
            self._outbox.add(LogLine("a node cannot confine tenants", facts, is_warning=True))
        self.fire(node, RMNodeEvent.REGISTERED)
        self.departed.discard(node.id.host)
        self.watch(node)
        self._containers.catch_up(node, request)
        if node.is_closing:  # Its connection closed while it waited, and that has yet to be acted on.
            self._outbox.add(Soon(events.ConnectionClosed(caller.connection)))
        self._outbox.add(
            LogLine("node joined", {"node": node.id, "capability": str(node.settings.capability)})
        )
        self._applications.node_changed(node.report())
        self._outbox.add(NodeChanged(node.id.host))
        self._resume_deferred(node)

    # Leases.

    def _lease(self) -> float:
        """Return the lease to grant now.

        While we cannot confirm that we are still the leader, leases are shorter. They then expire before a
        standby that has taken over runs their work again.
        """
        return self._timeout - self.seconds_unconfirmed

    def cannot_renew_leases(self) -> Interrupted | None:
        """Return the error with which to send nodes away, if a lease would barely last until the next one.

        They go to a successor, or come back for new leases. If they stayed, every launch between the store's
        return and their next heartbeat would find their leases lapsed.
        """
        if self._lease() > 1.5 * self._heartbeat_interval:
            return None
        return Interrupted("The manager cannot reach its store, and so cannot renew leases")

    def watch(self, node: RMNode) -> None:
        """Restart the node's heartbeat timeout.

        A node in this process gets none: it can only stall when we do.
        """
        self._cancel_timers(node)
        node.heard_at = self._outbox.now
        if not node.in_process:
            node.liveness = LivenessMonitor(node.lease)
            self._outbox.add(SetTimer(events.HeartbeatCheck(node.key), node.liveness.interval))

    def _cancel_timers(self, node: RMNode) -> None:
        node.liveness = None
        self._outbox.add(CancelTimer(events.HeartbeatCheck(node.key)))
        self._outbox.add(CancelTimer(events.RemovalDue(node.key)))

    def _check_heartbeats(self, node: RMNode) -> None:
        assert node.liveness is not None
        if node.registering is not None:
            # The node is waiting for the answer to its registration, so its silence does not count.
            node.liveness.heard()
        elif not node.liveness.check():
            self.fire(node, RMNodeEvent.EXPIRE)
            return
        self._outbox.add(SetTimer(events.HeartbeatCheck(node.key), node.liveness.interval))

    def heartbeat(self, caller: Caller) -> None:
        node = self._nodes.by_connection.get(caller.connection) or self._node_in_line(caller.connection)
        if node is None or node.liveness is None:
            raise InvalidState(
                "A heartbeat came on a connection that belongs to no registered node with a lease"
            )
        if error := self.cannot_renew_leases():
            self.close(node, caller.connection, error)
            return
        if node.registering is not None:
            # Its registration waits for the store, and meanwhile it cannot expire here. The next manager
            # would wait only for the lease that is saved.
            lease = min(self._timeout, self._inherited_leases.get(node.key, self._timeout))
            self._outbox.add(Reply(caller, lease - self.seconds_unconfirmed))
            return
        node.heard_at = self._outbox.now
        node.liveness.heard()
        if node.lease != self._timeout:
            # The node held a longer lease from before the timeout setting changed. This heartbeat gives it
            # the current one.
            node.lease = self._timeout
            self.watch(node)
            self.save(node)
        self._outbox.add(Reply(caller, self._lease()))

    def _node_in_line(self, connection: ConnectionId) -> RMNode | None:
        """Return the node whose registration on this connection waits behind an earlier one of its own."""
        for node in self._nodes.active.values():
            waiting = node.next_registration if node.registering is not None else None
            if waiting and (waiting.caller.connection, waiting.request.identity) == (connection, node.key[1]):
                return node
        return None

    # Health.

    def take_health_report(self, report: str, caller: Caller) -> None:
        node = self._nodes.by_connection.get(caller.connection)
        if node is not None and node.connection == caller.connection:
            node.health_report = report
            self.fire(node, RMNodeEvent.FOUND_UNHEALTHY if report else RMNodeEvent.FOUND_HEALTHY)
            text = "node is unhealthy" if report else "node is healthy again"
            self._outbox.add(LogLine(text, {"node": node.id, "report": report}, is_warning=bool(report)))
            self._resume_deferred(node)

    # Draining.

    def drain(self, request: DrainNode, caller: Caller) -> None:
        node = self._nodes.active.get(request.name)
        if node is None and request.name not in self.departed.by_name:
            raise errors.NotFound(f"There is no node {request.name}. `aioyarn nodes` lists them")
        if node is not None:
            self.fire(node, RMNodeEvent.DRAIN)
        self.drains.answer(caller, node if request.wait else None)

    # Leaving.

    def leaving(self, message: NodeLeaving, caller: Caller) -> None:
        node = self._nodes.by_connection.get(caller.connection)
        if node is not None and node.connection == caller.connection:
            self.fire(node, RMNodeEvent.LEAVING, message)

    def connection_closed(self, connection: ConnectionId) -> None:
        if (node := self._nodes.by_connection.get(connection)) is None:
            return
        node.is_closing = True
        if node.connection == connection:  # If it is still registering, `_accept` reports this again.
            del self._nodes.by_connection[connection]
            self.fire(node, RMNodeEvent.DISCONNECTED)
            self._resume_deferred(node)

    def _remove_from_scheduler(self, node: RMNode) -> None:
        if node.in_scheduler and node.registering is None:
            node.in_scheduler = False
            node.scheduler_calls += 1
            self._outbox.add(scheduler.RemoveNode(node.id))

    def node_removed(self, message: scheduler.NodeRemoved) -> None:
        node = self._nodes.active[message.node.host]
        node.scheduler_calls -= 1
        if node.connection is not None:
            self._applications.node_changed(node.report())
        self._resume_deferred(node)

    def _resume_deferred(self, node: RMNode) -> None:
        """Go on with what waits for a node's registration and its scheduler calls to finish.

        Redeliver any registration that is queued under its name, and schedule its removal if it has gone.
        Give one that is healthy again back to the scheduler. Before the scheduler has confirmed that it has
        removed the node, a grant may be on its way that we would not list.
        """
        if node.registering is not None or node.scheduler_calls:
            return
        if node.state is NodeState.RUNNING and node.connection is not None and not node.in_scheduler:
            self._add_to_scheduler(node)
            self._applications.node_changed(node.report())
            return
        waiting, node.next_registration = node.next_registration, None
        if waiting is not None:
            self._outbox.add(Redeliver(waiting.caller, waiting.request))
        if node.has_gone and node.is_detached:
            if self._nodes.active.get(node.id.host) is node:
                self._applications.node_changed(node.report())
            self._outbox.add(NodeChanged(node.id.host))
            if node.has_ended_containers or not node.containers:
                delay = node.settings.kill_grace + LOSS_MARGIN_SECONDS if node.containers else 0
                self._cancel_timers(node)
                self._outbox.add(SetTimer(events.RemovalDue(node.key), delay))

    def remove(self, node: RMNode) -> None:
        """Forget a node. Whatever it still had is lost, and may now run elsewhere."""
        if self._applications.is_stopping:  # Every node disconnects then, and none of them is lost.
            return
        nodes, name = self._nodes, node.id.host
        facts = {"node": node.id, "state": node.state.value, "containers": len(node.containers)}
        self._outbox.add(LogLine("node gone", facts))
        self._cancel_timers(node)
        for container in list(node.containers.values()):
            self._containers.fire(container, RMContainerEvent.NODE_LOST)
        del nodes.known[node.key]
        self._inherited_leases.pop(node.key, None)
        self._private_paths.remove(node)
        self._rows.delete(SavedNode, " ".join(node.key))
        self._outbox.add(NodeChanged(name))
        if nodes.active.get(name) is node:
            del nodes.active[name]
            if node.has_gone:
                self.departed.add(node.details())
        self.drains.node_removed(node)

    def relabel(self, node_id: NodeId, label: str) -> None:
        node = self._nodes.active[node_id.host]
        node.settings, node.is_relabelled = replace(node.settings, label=label), True
        self.save(node)
        self._applications.node_changed(node.report())
