"""Holds the output of a result in the archive for as long as a reader is still to come for it.

A client that has a result asks for that with an open `HoldOutput` call. Before the result has reached a
client, and while a client may be reconnecting, the manager holds the output by itself.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import cache, partial

from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.services.log_archive import LogArchive
from aioyarn.actors.rpc.connection import Call
from aioyarn.actors.runtime.actor import Actor
from aioyarn.protocols.errors import Interrupted, QueueFull
from aioyarn.protocols.ids import ApplicationId, ContainerId
from aioyarn.protocols.messages.client import RECONNECT_SECONDS, ConfirmOutput, HoldOutput

MAX_HOLDS_OF_TOKEN = 1_000_000
# The time for a result to reach its client, and for the client's `HoldOutput` to come back.
DELIVERY_SECONDS = 5
_CHECK_SECONDS = 1


class OutputHolds:
    def __init__(self, actor: Actor, applications: Applications, archive: LogArchive) -> None:
        self._actor = actor
        self._applications = applications
        self._archive = archive
        # The manager's own holds, each with the earliest time at which it may end.
        self._own: dict[ContainerId, float] = {}
        self._counts: Counter[str | None] = Counter()  # Of clients' holds, by the user of their token.
        self._is_check_due = False
        archive.rescue = self._rescue

    def _rescue(self, name: str) -> bool:
        """Hold a log that would be deleted, if its files are the input of a job that has not ended."""
        if is_needed := self._applications.inputs.needs_logs_of(container := ContainerId(name)):
            self._archive.hold(container)
            self.release_later(container)
        return is_needed

    def restore_each(self) -> Iterator[None]:
        """Hold every result's output until the previous manager's clients have had time to come back."""
        for container, log in self._archive.logs.items():
            if log.kept_for:
                self._archive.hold(container)
                self.release_later(ContainerId(container), RECONNECT_SECONDS)
            yield

    def release_later(self, container: ContainerId, seconds: float = DELIVERY_SECONDS) -> None:
        """Take over a hold on the container's log."""
        if container in self._own:
            self._archive.release(container)
        self._own[container] = self._actor.system.clock.now() + seconds
        self._check_later()

    def _check_later(self) -> None:
        if self._own and not self._is_check_due:
            self._is_check_due = True
            self._actor.after(_CHECK_SECONDS, self._check)

    def _check(self) -> None:
        self._is_check_due = False
        now, undelivered_of = self._actor.system.clock.now(), cache(self._undelivered_of)
        is_input = self._applications.inputs.needs_logs_of
        due = (
            container
            for container, deadline in self._own.items()
            if deadline <= now and not is_input(container)
        )
        self._end_own_holds([each for each in due if each not in undelivered_of(each.application_id)])
        self._check_later()

    def _undelivered_of(self, name: ApplicationId) -> Container[ContainerId]:
        """Return the job's containers whose results a client has yet to get."""
        job, ended_at = self._applications.get(name), self._applications.ended_by(name)
        # A client that has the outcome ends these holds. Until then it may be reconnecting.
        if ended_at is not None and self._actor.system.clock.now() < ended_at + RECONNECT_SECONDS:
            outcome = job.master.outcome if job else None
            return outcome.containers_with_long_output() if outcome else self._own
        return job.master.undelivered_containers() if job else ()

    def _end_own_holds(self, containers: Iterable[ContainerId]) -> None:
        for container in containers:
            if self._own.pop(container, None) is not None:
                self._archive.release(container)

    # Clients' calls. A log that is gone, or another user's, is passed over.

    def _results_among(self, containers: Iterable[ContainerId], call: Call) -> list[ContainerId]:
        user, logs = call.peer.identity.user, self._archive.logs
        return [
            each
            for each in containers
            if (log := logs.get(each)) and log.kept_for and user in (None, log.user)
        ]

    def hold(self, request: HoldOutput, call: Call) -> None:
        user, containers = call.peer.identity.user, self._results_among(request.containers, call)
        if not containers:
            call.answer()
            return
        if self._counts[user] + len(containers) > MAX_HOLDS_OF_TOKEN:
            raise QueueFull(f"One user's clients may hold the output of at most {MAX_HOLDS_OF_TOKEN} results")
        self._counts[user] += len(containers)
        for container in containers:
            self._archive.claim(container)
        self._end_own_holds(containers)
        call.on_abandon(partial(self._actor.soon, partial(self._abandoned, call, containers)))

    def _abandoned(self, call: Call, containers: list[ContainerId]) -> None:
        peer = call.peer
        self._counts[peer.identity.user] -= len(containers)
        if not self._counts[peer.identity.user]:
            del self._counts[peer.identity.user]
        for container in containers:
            self._archive.unclaim(container)
            if peer.was_cut or isinstance(peer.closed, Interrupted):
                self.release_later(container, RECONNECT_SECONDS)
            else:
                self._archive.release(container)
        call.answer()

    def confirm(self, request: ConfirmOutput, call: Call) -> None:
        containers = self._results_among(request.containers, call)
        for container in containers:
            if container in self._archive.logs:  # Making room for an earlier one may have deleted it.
                self._archive.mark_read(container)
        self._end_own_holds(containers)
        call.answer()
