"""The base class of actors: private state, a mailbox, one message at a time, and a supervisor."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import anyio

from aioyarn.actors.runtime.clock import Timer
from aioyarn.actors.runtime.log import Log
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.protocols.errors import ProtocolError, Unreachable, YarnError

# Connections stop feeding a mailbox that holds this many messages. Other actors may still add to it,
# because actors send to each other in cycles, and would deadlock if they had to wait.
MAILBOX_LIMIT = 1024

log = Log(__name__)

HandlerT = TypeVar("HandlerT", bound=Callable[..., None])


class Answerable(Protocol):
    """A call that came with a message, and whose sender waits for an answer."""

    def fail(self, error: YarnError) -> None: ...


class Ref(Protocol):
    """A reference to an actor. Sending it messages is all that another actor may do with it."""

    def tell(self, message: object, call: Any = None) -> None: ...


@dataclass(frozen=True)
class ChildFailed:
    """Sent to a supervisor when one of its children has raised, and has stopped."""

    child: Ref
    error: Exception


def handles(*kinds: type) -> Callable[[HandlerT], HandlerT]:
    """Mark a method as the handler of these messages. It also gets the `Call`, if they come with one."""

    def mark(method: HandlerT) -> HandlerT:
        method.__dict__["handles"] = kinds
        return method

    return mark


@cache
def _handlers_of(owner: type) -> dict[type, Callable[..., None]]:
    """Map each message type to the method of `owner` that `@handles` it."""
    methods = (getattr(owner, name, None) for name in dir(owner))
    return {kind: method for method in methods if method for kind in getattr(method, "handles", ())}


class _ScheduledAction:
    """An action that an actor scheduled for itself. It can be cancelled even once it is in the mailbox."""

    __slots__ = ("action", "timer")

    def __init__(self, action: Callable[[], object]) -> None:
        self.action: Callable[[], object] | None = action
        self.timer: Timer | None = None

    def cancel(self) -> None:
        self.action = None
        if self.timer is not None:
            self.timer.cancel()


class Actor:
    """Handles its messages one at a time, with the methods that are marked `@handles`.

    A handler never waits. If it raises a `YarnError` while handling a call, that error is the call's answer.
    Any other exception stops the actor and is reported to its supervisor. If it has none, the whole system
    stops.
    """

    def __init__(self, system: ActorSystem, name: str, supervisor: "Actor | None" = None) -> None:
        self.system = system
        self.name = name
        self.stopped = False
        self._supervisor = supervisor
        self._siblings = system.roots if supervisor is None else supervisor._children
        self._siblings[self] = None
        self._children: dict[Any, None] = {}
        self._scopes: dict[anyio.CancelScope, None] = {}
        self._handlers = _handlers_of(type(self))  # type: ignore[arg-type]
        self._mailbox: deque[tuple[object, Answerable | None]] = deque()
        self._awake = False
        self._room: asyncio.Event | None = None

    def tell(self, message: object, call: Any = None) -> None:
        """Add a message to the mailbox. This never blocks, and each sender's messages keep their order."""
        if self.stopped:
            self.undelivered(message, call)
            return
        self._mailbox.append((message, call))
        if not self._awake:
            self._awake = True
            self.system.wake(self)

    @property
    def crowded(self) -> bool:
        """Whether the mailbox is so full that connections should stop feeding it."""
        return len(self._mailbox) >= MAILBOX_LIMIT

    async def room(self) -> None:
        """Wait until the mailbox is no longer crowded."""
        while self.crowded:
            self._room = self._room or asyncio.Event()
            await self._room.wait()

    def soon(self, action: Callable[[], object]) -> None:
        """Run `action` like a handler, after the messages that are already waiting."""
        self.tell(_ScheduledAction(action))

    def after(self, delay: float, action: Callable[[], object]) -> Timer:
        """Run `action` like a handler, after `delay` seconds."""
        alarm = _ScheduledAction(action)
        alarm.timer = self.system.clock.call_later(delay, partial(self.tell, alarm))
        return alarm

    def spawn(self, work: Callable[[], Awaitable[None]]) -> anyio.CancelScope:
        """Run slow work in a task, until the actor stops. It touches no state, and reports by message."""
        scope = anyio.CancelScope()
        self._scopes[scope] = None

        async def run() -> None:
            try:
                with scope:
                    await work()
            except Exception as error:
                self._fail(error)
            finally:
                del self._scopes[scope]

        self.system.spawn(run)
        return scope

    def run_batch(self, limit: int) -> int:
        """Handle up to `limit` messages, and return how many that was. Only the system calls this."""
        handled = 0
        try:
            while self._mailbox and handled < limit:
                handled += 1
                self._handle(*self._mailbox.popleft())
                if self.system.is_turn_over:
                    break
        finally:
            self._awake = bool(self._mailbox)
            if self._awake:
                self.system.wake(self)
            if self._room is not None and not self.crowded:
                self._room.set()
                self._room = None
        return handled

    def _handle(self, message: object, call: Answerable | None) -> None:
        try:
            handler = self._handlers.get(type(message))
            if handler is None:
                self.receive(message, call)
            elif call is None:
                handler(self, message)
            else:
                handler(self, message, call)
        except Exception as error:
            if call is not None and isinstance(error, YarnError):
                call.fail(error)
                return
            self._fail(error)
            if call is not None:
                self.undelivered(message, call)

    def receive(self, message: Any, call: Any) -> None:
        """Handle a message for which no method is marked `@handles`. By default it is refused."""
        raise ProtocolError(f"The {self.name} takes no {type(message).__name__}")

    @handles(_ScheduledAction)
    def _ring(self, alarm: _ScheduledAction) -> None:
        if alarm.action is not None:
            alarm.action()

    @handles(ChildFailed)
    def child_failed(self, failure: ChildFailed) -> None:
        """Fail with the child's error. A supervisor that can outlive a child overrides this."""
        raise failure.error

    def _fail(self, error: Exception) -> None:
        log.failure("actor failed", error, actor=self.name)
        if self._supervisor is None:
            self.system.crash(error)
        else:
            self._supervisor.tell(ChildFailed(self, error))
        self.failed(error)
        self.stop()

    def stop(self) -> None:
        """Stop this actor, its tasks and its children. Children stop oldest first, so that runs repeat."""
        if self.stopped:
            return
        self.stopped = True
        del self._siblings[self]
        for child in list(self._children):
            child.stop()
        for scope in self._scopes:
            scope.cancel()
        while self._mailbox:
            self.undelivered(*self._mailbox.popleft())
        self.on_stop()

    def undelivered(self, message: object, call: Any) -> None:
        """Deal with a message that a stopped actor will never handle, or a call whose handler raised."""
        if call is not None:
            call.fail(Unreachable(f"The {self.name} has stopped"))

    def failed(self, error: Exception) -> None:
        """React to the error that is about to stop this actor. For subclasses."""

    def on_stop(self) -> None:
        """Release what the actor holds. For subclasses."""
