"""Tells clients of their jobs' changes of state, for `cluster.events`.

Each listener has a bounded queue, which its client reads with one open call at a time. Nothing waits for a
listener: when its queue is full, the oldest event is dropped. Events are numbered, so the client sees the
gap, and can repeat a read after a reconnection. They are not stored. A manager that does not know a listener
gives it the present status of each job that may have changed since the listener last heard.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from aioyarn.actors.fair_share import SharedRoom
from aioyarn.actors.resource_manager.core.model.app_state_machine import RMAppState
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.outbox import StateChanged
from aioyarn.actors.resource_manager.persistence.journal import Journal
from aioyarn.actors.rpc.connection import Call, Connection
from aioyarn.actors.runtime.actor import Actor
from aioyarn.actors.runtime.clock import Timer
from aioyarn.protocols.details import is_in_queue
from aioyarn.protocols.errors import AccessDenied, InvalidState, NotFound, QueueFull
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import JobStatus
from aioyarn.protocols.messages.client import PAGE_SIZE, RECONNECT_SECONDS
from aioyarn.protocols.messages.finding import ATTEMPTS_PER_PAGE, EventPage, JobEvent, ReadEvents, StopEvents
from aioyarn.protocols.saved import EVERY_OWNER
from aioyarn.protocols.states import ApplicationState

MAX_UNREAD_EVENTS = 10_000
MAX_EVENT_LISTENERS = 10_000
MAX_EVENT_LISTENERS_PER_USER = 256

# A listener is known by its token's user, or "" for the cluster's own token, and by its name.
_Key = tuple[str, str]


class _Listener:
    """The events that one client has not confirmed. `first` is the number of the oldest of them."""

    def __init__(self, key: _Key, user: str | None, request: ReadEvents) -> None:
        self.key, self.user, self.queue = key, user, request.queue
        self.events: deque[JobEvent] = deque()
        self.first = request.position
        self.reading: Call | None = None
        self.connection: Connection | None = None
        self.expiry: Timer | None = None

    def add(self, event: JobEvent) -> None:
        self.events.append(event)
        if len(self.events) > MAX_UNREAD_EVENTS:
            self.drop_before(self.first + 1)

    def drop_before(self, position: int) -> None:
        while self.events and self.first < position:
            self.events.popleft()
            self.first += 1

    def answer(self, now: float) -> None:
        """Answer the open read, if there is one and there are events for it."""
        if self.reading is None or not self.events:
            return
        page, attempts = [], 0
        for event in self.events:
            page.append(event)
            attempts += len(event.job.attempts)
            if len(page) == PAGE_SIZE or attempts > ATTEMPTS_PER_PAGE:
                break
        call, self.reading = self.reading, None
        call.answer(EventPage(page, self.first, now))

    def end_read(self, call: Call | None) -> None:
        if call is not None:
            call.fail(InvalidState("This read of events was withdrawn or replaced"))
        if call is self.reading:
            self.reading = None


class _OutboxEntries(Protocol):
    """What the service needs of the `OutboxExecutor`, which lies in a layer above it."""

    @property
    def journal(self) -> Journal: ...

    def subscribe(self, kind: type[StateChanged], action: Callable[[StateChanged], object]) -> None: ...

    def unsubscribe(self, kind: type[StateChanged], action: Callable[[StateChanged], object]) -> None: ...


class JobEventService:
    """It follows the core's outbox only while there is a listener, so jobs otherwise pay nothing for it."""

    def __init__(self, actor: Actor, applications: Applications, executor: _OutboxEntries) -> None:
        self._actor = actor
        self._applications = applications
        self._executor = executor
        self._listeners: dict[_Key, _Listener] = {}
        self._by_user: dict[str | None, dict[_Listener, None]] = {}  # By the user whose jobs they follow.
        self._by_connection: dict[Connection, dict[_Listener, None]] = {}
        self._room = SharedRoom()
        # The events that wait for the store, oldest first, each with its job and its listeners.
        self._unsaved: deque[list[tuple[JobEvent, RMApp, list[_Listener]]]] = deque()
        self._to_answer: dict[_Listener, None] = {}

    # Requests.

    def read(self, request: ReadEvents, call: Call) -> None:
        token_user: str | None = call.peer.identity.user
        if token_user is not None and request.user not in (None, token_user):
            raise AccessDenied(f"The token of user {token_user} cannot follow user {request.user}'s jobs")
        key = token_user or "", request.listener
        if (listener := self._listeners.get(key)) is None:
            listener = self._add(key, token_user or request.user, request)
        self._attach(listener, call.peer)
        now = self._actor.system.clock.now()
        if request.started_at is None:
            call.answer(EventPage([], request.position, now))
            return
        listener.end_read(listener.reading)
        listener.drop_before(request.position)
        listener.reading = call
        call.on_abandon(partial(self._actor.soon, partial(listener.end_read, call)))
        listener.answer(now)

    def stop(self, request: StopEvents, call: Call) -> None:
        if listener := self._listeners.get((call.peer.identity.user or "", request.listener)):
            self._remove(listener)
        call.answer()

    # Listeners come and go.

    def _add(self, key: _Key, user: str | None, request: ReadEvents) -> _Listener:
        owner, held = key[0], self._room.held_by(key[0])
        if (owner and held >= MAX_EVENT_LISTENERS_PER_USER) or not self._room.fits(
            owner, 1, MAX_EVENT_LISTENERS
        ):
            raise QueueFull(
                f"This token's user already has {held} listeners for events. A user may have "
                f"{MAX_EVENT_LISTENERS_PER_USER}, and the whole cluster {MAX_EVENT_LISTENERS}"
            )
        if not self._listeners:
            self._executor.subscribe(StateChanged, self._state_changed)
        listener = self._listeners[key] = _Listener(key, user, request)
        self._by_user.setdefault(user, {})[listener] = None
        self._room.change(owner, 1)
        if request.started_at is not None:
            found = self._changed_since(listener, request.started_at, request.heard_at)
            in_order = sorted(found, key=lambda each: each[0].at)
            self._send_when_saved([(event, job, [listener]) for event, job in in_order])
        return listener

    def _remove(self, listener: _Listener) -> None:
        self._attach(listener, None)
        listener.end_read(listener.reading)
        del self._listeners[listener.key], self._by_user[listener.user][listener]
        if not self._by_user[listener.user]:
            del self._by_user[listener.user]
        self._room.change(listener.key[0], -1)
        if not self._listeners:
            self._executor.unsubscribe(StateChanged, self._state_changed)

    def _attach(self, listener: _Listener, connection: Connection | None) -> None:
        """Note on which connection a listener's client is now."""
        if listener.expiry is not None:
            listener.expiry.cancel()
        if listener.connection is not None:
            del self._by_connection[listener.connection][listener]
        listener.connection, listener.expiry = connection, None
        if connection is not None:
            if connection not in self._by_connection:
                self._by_connection[connection] = {}
                connection.on_close(partial(self._actor.soon, partial(self._connection_closed, connection)))
            self._by_connection[connection][listener] = None

    def _connection_closed(self, connection: Connection) -> None:
        """Keep its listeners for as long as a client tries to reconnect."""
        for listener in self._by_connection.pop(connection):
            listener.connection = None
            listener.expiry = self._actor.after(RECONNECT_SECONDS, partial(self._remove, listener))

    # Events.

    def _state_changed(self, change: StateChanged) -> None:
        # Clients see KILLING as the state before it.
        if not isinstance(change.id, ApplicationId) or change.after == RMAppState.KILLING:
            return
        try:
            job = self._applications.look_up(change.id)
        except NotFound:  # It was refused.
            return
        of_user = (*self._by_user.get(None, ()), *self._by_user.get(job.user, ()))
        listeners = [each for each in of_user if is_in_queue(job.queue, each.queue)]
        if not listeners or not job.is_admitted or (status := job.master.job_status()) is None:
            return
        if status.state != change.after:  # The same message has moved the job on again.
            status = replace(status, state=ApplicationState(change.after), reason=None, finished_at=None)
        self._send_when_saved([(JobEvent(status, self._actor.system.clock.now()), job, listeners)])

    def _changed_since(
        self, listener: _Listener, started_at: float, heard_at: float
    ) -> Iterator[tuple[JobEvent, RMApp]]:
        """Yield the jobs whose latest change the listener may not have heard. Its client drops repeats."""
        # A job's end has the time at which its process ended, and a node may report that a lease later.
        since = max(started_at, heard_at - self._applications.cluster.settings.long_lease)
        for job in self._applications.in_order(None):
            has_one_time = job.finished_at or not job.launched_at  # Otherwise its attempts must tell.
            is_old = has_one_time and (job.finished_at or job.submitted_at) < since
            if is_old or not job.is_admitted or listener.user not in (None, job.user):
                continue
            status = job.master.job_status() if is_in_queue(job.queue, listener.queue) else None
            if status is not None and (at := _last_change(status)) >= started_at:
                yield JobEvent(status, at, is_catch_up=True), job

    def _send_when_saved(self, events: list[tuple[JobEvent, RMApp, list[_Listener]]]) -> None:
        self._unsaved.append(events)
        self._executor.journal.when_saved(EVERY_OWNER, self._send_oldest)

    def _send_oldest(self) -> None:
        for event, job, listeners in self._unsaved.popleft():
            # A job whose submission could not be saved was refused after all, and nobody knows its id.
            for listener in listeners if job.refusal is None else ():
                listener.add(event)
                if listener.reading is not None:
                    if not self._to_answer:
                        self._actor.soon(self._answer_reads)
                    self._to_answer[listener] = None

    def _answer_reads(self) -> None:
        listeners, self._to_answer = self._to_answer, {}
        for listener in listeners:
            listener.answer(self._actor.system.clock.now())


def _last_change(job: JobStatus) -> float:
    of_attempts = (each.finished_at or each.started_at or 0 for each in job.attempts)
    return job.finished_at or max(job.submitted_at, job.started_at or 0, *of_attempts)
