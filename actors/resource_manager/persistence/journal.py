"""Collects changed rows, stores them in batches, and holds back what nobody may see before they are saved.

A batch is only cut between two events of the resource manager. So all that one event changes is stored
together, or not at all.
"""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import anyio

from aioyarn.actors.resource_manager.persistence.store import Change, CommitInDoubt, StateStore
from aioyarn.actors.runtime.actor import Actor
from aioyarn.actors.runtime.log import Log
from aioyarn.protocols.errors import ClusterClosed, StoreUnavailable, YarnError
from aioyarn.protocols.saved import (
    CLUSTER,
    EVERY_OWNER,
    Saved,
    SavedNumbering,
    SavedSubmission,
    row_data,
    row_name,
)

RETRY_SECONDS = 0.25
# Changes that nobody waits for go with the next commit, or after this long. A commit of their own would delay
# one that somebody does wait for.
LAZY_WRITE_SECONDS = 0.02

# Given in place of an owner, to wait for the cluster's own rows but the one that each submission changes.
NODES_AND_QUEUES = -2

_NUMBERING_ROW = row_name(SavedNumbering, "")
_SUBMISSION_ROW = row_name(SavedSubmission, "")

_OUTCOME_UNKNOWN = (
    "The outcome is unknown: the store failed during the commit, so this may still take effect. Once the "
    "cluster takes work again, look in jobs() or `aioyarn apps`: a submission that is not listed then will "
    "never run. One with a key can safely be repeated"
)

log = Log(__name__)

# What to do once the rows are saved, and what to do instead if the store fails.
_Waiter = tuple[Callable[[], object], Callable[[YarnError], object] | None]


@dataclass
class _Batch:
    """The last change of each row, by owner. The `cleared` owners lose all their older rows first."""

    rows: dict[int, dict[str, Saved | None]] = field(default_factory=dict)
    cleared: dict[int, None] = field(default_factory=dict)
    waiters: list[_Waiter] = field(default_factory=list)

    def concerns(self, owner: int) -> bool:
        if owner == NODES_AND_QUEUES:
            return any(name != _NUMBERING_ROW for name in self.rows.get(CLUSTER, ()))
        return bool(self.rows) if owner == EVERY_OWNER else owner in self.rows

    def changes(self) -> Iterator[Change]:
        yield from ((owner, None, None) for owner in self.cleared)
        for owner, rows in self.rows.items():
            for name, record in rows.items():
                yield owner, name, None if record is None else row_data(name, record)

    def submissions(self) -> list[int]:
        return [owner for owner, rows in self.rows.items() if rows.get(_SUBMISSION_ROW)]

    def absorb(self, later: "_Batch") -> None:
        for owner, rows in later.rows.items():
            self.rows[owner] = rows if owner in later.cleared else self.rows.get(owner, {}) | rows
        self.cleared |= later.cleared
        self.waiters += later.waiters


class Journal:
    """Writes one batch while it collects the next, and tries again for as long as the store fails.

    Its callbacks run outside the actor's mailbox, but never in the middle of a message.
    """

    def __init__(
        self,
        actor: Actor,
        store: StateStore,
        on_failure: Callable[[StoreUnavailable, list[int]], None],
        on_recovery: Callable[[], None],
    ) -> None:
        """`on_failure` gets each failed write's error, and the applications whose submissions were in it."""
        self._system = actor.system
        self._store = store
        self._on_failure = on_failure
        self._on_recovery = on_recovery
        self._next = _Batch()
        self._writing = _Batch()
        self._has_work = asyncio.Event()
        self._has_timer = False
        self._failing_since: float | None = None

    @property
    def seconds_failing(self) -> float:
        """How long every write has failed."""
        return 0 if self._failing_since is None else self._system.clock.now() - self._failing_since

    def add(self, owner: int, name: str | None, record: Saved | None) -> None:
        """Write a row. With no `record` it is deleted, and with no `name` either, all the owner's rows."""
        if not self._has_timer:
            self._has_timer = True
            self._system.clock.call_later(LAZY_WRITE_SECONDS, self._write_lazily)
        if name is None:
            self._next.rows[owner], self._next.cleared[owner] = {}, None
        else:
            self._next.rows.setdefault(owner, {})[name] = record

    def _write_lazily(self) -> None:
        self._has_timer = False
        if self._next.rows:
            self._has_work.set()

    def holds_submission(self, owner: int) -> bool:
        """Return whether an application's submission has yet to be saved."""
        return any(batch.rows.get(owner, {}).get(_SUBMISSION_ROW) for batch in (self._next, self._writing))

    def when_saved(
        self,
        owner: int | None,
        action: Callable[[], object],
        or_else: Callable[[YarnError], object] | None = None,
    ) -> None:
        """Call `action` once the owner's changes so far are durable. One owner's actions keep their order.

        The owner may be `EVERY_OWNER`, or None not to wait at all. If the store fails, `or_else` is called
        instead. Without `or_else`, the action waits until the store works again.
        """
        for batch in (self._next, self._writing):
            if owner is not None and batch.rows and batch.concerns(owner):
                batch.waiters.append((action, or_else))
                if batch is self._next:
                    self._has_work.set()
                return
        action()

    async def write_all(self) -> None:
        """Write batches until the task is cancelled. What was added before this call is one batch."""
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            batch = self._writing = self._next
            self._next = _Batch()
            try:
                await self._store.write(batch.changes())
            except StoreUnavailable as error:
                self._put_back(batch, error)
                await anyio.sleep(RETRY_SECONDS)
                continue
            except ClusterClosed as error:  # Another manager has taken over, which is no fault of this one.
                self._system.crash(error)
                return
            self._writing = _Batch()
            if self._failing_since is not None:
                log.warning("state can be saved again")
                self._failing_since = None
                self._on_recovery()
            for action, _ in batch.waiters:
                action()

    def _put_back(self, batch: _Batch, error: StoreUnavailable) -> None:
        if self._failing_since is None:
            self._failing_since = self._system.clock.now()
            log.warning("state cannot be saved", error=str(error))
        # Only what was in the failed write can be in doubt. What has come since was never sent to the store.
        written, written_waiters, own_error = batch.submissions(), len(batch.waiters), error
        if isinstance(error, CommitInDoubt):
            own_error = StoreUnavailable(f"{_OUTCOME_UNKNOWN}. {error}")
        batch.absorb(self._next)
        self._next, self._writing = batch, _Batch()
        self._has_work.set()
        waiters, batch.waiters = batch.waiters, [each for each in batch.waiters if each[1] is None]
        for place, (_, or_else) in enumerate(waiters):
            if or_else is not None:
                or_else(own_error if place < written_waiters else error)
        unsaved = set(batch.submissions())
        if own_error is not error:
            self._on_failure(own_error, sorted(unsaved.intersection(written)))
            unsaved.difference_update(written)
        self._on_failure(error, sorted(unsaved))
