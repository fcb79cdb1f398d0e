"""Charges the ledger for each container, while it runs and when it ends.

A node reports what a container has used since its start, so a report that is repeated or lost does no harm.
The container's meter knows how much of that has been charged, and charges only the rest. The meter is saved
in the container's row, in the same transaction as the ledger's lines. So a crash leaves both or neither, and
the next manager charges exactly what is missing.
"""

from collections import defaultdict
from typing import Protocol

from aioyarn.actors.resource_manager.core.events import UsageDue
from aioyarn.actors.resource_manager.core.model.usage_book import added
from aioyarn.actors.resource_manager.core.model.usage_ledger import BY_QUEUE, UsageLedger
from aioyarn.actors.resource_manager.core.outbox import Outbox, SetTimer, Soon
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.usage import Figures, Measured, Usage

# Running containers are charged this often. It is the most that is forgotten if the manager and a node are
# lost together. It divides the ledger's resolution, so that CPU time is charged to the right quarter hour.
CHARGE_SECONDS = 30
_CHARGES_PER_EVENT = 200


class Payer(Protocol):
    """Whose books a container is charged to."""

    user: str
    queue: str
    metadata: dict[str, str]


class MeteredContainer(Protocol):
    """What `RunningMeters` needs of an `RMContainer`."""

    meter: "UsageMeter"

    def charge_so_far(self) -> None: ...


class UsageMeter:
    """The usage of one container.

    Attributes:
        charged_until: The time up to which the ledger has its usage.
        memory: The MiB that it uses now.
    """

    __slots__ = (
        *("_charged", "_cpu_seconds", "_final_until", "_ledger", "_peak"),
        *("charged_until", "memory", "payer"),
    )

    def __init__(self, ledger: UsageLedger, payer: Payer, since: float, charged: Usage) -> None:
        self.payer = payer
        self._ledger = ledger
        self.charged_until = self._final_until = since
        self.memory = 0
        self._cpu_seconds, self._peak = charged.cpu_seconds, charged.peak_memory
        self._charged: Figures = (
            *(charged.wall_seconds, charged.cpu_seconds, charged.peak_memory),
            *(charged.memory_seconds, charged.vcore_seconds, charged.gpu_seconds),
        )

    @property
    def charged(self) -> Usage:
        return Usage(*self._charged)

    def take(self, measured: Measured) -> None:
        """Take a node's report. A lower one than before comes from a node that has restarted."""
        self._cpu_seconds = max(self._cpu_seconds, measured.cpu_seconds)
        self._peak = max(self._peak, measured.peak_memory)

    def usage(self, size: Resource, until: float) -> Usage:
        """Return the usage up to a time, whether or not it has been charged."""
        return Usage(*added(self._charged, self._figures(size, until - self.charged_until)))

    def _figures(self, size: Resource, seconds: float) -> Figures:
        cpu_seconds = max(0.0, self._cpu_seconds - self._charged[1])
        reserved = size.memory * seconds, size.vcores * seconds, size.gpus * seconds
        return seconds, cpu_seconds, self._peak, *reserved

    def charge(self, size: Resource, until: float) -> bool:
        """Bring the ledger up to a time, and return whether there was anything to enter.

        The time may be before `charged_until`, if a node reports late that the container has ended. What was
        charged for the time after that is then taken back.
        """
        since, until = self.charged_until, max(until, self._final_until)
        if until < since:
            seconds = until - since
            reserved = size.memory * seconds, size.vcores * seconds, size.gpus * seconds
            self._enter(until, since, (seconds, 0.0, 0, *reserved))
            # The CPU time that is still to be charged was used at some time before the end.
            figures = self._figures(size, 0.0)
            self._enter(max(self._final_until, until - CHARGE_SECONDS), until, figures)
        elif until > since or self._cpu_seconds > self._charged[1] or self._peak > self._charged[2]:
            self._enter(since, until, self._figures(size, until - since))
        else:
            return False
        self.charged_until = until
        return True

    def charge_earlier(self, size: Resource, start: float, end: float) -> None:
        """Charge for a time before the meter began."""
        self._enter(start, end, self._figures(size, end - start))

    def _enter(self, start: float, end: float, figures: Figures) -> None:
        payer = self.payer
        self._ledger.charge(payer.user, payer.queue, payer.metadata, start, end, figures)
        self._charged = added(self._charged, figures)

    def start_again(self, now: float) -> None:
        """Charge nothing more for the time before `now`, and take nothing back for it."""
        self.charged_until = self._final_until = now


class RunningMeters:
    """The containers that have not ended, by user. It has them charged every `CHARGE_SECONDS`."""

    def __init__(self, outbox: Outbox) -> None:
        self.ledger = UsageLedger(outbox)
        self.by_user: defaultdict[str, dict[MeteredContainer, None]] = defaultdict(dict)
        self._outbox = outbox
        self._due: list[MeteredContainer] = []
        self._is_timer_set = False

    def add(self, container: MeteredContainer) -> None:
        if (user := container.meter.payer.user) not in self.by_user:
            self.ledger.book(user, BY_QUEUE)  # So that the totals list the user before the first charge.
        self.by_user[user][container] = None
        if not self._is_timer_set:
            self._set_timer()

    def discard(self, container: MeteredContainer) -> None:
        self.by_user[container.meter.payer.user].pop(container, None)

    def _set_timer(self) -> None:
        self._is_timer_set = True
        seconds = CHARGE_SECONDS - self._outbox.now % CHARGE_SECONDS
        # A timer may fire a moment early, and must not then be set for that moment.
        self._outbox.add(SetTimer(UsageDue(), seconds if seconds > 1 else seconds + CHARGE_SECONDS))

    def charge_due(self) -> None:
        """Charge every container, a batch at a time so that the loop is not held."""
        self._due = self._due or [each for running in self.by_user.values() for each in running]
        batch, self._due = self._due[:_CHARGES_PER_EVENT], self._due[_CHARGES_PER_EVENT:]
        for container in batch:
            container.charge_so_far()
        if self._due:
            self._outbox.add(Soon(UsageDue()))
        elif batch:
            self._set_timer()
        else:
            self._is_timer_set = False

    def charge_user(self, user: str) -> int:
        """Charge one user's containers now, and return how many there are."""
        running = self.by_user.get(user, {})
        for container in running:
            container.charge_so_far()
        return len(running)

    def charge_all(self) -> None:
        for user in self.by_user:
            self.charge_user(user)
