"""A pool: the asks that wait for one set of nodes, what each queue uses there, and whose ask is next."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from msgspec import Struct

from aioyarn.actors.scheduler.engine.model.node_index import NodeIndex
from aioyarn.actors.scheduler.engine.model.objects import Allocation, Ask, SchedulerApp, SchedulerNode
from aioyarn.actors.scheduler.engine.model.shared_resources import SharedResources
from aioyarn.actors.scheduler.engine.model.vectors import (
    UNLIMITED,
    Kinds,
    Vector,
    componentwise_min,
    fits,
    from_amounts,
    remaining,
)
from aioyarn.actors.scheduler.engine.placement.shares import Entry, QueueShare, ShareTree
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode
from aioyarn.protocols.queues import Scheduling

# An ask, with a node for each of its copies.
Match = tuple[Ask, list[SchedulerNode]]


class Search(Struct):
    """The terms of a walk over the queued asks in scheduling order, for `Pool.first`.

    The walk skips the asks that a maximum or a user limit holds back.

    Attributes:
        room: Asks for larger containers than this are skipped.
        place: Returns the nodes for an ask, which ends the walk, or None to go on.
        room_kept_for: For some queues, an ask whose size is to be left free under the queue's maximum.
        ignores_maximum: Says for which queues the maximum is not to be applied.
        children: Gives the children of a parent to visit. By default, those are all that are not capped.
        exhausted: If given, it collects the subtrees where nothing was found, and later walks skip those.
        skipped_any: Set by the walk if it passed an ask that was too large, or that `place` turned down.
    """

    room: Vector
    place: Callable[[Ask], list[SchedulerNode] | None]
    room_kept_for: Mapping[QueueShare, Ask] | None = None
    ignores_maximum: Callable[[QueueShare], bool] | None = None
    children: Callable[[QueueShare], Iterable[Entry]] | None = None
    exhausted: set[QueueShare] | None = None
    skipped_any: bool = False


class Pool(ShareTree):
    """Keeps the queues' shares up to date as asks and containers come and go, and searches them in order."""

    def __init__(
        self,
        root: QueueNode,
        label: str,
        index: NodeIndex,
        kinds: Kinds,
        shared: SharedResources,
        settings: Scheduling,
    ) -> None:
        super().__init__(root, label, index, kinds, shared, settings)
        # The running containers of each preemptible leaf.
        self.preemptible: dict[QueueShare, dict[Allocation, None]] = {}
        self._takes_turns = settings.rules != "hadoop"
        # How many queued asks there are of each size and number of copies.
        self._ask_shapes: dict[tuple[Vector, int], int] = {}
        # A lower bound on one grant of any queued ask. Unlike a share's `smallest`, it counts all the copies.
        self.smallest_grant: Vector = UNLIMITED
        self._is_smallest_grant_stale = False

    # Accounting.

    def add_ask(self, ask: Ask) -> None:
        """Queue an ask in its leaf, and make that leaf and its ancestors pending."""
        scale, own = self.scale, self.share_of(ask.application.queue)
        assert own.leaf is not None
        was_pending = bool(own.leaf.user_order)
        own.refresh()
        own.leaf.add(ask)
        shape = ask.size, ask.copies
        self._ask_shapes[shape] = self._ask_shapes.get(shape, 0) + 1
        self.smallest_grant = componentwise_min(self.smallest_grant, ask.total)
        for share in own.path:
            share.smallest = componentwise_min(share.smallest, ask.size) if was_pending else ask.size
            if share.parent is not None:
                self.changed[share] = None
                if share.capped or not was_pending:
                    was_pending = bool(share.parent.pending_children)
                    share.refresh()
                    share.reposition(scale)

    def remove_ask(self, ask: Ask) -> None:
        """Take an ask out of its leaf. Queues that have no asks left stop being pending."""
        own = self.shares[ask.application.queue]
        assert own.leaf is not None
        own.leaf.remove(ask)
        if others := self._ask_shapes.pop(shape := (ask.size, ask.copies)) - 1:
            self._ask_shapes[shape] = others
        else:
            self._is_smallest_grant_stale = True
        if not own.leaf.user_order:
            for share in own.path:
                if share.pending_children:
                    break
                share.leave_parent()

    def charge(self, application: SchedulerApp, change: Vector, containers: int) -> QueueShare:
        """Add `change` to the usage of an application's user and queues, and return its leaf's share.

        `containers` is the change in their number: 1, -1, or 0 for a reservation or a new size.
        """
        scale, own = self.scale, self.share_of(application.queue)
        assert own.leaf is not None
        own.leaf.charge(application, change)
        is_turn = containers > 0 and self._takes_turns
        self.turn += is_turn
        for share in own.path:
            if is_turn:
                share.last_turn = self.turn
            share.used += change
            share.containers += containers
            if share.entry is not None:
                share.reposition(scale)
        if self.shared.mask:
            self.shared.charge(self.root.used - change, self.root.used)
        return own

    def charge_allocation(self, allocation: Allocation, change: Vector, containers: int) -> None:
        """Do `charge` for a container, and keep track of it if it is a master or can be preempted."""
        application = allocation.ask.application
        leaf = self.charge(application, change, containers)
        if allocation.ask.for_master:
            for share in leaf.path:
                share.masters += change
        if containers and leaf.queue.preemptible and not application.in_slots:
            if containers > 0:
                self.preemptible.setdefault(leaf, {})[allocation] = None
            else:
                del self.preemptible[leaf][allocation]
                if not self.preemptible[leaf]:
                    del self.preemptible[leaf]

    # Searching.

    def has_asks_unlike(self, ask: Ask) -> bool:
        """Whether any queued ask differs from this one in its size or number of copies."""
        return len(self._ask_shapes) > ((ask.size, ask.copies) in self._ask_shapes)

    def raise_smallest_grant(self) -> None:
        """Make `smallest_grant` exact again, if asks have gone."""
        if self._is_smallest_grant_stale:
            totals = (size * copies for size, copies in self._ask_shapes)
            self.smallest_grant = reduce(componentwise_min, totals, UNLIMITED)
            self._is_smallest_grant_stale = False

    def has_ask_within(self, on_one_node: Vector, in_all: Vector) -> bool:
        """Whether any queued ask needs at most so much for one container, and so much for one grant."""
        return any(fits(size, on_one_node) and fits(size * n, in_all) for size, n in self._ask_shapes)

    def first(self, search: Search, within: QueueShare | None = None) -> Match | None:
        """Return the first ask that the search can place, in the whole pool or `within` one queue."""
        top = within or self.root
        return self._search(top, search, UNLIMITED) if top.pending_children or top.entry else None

    def _search(self, share: QueueShare, search: Search, allowed: Vector) -> Match | None:
        """Search one subtree. `allowed` is what fits under the maxima of its ancestors."""
        if share.epoch != self.epoch:
            share.refresh()  # This also reorders the queues, if that is due.
        if share.maximum is not None and not (search.ignores_maximum and search.ignores_maximum(share)):
            room_kept_for = (
                search.room_kept_for[share].total
                if search.room_kept_for and share in search.room_kept_for
                else 0
            )
            allowed = componentwise_min(allowed, remaining(share.maximum, share.used + room_kept_for))
        capped = allowed is not UNLIMITED
        if not fits(share.smallest, search.room) or (capped and not fits(share.smallest, allowed)):
            search.skipped_any = True
            return None
        if search.exhausted is not None and share in search.exhausted:
            return None
        if share.leaf is not None:
            for ask in share.leaf.in_order(share.used):
                within_limits = fits(ask.size, search.room) and (not capped or fits(ask.total, allowed))
                if within_limits and (nodes := search.place(ask)) is not None:
                    return ask, nodes
                search.skipped_any = True
            share.smallest = share.leaf.smallest()
        elif search.children is not None:
            for entry in search.children(share):
                if match := self._search(entry[3], search, allowed):
                    return match
        else:
            smallest = UNLIMITED
            for entry in share.pending_children:
                child = entry[3]
                if child.capped:
                    break
                if match := self._search(child, search, allowed):
                    return match
                smallest = componentwise_min(smallest, child.smallest)
            share.smallest = smallest
        if search.exhausted is not None:
            search.exhausted.add(share)
        return None

    def is_above_user_limit(self, application: SchedulerApp) -> bool:
        """Whether the application's user holds too much in its queue to be granted more."""
        share = self.share_of(application.queue)
        assert share.leaf is not None
        share.refresh()
        limit = share.leaf.hard_limit(application.user, share.used)
        return limit is not None and self.scale.dominant_share(share.leaf.held_by(application.user)) > limit

    def headroom(self, application: SchedulerApp) -> Vector:
        """Return what the application could still get, within free room, maxima and its user limit."""
        scale, share = self.scale, self.share_of(application.queue)
        assert share.leaf is not None
        room = componentwise_min(self.index.room, share.room_under_maxima())
        limit = share.leaf.hard_limit(application.user, share.used)
        if limit is None:
            return room
        left = max(0, limit - scale.dominant_share(share.leaf.held_by(application.user)))
        return componentwise_min(room, from_amounts(amount * left // scale.whole for amount in self.amounts))
