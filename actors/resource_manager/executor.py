"""Gives the core its events, and carries out the outbox that each one yields: it saves, then sends."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from aioyarn.actors.resource_manager.connections import ConnectionTable
from aioyarn.actors.resource_manager.core import events, outbox
from aioyarn.actors.resource_manager.core.events import Event, Withdrawal
from aioyarn.actors.resource_manager.core.manager import ManagerCore
from aioyarn.actors.resource_manager.dead_clients import DeadClients
from aioyarn.actors.resource_manager.host_process import MasterEndpoint
from aioyarn.actors.resource_manager.persistence.journal import Journal
from aioyarn.actors.resource_manager.persistence.store import StateStore
from aioyarn.actors.resource_manager.visibility import Subject
from aioyarn.actors.rpc.calls import PendingCall
from aioyarn.actors.rpc.connection import Call, Connection
from aioyarn.actors.rpc.local import LocalLink
from aioyarn.actors.runtime.actor import Actor
from aioyarn.actors.runtime.clock import Timer
from aioyarn.actors.runtime.log import Log
from aioyarn.protocols.errors import (
    Interrupted,
    InvalidRequest,
    NotFound,
    StoreUnavailable,
    Unreachable,
    YarnError,
)
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.messages.node import LaunchContainer
from aioyarn.protocols.messages.scheduler import FromScheduler, ToScheduler
from aioyarn.protocols.saved import CLUSTER
from aioyarn.protocols.wire import Request

# A read that shows something unsaved waits until the store has failed for this long, and then fails too.
READ_PATIENCE_SECONDS = 3

log = Log(__name__)

EntryT = TypeVar("EntryT", bound=outbox.Entry)


class OutboxExecutor:
    """The only caller of `ManagerCore.handle`. Services `subscribe` to the entries that they follow.

    `stale_error` returns the error for reads while another manager may have taken over, and otherwise None.
    """

    def __init__(
        self,
        actor: Actor,
        core: ManagerCore,
        store: StateStore,
        connections: ConnectionTable,
        scheduler: LocalLink,
        masters: MasterEndpoint,
        stale_error: Callable[[], StoreUnavailable | None],
    ) -> None:
        self.journal = Journal(actor, store, self._save_failed, partial(self.apply, events.StoreRecovered()))
        self._actor = actor
        self._core = core
        self._store = store
        self._connections = connections
        self._scheduler = scheduler
        self._masters = masters
        self._dead_clients = DeadClients(actor)
        self._stale_error = stale_error
        self._timers: dict[Event, Timer] = {}
        self._events: deque[Event | FromScheduler] = deque()
        self._actions: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)
        self.subscribe(outbox.Reply, self._reply)
        self.subscribe(outbox.Receipt, self._send_receipt)
        self.subscribe(outbox.Refusal, self._refuse)
        self.subscribe(outbox.WatchCall, self._watch_call)
        self.subscribe(outbox.Redeliver, self._redeliver)
        self.subscribe(outbox.CloseConnection, self._close_connection)
        self.subscribe(outbox.ToNode, self._send_to_node)
        self.subscribe(outbox.AskNode, self._ask_node)
        self.subscribe(outbox.AskNodeToDiscard, self._ask_node_to_discard)
        self.subscribe(outbox.SetTimer, self._set_timer)
        self.subscribe(outbox.CancelTimer, self._cancel_timer)
        self.subscribe(outbox.Soon, lambda entry: actor.tell(entry.event))
        self.subscribe(outbox.AfterSave, self._report_after_save)
        self.subscribe(outbox.PrepareMaster, self._prepare_master)
        self.subscribe(outbox.ListenForMasters, self._listen_for_masters)
        self.subscribe(outbox.LogLine, _write_log_line)

    def subscribe(self, kind: type[EntryT], action: Callable[[EntryT], object]) -> None:
        self._actions[kind].append(action)

    def unsubscribe(self, kind: type[EntryT], action: Callable[[EntryT], object]) -> None:
        self._actions[kind] = [each for each in self._actions[kind] if each != action]

    def apply(self, event: Event | FromScheduler) -> None:
        """Have the core handle an event. If an outbox is being carried out, the event waits for that."""
        self._events.append(event)
        if len(self._events) == 1:
            self._apply_waiting()

    def recover_in_steps(self, started: events.Started) -> Iterator[None]:
        """Have the core recover, and yield between its steps. Events that come meanwhile wait for the end."""
        self._events.append(started)  # While it stays here, `apply` only adds to the queue.
        self._handle(started)
        while self._core.is_recovering:
            yield
            self._handle(events.RecoveryStepDue())
        self._events.popleft()
        self._apply_waiting()

    def _apply_waiting(self) -> None:
        while self._events:
            self._handle(self._events[0])
            self._events.popleft()

    def _handle(self, event: Event | FromScheduler) -> None:
        now = self._actor.system.clock.now()
        try:
            self._carry_out(self._core.handle(event, now, self._store.seconds_unconfirmed()))
        except YarnError as error:
            # The core turns a caller's mistake into a `Refusal`, so a `YarnError` here is a bug. Raise
            # another type, or the actor would send it to the caller and carry on with half of the outbox not
            # carried out.
            raise RuntimeError(f"The resource manager could not finish handling an event: {error}") from error

    def _carry_out(self, result: outbox.Outbox) -> None:
        for row in result.rows:
            self.journal.add(row.owner, row.name, row.record)
        for entry in result.entries:
            if isinstance(entry, ToScheduler):
                self._scheduler.tell(entry)
            else:
                for action in self._actions[type(entry)]:
                    action(entry)

    # The store.

    def _save_failed(self, error: StoreUnavailable, submissions: list[int]) -> None:
        self.apply(events.SaveFailed(error, submissions))

    def _report_after_save(self, entry: outbox.AfterSave) -> None:
        self.journal.when_saved(entry.after_save, partial(self.apply, entry.event))

    # Callers. A call that is not open any more is passed over: only its first answer counts.

    def _reply(self, entry: outbox.Reply) -> None:
        if (call := self._connections.open_call(entry.caller)) is None:
            return
        subject: Subject | None = call.subject
        answer = partial(call.answer, entry.value)
        if subject is not None and subject.is_read and (error := self._stale_error()):
            call.fail(error)
        elif entry.fails_unsaved and entry.after_save and not self.journal.holds_submission(entry.after_save):
            # The answer is the id of an application whose submission is saved. Waiting for its later changes
            # could end in a refusal of work that has been accepted.
            answer()
        elif subject is None or entry.after_save is not None:
            self.journal.when_saved(entry.after_save, answer, call.fail if entry.fails_unsaved else None)
        else:
            self._when_shown_is_saved(call, subject, answer)

    def _when_shown_is_saved(self, call: Call, subject: Subject, answer: Callable[[], None]) -> None:
        def store_failed(error: YarnError) -> None:
            if self.journal.seconds_failing < READ_PATIENCE_SECONDS:
                self._when_shown_is_saved(call, subject, answer)
            else:
                call.fail(StoreUnavailable(f"The answer would show something that is not saved. {error}"))

        self.journal.when_saved(subject.owner, answer, store_failed if subject.is_read else None)

    def _send_receipt(self, entry: outbox.Receipt) -> None:
        if call := self._connections.open_call(entry.caller):
            self.journal.when_saved(entry.after_save, partial(call.acknowledge, entry.text))

    def _refuse(self, entry: outbox.Refusal) -> None:
        """Fail a call. An error about one application may show its end, so it waits like an answer."""
        if (call := self._connections.open_call(entry.caller)) is None:
            return
        subject: Subject | None = call.subject
        error = (isinstance(entry.error, NotFound) and self._stale_error()) or entry.error
        if entry.after_save is not None:
            self.journal.when_saved(entry.after_save, partial(call.fail, error), call.fail)
        elif subject is not None and subject.owner > CLUSTER:
            self._when_shown_is_saved(call, subject, partial(call.fail, error))
        else:
            call.fail(error)

    def _watch_call(self, entry: outbox.WatchCall) -> None:
        connection = self._connections.get(entry.caller.connection)
        if connection is None or connection.closed is not None:
            self.report_withdrawal(entry.caller, entry.application, connection)
        elif call := connection.open_calls.get(entry.caller.number):
            call.on_abandon(_WithdrawalReport(self, entry.caller, entry.application, connection))

    def report_withdrawal(
        self, caller: events.Caller, application: ApplicationId | None, connection: Connection | None
    ) -> None:
        self._actor.tell(events.CallWithdrawn(caller, application, _how_withdrawn(connection)))
        if connection is not None and connection.was_cut and connection.peer_process and application:
            self._dead_clients.watch(connection.peer_process, events.SubmitterDied(application, caller))

    def _redeliver(self, entry: outbox.Redeliver) -> None:
        if call := self._connections.open_call(entry.caller):
            self._actor.tell(entry.request, call)

    def _close_connection(self, entry: outbox.CloseConnection) -> None:
        if connection := self._connections.get(entry.connection):
            connection.close(entry.reason)

    # Nodes.

    def _send_to_node(self, entry: outbox.ToNode) -> None:
        if connection := self._connections.get(entry.connection):
            self.journal.when_saved(entry.after_save, partial(self._tell_node, connection, entry))

    def _tell_node(self, connection: Connection, entry: outbox.ToNode) -> None:
        try:
            connection.tell(entry.command)
        except InvalidRequest as error:
            # A launch is larger than the request that it came from, so it may not fit in a frame. That must
            # fail its container alone. No other command holds a user's data of such a size.
            if not isinstance(entry.command, LaunchContainer):
                raise
            self._actor.tell(events.LaunchNotSent(entry.connection, entry.command.container, str(error)))

    def _ask_node(self, entry: outbox.AskNode) -> None:
        answered = partial(events.NodeAnswered, entry.application, entry.request)
        self._call_node(entry.connection, entry.request, answered)

    def _ask_node_to_discard(self, entry: outbox.AskNodeToDiscard) -> None:
        self._call_node(entry.connection, entry.request, lambda *_: events.OutputDiscarded())

    def _call_node(
        self,
        node: events.ConnectionId,
        request: Request[Any],
        answered: Callable[[YarnError | None, Any], Event],
    ) -> None:
        def report(call: PendingCall[Any]) -> None:
            self._actor.tell(answered(call.error, None if call.error else call.result()))

        try:
            if (connection := self._connections.get(node)) is None:
                raise Unreachable("The connection to the node has closed")
            connection.call(request, report)
        except (Unreachable, InvalidRequest) as error:  # An upgrade, too, may not fit in a frame.
            self._actor.tell(answered(error, None))

    # Timers.

    def _set_timer(self, entry: outbox.SetTimer) -> None:
        self._cancel_timer(entry)
        self._timers[entry.event] = self._actor.after(entry.seconds, partial(self._timer_due, entry.event))

    def _cancel_timer(self, entry: outbox.CancelTimer | outbox.SetTimer) -> None:
        if timer := self._timers.pop(entry.event, None):
            timer.cancel()

    def _timer_due(self, event: Event) -> None:
        del self._timers[event]
        self.apply(event)

    # Managed application masters.

    def _prepare_master(self, entry: outbox.PrepareMaster) -> None:
        prepared = partial(events.MasterPrepared, entry.application, entry.container)
        try:
            address = self._masters.listen()
        except OSError as error:
            self.apply(prepared(entry.context, error=str(error)))
            return
        prepare = self._masters.prepare
        context = prepare(entry.context, entry.container, entry.node) if prepare else entry.context
        self.apply(prepared(context, address))

    def _listen_for_masters(self, _: outbox.ListenForMasters) -> None:
        with contextlib.suppress(OSError):  # A master that cannot call us then fails by its timeout.
            self._masters.listen()


class _WithdrawalReport(Struct, frozen=True):
    """A call to `report_withdrawal`. Each waiting job has one, and a `partial` is five times as large."""

    executor: OutboxExecutor
    caller: events.Caller
    application: ApplicationId | None
    connection: Connection

    def __call__(self) -> None:
        self.executor.report_withdrawal(self.caller, self.application, self.connection)


def _how_withdrawn(connection: Connection | None) -> Withdrawal:
    if connection is None or connection.was_cut or isinstance(connection.closed, Interrupted):
        return Withdrawal.INTERRUPTED
    return Withdrawal.CANCELLED if connection.closed is None else Withdrawal.CLOSED


def _write_log_line(entry: outbox.LogLine) -> None:
    (log.warning if entry.is_warning else log.info)(entry.text, **entry.fields)
