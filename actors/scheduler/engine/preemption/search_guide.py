"""Steers a round of preemption past the waiting queues in which no ask could be given room."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from aioyarn.actors.scheduler.engine.placement.shares import Entry, QueueShare
from aioyarn.actors.scheduler.engine.placement.underserved_queues import (
    is_underserved,
    uncapped_children,
    underserved_children,
)
from aioyarn.actors.scheduler.engine.preemption.borrowers import Borrowers


class SearchGuide:
    """Chooses which children of each parent one round visits.

    An ask needs an underserved queue on its path, and either victims beside that queue or room that needs no
    more victims. Thousands of children may wait, so this is decided for all of them together.
    """

    def __init__(self, borrowers: Borrowers, may_have_room: Callable[[QueueShare], bool]) -> None:
        """`may_have_room` says whether an ask might fit inside a parent with no more victims."""
        self._borrowers = borrowers
        self._may_have_room = may_have_room
        # For each parent, the underserved child that the round has gone straight to.
        self._reached: dict[QueueShare, Entry] = {}

    def children(self, parent: QueueShare) -> Iterable[Entry]:
        """Return, in order, the pending children to visit."""
        # If the parent or an ancestor is owed something, any child's ask may claim it.
        owed = [(share, above) for share, above in pairwise(parent.path) if is_underserved(share)]
        has_victims = any(self._borrowers.are_inside(above, apart_from=share) for share, above in owed)
        if has_victims or (owed and self._may_have_room(parent)):
            return self._not_passed(parent)
        if self._borrowers.are_at_or_below(parent) or self._may_have_room(parent):
            return self._only_underserved(parent)
        return ()

    def _only_underserved(self, parent: QueueShare) -> Iterator[Entry]:
        for entry in underserved_children(parent):
            self._reached[parent] = entry
            yield entry

    def _not_passed(self, parent: QueueShare) -> Iterable[Entry]:
        """Leave out the children that the round has passed, even if a later plan has left room over."""
        children = uncapped_children(parent)
        if (reached := self._reached.get(parent)) is None:
            return children
        return (entry for entry in children if entry >= reached or entry[3].underserved_entry)
