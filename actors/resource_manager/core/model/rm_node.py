"""A node as the resource manager sees it. `handlers/nodes.py` fires its events and carries out the effects.

A broken connection does not change the state of a node in another process. The node gets no new work, but
keeps its containers until it has been silent for its whole lease, and only then is it LOST.
"""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from aioyarn.actors.resource_manager.core.events import Caller, ConnectionId, NodeKey
from aioyarn.actors.resource_manager.core.liveness import LivenessMonitor
from aioyarn.actors.resource_manager.core.model.rm_container import RMContainer
from aioyarn.actors.resource_manager.core.outbox import Outbox, ToNode
from aioyarn.actors.state_machine import Rule, TransitionTable
from aioyarn.protocols.addresses import TcpAddress, is_secure
from aioyarn.protocols.details import NodeDetails
from aioyarn.protocols.ids import ContainerId
from aioyarn.protocols.messages.node import NodeCommand, NodeLeaving, RegisterNode
from aioyarn.protocols.records import NodeReport
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.sandbox import Confinement
from aioyarn.protocols.saved import CLUSTER, SavedNode
from aioyarn.protocols.settings import SLOT_POOLS
from aioyarn.protocols.states import NodeState, UpperEnum
from aioyarn.protocols.tokens import FIRST_GENERATION, Signer


class RMNodeEvent(UpperEnum):
    REGISTERING = auto()
    REGISTRATION_SAVED = auto()
    REGISTERED = auto()
    FOUND_UNHEALTHY = auto()
    FOUND_HEALTHY = auto()
    DRAIN = auto()
    LEAVING = auto()
    DISCONNECTED = auto()
    EXPIRE = auto()


class RMNodeEffect(Enum):
    SAVE = auto()
    ADD_TO_SCHEDULER = auto()
    REMOVE_FROM_SCHEDULER = auto()
    ACCEPT_REGISTRATION = auto()
    DISMISS_WHEN_IDLE = auto()
    DISCONNECT = auto()


class PendingRegistration(Struct, frozen=True):
    request: RegisterNode
    caller: Caller


_Effects = tuple[RMNodeEffect, ...]


class RMNode:
    """One node manager process, or the series of them that share a state directory.

    Attributes:
        lease: The longest lease, in seconds, that the node may be holding.
        connection: Its connection, from the answer to its registration until we hear that it has closed.
        disconnected_at: When it last lost its connection, or 0 if this manager has not seen that.
        registering: Its registration, while that waits for the store or the scheduler.
        next_registration: A registration under its name that waits until this node `is_detached`.
        is_closing: Whether its connection, or that of `registering`, is known to be closed.
        in_scheduler: Whether the last thing that we told the scheduler was to add the node.
        scheduler_calls: How many requests to add or remove the node the scheduler has still to answer.
        has_ended_containers: Whether the node has said that it is empty, or its lease has run out.
        will_return: Whether it has stopped, and has left its containers to its next start.
        serial: The number of its latest registration, to tell one that was delayed on its way.
        unacknowledged: Containers whose ends it has reported, and that it is yet to be told are saved.
        machine: The host in its address. Without TLS all nodes are on one machine, and this is empty.
        health_report: What it has said is wrong with its disk, or "".
    """

    def __init__(self, outbox: Outbox, saved: SavedNode, signer: Signer) -> None:
        self.key: NodeKey = saved.id.host, saved.identity
        self.state = NodeState.DECOMMISSIONING if saved.is_draining else NodeState.NEW
        self.joined_at, self.heard_at = saved.joined_at, outbox.now
        self.settings, self.lease, self.is_relabelled = saved.settings, saved.lease, saved.is_relabelled
        self.disconnected_at = 0.0
        self.session = saved.session
        self.update(saved, signer)
        self.containers: dict[ContainerId, RMContainer] = {}
        self.connection: ConnectionId | None = None
        self.registering: PendingRegistration | None = None
        self.next_registration: PendingRegistration | None = None
        self.is_closing = self.in_process = self.in_scheduler = self.takes_queued = False
        self.scheduler_calls = 0
        self.has_ended_containers = self.will_return = False
        self.serial = (0, 0)
        self.liveness: LivenessMonitor | None = None
        self.last_row: SavedNode | None = None
        self.unacknowledged: list[ContainerId] = []
        self.health_report = ""
        self._left_at: float | None = None
        self._outbox = outbox

    def update(self, facts: SavedNode, signer: Signer) -> None:
        """Take what the node says of itself when it registers. A label that an operator gave it stays."""
        self.id, self.address, self.version, self.signer = facts.id, facts.address, facts.version, signer
        self.is_durable, self.key_generation = facts.is_durable, facts.key_generation
        self.can_confine = facts.can_confine
        self.machine = TcpAddress.parse(self.address).host if is_secure(self.address) else ""
        label = self.settings.label if self.is_relabelled else facts.settings.label
        self.settings, self.lease = replace(facts.settings, label=label), max(self.lease, facts.lease)

    def fire(self, event: RMNodeEvent, detail: object = None) -> Sequence[RMNodeEffect]:
        effects = self._outbox.fire(TABLE, self, event, detail)
        self._left_at = (self._left_at or self._outbox.now) if self.has_gone else None
        return effects

    def lengthen_lease(self, seconds: float) -> None:
        """Wait this long for the node from now on, until its next heartbeat.

        The row is written even if it has not changed. A manager that has been replaced cannot write, and so
        never grants the lease.
        """
        self.lease = max(self.lease, seconds)
        if self.liveness is not None:
            self.liveness = LivenessMonitor(self.lease)
        self.last_row = self.to_row()
        self._outbox.row_writer(CLUSTER).put(self.last_row, " ".join(self.key))

    def send(self, command: NodeCommand, after_save: int | None = None) -> None:
        """Send a command if the node is connected. Otherwise it is dropped, and made up for on its return."""
        if self.connection is not None:
            self._outbox.add(ToNode(self.connection, command, after_save))

    @property
    def is_connected(self) -> bool:
        return (self.connection is not None or self.registering is not None) and not self.is_closing

    @property
    def has_gone(self) -> bool:
        return self.state in _GONE

    @property
    def is_detached(self) -> bool:
        """Whether it has no connection, and the scheduler will grant nothing more on it."""
        is_known_to_scheduler = self.in_scheduler or self.scheduler_calls
        return self.connection is None and self.registering is None and not is_known_to_scheduler

    def to_row(self) -> SavedNode:
        facts = self.id, self.key[1], self.address, self.settings, self.version, self.joined_at, self.lease
        is_draining = self.state is NodeState.DECOMMISSIONING
        flags = self.is_relabelled, is_draining, self.is_durable
        return SavedNode(*facts, *flags, self.session, self.key_generation, self.can_confine)

    def allocated_containers(self) -> list[RMContainer]:
        """Return its containers but for those that are queued without an allocation, which hold nothing."""
        return [each for each in self.containers.values() if each.has_allocation]

    def report(self) -> NodeReport:
        containers = self.allocated_containers()
        sizes = [each.resource for each in containers if each.label not in SLOT_POOLS]
        own, used, count = self.settings, Resource.total(sizes), len(containers)
        if used.resources:  # The cluster's shared resources are no part of a node.
            offered = own.capability.resources
            used = Resource(
                used.memory, used.vcores, {k: n for k, n in used.resources.items() if k in offered}
            )
        return NodeReport(
            self.id,
            own.rack,
            self.state,
            own.capability,
            used,
            count,
            own.label,
            own.slots or {},
            self._left_at,
            "" if self.has_gone else self.health_report,
        )

    def details(self) -> NodeDetails:
        heard_at = self._outbox.now if self.in_process else self.heard_at
        return NodeDetails(self.report(), self.version, self.joined_at, heard_at)

    # The table's conditions.

    def _is_empty(self, _: NodeLeaving) -> bool:
        return not self.containers

    def _will_return(self, message: NodeLeaving) -> bool:
        return message.will_return

    def _has_stopped_empty(self, _: None) -> bool:
        return self.will_return and not self.containers

    def _in_our_process(self, _: None) -> bool:
        """Such a node holds no lease: its connection only closes when it has failed or stopped."""
        return self.in_process

    # The table's actions.

    def _begin_registration(self, request: RegisterNode) -> _Effects:
        self.serial, self.in_process = request.serial, request.in_process
        self.takes_queued = request.takes_queued
        self.health_report = ""  # The node says it again once it is accepted.
        self.has_ended_containers = self.is_closing = self.will_return = False
        return ()

    def _add_to_scheduler(self, _: None) -> _Effects:
        return (RMNodeEffect.ADD_TO_SCHEDULER,)

    def _accept(self, _: None) -> _Effects:
        return (RMNodeEffect.ACCEPT_REGISTRATION,)

    def _stop_work(self, _: None) -> _Effects:
        return (RMNodeEffect.REMOVE_FROM_SCHEDULER,)

    def _begin_drain(self, _: None) -> _Effects:
        return (RMNodeEffect.SAVE, RMNodeEffect.REMOVE_FROM_SCHEDULER, RMNodeEffect.DISMISS_WHEN_IDLE)

    def _resume_drain(self, _: None) -> _Effects:
        return (RMNodeEffect.REMOVE_FROM_SCHEDULER, RMNodeEffect.DISMISS_WHEN_IDLE)

    def _leave(self, message: NodeLeaving) -> _Effects:
        self.has_ended_containers, self.will_return = message.is_empty, message.will_return
        return (RMNodeEffect.REMOVE_FROM_SCHEDULER,)

    def _disconnect(self, _: None) -> _Effects:
        if self.connection is not None:
            self.disconnected_at = self._outbox.now
        self.connection = None
        self.has_ended_containers |= self.in_process
        return (RMNodeEffect.REMOVE_FROM_SCHEDULER,)

    def _expire(self, _: None) -> _Effects:
        self.has_ended_containers = True
        return (RMNodeEffect.DISCONNECT,)


_S, _E, _N = NodeState, RMNodeEvent, RMNode
_USABLE = (_S.NEW, _S.RUNNING, _S.UNHEALTHY)
_PRESENT = (*_USABLE, _S.DECOMMISSIONING)
_GONE = (_S.LOST, _S.SHUTDOWN, _S.DECOMMISSIONED)

TABLE: TransitionTable[NodeState, RMNodeEvent] = TransitionTable(
    # Joining: the node is saved, then the scheduler takes it, and then it gets its answer.
    Rule(_PRESENT, _E.REGISTERING, None, _N._begin_registration),
    Rule(_GONE, _E.REGISTERING, _S.NEW, _N._begin_registration),
    Rule(_USABLE, _E.REGISTRATION_SAVED, None, _N._add_to_scheduler),
    Rule(_USABLE, _E.REGISTERED, _S.RUNNING),
    # Health. An unhealthy node gets no new work, and keeps the containers that it has.
    Rule([_S.RUNNING], _E.FOUND_UNHEALTHY, _S.UNHEALTHY, _N._stop_work),
    Rule([_S.UNHEALTHY], _E.FOUND_HEALTHY, _S.RUNNING),
    # Draining. It goes on if the node reconnects, so the scheduler is not offered the node again.
    Rule(_USABLE, _E.DRAIN, _S.DECOMMISSIONING, _N._begin_drain),
    Rule([_S.DECOMMISSIONING], _E.REGISTRATION_SAVED, None, _N._accept),
    Rule([_S.DECOMMISSIONING], _E.REGISTERED, None, _N._resume_drain),
    # Restarting. A node that keeps its containers is waited for, like one of an earlier resource manager.
    Rule(_USABLE, _E.LEAVING, _S.NEW, _N._leave, when=_N._will_return),
    Rule([_S.DECOMMISSIONING], _E.LEAVING, None, _N._leave, when=_N._will_return),
    Rule(_PRESENT, _E.EXPIRE, _S.SHUTDOWN, _N._expire, when=_N._has_stopped_empty),
    # Leaving. A node says so twice: when it begins to end its containers, and when it is empty.
    Rule([_S.DECOMMISSIONING], _E.LEAVING, _S.DECOMMISSIONED, _N._leave, when=_N._is_empty),
    Rule(_PRESENT, _E.LEAVING, _S.SHUTDOWN, _N._leave),
    Rule(_GONE, _E.LEAVING, None, _N._leave),
    # Loss.
    Rule(_PRESENT, _E.DISCONNECTED, _S.LOST, _N._disconnect, when=_N._in_our_process),
    Rule([*_PRESENT, *_GONE], _E.DISCONNECTED, None, _N._disconnect),
    Rule([*_PRESENT, *_GONE], _E.EXPIRE, _S.LOST, _N._expire),
)


class Nodes:
    """All the nodes that the resource manager tracks.

    Attributes:
        active: The node that has each name now.
        known: Those, and also nodes whose name a new process has taken, until their leases have run out.
        by_connection: The nodes that are connected or registering.
        largest: The size of the largest node that the cluster has, or that an elastic pool could add.
        token_generation: The generation of the node tokens that are issued now. Earlier ones are revoked.
    """

    def __init__(self) -> None:
        self.active: dict[str, RMNode] = {}
        self.known: dict[NodeKey, RMNode] = {}
        self.by_connection: dict[ConnectionId, RMNode] = {}
        self.largest = Resource()
        self.token_generation = FIRST_GENERATION

    def health_reports(self) -> dict[str, str]:
        """Return why each unhealthy node is so, by its name."""
        return {
            name: node.health_report
            for name, node in self.active.items()
            if node.state is NodeState.UNHEALTHY
        }

    def any_connection(self, confinement: Confinement | None) -> ConnectionId | None:
        """Return the connection of some node that can carry out a request within this confinement."""
        is_open = confinement is None or confinement.sandbox is None
        usable = (node for node in self.active.values() if node.connection is not None and not node.has_gone)
        return next((node.connection for node in usable if is_open or node.can_confine), None)
