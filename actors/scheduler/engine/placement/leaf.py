"""Inside a leaf queue: whose ask comes next, and how much one user may hold.

There are three sorted levels. The leaf orders its users, a user orders buckets, and a bucket orders asks. The
asks of a bucket can be placed on just the same nodes, so a search looks only at the first of each.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from functools import reduce
from heapq import heappop, heappush

from msgspec import Struct

from aioyarn.actors.scheduler.engine.model.objects import Ask, SchedulerApp
from aioyarn.actors.scheduler.engine.model.vectors import Scale, Vector, componentwise_min, memory_of
from aioyarn.actors.scheduler.engine.queues.capacities import exact
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode

# In a fair queue, what an application holds goes into the sort key above these bits of `Ask.order`.
_ORDER_BITS = 256
# This is added to the usage of a user of weight 0, who then sorts after all others.
_LAST = 1 << 4096
_NO_SCALE = Scale(0, 0)

# A user's sort key: the weighted usage (0 where it does not count), the order of one of the user's buckets,
# that bucket's index, and the user.
_UserEntry = tuple[int, int, int, "LeafUser"]


class LeafUser(Struct, eq=False):
    """One user in one leaf. A user with `buckets` is active, and one with no usage either is forgotten."""

    weight: Fraction | int
    used: Vector = 0
    buckets: list[tuple[int, "_AskBucket"]] = []
    entry: _UserEntry | None = None


class _AskBucket(Struct, eq=False):
    """One user's asks with the same `bucket_key`, in order. In a fair queue, one application's."""

    asks: list[tuple[int, Ask]] = []
    order: int = 0


class LeafQueue:
    """The users and the queued asks of one leaf in one pool. Limits are in the units of `Scale`.

    With a `soft_limit`, a user may go above an even share with room that no other user can take.

    Attributes:
        users: The users that have asks queued or hold something.
        user_order: The active users, sorted so that the next to serve is first.
        sizes: How many buckets there are for each size of container.
        has_limits: Whether any user limit applies.
    """

    def __init__(self, queue: QueueNode, soft_limit: bool) -> None:
        self.users: dict[str, LeafUser] = {}
        self.user_order: list[_UserEntry] = []
        self.sizes: dict[Vector, int] = {}
        self._queue = queue
        self._soft_limit = soft_limit
        self._buckets: dict[Hashable, _AskBucket] = {}
        self._smallest: Vector | None = None
        self._active_weight: Fraction | int = 0
        self._active_used: Vector = 0
        self._scale = _NO_SCALE
        self._unit = self._guarantee = 1
        # A fair queue also keeps what each application holds, and each application's buckets.
        self._held_by: dict[SchedulerApp, Vector] = {}
        self._buckets_of: dict[SchedulerApp, dict[_AskBucket, None]] = {}
        self.read_settings()

    def read_settings(self) -> None:
        """Take the queue's ordering and user limits. The leaf must be empty."""
        queue = self._queue
        self._least_held_first = self._soft_limit and not queue.min_user_share
        self.has_limits = not self._least_held_first or queue.user_limit_factor is not None
        self._factor_limit: int | None = None
        self._fair = queue.settings.ordering in ("fair", "fair-by-size")

    def set_scale(self, scale: Scale) -> None:
        """Measure usage against a new total, which may reorder the users."""
        if scale is not self._scale:
            self._scale = scale
            for *_, user in list(self.user_order):
                self._reposition_user(user)

    def set_limits(self, guarantee: Fraction, unit: int) -> None:
        """Set what user limits depend on: the leaf's fraction of the pool, and the smallest container."""
        self._unit = unit or 1
        self._guarantee = max(int(self._scale.whole * guarantee), self._unit)
        factor = self._queue.user_limit_factor
        self._factor_limit = int(self._guarantee * factor) if factor and guarantee else None

    # The order of users and asks.

    def add(self, ask: Ask) -> None:
        application = ask.application
        user = self._user(application.user)
        if not user.buckets:
            self._active_weight += user.weight
            self._active_used += user.used
        key = (application if self._fair else user, ask.bucket_key)
        bucket = self._buckets.get(key)
        if bucket is None:
            bucket = self._buckets[key] = _AskBucket()
            self.sizes[ask.size] = self.sizes.get(ask.size, 0) + 1
            self._smallest = None
            if self._fair:
                self._buckets_of.setdefault(application, {})[bucket] = None
        elif ask.order > bucket.asks[0][0] and not self._fair:
            insort(bucket.asks, (ask.order, ask))
            return
        else:
            _remove_bucket(user, bucket)
        insort(bucket.asks, (ask.order, ask))
        self._insert_bucket(user, bucket)
        self._reposition(user, application)

    def remove(self, ask: Ask) -> None:
        application = ask.application
        user = self.users[application.user]
        key = (application if self._fair else user, ask.bucket_key)
        bucket = self._buckets[key]
        _remove_bucket(user, bucket)
        del bucket.asks[bisect_left(bucket.asks, (ask.order,))]
        if bucket.asks:
            self._insert_bucket(user, bucket)
        else:
            del self._buckets[key]
            self.sizes[ask.size] -= 1
            if not self.sizes[ask.size]:
                del self.sizes[ask.size]
                self._smallest = None
            if self._fair:
                del self._buckets_of[application][bucket]
                if not self._buckets_of[application]:
                    del self._buckets_of[application]
        self._reposition(user, application)
        if not user.buckets:
            self._active_weight -= user.weight
            self._active_used -= user.used
            if not user.used:
                del self.users[application.user]

    def charge(self, application: SchedulerApp, change: Vector) -> None:
        """Add `change` to what an application and its user hold."""
        user = self._user(application.user)
        user.used += change
        if self._fair and (held := self._held_by.pop(application, 0) + change):
            self._held_by[application] = held
        if user.buckets:
            self._active_used += change
            if self._fair or (self._least_held_first and len(self.user_order) > 1):
                self._reposition(user, application)
        elif not user.used:
            del self.users[application.user]

    def _user(self, name: str) -> LeafUser:
        if name not in self.users:
            self.users[name] = LeafUser(self.weight_of(name))
        return self.users[name]

    def weight_of(self, name: str) -> Fraction | int:
        weights = self._queue.settings.user_weights
        return exact(weights[name]) if name in weights else 1

    def _insert_bucket(self, user: LeafUser, bucket: _AskBucket) -> None:
        """Insert a bucket among its user's, by its first ask and, if fair, its application's usage."""
        bucket.order, ask = bucket.asks[0]
        if self._fair:
            held = memory_of(self._held_by.get(ask.application, 0))
            if held and self._queue.settings.ordering == "fair-by-size":
                held = int((held << 20) / math.log2(1 + held + memory_of(ask.application.pending)))
            bucket.order |= held << _ORDER_BITS
        insort(user.buckets, (bucket.order, bucket))

    def _reposition(self, user: LeafUser, application: SchedulerApp) -> None:
        """Move a user, and in a fair queue the application's buckets, after a change."""
        if self._fair:
            for bucket in self._buckets_of.get(application, ()):
                _remove_bucket(user, bucket)
                self._insert_bucket(user, bucket)
        if user.entry is None and len(self.user_order) == 1:
            # `charge` does not update a lone user's entry, so do that now that there will be two.
            self._reposition_user(self.user_order[0][3])
        self._reposition_user(user)

    def _reposition_user(self, user: LeafUser) -> None:
        if user.entry is not None:
            del self.user_order[bisect_left(self.user_order, user.entry)]
            user.entry = None
        if user.buckets:
            user.entry = (
                self._weighted_usage(user) if self._least_held_first else 0,
                user.buckets[0][0],
                0,
                user,
            )
            insort(self.user_order, user.entry)

    def _weighted_usage(self, user: LeafUser) -> int:
        held = self._scale.dominant_share(user.used)
        return held // user.weight if user.weight else held + _LAST

    def smallest(self) -> Vector:
        """Return the smallest amount of each kind that any queued ask needs."""
        if self._smallest is None:
            self._smallest = reduce(componentwise_min, self.sizes)
        return self._smallest

    def in_order(self, used: Vector) -> Iterable[Ask]:
        """Yield the first ask of each bucket, unless a user limit holds it back. `used` is the leaf's."""
        if self.has_limits:
            return self._within_limits(used)
        return _merged(self.user_order)

    def _within_limits(self, used: Vector) -> Iterator[Ask]:
        # As in Hadoop, a user is held back only when already above the limit.
        limit = self._limit(used) if len(self.user_order) > 1 else self._factor_limit
        if limit is None:
            yield from _merged(self.user_order)
            return
        yield from _merged(entry for entry in self.user_order if not self._is_above(entry[3], limit))
        # Users above a soft limit come last, least usage first, as long as `user_limit_factor` allows.
        if self._soft_limit and limit != self._factor_limit:
            above = (user for *_, user in self.user_order if self._is_above(user, limit))
            spare = (
                user
                for user in above
                if self._factor_limit is None or not self._is_above(user, self._factor_limit)
            )
            yield from _merged(
                sorted((self._weighted_usage(user), user.buckets[0][0], 0, user) for user in spare)
            )

    def buckets(self) -> Iterator[list[tuple[int, Ask]]]:
        """Yield the asks of each bucket, with their sort keys."""
        return (bucket.asks for bucket in self._buckets.values())

    def ahead_of(self, ask: Ask) -> int:
        """Return how many asks are ahead of this one in its bucket."""
        owner = ask.application if self._fair else self.users[ask.application.user]
        return bisect_left(self._buckets[owner, ask.bucket_key].asks, (ask.order,))

    # User limits.

    def _limit(self, used: Vector) -> int | None:
        """Return Hadoop's user limit for a user of weight 1, where the leaf as a whole has `used` so much.

        It is an even share among the active users, at least `min_user_percent` of the queue, and at most
        `user_limit_factor` times the guarantee.
        """
        if self._least_held_first:
            return self._factor_limit
        even = -(-(self._scale.dominant_share(self._active_used) + self._unit) // (self._active_weight or 1))
        in_use, floor = self._scale.dominant_share(used), self._queue.min_user_share
        current = self._guarantee if in_use < self._guarantee else in_use + self._unit
        limit = max(even, current * floor.numerator // floor.denominator)
        return limit if self._factor_limit is None else min(limit, self._factor_limit)

    def _rounded(self, limit: int, weight: Fraction | int) -> int:
        """Round a limit up to whole smallest containers, and multiply it by a user's weight."""
        return -(-limit // self._unit) * weight // 1 * self._unit

    def _is_above(self, user: LeafUser, limit: int) -> bool:
        return self._scale.dominant_share(user.used) > self._rounded(limit, user.weight)

    def hard_limit(self, name: str, used: Vector) -> int | None:
        """Return the usage above which a user is granted nothing, or None if there is no such limit."""
        limit = self._factor_limit if self._soft_limit else self._limit(used)
        return None if limit is None else self._rounded(limit, self.weight_of(name))

    def is_capped_by_factor(self, used: Vector) -> bool:
        """Whether it is `user_limit_factor` that sets the hard limit."""
        return self._factor_limit is not None and (
            self._soft_limit or self._limit(used) == self._factor_limit
        )

    def held_by(self, name: str) -> Vector:
        return self.users[name].used if name in self.users else 0

    # For the audit.

    def asks(self) -> list[Ask]:
        return [ask for bucket in self._buckets.values() for _, ask in bucket.asks]

    def validate(self, held_by: dict[SchedulerApp, Vector]) -> None:
        """Assert that the running totals and orders are right, given what each application holds."""
        active = [user for user in self.users.values() if user.buckets]
        assert self._active_weight == sum(user.weight for user in active)
        assert self._active_used == sum(user.used for user in active)
        assert self.user_order == sorted(user.entry for user in active if user.entry)
        assert len(self.user_order) == len(active)
        assert self.sizes == Counter(bucket.asks[0][1].size for bucket in self._buckets.values())
        assert {bucket for user in active for _, bucket in user.buckets} == set(self._buckets.values())
        assert self._held_by == (held_by if self._fair else {})
        for usage, order, _, user in self.user_order:
            assert user.buckets == sorted(user.buckets) and order == user.buckets[0][0]
            assert len(active) == 1 or usage == (self._weighted_usage(user) if self._least_held_first else 0)
        for bucket in self._buckets.values():
            order, first = bucket.asks[0]
            assert bucket.asks == sorted(bucket.asks) and bucket.order % (1 << _ORDER_BITS) == order
            assert all(ask.bucket_key == first.bucket_key for _, ask in bucket.asks)
            if self._queue.settings.ordering == "fair":
                assert bucket.order >> _ORDER_BITS == memory_of(held_by.get(first.application, 0))


def _remove_bucket(user: LeafUser, bucket: _AskBucket) -> None:
    del user.buckets[bisect_left(user.buckets, (bucket.order,))]


def _merged(entries: Iterable[_UserEntry]) -> Iterator[Ask]:
    """Yield the first ask of every bucket of these users, in order.

    A user's entry stands for the first bucket. Each later one goes on a heap only when the one before it has
    been yielded, so a search that ends early costs little.
    """
    later: list[_UserEntry] = []
    for entry in entries:
        while later and later[0] < entry:
            yield _ask_at(later[0])
            _push_next_bucket(heappop(later), later)
        yield _ask_at(entry)
        _push_next_bucket(entry, later)
    while later:
        yield _ask_at(later[0])
        _push_next_bucket(heappop(later), later)


def _ask_at(entry: _UserEntry) -> Ask:
    _, _, position, user = entry
    return user.buckets[position][1].asks[0][1]


def _push_next_bucket(entry: _UserEntry, later: list[_UserEntry]) -> None:
    usage, _, position, user = entry
    if position + 1 < len(user.buckets):
        heappush(later, (usage, user.buckets[position + 1][0], position + 1, user))
