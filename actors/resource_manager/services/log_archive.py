"""Keeps the logs of ended containers, and decides which of them go when room is short.

Each log is in one of three places:

- It is *held* while a reader is still to come for it: see `output_holds.py`. It is then never deleted.
- Otherwise, if it is the output of a result that is unread or has a key, it counts against `result_budget`.
- Any other counts against `log_budget`.

Past a budget, or past its share of the disk (`log_shares.py`), the user who has most there loses the oldest.
What is held is limited by holding new work back, and one user may hold only a share of what the others have
left.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from aioyarn.actors.fair_share import Holdings
from aioyarn.actors.resource_manager.core.cluster_info import ClusterInfo
from aioyarn.actors.resource_manager.core.events import Event, LogRoom
from aioyarn.actors.resource_manager.persistence.blobs import BlobStore
from aioyarn.actors.resource_manager.persistence.journal import Journal
from aioyarn.actors.resource_manager.services.log_shares import BUDGET_PERCENT, DiskShares, Use
from aioyarn.actors.runtime.actor import Actor
from aioyarn.protocols.errors import StoreUnavailable
from aioyarn.protocols.resources import MIB
from aioyarn.protocols.saved import LOGS, SavedLog, row_name

MAX_KEPT_LOGS = 100_000  # In each of the two budgets.
MIN_LOG_BYTES = 4096  # Each log counts as at least this large.
MAX_INLINE_LOG_BYTES = 64 * MIB  # Short logs are kept in memory and in their rows, if no safe file has them.
MAX_HELD_BYTES = 64 * 2**30
MAX_UNREAD_BYTES_OF_SWEEP = 256 * MIB

# Percentages of the disk's *room*, which `log_shares.py` defines.
_INLINE_PERCENT = 2
_SWEEP_PERCENT = 12
# Percentages of the room that others do not hold. The jobs of a user who holds the first wait to start. A
# user whose clients claim the second can submit no more. Running jobs' output past the third is dropped.
WAITING_PERCENT = 50
REFUSAL_PERCENT = 75
HELD_PERCENT = 80

CHECK_SECONDS = 1.0
# Short logs are deleted in batches, which saves a call to a worker thread at the end of every job.
_DELETED_TOGETHER_BYTES = MIB


class _Budget:
    """The logs that count against one limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_bytes: Holdings[str] = Holdings(limit)
        self._by_count: Holdings[str] = Holdings(MAX_KEPT_LOGS)
        self._by_inline_bytes: Holdings[str] = Holdings(MAX_INLINE_LOG_BYTES)
        self._by_file_bytes: Holdings[str] = Holdings()
        self._newest = ""

    @property
    def use(self) -> Use:
        return Use(self._by_bytes.total, self._by_file_bytes.total)

    def add(self, container: str, log: SavedLog) -> None:
        self._newest = container
        self._by_bytes.add(container, log.user, _cost(log))
        self._by_count.add(container, log.user)
        if log.prefix:
            self._by_file_bytes.add(container, log.user, _cost(log))
        if log.inline:
            self._by_inline_bytes.add(container, log.user, sum(map(len, log.inline.values())))

    def discard(self, container: str) -> None:
        self._by_bytes.discard(container)
        self._by_count.discard(container)
        self._by_file_bytes.discard(container)
        self._by_inline_bytes.discard(container)

    def take_surplus(self, on_disk: int, logs: Mapping[str, SavedLog]) -> Iterator[str]:
        """Yield logs until the rest fit. The newest stays if the disk allows, whatever the budget is."""
        is_newest_spared = False
        limits = (
            (self._by_bytes, min(self._limit, on_disk)),
            (self._by_count, MAX_KEPT_LOGS),
            (self._by_inline_bytes, min(MAX_INLINE_LOG_BYTES, on_disk * _INLINE_PERCENT // BUDGET_PERCENT)),
        )
        for holdings, limit in limits:
            while holdings.total > limit:
                holdings.set_room(limit)
                self.discard(container := holdings.pop())
                if container == self._newest and _cost(logs[container]) <= on_disk:
                    is_newest_spared = True  # It only stops counting for now, so no other user pays for it.
                else:
                    yield container
        if is_newest_spared:
            self.add(self._newest, logs[self._newest])


class LogArchive:
    """Others may read `logs`, which has each container's. `report` tells the core how much room there is."""

    def __init__(
        self,
        actor: Actor,
        cluster: ClusterInfo,
        blobs: BlobStore,
        journal: Journal,
        report: Callable[[Event], None],
    ) -> None:
        self.logs: dict[str, SavedLog] = {}
        # It is asked before a log goes to make room, and returns True if it has taken a hold on the log.
        self.rescue: Callable[[str], bool] = lambda _: False
        self._actor = actor
        self._blobs = blobs
        self._journal = journal if cluster.is_durable else None
        self._report = report
        self._ordinary = _Budget(cluster.settings.log_budget * MIB)
        self._results = _Budget(cluster.settings.result_budget * MIB)
        self._most_held = max(MAX_HELD_BYTES, cluster.settings.result_budget * MIB)
        self._holds: Counter[str] = Counter()
        self._held_by_user: Counter[str] = Counter()  # Bytes, with those that are being gathered.
        self._held_bytes = 0
        self._claims: Counter[str] = Counter()  # The holds that a client has asked for, and so can end.
        self._claimed_by_user: Counter[str] = Counter()
        self._lasting_claimants: set[str] = set()  # The users who have had claims since the last check.
        self._shares = DiskShares()
        self._bytes = 0  # Of all logs, with those that are being written or are yet to be deleted.
        self._space, self._room = blobs.space(), 0
        self._doomed: list[str] = []
        self._doomed_bytes = 0
        self._is_deleting = False
        self._reported = LogRoom()

    def restore_each(self, saved: Mapping[str, SavedLog]) -> Iterator[None]:
        """Index the previous manager's logs, oldest first, and yield after each piece of that work."""
        ended_at = {}
        for container, log in saved.items():
            ended_at[container] = log.ended_at
            yield
        for container in sorted(ended_at, key=ended_at.__getitem__):
            self._index(container, saved[container])
            yield
        # The disk has had room for these results, so a shortage counts from now.
        self._shares.note_room(
            self._actor.system.clock.now(), self._results.use.total * 100 // BUDGET_PERCENT
        )

    def start(self) -> None:
        """Look at the disk now and from now on, since others may fill it too."""
        self.look_at_disk()
        if not self._is_deleting:  # Or the deleted files might count both as logs and as free.
            self._shares.note_room(self._actor.system.clock.now(), self._room)
        self._evict()
        self._delete_doomed()
        self._lasting_claimants = set(self._claimed_by_user)
        self._actor.after(CHECK_SECONDS, self.start)

    def look_at_disk(self) -> None:
        """Tell the core how the disk is now."""
        self._measure()
        self._report_room()

    # Adding and removing.

    def add(self, container: str, log: SavedLog, is_held: bool = False) -> None:
        """Keep a log whose files are in place. One that `is_held` needs a `release`."""
        if container in self.logs:
            return
        self._index(container, log)
        self._save(container, log)
        if is_held:
            self.hold(container)
        if log.size > _DELETED_TOGETHER_BYTES:
            self._measure()
        self._evict()
        # The core must know before this container's capacity goes to the user's next job.
        if (
            is_held
            and log.user not in self._reported.waiting_users
            and self._is_over(log.user, WAITING_PERCENT)
        ):
            self._report_room()

    def _index(self, container: str, log: SavedLog) -> None:
        self.logs[container] = log
        self._bytes += _cost(log)
        self._budget_of(log).add(container, log)

    def _budget_of(self, log: SavedLog) -> _Budget:
        return self._results if log.kept_for else self._ordinary

    def _save(self, container: str, log: SavedLog | None) -> None:
        if self._journal is not None:
            self._journal.add(LOGS, row_name(SavedLog, container), log)

    def _evict(self) -> None:
        uses = self._ordinary.use, self._results.use
        shares = self._shares.shares(self._space, self._room, self._held_bytes, *uses)
        for budget, share in zip((self._ordinary, self._results), shares, strict=True):
            for container in budget.take_surplus(share, self.logs):
                if self.rescue(container):
                    continue
                log = self.logs.pop(container)
                self._save(container, None)
                self._doomed += log.blobs
                self._doomed_bytes += _cost(log)
        if self._doomed_bytes >= _DELETED_TOGETHER_BYTES:
            self._delete_doomed()

    def forget(self, container: str) -> None:
        """Drop a log whose files are gone, with any holds on it."""
        log = self.logs.pop(container)
        self._save(container, None)
        self._budget_of(log).discard(container)
        if self._claims.pop(container, 0):
            self._count_as_claimed(log.user, -_cost(log))
        if self._holds.pop(container, 0):
            self.unreserve(log.user, _cost(log))
        self._bytes -= _cost(log)

    def delete(self, names: Iterable[str], size: int = 0) -> None:
        """Delete blobs that belong to no log. Their `size` counts as room from now on."""
        self._doomed += names
        self._doomed_bytes += size
        self._bytes += size
        self._delete_doomed()

    def _delete_doomed(self) -> None:
        if self._is_deleting or not (self._doomed or self._doomed_bytes):
            return
        names, size = self._doomed, self._doomed_bytes
        self._doomed, self._doomed_bytes, self._is_deleting = [], 0, True

        async def delete() -> None:
            try:
                await self._blobs.delete(names)
            except StoreUnavailable:
                self._actor.soon(partial(self._deleted, 0, names, size))
            else:
                self._actor.soon(partial(self._deleted, size, [], 0))

        self._actor.spawn(delete)

    def _deleted(self, freed: int, left: list[str], left_bytes: int) -> None:
        self._is_deleting = False
        self._bytes -= freed
        self._doomed += left
        self._doomed_bytes += left_bytes
        if not left and self._doomed_bytes >= _DELETED_TOGETHER_BYTES:
            self._delete_doomed()

    # Holding.

    def hold(self, container: str) -> None:
        self._holds[container] += 1
        if self._holds[container] == 1:
            log = self.logs[container]
            self._budget_of(log).discard(container)
            self._count_as_held(log.user, _cost(log))

    def release(self, container: str) -> None:
        if container not in self._holds:  # The log has been forgotten.
            return
        self._holds[container] -= 1
        if not self._holds[container]:
            del self._holds[container]
            log = self.logs[container]
            self._budget_of(log).add(container, log)
            self.unreserve(log.user, _cost(log))
            self._evict()

    def claim(self, container: str) -> None:
        """Hold a log for a client. That needs an `unclaim`, and then a `release`."""
        self.hold(container)
        self._claims[container] += 1
        if self._claims[container] == 1:
            self._count_as_claimed(self.logs[container].user, _cost(self.logs[container]))

    def unclaim(self, container: str) -> None:
        if self._claims[container] > 1:
            self._claims[container] -= 1
        elif self._claims.pop(container, 0):
            self._count_as_claimed(self.logs[container].user, -_cost(self.logs[container]))

    def _count_as_claimed(self, user: str, size: int) -> None:
        self._claimed_by_user[user] += size
        if not self._claimed_by_user[user]:
            del self._claimed_by_user[user]
            self._lasting_claimants.discard(user)
        if user in self._reported.refused_users:
            self._report_room()

    def mark_read(self, container: str) -> None:
        """Have the output of a result that has been read count as any other log, unless kept for more."""
        if (log := self.logs[container]).kept_for != "reader":
            return
        log = self.logs[container] = replace(log, kept_for="")
        self._save(container, log)
        if container not in self._holds:
            self._results.discard(container)
            self._ordinary.add(container, log)
            self._evict()

    def _count_as_held(self, user: str, size: int) -> None:
        self._held_bytes += size
        self._held_by_user[user] += size
        if not self._held_by_user[user]:
            del self._held_by_user[user]

    # The room.

    def _measure(self) -> None:
        self._space = self._blobs.space()
        self._room = self._space.spare + self._bytes

    def _share_of(self, user: str, percent: int) -> int:
        """Return how much more the user may hold. It is negative if the user holds too much already."""
        held = self._held_by_user[user]
        return (min(self._room, self._most_held) - (self._held_bytes - held)) * percent // 100 - held

    def _is_over(self, user: str, percent: int) -> bool:
        return self._share_of(user, percent) < 0

    def _is_refused(self, user: str) -> bool:
        """Go only by what the user could release. A dropped handle claims its output for just a moment."""
        unclaimed = self._held_by_user[user] - self._claimed_by_user[user]
        return self._share_of(user, REFUSAL_PERCENT) + unclaimed < 0

    def may_hold_in_place(self, user: str, size: int) -> bool:
        """Return whether the user may hold a log that is on the disk already, but not yet in the archive."""
        self._measure()
        self._room += size
        # Logs do not reach so far into the reserve. Something else has filled the disk.
        is_blameless = self._space.free < self._space.reserve // 2
        return is_blameless or user not in self._held_by_user or size <= self._share_of(user, HELD_PERCENT)

    def reserve(self, user: str, size: int) -> int | None:
        """Make room for a log to be gathered. Return the bytes granted, or None if the disk is full."""
        self._measure()
        if self._space.spare < 0:
            return None
        granted = max(0, min(size, self._share_of(user, HELD_PERCENT)))
        self._count_as_held(user, granted)
        self._evict()
        return granted

    def count_written(self, size: int) -> None:
        """Count what a copy under way takes of the disk as room still, since its reservation pays for it."""
        self._bytes += size

    def unreserve(self, user: str, size: int) -> None:
        self._count_as_held(user, -size)
        if user in self._reported.refused_users:
            self._report_room()

    def _report_room(self) -> None:
        room = LogRoom(
            max(0, min(MAX_UNREAD_BYTES_OF_SWEEP, self._room * _SWEEP_PERCENT // 100)),
            frozenset(filter(self._is_refused, self._lasting_claimants)),
            self._space.spare < 0,
            frozenset(user for user in self._held_by_user if self._is_over(user, WAITING_PERCENT)),
        )
        if room != self._reported:
            self._reported = room
            self._report(room)


def _cost(log: SavedLog) -> int:
    return max(log.size, MIN_LOG_BYTES)
