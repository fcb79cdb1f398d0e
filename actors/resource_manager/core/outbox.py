"""What the core asks the actor to do: rows to save, and entries to carry out in order.

The actor hands the rows to the journal first. An entry with `after_save` is then held back until that
owner's rows are durable, so nobody can learn anything that a restart could undo. An owner is an
application's number, `CLUSTER`, or `EVERY_OWNER`. With no store, nothing is ever held back.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from msgspec import Struct

from aioyarn.actors.resource_manager.core.events import Caller, ConnectionId, Event
from aioyarn.actors.state_machine import EventT, StateT, TransitionTable
from aioyarn.protocols.errors import YarnError
from aioyarn.protocols.ids import ApplicationId, ContainerId, NodeId
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.node import DiscardOutput, NodeCommand, StateEntered
from aioyarn.protocols.messages.scheduler import AskKey, ToScheduler
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.saved import NULL_WRITER, RowWriter, Saved, row_name
from aioyarn.protocols.states import ContainerState
from aioyarn.protocols.wire import Message, Request


class SaveRow(Struct, frozen=True, gc=False):
    """Write a row. With no `record` the row is deleted, and with no `name` either, all the owner's rows."""

    owner: int
    name: str | None
    record: Saved | None = None


class Entry(Struct, frozen=True):
    """One thing for the actor to do."""


# To callers.


class Reply(Entry, frozen=True):
    """Answer a call. If the store fails, it waits, unless it `fails_unsaved`: then it gets that error."""

    caller: Caller
    value: object = None
    after_save: int | None = None
    fails_unsaved: bool = False


class Receipt(Entry, frozen=True):
    """Acknowledge a call, which stays open for its answer."""

    caller: Caller
    text: str
    after_save: int | None = None


class Refusal(Entry, frozen=True):
    """Fail a call. If it waits for `after_save` and the store fails, it gets the store's error instead."""

    caller: Caller
    error: YarnError
    after_save: int | None = None

    @classmethod
    def of_withdrawn(cls, caller: Caller) -> Self:
        """Close a call that its caller has withdrawn. Every call gets one answer, even then."""
        return cls(caller, YarnError("The caller cancelled the call"))


class WatchCall(Entry, frozen=True):
    """Report `CallWithdrawn`, with this `application`, if the caller stops waiting for the answer."""

    caller: Caller
    application: ApplicationId | None = None


class Redeliver(Entry, frozen=True):
    """Put a request back in the mailbox, because what it had to wait for has happened."""

    caller: Caller
    request: Message


class CloseConnection(Entry, frozen=True):
    connection: ConnectionId
    reason: YarnError


class TokensRevoked(Entry, frozen=True):
    """Close each connection whose token is now revoked, and those of these applications' masters."""

    applications: frozenset[ApplicationId]


# To nodes. A message to the scheduler is an entry as it is, and never waits.


class ToNode(Entry, frozen=True):
    connection: ConnectionId
    command: NodeCommand
    after_save: int | None = None


class AskNode(Entry, frozen=True):
    """Call a node for an application, and report `NodeAnswered`."""

    connection: ConnectionId
    application: ApplicationId
    request: Request[Any]


class AskNodeToDiscard(Entry, frozen=True):
    """Call a node during shutdown, and report `OutputDiscarded` however that ends."""

    connection: ConnectionId
    request: DiscardOutput


# Back to the core.


class SetTimer(Entry, frozen=True):
    """Report `event` after `seconds`. This replaces a timer that is set for an equal event."""

    event: Event
    seconds: float


class CancelTimer(Entry, frozen=True):
    event: Event


class Soon(Entry, frozen=True):
    """Report `event` after the messages that are already in the mailbox."""

    event: Event


class AfterSave(Entry, frozen=True):
    """Report `event` once the owner's rows are durable."""

    event: Event
    after_save: int


# To the rest of the process.


class PrepareMaster(Entry, frozen=True):
    """Open the socket for a managed master, let gateways add to its context, and report `MasterPrepared`."""

    application: ApplicationId
    container: ContainerId
    node: NodeId
    context: LaunchContext


class ListenForMasters(Entry, frozen=True):
    """Open the socket that masters which were launched before a restart will call."""


class Drained(Entry, frozen=True):
    """The answer to `StopRequested`: no container is left on any node that can be reached."""


# To the listener bus and the services, which only observe.


class StateChanged(Entry, frozen=True):
    """An event has moved the application, attempt, node or container with this `id` to another state."""

    id: str
    before: str
    after: str
    event: str


class LogLine(Entry, frozen=True):
    """Write a line to the log, at the level INFO or WARNING."""

    text: str
    fields: Mapping[str, object]
    is_warning: bool = False


class NodeChanged(Entry, frozen=True):
    """The node of this name has connected, has gone for good, or has been replaced by another."""

    host: str


class AppSummary(Struct, frozen=True, gc=False):
    """What a trace says of an application, besides what it ran."""

    id: ApplicationId
    user: str
    queue: str
    priority: int
    submitted_at: float
    has_one_task: bool


class AppRetired(Entry, frozen=True):
    """An application and its last container have ended. Its `dependents` were waiting for that."""

    application: AppSummary
    dependents: Sequence[ApplicationId]


class FilesTaken(Entry, frozen=True):
    """A job or a task has been submitted with these sent files, so their senders' offers are used up."""

    files: Sequence[str]


class ContainerOpened(Entry, frozen=True):
    container: ContainerId
    user: str


class StatesReported(Entry, frozen=True):
    """A node has reported the states that its containers have entered."""

    entered: Sequence[StateEntered]


class StatesRecounted(Entry, frozen=True):
    """A node that has reconnected says how often a container has entered each state in all."""

    container: ContainerId
    counts: Mapping[ContainerState, int]


class ContainerClosed(Entry, frozen=True):
    """A container has ended, `seconds` after its grant. It enters no more states, even if it was not DONE."""

    report: ContainerEnded
    application: AppSummary
    key: AskKey
    seconds: float
    is_stopping: bool


class Outbox:
    """Collects what follows from the event that happened at `now`. It is the core's only way out."""

    __slots__ = ("_keeps_rows", "entries", "now", "rows")

    def __init__(self, keeps_rows: bool) -> None:
        self.now = 0.0
        self.rows: list[SaveRow] = []
        self.entries: list[Entry | ToScheduler] = []
        self._keeps_rows = keeps_rows

    def add(self, entry: Entry | ToScheduler) -> None:
        self.entries.append(entry)

    def row_writer(self, owner: int) -> RowWriter:
        """Return the writer of an owner's rows. If no store will keep them, it does not even build them."""
        return _OwnerRows(self, owner) if self._keeps_rows else NULL_WRITER

    def fire(
        self,
        table: TransitionTable[StateT, EventT],
        machine: Any,
        event: EventT,
        detail: object = None,
    ) -> Sequence[Any]:
        """Apply an event to a state machine, publish any change of state, and return its effects.

        An event for which the table has no rule in the machine's state is ignored.
        """
        before = machine.state
        effects = table.apply(machine, event, detail)
        if machine.state is not before:
            self.entries.append(StateChanged(machine.id, before, machine.state, event))
        return effects or ()


class _OwnerRows:
    """A `RowWriter` that puts one owner's changes in the outbox."""

    __slots__ = ("_outbox", "_owner")

    def __init__(self, outbox: Outbox, owner: int) -> None:
        self._outbox = outbox
        self._owner = owner

    def put(self, record: Saved, key: object = "") -> None:
        self._outbox.rows.append(SaveRow(self._owner, row_name(type(record), key), record))

    def put_built(self, build: Callable[[], Saved], key: object = "") -> None:
        self.put(build(), key)

    def delete(self, kind: type[Saved], key: object = "") -> None:
        self._outbox.rows.append(SaveRow(self._owner, row_name(kind, key)))

    def clear(self) -> None:
        self._outbox.rows.append(SaveRow(self._owner, None))
