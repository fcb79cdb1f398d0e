"""Drives the engine: grants all that can be granted, preempts, and tells the resource manager.

The work is done in passes. A pass makes one batch of grants, and starts a round of preemption if that was the
last batch. Granting thousands at once would block the event loop, and start none of them any sooner.
"""

from collections import defaultdict, deque
from collections.abc import Callable

from aioyarn.actors.runtime.actor import Actor
from aioyarn.actors.runtime.clock import Timer
from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.model.objects import Allocation
from aioyarn.actors.scheduler.engine.preemption.policy import PreemptionDecision
from aioyarn.actors.scheduler.engine.reports.summaries import headroom
from aioyarn.actors.scheduler.reuse import ReusePermit
from aioyarn.protocols.ids import ApplicationId, NodeId
from aioyarn.protocols.messages.scheduler import (
    AskKey,
    FromScheduler,
    Granted,
    GrantsPaused,
    Preempt,
    PreemptionWarning,
)

# With small batches, a short container ends before the garbage collector moves its objects to an older
# generation, where they would cost more to collect.
GRANTS_PER_PASS = 16

# By application id, the allocation number and the ask of each grant that its master has not seen yet.
# Only applications with an external master have an entry.
UnseenGrants = dict[str, deque[tuple[int, AskKey]]]


class GrantLoop:
    """Decides when the next pass runs, and turns the engine's decisions into messages."""

    def __init__(self, actor: Actor, send: Callable[[FromScheduler], None], engine: Engine) -> None:
        self.unseen: UnseenGrants = {}
        self.reuse = ReusePermit(engine, send)
        self._actor = actor
        self._send = send
        self._engine = engine
        self._pass_due = False  # A pass is in the mailbox, or will come as `ResumeGrants`.
        self._alarm: tuple[float, Timer] | None = None

    def schedule_pass(self) -> None:
        """Arrange a pass after a change. One pass serves all the changes that are in the mailbox."""
        if self.reuse.holder is not None:
            self.reuse.review()
        if self._pass_due:
            return
        if self._engine.has_work:
            self._pass_due = True
            self._actor.soon(self.run_pass)
        elif self._engine.tree.idle:
            # A queue that was made from a template is removed once it has been idle for a while.
            self._set_alarm()

    def run_pass(self) -> None:
        self._pass_due = False
        self.announce(granted := self.batch())
        if not self._pass_due:
            if granted and self.reuse.applicants:
                self.reuse.consider(granted[-1])
            self._preempt()

    def settle(self, most_passes: int | None = None) -> None:
        """Grant and preempt all that is due at once, ahead of an answer that must not be out of date.

        With `most_passes`, whatever is left after so many is granted later, in ordinary passes.
        """
        passes = 0
        while granted := self.batch():
            self.announce(granted)
            if (passes := passes + 1) == most_passes:
                self.schedule_pass()
                return
        self._preempt()

    def batch(self, passes: int = 1) -> list[Allocation]:
        """Make the grants of this many passes, and return them for the caller to `announce`.

        After a full batch there may be more, so another pass is arranged. It goes by way of the resource
        manager, which keeps grants from piling up in that actor's mailbox.
        """
        self._engine.advance(self._engine.now)
        granted: list[Allocation] = []
        while grant := self._engine.offer():
            granted += grant
            if len(granted) >= passes * GRANTS_PER_PASS:
                if not self._pass_due:
                    self._pass_due = True
                    self._send(GrantsPaused())
                break
        return granted

    def announce(self, granted: list[Allocation]) -> None:
        """Send a `Granted` for each allocation."""
        for allocation in granted:
            ask, room = allocation.ask, None
            assert isinstance(ask.key, AskKey)
            if (unseen := self.unseen.get(ask.application.id)) is not None:
                room = headroom(self._engine, ask.application, ask.label)
                if ask.key.grows is None:
                    unseen.append((allocation.number, ask.key))
            application, node = ApplicationId(ask.application.id), NodeId(allocation.node.id)
            slots = allocation.size if ask.application.in_slots else 0
            place = allocation.number, node, ask.resource, ask.label
            self._send(Granted(application, ask.key, *place, room, slots, ask.application.queue.policy))

    def _preempt(self) -> None:
        if (verdict := self._engine.preempt()) is not None:
            self._announce_preemption(verdict)
            if granted := self.batch():
                self.announce(granted)
                self.schedule_pass()
        self._set_alarm()

    def _announce_preemption(self, verdict: PreemptionDecision) -> None:
        for application, warned in verdict.warnings.items():
            numbers = frozenset(allocation.number for allocation in warned)
            self._send(PreemptionWarning(ApplicationId(application.id), numbers))
        kills = defaultdict(list)
        for victim in verdict.kills:
            kills[victim.ask.application.id].append(victim.number)
        for owner, victims in kills.items():
            self._send(Preempt(ApplicationId(owner), frozenset(victims)))

    def _set_alarm(self) -> None:
        """Set the timer for the engine's next deadline. Never postpone it: firing early costs one pass."""
        due = self._engine.next_alarm
        if due is not None and (self._alarm is None or due < self._alarm[0]):
            if self._alarm is not None:
                self._alarm[1].cancel()
            self._alarm = due, self._actor.after(max(0.0, due - self._engine.now), self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm = None
        if not self._pass_due:
            self.run_pass()
