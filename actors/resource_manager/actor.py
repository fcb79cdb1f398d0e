"""The resource manager actor. It authorizes each message, and passes it to the core or to a service."""

import asyncio
import gc
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from aioyarn.actors.bus import ListenerBus
from aioyarn.actors.resource_manager.authorization import Role, messages_for
from aioyarn.actors.resource_manager.connections import ConnectionTable
from aioyarn.actors.resource_manager.core import events, outbox
from aioyarn.actors.resource_manager.core.cluster_info import ClusterInfo
from aioyarn.actors.resource_manager.core.manager import ManagerCore
from aioyarn.actors.resource_manager.executor import OutboxExecutor
from aioyarn.actors.resource_manager.host_process import HostProcess
from aioyarn.actors.resource_manager.persistence.store import StateStore
from aioyarn.actors.resource_manager.services.file_store import FileStore
from aioyarn.actors.resource_manager.services.job_events import JobEventService
from aioyarn.actors.resource_manager.services.logs import LogServices
from aioyarn.actors.resource_manager.services.transition_counter import TransitionCounter
from aioyarn.actors.resource_manager.visibility import subject_of
from aioyarn.actors.rpc.calls import PendingCall
from aioyarn.actors.rpc.connection import Call, ConnectionGrant
from aioyarn.actors.runtime.actor import Actor, handles
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.actors.scheduler.link import start_scheduler
from aioyarn.protocols.errors import InvalidToken, LogsGone, NotFound, StoreUnavailable, YarnError
from aioyarn.protocols.ids import NodeId
from aioyarn.protocols.messages import client, files, monitor
from aioyarn.protocols.messages.finding import ReadEvents, StopEvents
from aioyarn.protocols.messages.node import ContainerUpdates, ExtendLease, RegisterNode
from aioyarn.protocols.saved import CLUSTER, EVERY_OWNER, LOGS, Rows, SavedCluster, SavedLog, SavedQueues
from aioyarn.protocols.tokens import ClientClaims, JoinClaims, MasterClaims, NodeClaims, Signer
from aioyarn.protocols.wire import Greeting

_REVOKED = "Invalid token: it has been revoked"


@dataclass(frozen=True)
class RecoveredState:
    """What a resource manager starts from.

    Attributes:
        store: The open store.
        rows: Everything that the store holds, by owner. Recovery takes the applications' rows out.
        cluster: The cluster's signing key and timestamp, with the epoch of this start.
    """

    store: StateStore
    rows: dict[int, Rows]
    cluster: SavedCluster


@dataclass(frozen=True)
class Drain:
    """Take no more work, end every container, and call `done` when none is left."""

    done: Callable[[], None]


@dataclass(frozen=True)
class StepDown:
    """Take no more messages, leave the containers to the next manager, and call `done` after the last write.

    If it `lengthens_leases`, `lease_calls` by then has a call to each node, to tell it that.
    """

    done: Callable[[], None]
    lengthens_leases: bool
    lease_calls: list[PendingCall[None]] = field(default_factory=list)


@dataclass(frozen=True)
class Flush:
    """Call `done` once everything is saved, or with the reason why it cannot be."""

    done: Callable[[YarnError | None], None]


class ResourceManager(Actor):
    """It has no supervisor. If it or its scheduler fails, their state may be half changed, so all stops."""

    def __init__(
        self,
        system: ActorSystem,
        cluster: ClusterInfo,
        queues: client.UpdateQueues,
        state: RecoveredState,
        host: HostProcess,
    ) -> None:
        """Start the scheduler, and recover from `state` before any message. Raises `ConfigError`."""
        super().__init__(system, "resource manager")
        self._awake = True  # So a message does not wake the actor. `_recover` does, once it has finished.
        saved_queues = state.rows.get(CLUSTER, Rows()).get(SavedQueues)
        has_slots = cluster.settings.slots is not None
        scheduler = start_scheduler(
            self,
            queues,
            has_slots,
            saved_queues,
            saves_queues=cluster.is_durable,
            shared_resources=cluster.settings.shared_resources,
        )
        self._cluster = cluster
        self._has_stepped_down = False
        self._unheard_changes: deque[outbox.StateChanged] = deque()
        self._core = ManagerCore(cluster)
        self._connections = ConnectionTable(self, host.address_used_by)
        self._executor = OutboxExecutor(
            self, self._core, state.store, self._connections, scheduler, host.masters, self._stale_error
        )
        parts = self._core, self._connections, self._executor.journal
        self._logs = LogServices(self, *parts, host.disk, host.blobs, self._executor.apply)
        self._services = self._start_services(host)
        self.soon(self._logs.start)
        self.spawn(partial(self._recover, state))

    async def _recover(self, state: RecoveredState) -> None:
        """Rebuild the state in steps, between which the event loop serves the host program.

        Until the end no message is handled and no row is written. So nobody sees or changes a cluster that is
        half recovered, and all that recovery changes is saved together.
        """
        for _ in chain(
            self._executor.recover_in_steps(events.Started(state.cluster, state.rows)),
            self._logs.restore_in_steps(state.rows.pop(LOGS, Rows()).all(SavedLog)),
        ):
            # A step frees as many objects as it makes, so the garbage collector would not run by itself. Its
            # next collection of the young generations would then have to look at the whole new state.
            if gc.isenabled():
                gc.collect(1)
            await asyncio.sleep(0)
        self.spawn(self._executor.journal.write_all)
        self.system.wake(self)

    def _start_services(self, host: HostProcess) -> dict[type, Callable[[Any, Call], None]]:
        """Subscribe the services to the core's outbox, and return the requests that they serve."""
        subscribe, bus = self._executor.subscribe, ListenerBus(host.listeners)
        sent_files = FileStore(self, self._core.applications, host.disk, host.blobs, self._logs.outputs)
        counter = TransitionCounter(self)
        job_events = JobEventService(self, self._core.applications, self._executor)
        subscribe(outbox.TokensRevoked, partial(self._close_revoked_connections, host))
        subscribe(outbox.FilesTaken, sent_files.files_taken)
        subscribe(outbox.NodeChanged, self._logs.relay.node_changed)
        subscribe(outbox.ContainerClosed, self._logs.finder.container_closed)
        subscribe(outbox.ContainerOpened, counter.container_opened)
        subscribe(outbox.StatesReported, counter.states_reported)
        subscribe(outbox.StatesRecounted, counter.states_recounted)
        subscribe(outbox.ContainerClosed, counter.container_closed)
        if host.listeners:
            subscribe(outbox.StateChanged, partial(self._tell_listeners, bus))
        if host.recorder is not None:
            subscribe(outbox.ContainerClosed, host.recorder.container_closed)
            subscribe(outbox.AppRetired, host.recorder.application_retired)
        return {
            **self._logs.requests,
            client.CountTransitions: counter.count,
            ReadEvents: job_events.read,
            StopEvents: job_events.stop,
            files.OfferFile: sent_files.offer,
            files.AppendToFile: sent_files.append,
            files.FindSubmittedFile: sent_files.find_submitted,
            files.ReadFile: sent_files.read,
        }

    def _tell_listeners(self, bus: ListenerBus, change: outbox.StateChanged) -> None:
        """Have the listeners hear of a change once it is saved, and after all earlier ones."""

        def tell_oldest() -> None:
            oldest = self._unheard_changes.popleft()
            bus.state_changed(oldest.id, oldest.before, oldest.after, oldest.event)

        self._unheard_changes.append(change)
        self._executor.journal.when_saved(EVERY_OWNER, tell_oldest)

    def _stale_error(self) -> StoreUnavailable | None:
        """Return why what this manager knows may be out of date. That takes a store that others share."""
        return None

    def longest_kill_grace(self) -> float:
        """Return the most seconds that any container may take to end."""
        nodes = self._core.nodes.by_connection.values()
        own = (container.kill_grace for node in nodes for container in node.containers.values())
        return max([0, *(node.settings.kill_grace for node in nodes), *own])

    def authenticate(self, token: str) -> ConnectionGrant:
        """Return what a connection with this token may do. Raises `InvalidToken`."""
        claims = self._cluster.signer.verify(token, ClientClaims, MasterClaims, JoinClaims)
        if self._core.tokens.is_revoked(claims):
            raise InvalidToken(_REVOKED)
        expires_at = claims.expires_at if isinstance(claims, ClientClaims | JoinClaims) else None
        user = None
        if isinstance(claims, MasterClaims):  # The masters of forgotten applications count as one user.
            application = self._core.applications.get(claims.application)
            user = application.user if application else ""
        accepts = messages_for(Role.of(claims))
        is_durable = self._cluster.is_durable
        greeting = Greeting(is_durable, self._cluster.settings.long_lease if is_durable else 0)
        return ConnectionGrant(self, accepts, claims, expires_at, greeting, user)

    def _close_revoked_connections(self, host: HostProcess, revoked: outbox.TokensRevoked) -> None:
        for connection in list(host.connections()):
            claims = connection.identity
            application = claims.application if isinstance(claims, MasterClaims | NodeClaims) else None
            if application in revoked.applications or self._core.tokens.is_revoked(claims):
                connection.close(InvalidToken(_REVOKED))

    def signer_of(self, node: NodeId) -> Signer:
        """Return the signer of the tokens that a node accepts."""
        known = self._core.nodes.active.get(node.host)
        generation = known.key_generation if known else self._core.nodes.token_generation
        return Signer(self._cluster.signer.key_for(node, generation))

    def receive(self, message: Any, call: Any) -> None:
        """Handle a message from a connection, or with no `call`, an event or a message of the scheduler."""
        if call is None:
            self._executor.apply(message)
            return
        if call.peer.closed is not None and self._core.tokens.is_revoked(call.peer.identity):
            return  # The message was in the mailbox, behind the revocation.
        caller = self._connections.authorized_caller(message, call)
        if isinstance(message, ContainerUpdates):
            message = self._logs.aggregator.take_ends(message, caller)
            # Ends with ages come many at a time: from a sweep that reuses its containers, or after an outage.
            self.system.is_turn_over |= len(message.ages) > 1
        elif isinstance(message, RegisterNode):
            if call.peer.closed is not None:
                return  # The node has gone already, and must not be given work.
            self._report_closed_connection_of(message.node.host)
        elif isinstance(message, monitor.GetManagerStatus):
            self._logs.look_at_disk()
        if serve := self._services.get(type(message)):
            try:
                serve(message, call)
            except (NotFound, LogsGone) as error:
                raise self._stale_error() or error from None
            return
        if self._cluster.is_durable:
            call.subject = subject_of(message, caller.claims)
        self._executor.apply(events.Received(message, caller))

    def _report_closed_connection_of(self, name: str) -> None:
        """If a node's connection has closed, tell the core now, although the event is still in the mailbox.

        The core would otherwise refuse the node's next registration, because the name seems to be taken.
        """
        if node := self._core.nodes.active.get(name):
            number = node.registering.caller.connection if node.registering else node.connection
            connection = self._connections.get(number)
            if number is not None and connection is not None and connection.closed is not None:
                self._executor.apply(events.ConnectionClosed(number))

    @handles(events.ConnectionClosed)
    def _connection_closed(self, event: events.ConnectionClosed) -> None:
        self._connections.remove(event.connection)
        self._executor.apply(event)

    @handles(Drain)
    def _drain(self, message: Drain) -> None:
        self._executor.subscribe(outbox.Drained, lambda _: message.done())
        self._executor.apply(events.StopRequested())

    @handles(StepDown)
    def _step_down(self, message: StepDown) -> None:
        def tell_nodes(in_process: bool) -> None:
            request = ExtendLease(self._cluster.settings.long_lease)
            for node in connected:
                if node.in_process == in_process and (connection := self._connections.get(node.connection)):
                    message.lease_calls.append(connection.call(request))

        self._has_stepped_down, journal = True, self._executor.journal
        if message.lengthens_leases:
            connected = [node for node in self._core.nodes.active.values() if node.connection is not None]
            self._executor.apply(events.KeepRequested())
            tell_nodes(in_process=True)  # No manager can start without them, so they need no saved lease.
            journal.when_saved(CLUSTER, partial(tell_nodes, in_process=False), lambda _: None)
        journal.when_saved(EVERY_OWNER, message.done, lambda _: message.done())
        self._drop_messages()

    def run_batch(self, limit: int) -> int:
        if self._has_stepped_down:
            self._drop_messages()
        return super().run_batch(limit)

    def _drop_messages(self) -> None:
        while self._mailbox:
            self.undelivered(*self._mailbox.popleft())

    @handles(Flush)
    def _flush(self, message: Flush) -> None:
        self._executor.journal.when_saved(EVERY_OWNER, lambda: message.done(None), message.done)

    def undelivered(self, message: object, call: Any) -> None:
        """Leave callers waiting: the cluster is about to close their connections with the real cause."""
        if isinstance(message, Drain | StepDown):
            message.done()
        elif isinstance(message, Flush):
            message.done(None)
