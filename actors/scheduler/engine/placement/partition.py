"""The nodes of one label, and the scheduling cycle that chooses the next grant on them."""

from collections.abc import Iterable
from itertools import takewhile

from aioyarn.actors.scheduler.engine.model.node_index import NodeIndex
from aioyarn.actors.scheduler.engine.model.objects import Allocation, Ask, Locality, SchedulerNode
from aioyarn.actors.scheduler.engine.model.shared_resources import SharedResources
from aioyarn.actors.scheduler.engine.model.vectors import UNLIMITED, Kinds, fits, kinds_in, remaining
from aioyarn.actors.scheduler.engine.placement.pool import Match, Pool, Search
from aioyarn.actors.scheduler.engine.placement.reservations import Reservations
from aioyarn.actors.scheduler.engine.placement.shares import Entry, QueueShare
from aioyarn.actors.scheduler.engine.placement.underserved_queues import (
    uncapped_children,
    underserved_children,
)
from aioyarn.actors.scheduler.engine.queues.queue_node import NO_LABEL, QueueNode
from aioyarn.protocols.queues import Scheduling


class Partition:
    """Chooses the next grant, and keeps small asks from starving large ones.

    Nothing is set aside for an ask until a smaller one would take what it waits for. So where all asks are
    alike there are no reservations. An ask that waits for room on a node gets a reservation. One that waits
    for room under a queue's maximum needs no node: it becomes that queue's `next_ask`, and smaller asks get
    only what it leaves.

    Attributes:
        pool: Serves the asks for this label.
        loans: Serves asks for no label with the room that `pool` leaves, if the label is shared.
        room_kept_for: For each queue under whose maximum the last cycle kept room, the ask that it is for.
        last_shared_grant: The number of the latest container here that was granted a shared resource.
    """

    index_type: type[NodeIndex] = NodeIndex
    pool_type: type[Pool] = Pool
    reservations_type: type[Reservations] = Reservations

    def __init__(
        self,
        label: str,
        index: NodeIndex | None,
        root: QueueNode,
        kinds: Kinds,
        shared: SharedResources,
        settings: Scheduling,
    ) -> None:
        self.index = index = index or self.index_type()
        self.pool = self.pool_type(root, label, index, kinds, shared, settings)
        self.loans = Pool(root, NO_LABEL, index, kinds, shared, settings)
        self.reservations = self.reservations_type(self.pool)
        self.room_kept_for: dict[QueueShare, Ask] = {}
        self.last_shared_grant = 0
        if shared.mask:
            shared.on_change.append(self.reservations.try_all_again)
        self._may_reserve = settings.reservations
        self._last_grant: Match | None = None
        self._has_next_asks = False

    @property
    def has_demand(self) -> bool:
        return bool(
            self.pool.root.pending_children or self.reservations.all or self.loans.root.pending_children
        )

    def pool_of(self, allocation: Allocation) -> Pool:
        return self.loans if allocation.on_loan else self.pool

    def invalidate(self, reorders: bool) -> None:
        self.pool.invalidate(reorders)
        self.loans.invalidate(reorders)

    def forget_maxima(self, queues: Iterable[QueueNode]) -> None:
        """Discard the cached maximum and the `next_ask` of each queue that has been reconfigured."""
        for pool in (self.pool, self.loans):
            for share in filter(None, map(pool.shares.get, queues)):
                share.maximum = share.next_ask = None

    def start_afresh(self, queues: Iterable[QueueNode]) -> None:
        """Have the shares of these queues, which must be empty, follow their queues' new settings."""
        for pool in (self.pool, self.loans):
            for share in filter(None, map(pool.shares.get, queues)):
                share.last_turn = pool.turn
                if share.leaf is not None:
                    share.leaf.read_settings()

    def forget_last_grant(self) -> None:
        """Forget the last grant after relabelling, so that its node cannot be reserved from here."""
        self._last_grant = None

    def next_grant(self, only: SchedulerNode | None) -> Match | None:
        """Run the scheduling cycle: return the next ask to grant with its nodes, or None.

        With `only`, just that node is offered. A step that sets room aside changes what fits and whose turn
        it is, so the cycle then starts again.
        """
        if self.room_kept_for:
            self.room_kept_for = {}
        while True:
            # 1. Serve a reservation whose room has come free.
            if self.reservations.all and (match := self.reservations.take_ready(only)):
                return match
            # 2. Find the first ask in scheduling order that fits somewhere.
            may_fit = self.pool.root.pending_children and fits(self.pool.smallest_grant, self.index.room)
            search = self._search(only) if may_fit else None
            if search is None or (match := self.pool.first(search)) is None:
                # Nothing fits. The last grant may have taken what a larger ask waits for: protect that one.
                last, self._last_grant = self._last_grant, None
                if last is not None and self._may_reserve and self.pool.has_asks_unlike(last[0]):
                    self._choose_next_ask(*last)
                    if self._reserve_for_waiting_ask(*last):
                        continue  # A reservation counts as used, which can raise another user's limit.
                return None
            # 3. Give way to an ask that is already next under one of this ask's maxima.
            if self._has_next_asks and self._yield_to_next_ask(*match):
                continue
            # 4. If the search skipped a larger ask that this grant would delay, set room aside for that one.
            if (
                search.skipped_any
                and self._may_reserve
                and (self._keep_room_for_overtaken(*match) or self._reserve_for_overtaken(*match))
            ):
                continue
            # 5. Do not lend room that an underserved queue would take back at once.
            if match[0].application.queue.preemptible:
                match = self._underserved_instead(match[0], search) or match
            # 6. The caller grants it.
            self._last_grant = match
            return match

    def next_loan(self, only: SchedulerNode | None) -> Match | None:
        """Return the next ask with no label that can borrow idle room here, with its nodes.

        If this partition's own asks wait for that room, it is reserved for them instead.
        """
        while self.loans.root.pending_children and (match := self.loans.first(self._search(only))):
            if not (self._may_reserve and self._reserve_for_overtaken(*match)):
                return match
        return None

    def _search(self, only: SchedulerNode | None) -> Search:
        if only is None:
            return Search(self.index.largest_room(), self._anywhere, self.room_kept_for)
        return Search(
            only.room,
            lambda ask: ask.spread_over([(only, only.room)]) if ask.allows(only) else None,
            self.room_kept_for,
        )

    def _anywhere(self, ask: Ask) -> list[SchedulerNode] | None:
        if (nodes := self.index.choose_nodes(ask)) is None and ask.copies > 1:
            self.pool.raise_smallest_grant()  # Then the next cycle need not pass every waiting group.
        return nodes

    def _underserved_instead(self, borrower: Ask, search: Search) -> Match | None:
        """Find an ask that fits now, and for which a grant to `borrower` would be preempted.

        The usual order cannot see this: a queue that holds little goes first, even with an ask that takes it
        far above its guarantee.
        """
        path = self.pool.share_of(borrower.application.queue).path
        borrowing = takewhile(lambda each: not each.fits_in_guarantee(borrower.total), path)
        borrows_in = [share.parent for share in borrowing if share.parent is not None]
        if all(entry[3] in path for parent in borrows_in for entry in underserved_children(parent)):
            return None

        def place(ask: Ask) -> list[SchedulerNode] | None:
            own = self.pool.share_of(ask.application.queue).path
            branch = [share for share in own if share not in path]
            is_entitled = (
                branch and branch[-1].parent in borrows_in and branch[-1].fits_in_guarantee(ask.total)
            )
            return search.place(ask) if is_entitled else None

        def children(parent: QueueShare) -> Iterable[Entry]:
            # Such an ask is in a branch that leaves the borrower's path, and is underserved where it does.
            return underserved_children(parent) if parent in path else uncapped_children(parent)

        return self.pool.first(Search(search.room, place, self.room_kept_for, children=children))

    # Keeping room under a queue's maximum.

    def _shares_with_maximum(self, ask: Ask) -> list[QueueShare]:
        """Return the shares on the ask's path that have a maximum of their own."""
        path = self.pool.share_of(ask.application.queue).path
        for share in path:
            if share.epoch != self.pool.epoch:
                share.refresh()
        return [share for share in path if share.maximum is not None]

    def _set_next_ask(self, share: QueueShare, ask: Ask) -> None:
        share.next_ask, self._has_next_asks = ask, True

    def _keep_room_for_overtaken(self, overtaker: Ask, nodes: list[SchedulerNode]) -> bool:
        """Keep room under one of the overtaker's maxima, if an earlier ask waits for it.

        Return whether any was kept.
        """
        maxima = [share for share in self._shares_with_maximum(overtaker) if share not in self.room_kept_for]

        def keep_for(ask: Ask) -> list[SchedulerNode] | None:
            if ask is overtaker:
                return nodes
            for share in self._shares_with_maximum(ask):
                if share in maxima and not share.has_room_for(ask.total) and self._could_run(ask, nodes[0]):
                    self.room_kept_for[share] = ask
                    self._set_next_ask(share, ask)
                    return []
            return None

        match = maxima and self.pool.first(
            Search(UNLIMITED, keep_for, self.room_kept_for, maxima.__contains__)
        )
        return bool(match and match[0] is not overtaker)

    def _choose_next_ask(self, granted: Ask, nodes: list[SchedulerNode]) -> None:
        """Set a queue's `next_ask` to its first waiting ask, if the last grant has delayed that ask.

        This is for an ask that waits for room under the queue's maximum. `_reserve_for_waiting_ask` does the
        same for an ask that waits for room on a node.
        """
        for share in (
            self._shares_with_maximum(granted) if granted.application.active and nodes[0].present else ()
        ):
            if share.next_ask is None or share.next_ask.bucket_key is None:
                search = Search(UNLIMITED, lambda ask: [], ignores_maximum=[share].__contains__)
                if (match := self.pool.first(search, within=share)) is not None:
                    ask = match[0]
                    lacking = remaining(ask.total, remaining(share.maximum or 0, share.used))
                    if kinds_in(lacking) & kinds_in(remaining(ask.total, granted.total)) & granted.size:
                        self._set_next_ask(share, ask)

    def _yield_to_next_ask(self, ask: Ask, nodes: list[SchedulerNode]) -> bool:
        """Set room aside if another ask is next under one of this ask's maxima.

        Return whether one was. A `next_ask` that has gone, or could no longer run, is forgotten.
        """
        for share in self.pool.share_of(ask.application.queue).path:
            other = share.next_ask
            if other is None or share in self.room_kept_for:
                continue
            if (
                other is not ask
                and other.bucket_key is not None
                and share.queue in other.application.queue.path
                and self._could_run(other, nodes[0])
                and not self.pool.is_above_user_limit(other.application)
            ):
                self._set_aside(share, other, nodes[0])
                return True
            share.next_ask = None
        return False

    def _set_aside(self, share: QueueShare, ask: Ask, node: SchedulerNode) -> None:
        """Keep room under a maximum for an ask until there is enough, and then reserve nodes for it."""
        if not share.has_room_for(ask.total):
            self.room_kept_for[share] = ask
            return
        share.next_ask = None
        if all(each.has_room_for(ask.total) for each in self._shares_with_maximum(ask)):
            nodes = self.index.choose_nodes(ask)
            if nodes is None and fits(ask.size, node.reservable):
                nodes = self._reservable(ask, node)
            if nodes is not None:
                self.reservations.make(ask, nodes)

    def _could_run(self, ask: Ask, node: SchedulerNode) -> bool:
        """Whether the ask could start once the containers in its way, masters apart, had ended."""
        if not ask.may_reserve:
            return False
        maxima = self._shares_with_maximum(ask)
        if not all(fits(ask.total, remaining(share.maximum or 0, share.masters)) for share in maxima):
            return False
        if ask.copies > 1:
            return self._reservable(ask, node) is not None
        if fits(ask.size, node.capacity):
            return ask.allows(node) and fits(ask.size, remaining(node.capacity, node.masters))
        return ask.takes_any_node and any(fits(ask.size, size) for size in self.index.sizes)

    # Reserving room on nodes.

    def _reserve_for_overtaken(self, overtaker: Ask, nodes: list[SchedulerNode]) -> bool:
        """Reserve for the first earlier ask that waits for what the overtaker would take.

        Return whether there was one.
        """
        for node in dict.fromkeys(nodes):

            def place(ask: Ask, node: SchedulerNode = node) -> list[SchedulerNode] | None:
                if ask is overtaker:
                    return nodes
                return self._reservable(ask, node) if _is_delayed_by(ask, overtaker, node) else None

            match = self.pool.first(Search(node.reservable, place, self.room_kept_for))
            if match is not None and match[0] is not overtaker:
                self._reserve_in_turn(*match)
                return True
        return False

    def _reserve_in_turn(self, ask: Ask, nodes: list[SchedulerNode]) -> None:
        """Reserve nodes for the ask, unless another has first claim on the room under a queue's maximum.

        A grant is subject to the same check.
        """
        if not (self._yield_to_next_ask(ask, nodes) or self._keep_room_for_overtaken(ask, nodes)):
            self.reservations.make(ask, nodes)

    def _reserve_for_waiting_ask(self, granted: Ask, nodes: list[SchedulerNode]) -> bool:
        """Reserve the last grant's node for the first ask, if that grant has delayed it.

        Small asks can starve a large one without ever overtaking it, if each is first in order when it
        arrives. Return whether anything was set aside.
        """
        node = nodes[0]
        search = Search(node.reservable, lambda ask: [] if ask.allows(node) else None, self.room_kept_for)
        if node.present and (match := self.pool.first(search)):
            ask = match[0]
            if _is_delayed_by(ask, granted, node) and (places := self._reservable(ask, node)):
                self._reserve_in_turn(ask, places)
                return True
        return False

    def _reservable(self, ask: Ask, node: SchedulerNode) -> list[SchedulerNode] | None:
        """Return the nodes that an ask could reserve: `node`, or for a group the emptiest ones."""
        if ask.locality is not Locality.OFF_SWITCH or not ask.may_reserve or not ask.allows(node):
            return None
        if ask.copies == 1:
            return [node]
        if not fits(ask.total, remaining(self.index.total, self.index.reserved + self.pool.root.masters)):
            return None
        return ask.spread_over(
            (each, each.reservable) for each in self.index.with_room(0) if ask.allows(each)
        )


def _is_delayed_by(ask: Ask, other: Ask, node: SchedulerNode) -> bool:
    """Whether `other` takes a kind of resource that `ask` lacks on the node, and needs less of it."""
    lacking = ask.total if ask.copies > 1 else remaining(ask.size, node.room)
    needs_more = remaining(ask.total, other.total) | remaining(ask.size, other.size)
    return bool(kinds_in(lacking) & kinds_in(needs_more) & other.size)
