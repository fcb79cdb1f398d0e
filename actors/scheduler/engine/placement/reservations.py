"""Reservations: room that is set aside as it comes free, so that smaller asks cannot starve a large one.

A reservation counts against its queue and user at once, but holds only what it needs: while it waits for a
GPU, the node's other cores keep working. All nodes serve reservations in the same order, and the replicas of
a group are reserved all together or not at all. So a reservation waits only for running containers, and two
cannot deadlock.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import chain, count
from math import ceil

from aioyarn.actors.scheduler.engine.model.objects import Ask, Reservation, SchedulerNode
from aioyarn.actors.scheduler.engine.model.vectors import copies_in, fits, remaining
from aioyarn.actors.scheduler.engine.placement.pool import Match, Pool


class Reservations:
    """The reservations in one partition."""

    def __init__(self, pool: Pool) -> None:
        self.all: dict[Reservation, None] = {}
        self._pool = pool
        self._numbers = count()
        # Groups of reservations that could use the same room on another node, each oldest first. Only the
        # first of a group is tried on other nodes: if it does not fit, neither do the rest.
        self._groups: dict[Hashable, dict[Reservation, None]] = {}
        # The nodes that have changed, and whether anything has, since `take_ready` last found nothing.
        self._changed_nodes: dict[SchedulerNode, None] = {}
        self._is_stale = False
        self._changes = 0  # How often `mark_changed` has been called.

    def make(self, ask: Ask, nodes: list[SchedulerNode], urgent: bool = False) -> Reservation:
        """Reserve one grant on `nodes`. An `urgent` reservation goes ahead of all ordinary ones."""
        reservation = Reservation(ask, nodes, (not urgent, next(self._numbers)))
        self.all[reservation] = None
        for node, copies in Counter(nodes).items():
            node.reservations[reservation] = ask.size * copies
            self._pool.index.change(node, 0, ask.size * copies)
            self.mark_changed(node)
        self._charge(ask, 1)
        self._join_group(reservation)
        ask.reservations[reservation] = None
        if ask.count <= len(ask.reservations):
            ask.dequeue()
        return reservation

    def drop(self, reservation: Reservation) -> None:
        """Cancel a reservation, and queue its ask again."""
        ask = reservation.ask
        del self.all[reservation]
        self._leave_group(reservation)
        for node in dict.fromkeys(reservation.nodes):
            self._pool.index.change(node, 0, -node.reservations.pop(reservation))
            self.mark_changed(node)
        self._charge(ask, -1)
        del ask.reservations[reservation]
        ask.enqueue()

    def reconsider(self, reservation: Reservation) -> None:
        """Have a reservation tried again, after a change to which nodes its ask may use."""
        if reservation.group != self._group_of(reservation):
            self._leave_group(reservation)
            self._join_group(reservation)
        reservation.retry_at = 0
        self._is_stale = True

    def try_all_again(self) -> None:
        """Have the reservations tried again, because room may have come free under the root's maximum."""
        if self.all:
            self._is_stale = True

    def drop_blocked_by_masters(self, nodes: list[SchedulerNode]) -> None:
        """Drop the reservations that no longer fit beside the masters on these nodes.

        Preemption can put a master on a reserved node, and that master may wait for the very ask that
        reserved it.
        """
        for node in nodes:
            while node.reservations and not fits(node.reserved, remaining(node.capacity, node.masters)):
                self.drop(max(node.reservations, key=_rank))

    def _group_of(self, reservation: Reservation) -> Hashable:
        ask = reservation.ask
        path = self._pool.share_of(ask.application.queue).path
        within_maxima = all(share.maximum is None or fits(share.used, share.maximum) for share in path)
        if ask.takes_any_node and within_maxima:
            return ask.size, ask.copies, reservation.urgent
        return reservation

    def _join_group(self, reservation: Reservation) -> None:
        reservation.group = self._group_of(reservation)
        self._groups.setdefault(reservation.group, {})[reservation] = None

    def _leave_group(self, reservation: Reservation) -> None:
        del self._groups[reservation.group][reservation]
        if not self._groups[reservation.group]:
            del self._groups[reservation.group]

    def _charge(self, ask: Ask, times: int) -> None:
        change = ask.total * times
        for share in self._pool.charge(ask.application, change, 0).path:
            share.reserved += change
            share.reserved_containers += ask.copies * times

    def mark_changed(self, node: SchedulerNode) -> None:
        """Have a node's reservations tried again, because room there may have come free."""
        if self.all:
            self._changed_nodes[node] = None
            self._changes += 1
            self._is_stale = True
        else:
            self._changed_nodes.clear()

    def _is_over_maximum(self, ask: Ask) -> bool:
        """Whether a grant of the ask, with what is running, would exceed a queue's maximum."""
        for share in self._pool.share_of(ask.application.queue).path:
            share.refresh()
            running = share.used - share.reserved
            if share.maximum is not None and not fits(ask.total, remaining(share.maximum, running)):
                return True
        return False

    def drop_over_maxima(self) -> None:
        """Drop the reservations that exceed a maximum, which falls when a node leaves."""
        for reservation in list(self.all):
            if not reservation.urgent and self._is_over_maximum(reservation.ask):
                self.drop(reservation)

    def take_ready(self, only: SchedulerNode | None) -> Match | None:
        """Remove a reservation whose ask now fits, on its own nodes or others, and return the match.

        With `only`, the whole grant must be on that node.
        """
        if only is not None:
            return self._take_first([*only.reservations, *self._heads()], only)
        while self._is_stale:
            if self._changed_nodes:
                node, _ = self._changed_nodes.popitem()
                # The node may have been given another label since, and have that label's reservations.
                match = self._take_first([each for each in node.reservations if each in self.all], None)
                if match is not None:
                    self.mark_changed(node)
            else:
                self._is_stale = False
                match = self._take_first(self._heads(), None)
            if match is not None:
                return match
        return None

    def _heads(self) -> list[Reservation]:
        return [next(iter(group)) for group in self._groups.values()]

    def _take_first(self, reservations: list[Reservation], only: SchedulerNode | None) -> Match | None:
        for reservation in sorted(set(reservations), key=_rank):
            if self._is_over_maximum(reservation.ask):
                if not reservation.urgent:  # The maximum has fallen since it was made.
                    self.drop(reservation)
            elif (nodes := self._place(reservation)) and (only is None or set(nodes) == {only}):
                self.drop(reservation)
                return reservation.ask, nodes
        return None

    def _place(self, reservation: Reservation) -> list[SchedulerNode] | None:
        """Return nodes where the reserved ask fits now, its own first, or None."""
        ask, index = reservation.ask, self._pool.index
        if self._changes < reservation.retry_at:
            return None
        if ask.copies > 1 and not fits(ask.total, index.room + index.reserved):
            return None
        own = ((node, node.room_for(reservation)) for node in dict.fromkeys(reservation.nodes))
        nodes = ask.fill(chain(own, ((node, node.room) for node in index.nodes_for(ask))))
        if len(nodes) == ask.copies:
            return nodes
        if ask.copies > 1:
            # To try a wide group takes a pass over its nodes, so it must not be tried as each one changes.
            most_on_a_node = max(copies_in(capacity, ask.size, ask.copies) for capacity in index.sizes)
            reservation.retry_at = self._changes + ceil((ask.copies - len(nodes)) / (most_on_a_node or 1))
        return None


def _rank(reservation: Reservation) -> tuple[bool, int]:
    return reservation.rank
