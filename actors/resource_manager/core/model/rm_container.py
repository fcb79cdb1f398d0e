"""A container as the resource manager sees it: from the grant until its node says that nothing is left.

There are two ways to start one. The resource manager launches a job's containers and a managed master's
itself, but only once the container's row is saved, so that a later manager knows of everything that may be
running. An external master acquires its other containers, and takes their tokens straight to the node.

A kill always goes by way of the node, even if the container may never have started: only the node knows.
The node has its own, finer machine for the process, in `actors/node/container/state_machine.py`.
"""

from enum import auto
from typing import Protocol, Self

from msgspec.structs import replace

from aioyarn.actors.jobs.master import NOT_NEEDED
from aioyarn.actors.resource_manager.core.events import ConnectionId, NodeKey
from aioyarn.actors.resource_manager.core.model.usage_meter import Payer, RunningMeters, UsageMeter
from aioyarn.actors.resource_manager.core.outbox import Outbox
from aioyarn.actors.state_machine import Rule, TransitionTable
from aioyarn.protocols.details import ApplicationUsage
from aioyarn.protocols.errors import YarnError
from aioyarn.protocols.ids import ApplicationId, ContainerId, NodeId
from aioyarn.protocols.limits import QueuePolicy
from aioyarn.protocols.messages.launcher import ReuseGroup
from aioyarn.protocols.messages.node import (
    LOST_NODE,
    KillContainer,
    LaunchContainer,
    NodeCommand,
    SetLifetime,
)
from aioyarn.protocols.messages.scheduler import AskKey, Granted
from aioyarn.protocols.output import Output
from aioyarn.protocols.records import Container, ContainerEnded
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.sandbox import Confinement
from aioyarn.protocols.saved import RowWriter, SavedContainer
from aioyarn.protocols.settings import NodeSettings
from aioyarn.protocols.states import CANNOT_START, ContainerState, ExitStatus, UpperEnum
from aioyarn.protocols.tokens import ContainerClaims, Signer
from aioyarn.protocols.usage import NO_USAGE, Usage

KILLED_BY_RM = "Container Killed by ResourceManager"
PREEMPTED = "Container preempted by scheduler"
KEPT_TRANSITIONS = 50
NO_ALLOCATION = 0  # The scheduler counts from 1, and recovered allocations are negative.
_KEPT_CHARACTERS = 1000


class RMContainerState(UpperEnum):
    ALLOCATED = auto()
    ACQUIRED = auto()  # It belongs to an external master, which may have started it.
    LAUNCHED = auto()  # The order to launch it has been sent, or may have been by an earlier manager.
    RUNNING = auto()  # Its node has said that it has it.
    KILLING = auto()
    COMPLETED = auto()


class RMContainerEvent(UpperEnum):
    ACQUIRE = auto()
    LAUNCH_SAVED = auto()
    SEEN_ON_NODE = auto()
    KILL = auto()
    FINISHED = auto()
    NODE_CONNECTED = auto()
    MISSING_AFTER_RECONNECT = (
        auto()
    )  # Its node has registered again, knows all that it ran, and did not list it.
    MISSING_AFTER_RESTART = auto()  # Its node has restarted, may have forgotten it, and did not list it.
    NODE_LOST = auto()


class ContainerHost(Protocol):
    """What a container needs of its `RMNode`."""

    id: NodeId
    key: NodeKey
    address: str
    session: str
    settings: NodeSettings
    signer: Signer
    is_durable: bool
    can_confine: bool
    machine: str
    connection: ConnectionId | None
    disconnected_at: float
    containers: dict[ContainerId, "RMContainer"]

    def send(self, command: NodeCommand, after_save: int | None = None) -> None: ...


class ContainerOwner(Payer, Protocol):
    """What a container needs of its `RMApp`."""

    id: ApplicationId
    rows: RowWriter
    usage: ApplicationUsage
    policy: QueuePolicy
    expires_at: float | None
    refusal: YarnError | None

    @property
    def meters(self) -> RunningMeters: ...


# The only effect is the report of the container's end, with which the caller must release it.
_Effects = tuple[ContainerEnded, ...]


class RMContainer:
    """One container on one node.

    Attributes:
        allocation: The scheduler's number for it. A queued container has none until another passes it on.
        is_queued: Whether it was launched to wait for its turn, and its task does not count as started yet.
        reuse: The group in which it passes its allocation on, if it was launched in one.
        version: How many times it has been resized.
        entered: The latest states of the node's own machine, with when we heard of each.
        has_started: Whether its node is known to have had it. This still matters while it is KILLING.
        kill_order: The order that was sent to kill it, to send again if its node reconnects.
        kill_grace: The grace that its job has asked for, or 0.
    """

    __slots__ = (
        *("meter", "_launch_order", "_node_session", "_outbox", "_was_launched", "allocation"),
        *("diagnostics", "entered", "exit_status", "finished_at", "granted_at", "has_started", "id", "key"),
        *("kill_grace", "kill_order", "label", "node", "owner", "resource", "slots", "state", "version"),
        *("_has_run", "_queued_at", "is_queued", "reuse"),
    )

    def __init__(
        self, outbox: Outbox, id: ContainerId, owner: ContainerOwner, node: ContainerHost, grant: Granted
    ) -> None:
        self.id = id
        self.state = RMContainerState.ALLOCATED
        self.owner = owner
        self.node = node
        self.key, self.allocation = grant.key, grant.allocation
        self.resource, self.label, self.slots = grant.resource, grant.label, grant.slots
        self.version = 0
        self.granted_at = outbox.now
        self.is_queued = grant.allocation == NO_ALLOCATION
        self._queued_at = outbox.now if self.is_queued else None
        self._has_run = False
        self.reuse: ReuseGroup | None = None
        self.entered: list[tuple[ContainerState, float]] = []
        self.has_started = False
        self.kill_order: KillContainer | None = None
        self.kill_grace = 0.0
        self.finished_at: float | None = None
        self.exit_status: int | None = None
        self.diagnostics = ""
        self._outbox = outbox
        self.meter = UsageMeter(owner.meters.ledger, owner, outbox.now, NO_USAGE)
        self._launch_order: LaunchContainer | None = None  # Kept until the node is known to have it.
        self._was_launched = False
        # Its token is good only in this session, so a node that has started afresh since will refuse it.
        self._node_session = node.session

    @classmethod
    def restored(
        cls,
        outbox: Outbox,
        id: ContainerId,
        owner: ContainerOwner,
        node: ContainerHost,
        saved: SavedContainer,
        allocation: int,
        is_launched_by_rm: bool,
    ) -> Self:
        """Rebuild a container from its row. If it was ours to launch, assume that the order went out."""
        key = AskKey(saved.resource, saved.attempt, saved.request_id, saved.priority, saved.for_master)
        allocation = allocation if saved.has_allocation else NO_ALLOCATION
        grant = Granted(owner.id, key, allocation, node.id, saved.resource, saved.label, slots=saved.slots)
        self = cls(outbox, id, owner, node, grant)
        self.granted_at, self.is_queued, self._queued_at = saved.granted_at, saved.is_queued, None
        charged_until = saved.charged_until or saved.granted_at
        self.meter = UsageMeter(owner.meters.ledger, owner, charged_until, saved.charged)
        if saved.report is not None:  # It has ended, and so nothing more is to be charged for it.
            self.finished_at = saved.report.finished_at or outbox.now
        self.version, self.has_started = saved.version, saved.has_started
        self._was_launched = is_launched_by_rm
        if saved.kill is not None:
            self.state, self.kill_order = RMContainerState.KILLING, KillContainer(id, *saved.kill)
        elif saved.has_started:
            self.state = RMContainerState.RUNNING
        else:
            self.state = RMContainerState.LAUNCHED if is_launched_by_rm else RMContainerState.ACQUIRED
        return self

    def fire(self, event: RMContainerEvent, detail: object = None) -> _Effects:
        """Apply an event. If that completes the container, the result holds the report of its end."""
        return tuple(self._outbox.fire(TABLE, self, event, detail))

    def kill(self, exit_status: int, diagnostics: str) -> None:
        self.fire(RMContainerEvent.KILL, KillContainer(self.id, exit_status, diagnostics))

    def send_lifetime(self) -> None:
        """Tell the node when the application's lifetime ends, which it then enforces even if we are away."""
        owner = self.owner
        if owner.expires_at is not None and self.node.can_confine:  # A node of 0.1.0 would hang up on it.
            self.node.send(SetLifetime(self.id, owner.expires_at - self._outbox.now), owner.id.number)

    def take_back(self, why: str) -> None:
        """Kill a container that its master no longer has a claim to."""
        self.kill(ExitStatus.KILLED_BY_RESOURCEMANAGER, f"{KILLED_BY_RM}. {why}")

    @property
    def was_taken_back(self) -> bool:
        kill = self.kill_order
        return kill is not None and kill.exit_status == ExitStatus.KILLED_BY_RESOURCEMANAGER

    def refuse_if_unconfined(self, confinement: Confinement | None) -> bool:
        """Fail a sandboxed container whose node would run it open. Return whether it did."""
        if confinement is None or confinement.sandbox is None or self.node.can_confine:
            return False
        why = f"{self.node.id.host} runs aioyarn 0.1.0, which has no sandbox. Upgrade the node."
        self.kill(CANNOT_START, why)
        return True

    def refuse_if_without_files(self, order: LaunchContainer) -> bool:
        """Fail a container whose node would run it without its job's files. Return whether it did."""
        if self.node.can_confine or order.job is None or not (order.job.has_files or order.job.function):
            return False
        lacks = "has no files" if order.job.function is None else "cannot call a function"
        self.kill(CANNOT_START, f"{self.node.id.host} runs aioyarn 0.1.0, which {lacks}. Upgrade it.")
        return True

    def note_node_state(self, state: ContainerState) -> None:
        """Record a state that the node's own machine has entered."""
        self.entered.append((state, self._outbox.now))
        del self.entered[:-KEPT_TRANSITIONS]
        # A node that restarts forgets a container that only fetches files, so our order is still needed.
        if not self.has_started and not (self._was_launched and state is ContainerState.LOCALIZING):
            self.fire(RMContainerEvent.SEEN_ON_NODE)

    def resize(self, resource: Resource) -> None:
        self.restart_meter()
        self.resource = resource
        self.version += 1
        self.save()

    def with_token(self, expires_at: float, confinement: Confinement | None) -> Container:
        """Describe the container for its external master, with the token that starts it."""
        granted = self.id, self.version, self.owner.user, self.resource, expires_at, self._node_session
        claims = ContainerClaims(*granted, confinement, self.owner.policy.limits)
        token, key = self.node.signer.sign(claims), self.key
        return Container(
            self.id, self.node.id, self.resource, key.priority, key.request_id, self.version, token
        )

    # Queued containers, which `masters/container_reuse.py` explains.

    @property
    def has_allocation(self) -> bool:
        return self.allocation != NO_ALLOCATION

    def take_allocation(self, allocation: int, at: float) -> None:
        """Take over the allocation of a container that ended at that time."""
        self.allocation, self.granted_at = allocation, max(self.granted_at, at)
        self.meter.start_again(self.granted_at)
        self.save()

    def note_run(self, ended_at: float) -> None:
        """Note that a queued container's end shows that it has run, so that it is charged for."""
        self._has_run = True
        if not self.has_allocation:
            self.take_allocation(NO_ALLOCATION, ended_at)  # `charge_last` adds the time for which it ran.

    def unused_report(self) -> ContainerEnded:
        """Return the end of a queued container whose turn never came."""
        return ContainerEnded(self.id, ExitStatus.KILLED_BY_APPMASTER, NOT_NEEDED)

    def _backdated(self, report: ContainerEnded, ended_at: float) -> ContainerEnded:
        """Charge for the time that it ran before we heard that its turn had come."""
        assert self._queued_at is not None
        started_at = max(self._queued_at, ended_at - report.run_seconds)
        if started_at >= self.granted_at:
            return report
        self.meter.charge_earlier(self.resource, started_at, self.granted_at)
        self.granted_at = started_at
        return replace(report, started_at=started_at)

    # Accounting.

    @property
    def is_unused(self) -> bool:
        """Whether no task is known to have run in it: it is still queued, or its job gave it back unused."""
        if self.is_queued:
            return not self._has_run
        return self.kill_order is not None and self.kill_order.diagnostics == NOT_NEEDED

    @property
    def _is_free(self) -> bool:
        """Whether it is not charged for: it is unused, or its job has been refused before anything ran."""
        return self.is_unused or self.owner.refusal is not None

    def _known_until(self) -> float:
        """Return the time up to which it is known to have been held. A node that is away may have died."""
        # One that has not been handed out yet waits for the store, and its job may still be refused.
        if self._is_free or self.finished_at is not None or self.state is RMContainerState.ALLOCATED:
            return self.meter.charged_until
        now = self.node.disconnected_at if self.node.connection is None else self._outbox.now
        return max(now, self.meter.charged_until)

    def usage_so_far(self) -> Usage:
        return self.meter.usage(self.resource, self._known_until())

    def charge_so_far(self) -> None:
        if self.finished_at is None and self.meter.charge(self.resource, self._known_until()):
            self.save()

    def restart_meter(self) -> None:
        """Charge what is known, and nothing more for the time before now.

        What follows has another size or queue. Or its node has come back without it, and so it has not run
        while the node was away.
        """
        self.meter.charge(self.resource, self._known_until())
        self.meter.start_again(self._outbox.now)
        self.save()

    def charge_last(self, report: ContainerEnded, is_lost: bool) -> ContainerEnded:
        """Charge the rest of its usage, and return the report with all of that."""
        now = report.finished_at or self._outbox.now
        self.meter.take(report.measured)
        is_held_until_now = not (is_lost or self._is_free) and self.finished_at is None
        self.meter.charge(self.resource, now if is_held_until_now else self._known_until())
        if is_held_until_now and self._queued_at is not None:
            report = self._backdated(report, now)
        self.finished_at = now
        self.owner.meters.discard(self)
        return replace(report, finished_at=now, usage=self.meter.charged)

    def record_end(self, report: ContainerEnded) -> None:
        """Keep what the history shows of its end, and add its usage to its owner's."""
        now, size = report.finished_at or self._outbox.now, self.resource
        usage = self.owner.usage = replace(self.owner.usage)
        self.exit_status, self.diagnostics = report.exit_status, report.diagnostics[-_KEPT_CHARACTERS:]
        usage.add(report.usage)
        usage.lost_logs += report.stdout.is_lost or report.stderr.is_lost
        if report.exit_status == ExitStatus.PREEMPTED:
            usage.preempted_memory += size.memory
            usage.preempted_vcores += size.vcores
            usage.preempted_memory_seconds += size.memory * (now - self.granted_at)
            usage.preempted_vcore_seconds += size.vcores * (now - self.granted_at)
            usage.preempted_masters += self.key.for_master
            usage.preempted_others += not self.key.for_master

    # The store.

    def save(self) -> None:
        self.owner.rows.put_built(self.to_row, self.id)

    def to_row(self, report: ContainerEnded | None = None) -> SavedContainer:
        key, kill = self.key, self.kill_order
        return SavedContainer(
            node=self.node.id,
            node_identity=self.node.key[1],
            resource=self.resource,
            label=self.label,
            granted_at=self.granted_at,
            attempt=key.attempt,
            request_id=key.request_id,
            priority=key.priority,
            for_master=key.for_master,
            version=self.version,
            slots=self.slots,
            has_started=self.has_started,
            kill=None if kill is None else (kill.exit_status, kill.diagnostics),
            report=report,
            charged=self.meter.charged,
            charged_until=self.meter.charged_until,
            is_queued=self.is_queued,
            has_allocation=self.has_allocation,
        )

    # The table's conditions.

    def _node_is_connected(self, _: object) -> bool:
        return self.node.connection is not None

    def _order_is_saved(self, _: None) -> bool:
        return self._launch_order is not None

    def _had_started(self, _: None) -> bool:
        return self.has_started

    def _may_have_started(self, _: None) -> bool:
        return self.has_started or self._was_launched

    def _waits_for_turn(self, _: None) -> bool:
        return self.is_queued

    # The table's actions.

    def _keep_order(self, order: LaunchContainer) -> _Effects:
        self._launch_order = order
        return ()

    def _launch(self, order: LaunchContainer | None) -> _Effects:
        self._launch_order = order = order or self._launch_order
        assert order is not None
        self._was_launched = True
        self.node.send(order)
        self.send_lifetime()
        return ()

    def _note_start(self, _: None) -> _Effects:
        if not self.has_started:
            self.has_started, self._launch_order = True, None
            # After a restart, a container that the resource manager launched is assumed to have started. So
            # the start is saved only for a container that an external master launched.
            if not self._was_launched:
                self.save()
                self.send_lifetime()
        return ()

    def _kill(self, order: KillContainer) -> _Effects:
        self.kill_order = order
        self.node.send(order)
        self.save()
        return ()

    def _kill_again(self, _: None) -> _Effects:
        assert self.kill_order is not None
        self.node.send(self.kill_order)
        return ()

    def _revoke(self, _: None) -> _Effects:
        """Have the node record the container as ended, so that its token cannot start it a second time."""
        return self._kill(KillContainer(self.id, ExitStatus.ABORTED, LOST_NODE))

    def _finish(self, report: ContainerEnded) -> _Effects:
        self._launch_order = None
        return (report,)

    def _give_up(self, _: None) -> _Effects:
        return self._finish(self.unused_report())

    def _lose(self, _: None) -> _Effects:
        output = Output(is_lost=self._may_have_started(None))
        return self._finish(ContainerEnded(self.id, ExitStatus.ABORTED, LOST_NODE, None, output, output))


_S, _E, _C = RMContainerState, RMContainerEvent, RMContainer
_STARTING = (_S.ALLOCATED, _S.ACQUIRED, _S.LAUNCHED)
_LIVE = (*_STARTING, _S.RUNNING, _S.KILLING)

TABLE: TransitionTable[RMContainerState, RMContainerEvent] = TransitionTable(
    # Start. A container that was restored as LAUNCHED gets its order again, in case its node lacks it.
    Rule([_S.ALLOCATED], _E.ACQUIRE, _S.ACQUIRED),
    Rule([_S.ALLOCATED, _S.LAUNCHED], _E.LAUNCH_SAVED, _S.LAUNCHED, _C._launch, when=_C._node_is_connected),
    Rule([_S.ALLOCATED, _S.LAUNCHED], _E.LAUNCH_SAVED, None, _C._keep_order),
    Rule([_S.ALLOCATED, _S.LAUNCHED], _E.NODE_CONNECTED, _S.LAUNCHED, _C._launch, when=_C._order_is_saved),
    Rule(_STARTING, _E.SEEN_ON_NODE, _S.RUNNING, _C._note_start),
    # Kill.
    Rule([*_STARTING, _S.RUNNING], _E.KILL, _S.KILLING, _C._kill),
    Rule([_S.KILLING], _E.SEEN_ON_NODE, None, _C._note_start),
    Rule([_S.KILLING], _E.NODE_CONNECTED, None, _C._kill_again),
    # End.
    Rule(_LIVE, _E.FINISHED, _S.COMPLETED, _C._finish),
    Rule(_LIVE, _E.NODE_LOST, _S.COMPLETED, _C._lose),
    # A node that only lost its connection lacks a LAUNCHED container because the order never arrived.
    Rule([_S.RUNNING], _E.MISSING_AFTER_RECONNECT, _S.COMPLETED, _C._lose),
    Rule([_S.KILLING], _E.MISSING_AFTER_RECONNECT, _S.COMPLETED, _C._lose, when=_C._had_started),
    # A queued container's order is never sent late, since its group's allocations may have changed.
    Rule(
        [_S.ALLOCATED, _S.LAUNCHED],
        _E.MISSING_AFTER_RECONNECT,
        _S.COMPLETED,
        _C._give_up,
        when=_C._waits_for_turn,
    ),
    Rule([_S.ALLOCATED], _E.MISSING_AFTER_RESTART, _S.COMPLETED, _C._give_up, when=_C._waits_for_turn),
    # A node that has restarted may have run it, so it is never launched again.
    Rule([_S.LAUNCHED, _S.RUNNING], _E.MISSING_AFTER_RESTART, _S.COMPLETED, _C._lose),
    Rule([_S.KILLING], _E.MISSING_AFTER_RESTART, _S.COMPLETED, _C._lose, when=_C._may_have_started),
    Rule([_S.ACQUIRED], _E.MISSING_AFTER_RESTART, _S.KILLING, _C._revoke),
)
