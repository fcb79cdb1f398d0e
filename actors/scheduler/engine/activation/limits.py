"""Limits on active applications: `max_parallel`, `max_parallel_per_user` and `max_master_percent`.

An application that must wait is filed under the limit that blocks it. When another application ends, only the
limits that it counted against are checked again, however many applications wait.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple, TypeVar

from msgspec import Struct

from aioyarn.actors.scheduler.engine.activation.initialization import Initialization
from aioyarn.actors.scheduler.engine.model.objects import SchedulerApp
from aioyarn.actors.scheduler.engine.model.vectors import Vector, componentwise_min
from aioyarn.actors.scheduler.engine.placement.pool import Pool
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode
from aioyarn.protocols.queues import EVERYONE, Scheduling

KeyT = TypeVar("KeyT")


class MasterLimit(Struct, frozen=True):
    """A limit on masters that blocks an application.

    Attributes:
        held: What the masters of active applications take, in the queue or of the user.
        limit: The most that they may take, in the units of the pool's `Scale`.
        per_user: Whether it is the limit on one user's masters, rather than on the queue's.
    """

    pool: Pool
    held: Vector
    limit: int
    per_user: bool = False


class _QueueMasters(NamedTuple):
    """Identifies the limit on a queue's masters, as it applies to one more master of this size."""

    queue: QueueNode
    label: str
    size: Vector


# A limit is identified by a `QueueNode` (for its `max_parallel`), a user's name, a `_QueueMasters`, or one of
# two sentinels. `_UNTRIED` is for applications that have not been checked against the limits yet.
# `_USER_MASTERS` stands for all the per-user limits on masters.
_UNTRIED, _USER_MASTERS = object(), object()


class _AppBucket(Struct, eq=False):
    """Waiting applications with the same queue, user and master, in order. One `limit` blocks them all."""

    limit: object
    waiting: list[tuple[int, SchedulerApp]] = []


class ActivationLimits:
    """Activates applications in order, as far as the limits allow.

    Attributes:
        active_of: How many active applications each user has.
        masters: The size of the active applications' masters, by (leaf, label) and by (leaf, label, user).
    """

    def __init__(self, settings: Scheduling, pool_of: Callable[[str], Pool]) -> None:
        self.active_of: Counter[Hashable] = Counter()
        self.masters: Counter[Hashable] = Counter()
        self.initialization = Initialization()
        self._settings = settings
        self._pool_of = pool_of
        self._buckets: dict[Hashable, _AppBucket] = {}
        self._blocked_by: dict[object, list[tuple[int, _AppBucket]]] = {}
        self._to_recheck: dict[object, None] = {}
        self._master_limits: dict[object, None] = {}  # The keys of `_blocked_by` that limit masters.

    @property
    def may_activate(self) -> bool:
        """Whether anything has changed that could let `activate_eligible` activate one."""
        return bool(self._to_recheck)

    @property
    def blocks_masters(self) -> bool:
        """Whether a limit on masters keeps any application waiting."""
        return bool(self._master_limits)

    def waiting(self) -> list[SchedulerApp]:
        return [application for bucket in self._buckets.values() for _, application in bucket.waiting]

    def kept_waiting_by(self, application: SchedulerApp) -> Iterator[SchedulerApp]:
        """Yield the applications that wait at a limit against which this active one counts."""
        for limit in (*application.queue.path, application.user):
            for _, bucket in self._blocked_by.get(limit, ()):
                yield from (each for _, each in bucket.waiting)

    # The limits.

    def user_limit(self, user: str) -> int | None:
        """Return how many active applications a user may have, or None for any number."""
        limits = self._settings.max_parallel_per_user
        return limits.get(user, limits.get(EVERYONE))

    def _is_reached(self, limit: object) -> bool:
        if isinstance(limit, _QueueMasters):
            return self._queue_master_limit(limit) is not None
        if isinstance(limit, QueueNode):
            return limit.settings.max_parallel is not None and limit.active >= limit.settings.max_parallel
        return (
            isinstance(limit, str)
            and (most := self.user_limit(limit)) is not None
            and self.active_of[limit] >= most
        )

    def blocking_limit(self, application: SchedulerApp) -> QueueNode | str | MasterLimit | None:
        """Return what keeps an application inactive: a queue, its user, a limit on masters, or None."""
        for queue in application.queue.path:
            if queue.settings.max_parallel is not None and self._is_reached(queue):
                return queue
        if self._settings.max_parallel_per_user and self._is_reached(application.user):
            return application.user
        if not application.master:
            return None
        return self._queue_master_limit(_queue_masters(application)) or self._user_master_limit(application)

    def limit_on_masters(self, queue: QueueNode, label: str) -> int | None:
        """Return how much a queue's masters may take, in the units of the pool's `Scale`.

        It is `max_master_percent` of the queue's guarantee, or of what the queue could get now if that is
        more.
        """
        if queue.settings.max_master_percent is None:
            return None
        pool = self._pool_of(label)
        scale, share = pool.scale, pool.share_of(queue)
        obtainable = scale.dominant_share(
            share.used + componentwise_min(pool.index.room, share.room_under_maxima())
        )
        # This avoids `Fraction`, because it runs at every release for each queue that is at this limit.
        part, of = share.part.as_integer_ratio()
        masters, out_of = queue.master_share.as_integer_ratio()
        most = max(part * scale.whole, obtainable * of) * masters
        return _round_up(-(-most // (of * out_of)), pool.unit)

    def _queue_master_limit(self, masters: _QueueMasters) -> MasterLimit | None:
        held = self.masters[masters.queue, masters.label]
        # One master may always start.
        if not held or (limit := self.limit_on_masters(masters.queue, masters.label)) is None:
            return None
        pool = self._pool_of(masters.label)
        return (
            MasterLimit(pool, held, limit) if pool.scale.dominant_share(held + masters.size) > limit else None
        )

    def limit_on_users_masters(self, queue: QueueNode, label: str, user: str | None = None) -> int | None:
        """Return how much one user's masters may take, which only Hadoop's rules limit.

        It is in the units of the pool's `Scale`. With no `user`, it is for a user of weight 1.
        """
        if self._settings.rules != "hadoop" or queue.settings.max_master_percent is None:
            return None
        pool, part = self._pool_of(label), queue.master_share
        share = pool.share_of(queue)
        assert share.leaf is not None
        if queue.user_limit_factor is not None:
            own_part = max(queue.min_user_share, Fraction(1, len(share.leaf.user_order) or 1))
            part *= min(Fraction(1), own_part * (1 if user is None else share.leaf.weight_of(user)))
            part *= queue.user_limit_factor
        return _round_up(share.part * pool.scale.whole * part, pool.unit)

    def _user_master_limit(self, application: SchedulerApp) -> MasterLimit | None:
        queue, label, user = application.queue, application.master_label, application.user
        if (
            not self.masters[queue, label]
            or (limit := self.limit_on_users_masters(queue, label, user)) is None
        ):
            return None
        pool, held = self._pool_of(label), self.masters[queue, label, user]
        if pool.scale.dominant_share(held + application.master) > limit:
            return MasterLimit(pool, held, limit, per_user=True)
        return None

    # Activation.

    def add(self, application: SchedulerApp, started: bool = False) -> None:
        """Activate an application now if it has `started`, or if none waits and no limit blocks it.

        Otherwise it waits for `activate_eligible`. A job in slots waits to be initialized first.
        """
        if application.in_slots:
            self.initialization.add(application)
            if not application.initialized:
                return
        if started or (not self._buckets and self.blocking_limit(application) is None):
            self.activate(application)
            return
        key = _bucket_key(application)
        bucket = self._buckets.get(key) or self._buckets.setdefault(key, _AppBucket(_UNTRIED))
        self._unblock(bucket)
        insort(bucket.waiting, (application.order, application))
        self._block(bucket, bucket.limit)

    def activate(self, application: SchedulerApp) -> None:
        application.active = True
        self._count(application, 1)

    def remove(self, application: SchedulerApp) -> None:
        """Undo `add`. If the application was active, its limits will be checked again."""
        if application.in_slots:
            self.initialization.remove(application)
            if not application.initialized:
                return
        if application.active:
            application.active = False
            self._count(application, -1)
            if self._blocked_by:
                limits = (*application.queue.path, application.user)
                self._to_recheck |= dict.fromkeys(limit for limit in limits if limit in self._blocked_by)
                self.recheck_master_limits()
        else:
            self._remove_from_bucket(application)

    def initialize(self, application: SchedulerApp) -> None:
        """Mark a job in slots as initialized, so that the other limits now decide."""
        with self.changing(application):
            application.initialized = True

    def initialize_due(self) -> list[SchedulerApp]:
        """Initialize the jobs in slots whose turn has come, and return them."""
        selected = self.initialization.select_due()
        for application in selected:
            self.initialize(application)
        # Initializing the jobs has marked their leaves as due again, but there is nothing more to select in
        # them.
        self.initialization.due.clear()
        return selected

    @contextmanager
    def changing(self, application: SchedulerApp) -> Iterator[None]:
        """Take an application and its asks out of every order while the block changes its position.

        Unlike `Engine.move`, this leaves its containers and reservations alone.
        """
        was_active = application.active
        for ask in application.asks.values():
            ask.dequeue()
        if not application.held:
            self.remove(application)
        yield
        if not application.held:
            self.add(application, was_active)
        for ask in application.asks.values():
            ask.enqueue()

    def recheck_master_limits(self) -> None:
        """Have the limits on masters checked again. They can rise with any release."""
        if self._master_limits:
            self._to_recheck[_USER_MASTERS] = None

    def activate_eligible(self) -> list[SchedulerApp]:
        """Activate, in order, all applications that no limit blocks now, and return them."""
        if _USER_MASTERS in self._to_recheck:  # `recheck_master_limits` was called.
            self._master_limits.pop(_USER_MASTERS, None)
            for _, bucket in self._blocked_by.pop(_USER_MASTERS, ()):
                self._block(bucket, _UNTRIED)
            del self._to_recheck[_USER_MASTERS]
            self._to_recheck |= dict.fromkeys(self._master_limits)
        activated, limits = [], list(self._to_recheck)
        while limits := [
            limit for limit in limits if limit in self._blocked_by and not self._is_reached(limit)
        ]:
            _, bucket = min(self._blocked_by[limit][0] for limit in limits)
            _, application = bucket.waiting[0]
            blocking = self.blocking_limit(application)
            if blocking is None:
                self._remove_from_bucket(application)
                self.activate(application)
                activated.append(application)
            else:
                self._unblock(bucket)
                if isinstance(blocking, MasterLimit):
                    self._block(bucket, _USER_MASTERS if blocking.per_user else _queue_masters(application))
                else:
                    self._block(bucket, blocking)
        self._to_recheck.clear()
        return activated

    def _count(self, application: SchedulerApp, change: int) -> None:
        for queue in application.queue.path:
            queue.active += change
        _add(self.active_of, application.user, change)
        _add(application.queue.active_of, application.user, change)
        if application.master:
            place = (application.queue, application.master_label)
            for key in (place, (*place, application.user)):
                _add(self.masters, key, application.master * change)

    def _remove_from_bucket(self, application: SchedulerApp) -> None:
        bucket = self._buckets[key := _bucket_key(application)]
        self._unblock(bucket)
        del bucket.waiting[bisect_left(bucket.waiting, (application.order,))]
        if bucket.waiting:
            self._block(bucket, bucket.limit)
        else:
            del self._buckets[key]

    def _block(self, bucket: _AppBucket, limit: object) -> None:
        """File a bucket under a limit, in the order of its first application."""
        bucket.limit = limit
        insort(self._blocked_by.setdefault(limit, []), (bucket.waiting[0][0], bucket))
        if limit is _UNTRIED:
            self._to_recheck[limit] = None
        elif limit is _USER_MASTERS or isinstance(limit, _QueueMasters):
            self._master_limits[limit] = None

    def _unblock(self, bucket: _AppBucket) -> None:
        if bucket.waiting:
            blocked = self._blocked_by[bucket.limit]
            del blocked[bisect_left(blocked, (bucket.waiting[0][0],))]
            if not blocked:
                del self._blocked_by[bucket.limit]
                self._master_limits.pop(bucket.limit, None)


def _queue_masters(application: SchedulerApp) -> _QueueMasters:
    return _QueueMasters(application.queue, application.master_label, application.master)


def _bucket_key(application: SchedulerApp) -> Hashable:
    return application.queue, application.user, application.master, application.master_label


def _add(counts: dict[KeyT, int], key: KeyT, change: int) -> None:
    if total := counts.pop(key, 0) + change:
        counts[key] = total


def _round_up(amount: Fraction | int, unit: int) -> int:
    unit = unit or 1
    return -(-amount // unit) * unit
