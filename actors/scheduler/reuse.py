"""Decides whether a sweep may pass its allocations on from one task to the next, without asking again.

It may while releasing one would only bring the same allocation back. That is so once the sweep has had a
grant under the present limits, and for as long as no other application asks for anything.
"""

from collections.abc import Callable

from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.model.objects import Allocation, SchedulerApp
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.messages.scheduler import AllowReuse, FromScheduler


class ReusePermit:
    """At most one application holds the permit. `applicants` has the ids of those that wait for it."""

    def __init__(self, engine: Engine, send: Callable[[FromScheduler], None]) -> None:
        self.applicants: set[str] = set()
        self.holder: SchedulerApp | None = None
        self._engine = engine
        self._send = send

    def consider(self, grant: Allocation) -> None:
        """Take a pass's last grant. Its application gets the permit if it alone still asks for more."""
        application = grant.ask.application
        # A queue's `max_memory` is enforced by allocation, and so needs each to have just one container.
        is_capped = application.queue.policy.limits.is_memory_capped
        if (
            application.id in self.applicants
            and grant.ask.count
            and not is_capped
            and self._is_alone(application)
        ):
            self.revoke()
            self.applicants.remove(application.id)
            self.holder = application
            self._send(AllowReuse(ApplicationId(application.id), True))

    def review(self) -> None:
        """Take the permit back if another application asks for anything."""
        if self.holder is not None and not self._is_alone(self.holder):
            self.revoke()

    def revoke(self) -> None:
        """Take the permit back. Call this after any change that may have lowered its holder's limits."""
        holder, self.holder = self.holder, None
        if holder is not None:
            self._send(AllowReuse(ApplicationId(holder.id), False))

    def forget(self, application: SchedulerApp) -> None:
        self.applicants.discard(application.id)
        if self.holder is application:
            self.revoke()

    def _is_alone(self, application: SchedulerApp) -> bool:
        return self._engine.tree.root.pending_size() == application.pending
